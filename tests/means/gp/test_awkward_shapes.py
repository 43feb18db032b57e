"""Outputs and inputs on which a flexible mean can run away. The plain process is the reference."""

import pkgutil

import numpy as np
import openturns as ot
import pytest

import uqbands
from benchmarks import ablation, awkward
from benchmarks.harness import patched
from tests.helpers import QUICK, bounds, coverage, coverage_floor, fit, runs_of
from uqbands.metrics import interval_score
from uqbands.numerics.warps import asinh_scales


def base(x):
    return np.sin(4 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2])


def two_modes(x):
    a, b, c, d = x.T
    return np.maximum(
        10 + a + 0.5 * b + 0.1 * a * b + 0.2 * np.sin(c) + 0.1 * d, 3.2 + 3.3 * (c - d) / 2**0.5 + 0.2 * a
    )


def assert_no_worse_than_plain(x, y, new, y_new):
    result, span = fit(x, y), np.ptp(y)
    ours, plain = bounds(result, new), bounds(fit(x, y, **QUICK), new)
    assert interval_score(y_new, *ours, 0.9) < 1.25 * interval_score(y_new, *plain, 0.9)
    far = (ours[0] < y.min() - 5 * span) | (ours[1] > y.max() + 5 * span)  # the band holds the mean
    assert (y_new[far] > y.max() + 4 * span).all()  # only an exact fit goes there, after the simulator
    assert coverage(result, new, y_new) >= coverage_floor(0.9, len(y), len(y_new))


@pytest.mark.parametrize("runs", [24, 80])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.maximum(base(x) - 1.5, 0),
        lambda x: np.minimum(base(x), 0.9),
        lambda x: 1.0 * (base(x) > 1.2),
        lambda x: 10 ** (3 * base(x)),
    ],
    ids=["mostly zero", "saturated", "a step", "twelve decades"],
)
@pytest.mark.slow
def test_plateaus_and_decades(function, runs):
    x, new = np.split(np.random.default_rng(runs).uniform(size=(runs + 1000, 3)), [runs])
    assert_no_worse_than_plain(x, function(x), new, function(new))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sweep
def test_one_run_marked_with_a_placeholder(seed):
    x, new = np.split(np.random.default_rng(seed).uniform(size=(1040, 3)), [40])
    assert_no_worse_than_plain(x, np.where(np.arange(40) == 7, -999, base(x)), new, base(new))


@pytest.mark.slow
def test_a_second_mode_in_the_tail():
    x, new = np.split(np.random.default_rng(0).normal(size=(5120, 4)), [120])
    assert_no_worse_than_plain(x, two_modes(x), new, two_modes(new))


@pytest.mark.parametrize("signs", [(1, 1), (-1, -1)])
@pytest.mark.sweep
def test_columns_that_span_decades_get_logarithms_by_themselves(signs):
    logs = np.log(10) * np.random.default_rng(0).uniform([-4, -2], [4, 3], size=(1040, 2))
    y = np.exp(logs @ [0.8, -0.5]) * (1 + 0.2 * np.sin(logs[:, 0]))
    by_hand = np.exp(bounds(fit(logs[:40], np.log(y[:40])), logs[40:]))
    x, signed = signs[0] * np.exp(logs), signs[1] * y
    result = fit(x[:40], signed[:40])
    widths = [np.median(np.diff(band, axis=0) / y[40:]) for band in (bounds(result, x[40:]), by_hand)]
    assert widths[0] < 3 * widths[1]
    assert coverage(result, x[40:], signed[40:]) >= coverage_floor(0.9, 40, 1000)
    assert "logarithms of inputs, logarithm of the output" in result.getChoices()["kernels"]
    assert np.isfinite(bounds(result, [[0.0, 0.0], [-1e30, 1e30], [1e-300, -5.0]])).all()


def test_evenly_spread_values_never_get_a_logarithm():
    generator = np.random.default_rng(0)
    for law in (generator.uniform, generator.normal):
        assert not asinh_scales(law(size=(30, 500))).any()


