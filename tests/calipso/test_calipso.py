import numpy as np
import pytest
import torch

import uqbands
from tests.helpers import QUICK, bounds, coverage, coverage_floor, fit, noisy, runs_of
from uqbands import metrics
from uqbands.calipso.method import PAPER_LEVELS
from uqbands.calipso.nesting import Nesting
from uqbands.calipso.network import forward, initial_parameters, replicated
from uqbands.calipso.training import sharpness_loss
from uqbands.means.gp.process import PLAIN

LEVELS = np.array(PAPER_LEVELS)


def separate_networks(generator):
    return [
        np.concatenate(layers)
        for layers in zip(*(initial_parameters(2, (16, 16), generator) for _ in LEVELS), strict=True)
    ]


def shares_under(y, quantiles):
    """Return the counts strictly under, and at or under, each quantile."""
    return (y < quantiles - 1e-9).sum(axis=1), (y <= quantiles + 1e-9).sum(axis=1)


def test_every_quantile_is_calibrated_before_training_and_after_each_step():
    x, y = noisy(200)
    parameters = [torch.tensor(layer, requires_grad=True) for layer in separate_networks(np.random.default_rng(0))]
    optimiser, widths = torch.optim.Adam(parameters, 0.02), []
    for _ in range(60):
        outputs = forward(parameters, torch.tensor(x))
        nesting, subsets = Nesting.calibrate(outputs.detach().numpy(), y, LEVELS)
        quantiles = nesting(outputs.detach().numpy())
        for counts in shares_under(y, quantiles):
            assert np.abs(counts - 200 * LEVELS).max() <= 2
        widths.append(np.mean(quantiles[-2] - quantiles[1]))
        optimiser.zero_grad()
        sharpness_loss(outputs, torch.tensor(y), torch.tensor(subsets)).backward()
        optimiser.step()
    assert widths[-1] < 0.6 * widths[0]


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_never_cross(seed):
    generator, (x, y) = np.random.default_rng(seed), noisy(50, seed)
    parameters = [3 * layer for layer in separate_networks(generator)]
    nesting = Nesting.calibrate(forward(parameters, x), y, LEVELS)[0]
    quantiles = nesting(forward(parameters, 10 * generator.standard_cauchy((2000, 2))))
    assert (np.diff(nesting.interpolate(quantiles, np.linspace(0, 1, 81)), axis=0) >= 0).all()


@pytest.mark.parametrize("shared", [False, True])
def test_the_batched_model_is_torchs_layers(shared):
    one, x = initial_parameters(2, (4,), np.random.default_rng(0)), noisy(5)[0]
    first, bias, last, offset = (torch.tensor(layer[0]) for layer in one)
    expected = torch.nn.functional.linear(
        torch.relu(torch.nn.functional.linear(torch.tensor(x), first.T, bias[0])), last.T, offset[0]
    )
    np.testing.assert_allclose(forward(replicated(one, 3, shared), x), np.tile(expected.numpy().T, (3, 1)))


def test_the_fitted_model_is_calibrated_at_the_levels_asked():
    (x, y), levels = noisy(250), np.array([0.0, 0.15, 0.4, 0.6, 0.85, 1.0])
    runs = runs_of(x, y)
    family = uqbands.CaliPSo(levels=[0.15, 0.6], stand_alone=True, epochs=20).fit(runs, None, 0.9, 0)
    trained = runs.shuffled_groups(0) >= 50
    counts = (y[trained] <= family.quantiles_at(x[trained], levels) + 1e-6).sum(axis=1)
    assert np.abs(counts - 200 * levels).max() <= 2


@pytest.mark.parametrize("options", [{}, {"stand_alone": True, "epochs": 80, "shared_trunk": True}])
@pytest.mark.slow
def test_the_band_adapts_and_covers(options):
    runs, (x, y), (inputs, outputs) = noisy(420), noisy(3000, seed=1), noisy(1500, seed=2)
    split = uqbands.Split(inputs=inputs, outputs=outputs)
    result = fit(*runs, method=uqbands.CaliPSo(**options), mean=None if options else PLAIN, calibration=split)
    even = fit(*runs, calibration=split, **QUICK)
    assert coverage_floor(0.9, 1500, 3000) <= coverage(result, x, y) <= 1 - coverage_floor(0.1, 1500, 3000)
    assert metrics.interval_score(y, *bounds(result, x), 0.9) < 0.95 * metrics.interval_score(y, *bounds(even, x), 0.9)
    raw, conformal = result.computeRawQuantiles(x, [0.05, 0.95]), result.computeQuantiles(x, [0.05, 0.95])
    assert list(raw.getDescription()) + list(conformal.getDescription()) == [
        "Y0_raw_q0.05",
        "Y0_raw_q0.95",
        "Y0_q0.05",
        "Y0_q0.95",
    ]
    np.testing.assert_allclose(np.mean(y[:, None] <= np.array(conformal), axis=0), [0.05, 0.95], atol=0.04)


def test_when_no_epoch_meets_epsilon_the_result_says_so():
    result = fit(*noisy(60), method=uqbands.CaliPSo(epochs=3, epsilon=1e-9), mean=PLAIN)
    assert "no epoch was within" in result.getChoices()["validation ECE"]


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        (30, {}, "CaliPSo needs at least 25"),
        (60, {"learning_rate": 1e9, "stand_alone": True}, "diverged"),
        (60, {"device": "abacus"}, "device='abacus'"),
        (60, {"levels": [0.1, 95]}, "levels must"),
    ],
)
def test_clear_errors(runs, options, message):
    with pytest.raises(ValueError, match=message):
        fit(*noisy(runs), method=uqbands.CaliPSo(**options))
