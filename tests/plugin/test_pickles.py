"""Pickles and `ot.Study` hold a band in its own format, once, and give it back whole."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import openturns as ot
import pytest
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import QUICK, bounds, fit, noisy, zero_model

X, Y = noisy(60)
NEW = noisy(5, seed=1)[0]
LAWS = {
    "design_distribution": ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2),
    "service_distribution": ot.JointDistribution([ot.Beta(2.0, 1.5, 0.0, 1.0), ot.Uniform(0.0, 1.0)]),
}


class Moody:
    """No two fits agree, so refitting could not bring a band back."""

    def fit(self, x, y):
        self.value = np.random.default_rng().normal()

    def predict(self, x):
        return np.full(len(x), self.value)


def saved(path, **objects):
    study = ot.Study(str(path))
    for name, value in objects.items():
        study.add(name, value)
    study.save()
    return path


def filled(path, name, target):
    study = ot.Study(str(path))
    study.load()
    study.fillObject(name, target)
    return target


@pytest.mark.parametrize(
    "choices",
    [QUICK, {"mean": zero_model(2)}, {"mean": LinearRegression()}, {"mean": Moody()}, QUICK | LAWS],
    ids=["own", "function", "learner", "random learner", "weighted"],
)
def test_a_pickle_is_whole_and_names_no_internal_class(choices, tmp_path):
    calibration = None if "design_distribution" in choices else uqbands.CVPlus(3)
    result = fit(X, Y, **{"method": uqbands.ConstantWidth(), "calibration": calibration, "level": 0.7} | choices)
    content, expected = pickle.dumps(result), bounds(result, NEW)
    assert not any(name in content for name in (b"uqbands.conformal", b"uqbands.means", b"uqbands.plugin.adapters"))
    np.testing.assert_array_equal(bounds(pickle.loads(pickle.dumps(pickle.loads(content))), NEW), expected)
    if choices is QUICK:
        result.save(tmp_path / "band.uqb")
        assert len(content) < (tmp_path / "band.uqb").stat().st_size + 500


@pytest.mark.slow
def test_a_study_holds_one_copy_and_opens_in_a_new_process(tmp_path):
    result = fit(X, Y, calibration=uqbands.CVPlus(4), **QUICK)
    upper, point = result.getUpperBound(0.7), NEW[0].tolist()
    path = saved(tmp_path / "both.xml", upper=upper, result=result)
    program = f"""
import openturns as ot, uqbands
study, upper, result, x = ot.Study({str(path)!r}), ot.Function(), uqbands.BandResult(), {point}
study.load(), study.fillObject("upper", upper), study.fillObject("result", result)
del study
print(upper(x)[0], upper.gradient(x)[1, 0], upper.hessian(x)[0, 1, 0], result.getLowerBound()(x)[0])
"""
    found = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    expected = upper(point)[0], upper.gradient(point)[1, 0], upper.hessian(point)[0, 1, 0], bounds(result, NEW)[0, 0]
    np.testing.assert_allclose(np.array(found, float), expected, rtol=1e-6)

    result.save(tmp_path / "band.uqb")
    content = (tmp_path / "band.uqb").read_bytes()
    reference = ot.PythonFunction(2, 1, lambda point, content=content: [len(content)])
    sizes = [saved(tmp_path / "one.xml", function=function).stat().st_size for function in (upper, reference)]
    assert sizes[0] < 1.2 * sizes[1]


def test_filling_a_result_replaces_all_of_its_band(tmp_path):
    first, second = fit(X, Y, level=0.8, **QUICK, calibration=uqbands.Split()), fit(X[:20], -Y[:20], **QUICK)
    path, expected, text = saved(tmp_path / "study.xml", result=first), bounds(first, NEW), str(first)
    del first
    gc.collect()
    np.testing.assert_array_equal(bounds(filled(path, "result", second), NEW), expected)
    assert (str(second), second.getInputSample().getSize()) == (text, 60)


def test_a_result_without_a_band_is_refused(tmp_path):
    result = fit(X[:20], Y[:20], **QUICK)
    other = ot.MetaModelResult(X, Y[:, None], result.getUpperBound())
    for empty in (uqbands.BandResult(), filled(saved(tmp_path / "study.xml", other=other), "other", result)):
        with pytest.raises(ValueError, match="holds no band"):
            empty.computeBounds(NEW)