def test_two_values_cannot_drive_a_warp():
    x = np.random.default_rng(0).uniform(size=(40, 3))
    process = uqbands.GaussianProcess(kernel="matern52", trend="constant", warp="output")
    assert abs(process.regress(runs_of(x, 1.0 * (base(x) > 1.5)), 0).members[0].warp.curvature) < 0.01


def test_runs_beyond_the_envelope_still_calibrate():
    """The band is cut near the training runs' range, which must not cost the coverage of runs far outside it."""
    (x, held), errors = np.random.default_rng(0).uniform(size=(2, 39)), 100.0 * np.arange(1, 40)
    result = fit(x, np.sin(3 * x), calibration=uqbands.Split(inputs=held, outputs=errors))
    for level, inside in ((0.5, 20), (0.9, 36)):
        assert np.count_nonzero(errors <= bounds(result, held + 1e-9, level)[1] * (1 + 1e-3)) == inside


@pytest.mark.slow
def test_a_small_sweep_of_awkward_problems():
    rows = [awkward.cell(seed) for seed in range(20_000, 20_014)]
    ratios = np.array([row["ratio"] for row in rows])
    assert ratios.max() < 2
    assert np.count_nonzero(ratios > 1.25) <= 2
    assert not any(row["astray"] for row in rows)
    assert np.mean([row["coverage"] for row in rows]) >= coverage_floor(0.9, 39, 200, designs=len(rows))


@pytest.mark.parametrize("rule", ablation.RULES)
def test_the_ablation_benchmark_still_finds_each_rule(rule):
    targets = [f"uqbands.{target}" for target in ablation.RULES[rule]]
    before = [pkgutil.resolve_name(target) for target in targets]
    with patched(ablation.RULES[rule]):
        assert all(pkgutil.resolve_name(target) is not old for target, old in zip(targets, before, strict=True))


def late_rise(x):
    """Flat, until a steep rise that few runs reach."""
    return np.tanh(2 * x[:, 0]) + 0.1 * x[:, 1] + 3 * np.maximum(x[:, 0] - 1.9, 0)


@pytest.mark.parametrize("seed", range(3))
def test_a_run_beyond_the_envelope_does_not_widen_the_band_everywhere(seed):
    x = np.random.default_rng(seed).normal(size=(100, 2))
    result = fit(x, late_rise(x), level=0.95, confidence=0.95)
    assert np.median(np.diff(bounds(result, 0.9 * x), axis=0)) < 0.1 * np.ptp(late_rise(x))


def test_huge_scores_past_a_kink_do_not_carry_an_exact_band_away():
    """The fit is nearly exact up to the kink, so the three runs past it score 1e5, and set the bound."""
    draw = awkward.problem(40318)[1]
    assert np.abs(bounds(fit(draw.x, draw.y, seed=40318), draw.x_test)).max() < 5 * np.ptp(draw.y)


@pytest.mark.parametrize("seed", range(3))
def test_a_true_pole_beside_the_runs_is_kept(seed):
    x, new = np.split(np.random.default_rng(seed).uniform(size=(550, 3)), [50])
    y, truth = (np.log(points[:, 0] + 0.02) + points[:, 1] * points[:, 2] for points in (x, new))
    errors = np.ravel(fit(x, y, calibration=uqbands.CVPlus(5)).getMetaModel()(new)) - truth
    assert np.abs(errors).max() < 0.02


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sweep
def test_a_threshold_beyond_the_envelope_still_tells_points_apart(seed):
    x = np.random.default_rng(seed).normal(size=(150, 2))
    result = fit(x, late_rise(x), calibration=uqbands.Split(0.7))
    assert 0.015 < result.computeFailureProbability(1.8, ot.Normal(2), size=20_000).bound < 0.1
    assert np.median(np.abs(result.proposeRuns(6, ot.Normal(2), threshold=1.8))[:, 0]) > 1.5


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_huge_scores_off_a_plateau_do_not_carry_the_band_away(seed):
    """Few runs lie off the plateau, among many inputs. Held out, they score in the hundreds."""
    x, new = np.split(np.random.default_rng(seed).uniform(size=(535, 8)), [35])
    y = 1.0 * (base(x) > np.sort(base(x))[-6])
    lower, upper = bounds(fit(x, y), new)
    assert -5 < lower.min() < upper.max() < 6
