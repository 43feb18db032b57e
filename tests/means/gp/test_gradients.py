"""The process on values and derivatives, against differences and brute force."""

from dataclasses import replace

import numpy as np
import pytest

from uqbands.means.gp.average import Average
from uqbands.means.gp.expansion import Entries
from uqbands.means.gp.fitting.gradients import conditioning, search
from uqbands.means.gp.fitting.gradients.composite import conditioned_blocks, loss_gradient
from uqbands.means.gp.fitting.gradients.observations import SlopeData
from uqbands.means.gp.fitting.gradients.parameters import SlopeModel
from uqbands.means.gp.fitting.logarithms import TrainingData
from uqbands.means.gp.process import GaussianProcess
from uqbands.means.gp.stack import ProcessStack
from uqbands.means.gp.structure import Structure
from uqbands.protocols import Runs

KERNELS = ["gaussian", "matern52", "matern32"]
RICH = Structure(oblique=True, additive=True, linear=True, warps_inputs=True, warps_output=True)


def function(x):
    return np.exp(x[:, 0] * x[:, 1]) + np.sin(3 * x[:, 2]) + x[:, 0] * x[:, 2] ** 2 + 2 * x[:, 1] + 3


def runs_of(count, seed=0):
    x = np.random.default_rng(seed).uniform(size=(count, 3))
    slopes = np.column_stack([function(x + 1e-30j * step).imag * 1e30 for step in np.eye(3)])
    return Runs(x, function(x), np.arange(count), gradients=slopes)


def model_of(kernel, runs):
    data = SlopeData.of(TrainingData(runs, 0), structure := replace(RICH, kernel=kernel), runs.gradients)
    model = SlopeModel.of(structure, data, 1.0)
    return model.at(model.vector + np.random.default_rng(1).normal(0, 0.2, len(model.vector))), data


def differences(values_at, point, step=1e-6):
    moves = step * np.eye(len(point))
    return np.array([values_at(point + move) - values_at(point - move) for move in moves]) / (2 * step)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_composite_likelihoods_gradient_is_that_of_differences_with_some_derivatives_missing(kernel):
    runs = runs_of(11)
    runs.gradients[2], runs.gradients[::3, 1] = np.nan, np.nan
    model, data = model_of(kernel, runs)
    expected = differences(lambda vector: conditioned_blocks(model.at(vector), data).loss, model.vector)
    found = loss_gradient(model, data, conditioned_blocks(model, data))
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_covariances_of_derivatives_are_differences_of_those_of_values(kernel):
    kernel, (a, b) = model_of(kernel, runs_of(9))[0].kernel, np.random.default_rng(2).uniform(-1, 1, (2, 3))

    def of_values(first, second):
        return kernel.of_values(np.column_stack([first, second]))[0, 1]

    rows, columns = (Entries.of(np.ones((3, 1), bool)) for _ in range(2))
    kernel.fill(a[:, None], rows, b[:, None], columns, found := np.empty((3, 4)))
    np.testing.assert_allclose(found[:, 3], differences(lambda at: of_values(at, b), a), atol=1e-7)
    twice = differences(lambda at: differences(lambda other: of_values(at, other), b, 1e-4), a, 1e-4)
    np.testing.assert_allclose(found[:, :3], twice, atol=1e-5)


def test_a_left_out_prediction_is_that_of_a_fit_without_the_groups_values_and_derivatives(monkeypatch):
    monkeypatch.setattr(conditioning, "_likeliest_noise", lambda *_: (1e-6, 0.01))
    runs = replace(runs_of(12), groups=np.arange(12) // 2)
    model, data = model_of("matern52", runs)
    rest = replace(data.subset(np.arange(2, 12)), observed=replace(data.observed, unscaled=runs.y[2:]))
    others = conditioning.condition(model, rest, 0).posterior
    expected = Average.alone(others, np.arange(3)).predict(runs.x[:2])
    np.testing.assert_allclose(conditioning.condition(model, data, 0).left_out[0, :2], expected, rtol=1e-6)


@pytest.fixture(scope="module")
def fitted():
    runs, process = runs_of(20), GaussianProcess()
    return runs, (alone := process.regress(runs, 0)), process.with_gradients(alone, runs, 0)


def test_the_mean_has_the_runs_values_and_slopes_and_errs_far_less(fitted):
    (runs, alone, enhanced), test = fitted, runs_of(300, 1)
    np.testing.assert_allclose(enhanced.predict(runs.x), runs.y, atol=1e-3)
    np.testing.assert_allclose([enhanced.gradient(point) for point in runs.x], runs.gradients, atol=1e-2)
    errors = [np.abs(process.predict(test.x) - test.y).mean() for process in (enhanced, alone)]
    assert errors[0] < errors[1] / 5
    assert enhanced.gradient_use.doubts == ()


def test_the_gradients_of_its_mean_and_standard_deviation_are_those_of_differences(fitted):
    stack, point = ProcessStack(fitted[1:]), np.array([1.1, 0.4, -0.05])
    expected = differences(lambda at: np.array(stack.predict_with_std(at[None]))[:, 1, 0], point, 1e-3).T
    np.testing.assert_allclose(stack.gradients(point, 1)[1], expected, rtol=2e-2, atol=1e-5)


def test_past_the_budget_the_inputs_that_matter_keep_most_derivatives(monkeypatch):
    monkeypatch.setattr(conditioning, "MAX_SLOPES", 30)
    runs = runs_of(20)
    data = model_of("gaussian", replace(runs, gradients=runs.gradients * [1, 1e-3, 1]))[1]
    counts = conditioning._affordable(data, 0).sum(axis=1)
    assert counts.sum() == 30
    assert counts[1] <= 1 < counts[0] < counts[2]


@pytest.mark.parametrize(
    ("spoil", "kind", "places", "factor"),
    [
        (lambda slopes: slopes * [1, 1, 1000], "factor", (2,), 1e-3),
        (lambda slopes: slopes * [1, -1, 1], "factor", (1,), -1),
        (lambda slopes: -slopes, "factor", (0, 1, 2), -1),
        (lambda slopes: slopes[:, [0, 2, 1]], "swapped", (1, 2), 0),
        (lambda slopes: slopes + 8 * (np.arange(30) == 7)[:, None], "runs", (7,), 0),
        (lambda slopes: np.random.default_rng(0).normal(0, 3, slopes.shape), "unrelated", (0, 1, 2), 0),
    ],
)
def test_a_fault_is_named_and_leaves_the_fit_no_worse_than_on_the_values_alone(spoil, kind, places, factor):
    runs, test, process = runs_of(30), runs_of(300, 1), GaussianProcess()
    alone = process.regress(runs, 0)
    enhanced = process.with_gradients(alone, replace(runs, gradients=spoil(runs.gradients)), 0)
    (doubt,) = enhanced.gradient_use.doubts
    assert (doubt.kind, doubt.places, doubt.factor) == (kind, places, pytest.approx(factor, rel=0.1))
    assert np.abs(enhanced.predict(test.x) - test.y).mean() <= np.abs(alone.predict(test.x) - test.y).mean()


def test_a_wrong_gradient_is_found_among_the_runs_that_the_search_did_not_read(monkeypatch):
    monkeypatch.setattr(search, "_CELLS", 0)
    runs, process = runs_of(90), GaussianProcess()
    runs.gradients[last := runs.shuffled_groups(0).argmax()] *= -3
    use = process.with_gradients(process.regress(runs, 0), runs, 0).gradient_use
    assert (use.share, [(doubt.kind, doubt.places) for doubt in use.doubts]) == (1, [("runs", (last,))])
