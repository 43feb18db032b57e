"""Fronts, jumps and decades: the transforms, the cut, and a field's rare failures."""

import pickle

import numpy as np
import openturns as ot
import pytest
from scipy.stats import norm

import uqbands
from tests.fields.helpers import bounds, fit_field, uniform
from tests.helpers import coverage_floor, cube
from uqbands.fields import modes, snapshots
from uqbands.fields.registration import Registration, steepest_times
from uqbands.fields.transform import Transform

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.ExtrapolationWarning")
TIMES, X, NEW = np.linspace(0, 1, 120), uniform(40), uniform(300, seed=1)


def front(x):
    return (1 + x[:, [1]]) * (1 + np.tanh((TIMES - 0.2 - 0.6 * x[:, [0]]) / 0.01)) / 2


def jump(x):
    return TIMES * (1 + x[:, [1]]) - (0.3 + 0.4 * x[:, [0]] < TIMES)


def decades(x):
    """It starts from zero, as a concentration does."""
    return 10 ** (3 * x[:, [0]]) * TIMES * np.exp(-(3 + 12 * x[:, [1]]) * TIMES)


def figures(result, simulator):
    (lower, upper), y = bounds(result, NEW)[..., 0], simulator(NEW)
    return ((lower <= y) & (y <= upper)).all(axis=1).mean(), np.mean(upper - lower)


@pytest.mark.parametrize(("simulator", "named"), [(front, "registered"), (jump, "registered"), (decades, "logarithms")])
@pytest.mark.sweep
def test_a_transform_covers_in_under_half_the_width_and_is_saved(simulator, named, monkeypatch):
    result = fit_field(X, simulator(X), TIMES)
    coverage, width = figures(result, simulator)
    assert named in repr(result) and coverage >= coverage_floor(0.9, 40, 300)
    np.testing.assert_array_equal(bounds(pickle.loads(pickle.dumps(result)), NEW[:5]), bounds(result, NEW[:5]))
    monkeypatch.setattr(modes, "registrations", lambda *_: ())
    monkeypatch.setattr(modes, "logarithms", lambda _, extent: Transform(0 * extent[0]))
    assert width < figures(fit_field(X, simulator(X), TIMES), simulator)[1] / 2


def test_no_transform_sees_the_runs_that_its_fold_holds_out():
    changed = front(X)
    changed[5] = 1.5 * front(X[[6]])
    bands = [fit_field(X, y, TIMES).predictor.band for y in (front(X), changed)]
    before, after = (band.models[0][bands[0].plan.folds[5]].intervals(NEW[:9]).table() for band in bands)
    np.testing.assert_array_equal(before, after)


@pytest.mark.slow
def test_blocks_of_cells_units_and_further_components_change_nothing(monkeypatch):
    y = np.dstack([front(X) - 1, 10 ** (2 * front(X)), np.ones((40, 120))])
    result = fit_field(X, y, TIMES)
    expected = bounds(result, NEW[:4])
    assert "in logarithms, registered" in repr(result)
    monkeypatch.setattr(snapshots, "_CELLS_AT_ONCE", 50)
    np.testing.assert_allclose(bounds(pickle.loads(pickle.dumps(result)), NEW[:4]), expected, rtol=1e-6, atol=1e-8)
    scaled = fit_field(X, front(X) * 2.0**-30, TIMES * 2.0**20)
    np.testing.assert_allclose(
        bounds(scaled, NEW[:4]) * 2.0**30, bounds(fit_field(X, front(X), TIMES), NEW[:4]), atol=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_a_landmark_follows_its_front_on_any_grid_and_registration_is_undone(seed):
    generator = np.random.default_rng(seed)
    times, centres = np.cumsum(generator.uniform(1, 3, 600)) / 1200, generator.uniform(0.3, 0.7, 9)
    curves = np.tanh((times - centres[:, None]) / 0.02)[..., None]
    registration = Registration.by(steepest_times(times, curves), times)
    np.testing.assert_allclose(registration.landmarks, centres, atol=2e-4)
    restored = registration.restored(registration.registered(curves), registration.landmarks, times)
    np.testing.assert_allclose(restored, curves, atol=0.015)


def test_a_hopeless_field_stays_near_its_runs_and_says_that_it_is_useless():
    def two_jumps(x):
        return 1.0 * (0.1 + 0.3 * x[:, [0]] < TIMES) - (0.55 + 0.4 * x[:, [1]] < TIMES)

    result = fit_field(x := uniform(20, 5), two_jumps(x), TIMES)
    lower, upper = bounds(result, uniform(200, 5, 1))
    assert lower.min() > -2 and upper.max() < 3 and "of little use" in repr(result).splitlines()[0]


def test_a_good_model_follows_a_field_far_beyond_its_runs():
    result = fit_field(X, (X @ [1, 2])[:, None] * TIMES, TIMES)
    lower, upper = bounds(result, [[3, 3]])[:, 0, -1, 0]
    assert lower <= 9 <= upper < 9.5


@pytest.mark.parametrize("calibration", [uqbands.CVPlus(3), uqbands.Split()], ids=["cv+", "split"])
@pytest.mark.slow
def test_a_rare_failure_of_a_field_is_reached_and_agrees_with_its_bound(calibration):
    x, shape = np.random.default_rng(0).normal(size=(40, 2)), np.sin(np.pi * np.linspace(0, 1, 5))
    result = fit_field(x, x.sum(axis=1)[:, None] * shape, calibration=calibration)
    found = result.computeFailureProbability(4.5 * 2**0.5, ot.Normal(2))
    assert found.estimate == pytest.approx(norm.sf(4.5), rel=0.05) and found.beyond_runs
    assert found.bracket[0] <= norm.sf(4.5) <= found.bracket[1] < found.bound


def test_an_estimate_above_its_own_bound_says_so():
    result = fit_field(x := uniform(40, 1), x * np.ones(5))
    shifted = result.computeFailureProbability(1.05, ot.Uniform(0, 1.3), size=1000)
    assert shifted.bound is None or "contradicts" in repr(shifted)
    sound = result.computeFailureProbability(0.8, cube(1), size=1000)
    assert sound.estimate < sound.bound and "contradicts" not in repr(sound)


def test_a_poor_model_of_logarithms_does_not_overshoot():
    across, along = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, 5)] * 2))
    x = uniform(25, 3, seed=4)
    y = np.exp(-((across - x[:, [0]]) ** 2 + (along - x[:, [1]]) ** 2) / 0.02)
    result = fit_field(x, y)
    assert "in logarithms" in repr(result) and bounds(result, uniform(400, 3, seed=1)).max() < 3 * y.max()
