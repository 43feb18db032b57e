"""Known standard errors, and physical limits."""

import pickle

import numpy as np
import openturns as ot
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import (
    QUICK,
    around_zero,
    bounds,
    coverage,
    coverage_floor,
    every_method,
    fit,
    method_name,
    quick_mean,
)
from tests.means.gp.likelihood import Likelihood
from uqbands.means.gp.fitting.observations import Observations
from uqbands.means.gp.process import PLAIN
from uqbands.means.gp.structure import Structure
from uqbands.protocols import Runs
from uqbands.sklearn import BandRegressor

SQUARE = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)


def monte_carlo(count, seed=0):
    generator = np.random.default_rng(seed)
    x, errors = generator.uniform(size=(count, 2)), np.where(np.arange(count) % 2, 0.4, 0.01)
    truth = np.sin(4 * x[:, 0]) + x[:, 1]
    return x, truth + errors * generator.normal(size=count), errors, truth


def noisy_bounds(result, x, errors):
    return np.array(result.computeBounds(x, standard_errors=errors))[:, :, 0]


def test_the_fit_is_the_textbook_process_with_those_variances():
    x, y, errors, _ = monte_carlo(60)
    ours = PLAIN.regress(Runs(x, y, np.arange(60), errors=errors), 0)
    member, new = ours.members[0], monte_carlo(50, 1)[0]
    amplitude = member.amplitude * member.warp.scale**2
    assert amplitude * member.noise / member.sizes == pytest.approx(errors**2, rel=0.6)
    kernel = ConstantKernel(amplitude) * Matern(ours.lengthscales(), nu=2.5) + ConstantKernel(1e4)
    theirs = GaussianProcessRegressor(kernel, alpha=errors**2, optimizer=None).fit(x, y)
    np.testing.assert_allclose(ours.predict(new), theirs.predict(new), atol=0.01)


@pytest.mark.parametrize("noise", [-12.0, -2.0], ids=["errors bind", "more noise"])
@pytest.mark.slow
def test_the_likelihoods_gradient_with_known_errors(noise):
    x, y, errors, _ = monte_carlo(20)
    data = Observations.of(Runs(x, y, np.arange(20))).with_errors(errors, 0.0)
    likelihood = Likelihood(Structure(linear=True, warps_output=True), data)
    theta = np.array([0.2, -0.3, noise, 0.1, 0.3, 0.4])
    slopes = [(likelihood(theta + step) - likelihood(theta - step)) / 2e-5 for step in 1e-5 * np.eye(len(theta))]
    likelihood(theta)
    assert (likelihood.states["slack"][0] < 0) == (noise < -5)
    np.testing.assert_allclose(likelihood.derivatives(theta)[0], slopes, rtol=1e-4, atol=1e-5)


WITH_ERRORS = {  # the options, and the least ratio of a noisy run's width to a precise run's
    "default": ({}, 10),
    "GPScaled": (QUICK, 10),
    "learner": ({"mean": LinearRegression()}, 1.1),
    "KSoS": ({"method": uqbands.KSoS(band_scale=2.0)}, 10),
    "CaliPSo": ({"mean": PLAIN, "method": uqbands.CaliPSo(epochs=10, hidden=(8, 8))}, 10),
    "CaliPSo alone": ({"method": uqbands.CaliPSo(stand_alone=True, epochs=60, hidden=(16, 16))}, 4),
}


@pytest.mark.parametrize("name", WITH_ERRORS)
@pytest.mark.sweep
def test_both_kinds_of_run_are_covered_each_by_its_own_width(name):
    (x, y, errors, _), (new, noisy, new_errors, truth) = monte_carlo(300), monte_carlo(2000, 1)
    options, ratio = WITH_ERRORS[name]
    result = fit(x, y, standard_errors=errors, calibration=uqbands.Split(0.6), **options)
    lower, upper = noisy_bounds(result, new, new_errors)
    inside = (lower <= noisy) & (noisy <= upper)
    assert inside.mean() > coverage_floor(0.9, 180, 2000)
    assert min(inside[::2].mean(), inside[1::2].mean()) > coverage_floor(0.9, 90, 1000)
    assert np.mean((upper - lower)[1::2]) > ratio * np.mean((upper - lower)[::2])
    assert coverage(result, new, truth) > coverage_floor(0.9, 90, 2000)
    np.testing.assert_allclose(noisy_bounds(pickle.loads(pickle.dumps(result)), new, new_errors), [lower, upper])


