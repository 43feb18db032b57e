"""Outputs that read each other's predictions."""

import pickle

import numpy as np
import pytest
from scipy.optimize import approx_fprime

import uqbands
from tests.helpers import bounds, coverage, coverage_floor, fit
from uqbands import metrics

ALONE = uqbands.GaussianProcess(share=False)
FOLDS = uqbands.CVPlus(5)
SHARE = "other outputs"


def driven(count, seed=0):
    """The second output is a kinked function of the first, which is smooth in all six inputs."""
    x = np.random.default_rng(seed).uniform(size=(count, 6))
    load = x[:, 0] * x[:, 1] + x[:, 2] ** 2 - x[:, 3] * x[:, 4] + 0.5 * x[:, 5]
    return x, np.column_stack([load, np.abs(load - 0.6) + 0.2 * x[:, 0]])


@pytest.fixture(scope="module")
def result():
    return fit(*driven(60), calibration=FOLDS)


def test_an_easy_output_narrows_the_band_of_one_that_it_drives(result):
    (new, y), alone = driven(2000, seed=1), fit(*driven(60), mean=ALONE, calibration=FOLDS)
    shared, direct = (metrics.interval_score(y[:, 1], *bounds(band, new)[:, :, 1], 0.9) for band in (result, alone))
    assert shared < 0.7 * direct
    assert (coverage(result, new, y) >= coverage_floor(0.9, 60, 2000)).all()
    assert result.getChoices(1)[SHARE] == "used by a second process, of weight 80%"
    assert SHARE not in alone.getChoices(1)


def test_without_sharing_an_output_does_not_depend_on_the_others():
    (x, y), new = driven(30), driven(20, seed=1)[0]
    both, one = fit(x, y, mean=ALONE, calibration=FOLDS), fit(x, y[:, 1], calibration=FOLDS)
    np.testing.assert_array_equal(bounds(both, new)[:, :, 1], bounds(one, new))


def test_no_output_of_a_held_out_run_reaches_its_folds_models(result):
    (x, y), new = driven(60), driven(10, seed=1)[0]
    y[7, 0] += 0.3
    before, after = result.predictor.band, fit(x, y, calibration=FOLDS).predictor.band
    direct = before.plan.folds[7]
    first, second = (band.stacks[1].intervals(new).table() for band in (before, after))
    np.testing.assert_array_equal(first[:, direct], second[:, direct])
    assert not np.allclose(first[:, direct - 1], second[:, direct - 1])


def test_the_stack_of_folds_agrees_with_each_fold_alone(result):
    band, new = result.predictor.band, driven(70, seed=1)[0]
    for output, stack in zip(band.outputs, band.stacks, strict=True):
        each = [model.intervals(new).table() for model in output.models[:-1]]
        np.testing.assert_allclose(stack.intervals(new).table(), np.swapaxes(each, 0, 1), rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("name", ["getMetaModel", "getLowerBound", "getUpperBound"])
def test_gradients_pass_through_the_companions(result, name):
    function = getattr(result, name)()
    for point in driven(4, seed=2)[0]:
        expected = approx_fprime(point, lambda x: function(x)[1], 1e-5)
        np.testing.assert_allclose(np.array(function.gradient(point))[:, 1], expected, atol=0.02)


@pytest.mark.slow
def test_it_is_saved_and_shared_out_unchanged(result):
    new = driven(20, seed=1)[0]
    for other in (pickle.loads(pickle.dumps(result)), fit(*driven(60), calibration=FOLDS, n_jobs=2)):
        np.testing.assert_allclose(bounds(other, new), bounds(result, new), rtol=0, atol=1e-10)


def test_copies_and_constants_are_no_companions():
    (x, y), new = driven(30), driven(20, seed=1)[0]
    result = fit(x, np.column_stack([y[:, 1], 273 - 2 * y[:, 1], np.ones(30)]), calibration=FOLDS)
    np.testing.assert_array_equal(bounds(result, new)[:, :, 0], bounds(fit(x, y[:, 1], calibration=FOLDS), new))


@pytest.mark.parametrize(
    "choices",
    [
        {"method": uqbands.GPScaled(), "calibration": uqbands.Split(), "side": "upper"},
        {"method": uqbands.ConstantWidth(), "calibration": uqbands.CVPlus(3), "simultaneous": True, "level": 0.8},
        {"groups": np.arange(80) // 2, "calibration": uqbands.CVPlus(3)},
        {"mean": uqbands.GaussianProcess("matern32", warp=False, noise=1e-6, share=True), "calibration": FOLDS},
    ],
)
def test_sharing_with_other_options(choices):
    result = fit(*driven(80), **choices)
    assert SHARE in result.getChoices(1)
    floor = coverage_floor(result.getLevel(), result.getGuarantee().runs, 1000)
    assert (coverage(result, *driven(1000, seed=1)) >= floor).all()


def test_replicates_that_differ_in_one_output_alone():
    x, y = (np.repeat(values, 2, axis=0) for values in driven(30))
    y = np.column_stack([y, y[:, 0] + 0.05 * np.random.default_rng(0).normal(size=60)])
    new, truth = driven(500, seed=1)
    assert (coverage(fit(x, y, calibration=FOLDS), new, truth[:, [0, 1, 0]]) >= coverage_floor(0.9, 30, 500)).all()


def test_sharing_is_refused_where_it_cannot_happen():
    with pytest.raises(ValueError, match="CaliPSo fits each output alone"):
        uqbands.BandAlgorithm(*driven(80), method=uqbands.CaliPSo(), mean=uqbands.GaussianProcess(share=True))
    with pytest.raises(ValueError, match="share=True"):
        uqbands.GaussianProcess("matern52", warp=False, lengthscales=1.0, share=True)
