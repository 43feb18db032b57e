import numpy as np
import openturns as ot
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import bounds, coverage, fit, named, noisy

LAW = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)


def finished(algorithm):
    algorithm.run()
    return algorithm.getResult()


def chaos(x, y):
    return finished(ot.FunctionalChaosAlgorithm(x, y, LAW))


def process(x, y):
    fitter = ot.GaussianProcessFitter(x, y, ot.MaternModel([0.5, 0.5], 2.5), ot.ConstantBasisFactory(2).build())
    return finished(ot.GaussianProcessRegression(finished(fitter)))


MAKERS = {
    "chaos": chaos,
    "process": process,
    "linear model": lambda x, y: finished(ot.LinearModelAlgorithm(x, y)),
    "function": lambda x, y: chaos(x, y).getMetaModel(),
    "regressor": lambda x, y: LinearRegression().fit(np.array(x), np.ravel(y)),
    "regressor's process": lambda x, y: GaussianProcessRegressor(alpha=0.1).fit(np.array(x), np.ravel(y)),
}


def trained(kind, seed=5):
    x, y = noisy(60, seed)
    return MAKERS[kind](ot.Sample(x), ot.Sample(y[:, None]))


@pytest.mark.parametrize("kind", MAKERS)
def test_a_fitted_model_is_kept_as_the_mean_and_asked_for_at_loading(kind, tmp_path):
    model, (x, y) = trained(kind), noisy(1000, seed=1)
    result = fit(*noisy(150), mean=model, calibration=uqbands.CVPlus(3))
    users_model = model.predict if hasattr(model, "predict") else model.getMetaModel() if kind != "function" else model
    np.testing.assert_allclose(np.ravel(result.getMetaModel()(x)), np.ravel(users_model(x)))
    assert 0.84 < coverage(result, x, y) < 0.97
    assert ("not trained on" in str(result.getGuarantee())) == (kind in ("function", "regressor"))

    result.save(path := tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(path, mean=model), x), bounds(result, x))
    with pytest.raises(ValueError, match="as mean="):
        uqbands.load(path)
    with pytest.raises(ValueError, match="is not the"):
        uqbands.load(path, mean=trained(kind, seed=6))


@pytest.mark.parametrize("kind", ["chaos", "process", "linear model", "regressor's process"])
def test_its_own_training_runs_are_refused(kind):
    with pytest.raises(ValueError, match="fitted on 60 of the given runs"):
        fit(*noisy(60, seed=5), mean=trained(kind))
    result = fit(*noisy(30), mean=trained(kind), method=uqbands.ConstantWidth())
    assert "known inputs only" in str(uqbands.BandValidation(result, *noisy(60, seed=5)).getVerdict())


@pytest.mark.parametrize("kind", ["process", "regressor's process"])
def test_a_users_process_lends_its_deviation(kind):
    result = fit(*noisy(30), mean=trained(kind), method=uqbands.GPScaled())
    near, far = np.diff(bounds(result, [[0.5, 0.5], [9.0, 9.0]]), axis=0)[0]
    assert far > 1.5 * near


@pytest.mark.parametrize(
    "learner",
    [chaos, RandomForestRegressor(5), GaussianProcessRegressor(alpha=0.1)],
    ids=["chaos", "forest", "process"],
)
@pytest.mark.sweep
def test_a_learner_is_refitted_in_each_fold_and_at_loading(learner, tmp_path):
    (x, y), result = noisy(1000, seed=1), fit(*noisy(90), mean=learner, calibration=uqbands.CVPlus(3))
    assert "refitted in each fold" in result.getChoices()["mean"]
    assert coverage(result, x, y) > 0.85
    result.save(path := tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(path, mean=learner), x), bounds(result, x))
    with pytest.raises(ValueError, match="is not the"):
        uqbands.load(path, mean=LinearRegression())


def test_a_learner_gets_named_samples_without_its_fold():
    seen, (x, y) = [], noisy(20)

    def learner(inputs, outputs):
        seen.append((inputs.getSize(), *inputs.getDescription(), *outputs.getDescription()))
        return ot.LinearModelAlgorithm(inputs, outputs)

    fit(named(x, "a", "b"), named(y, "c"), mean=learner, method=uqbands.ConstantWidth(), calibration=uqbands.CVPlus(2))
    assert sorted(seen) == [(10, "a", "b", "c"), (10, "a", "b", "c"), (20, "a", "b", "c")]


def test_a_models_columns_are_matched_by_name():
    x, y = noisy(30)
    frame, expected = pd.DataFrame(x, columns=["a", "b"]), 2 * x[:, 0] - x[:, 1]
    for model in (ot.SymbolicFunction(["b", "a"], ["2 * a - b"]), LinearRegression().fit(frame[["b", "a"]], expected)):
        result = fit(frame, y, mean=model, method=uqbands.ConstantWidth())
        np.testing.assert_allclose(np.ravel(result.getMetaModel()(x)), expected)


def test_a_model_that_returns_nan_is_named():
    with pytest.raises(ValueError, match="returns NaN or infinity at the point"):
        fit(*noisy(30), mean=ot.PythonFunction(2, 1, lambda point: [np.nan]))