def test_errors_reach_validation_enrichment_the_regressor_and_the_guarantee():
    (x, y, errors, _), (new, noisy, new_errors, _) = monte_carlo(60), monte_carlo(600, 1)
    result = fit(x, y, standard_errors=errors, calibration=uqbands.CVPlus(4), **QUICK)
    assert "nothing is proven of it" in repr(result.getGuarantee())
    np.testing.assert_array_equal(bounds(result, new), noisy_bounds(result, new, 0.0))
    assert uqbands.BandValidation(result, new, noisy, standard_errors=new_errors).computeCoverage()[0] > coverage_floor(
        0.9, len(x), len(new)
    )
    assert uqbands.BandValidation(result).computeCoverage()[0] > coverage_floor(0.9, 48, 12, designs=5)
    regressor = BandRegressor(calibration=uqbands.CVPlus(4), **QUICK).fit(x, y, standard_errors=errors)
    np.testing.assert_array_equal(
        regressor.predict_interval(new, None, new_errors).T, noisy_bounds(result, new, new_errors)
    )
    point, upper = np.array([0.3, 0.6]), result.getUpperBound()
    slopes = [(upper(point + step)[0] - upper(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(np.ravel(upper.gradient(point)), slopes, rtol=1e-3)
    study = uqbands.Enrichment(x, y, standard_errors=errors, **QUICK)
    assert study.addRuns(new[:3], noisy[:3], standard_errors=new_errors[:3]).getInputSample().getSize() == 63
    for call in (lambda: study.addRuns(new[3:5], noisy[3:5]), lambda: uqbands.BandValidation(result, new, noisy)):
        with pytest.raises(ValueError, match="need theirs too"):
            call()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"standard_errors": np.ones(5)}, r"shape \(20,\)"),
        ({"standard_errors": np.append(np.ones(19), -1)}, "zero or more, but is not in row 19"),
        ({"standard_errors": 0.1, "method": uqbands.CQR()}, "cannot follow a run's own standard error"),
        ({"limits": (1, 0)}, "low under high"),
        ({"limits": 0}, "limits must be"),
        ({"limits": {"sag": (0, 1)}}, "no output 'sag'"),
        ({"limits": (None, 1.0)}, r"outside its limits \[-inf, 1\] in rows"),
    ],
)
def test_bad_options_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        uqbands.BandAlgorithm(*monte_carlo(20)[:2], **options)


def half_zero(count, seed=0):
    x = np.random.default_rng(seed).uniform(size=(count, 2))
    return x, np.clip(np.sin(3 * x[:, 0]) * 0.4 + x[:, 1] ** 2 - 0.55, 0, 0.6)


def test_censored_runs_give_the_right_probability_and_a_narrower_band():
    (x, y), (new, truth), folds = half_zero(60), half_zero(5000, 1), uqbands.CVPlus(5)
    result, free = (fit(x, y, limits=limits, calibration=folds) for limits in ((0, 0.6), None))
    assert result.computeFailureProbability(0.0, SQUARE, size=5000).estimate == pytest.approx(
        np.mean(truth > 0), abs=0.03
    )
    between = (truth > 0) & (truth < 0.6)
    assert coverage(result, new[between], truth[between]) > coverage_floor(
        0.9, np.sum((y > 0) & (y < 0.6)), between.sum()
    )
    assert np.diff(bounds(result, new), axis=0).mean() < 0.5 * np.diff(bounds(free, new).clip(0, 0.6), axis=0).mean()
    assert np.abs(bounds(free, new)).max() < 1.5
    assert not np.any(result.getUpperBound().gradient([0.02, 0.1]))
    assert not np.any(result.getMetaModel().hessian([0.02, 0.1]))
    assert uqbands.BandValidation(result, new, truth).computeECE()[0] < 0.2


@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_every_method_keeps_all_it_returns_inside(method, tmp_path):
    options = {"method": method, "mean": quick_mean(method), "calibration": uqbands.Split(0.5)}
    fit(*half_zero(100), limits={0: (0, 0.6)}, **options).save(tmp_path / "band.uqb")
    result, far = uqbands.load(tmp_path / "band.uqb"), 3 * half_zero(200, 2)[0] - 1
    quantile = result.computeOutputQuantile(0.99, SQUARE, size=1000)
    for values in (
        bounds(result, far),
        bounds(result.recalibrate(side="upper"), far),
        result.getMetaModel()(far),
        result.computeQuantiles(far, [0.01, 0.5, 0.99]),
        result.getPredictiveDistribution([0.5, 0.4]).getSupport(),
        [quantile.estimate, *quantile.bracket, quantile.bound],
    ):
        assert 0 <= np.min(values) <= np.max(values) <= 0.6
    assert coverage(result, *half_zero(1000, 1)) > coverage_floor(0.9, 50, 1000)


def test_runs_on_a_limit_do_not_take_the_coverage_from_the_others():
    x, y = np.arange(60.0), np.append(np.zeros(40), np.arange(1, 21))
    assert bounds(around_zero(y, x), [0.5])[1] == 15
    assert bounds(around_zero(y, x, limits=(0, None)), [0.5]).ravel().tolist() == [0, 19]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "onset", [lambda excess: excess.clip(0) ** 2, lambda excess: (excess > 0) * (5 + excess)], ids=["flat", "jump"]
)
@pytest.mark.sweep
def test_the_probability_is_right_however_the_output_leaves_its_limit(onset, sign, tmp_path):
    x = np.random.default_rng(0).uniform(size=(5100, 2))
    y, limits = sign * onset(x[:, 0] + np.sin(2 * x[:, 1]) - 1.2), (0, None)[::sign]
    fit(x[:100], y[:100], limits=limits, calibration=uqbands.Split(0.2)).save(tmp_path / "band.uqb")
    result, side = uqbands.load(tmp_path / "band.uqb"), "above" if sign > 0 else "below"
    found = result.computeFailureProbability(0.0, SQUARE, fails=side, size=5000)
    assert found.estimate == pytest.approx(np.mean(y != 0), abs=0.07)
    (lower, upper), mean = bounds(result, x), np.ravel(result.getMetaModel()(x))
    assert (lower <= mean).all() and (mean <= upper).all()
