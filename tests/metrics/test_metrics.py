import numpy as np
import openturns as ot
import pytest
from scipy import stats
from sklearn.metrics import mean_pinball_loss

from uqbands import metrics
from uqbands.ksos.influence import influence
from uqbands.metrics import ECE_LEVELS

A, B = np.random.default_rng(0).normal(size=(2, 300))


def test_the_interval_score_is_two_pinball_losses():
    losses = mean_pinball_loss(A, B - 1, alpha=0.05) + mean_pinball_loss(A, B + 1, alpha=0.95)
    assert metrics.interval_score(A, B - 1, B + 1, 0.9) == pytest.approx(20 * losses)
    assert metrics.pinball_loss(A, [B - 1, B + 1], [0.05, 0.95]) == pytest.approx(losses / 2)


def test_columns_do_not_broadcast_and_bad_input_is_refused():
    assert metrics.coverage(ot.Sample([[0.0], [5.0]]), [0, 0], [1, 1]) == 0.5
    assert metrics.sharpness([0, 0], [1, 3], [10, 30]) == 0.1
    with pytest.raises(ValueError, match="shapes"):
        metrics.coverage(A, B[:5], B)
    with pytest.raises(ValueError, match="NaN at row 1"):
        metrics.mean_width([0, np.nan], [1, 1])


def test_ece_of_a_known_law():
    y, quantiles = stats.norm.ppf(np.arange(0.5, 2000) / 2000), np.tile(stats.norm.ppf(ECE_LEVELS)[:, None], 2000)
    assert metrics.expected_calibration_error(y, quantiles) < 1e-3
    expected = np.mean(stats.norm.cdf(quantiles[:, 0] + 0.5) - ECE_LEVELS)
    assert metrics.expected_calibration_error(y, quantiles + 0.5) == pytest.approx(expected, abs=1e-3)


def test_hsic_is_the_trace_formula_with_the_energy_kernel():
    first, second = (np.abs(v)[:, None] + np.abs(v) - np.abs(v[:, None] - v) for v in (A, A**2 + B))
    centring = np.eye(300) - 1 / 300
    assert metrics.hsic(A, A**2 + B, normalised=False) == pytest.approx(
        np.trace(first @ centring @ second @ centring) / 300**2
    )
    assert metrics.hsic(A, 1e9 * A) == pytest.approx(1)
    assert metrics.hsic(A, np.ones(300)) == 0


def test_the_permutation_test_has_its_size_and_some_power():
    samples = np.random.default_rng(1).normal(size=(100, 2, 30))
    assert 0.1 <= np.mean([metrics.hsic_p_value(a, b, 49) <= 0.2 for a, b in samples]) <= 0.3
    assert metrics.hsic_p_value(A, A**2 + B) < 0.01


def test_influence_finds_a_dependence_that_is_not_monotone():
    assert influence(np.column_stack([A, B, np.ones(300)]), np.abs(A), 0.01).tolist() == [1, 0, 0]


def test_local_and_worst_set_coverage():
    assert metrics.local_coverage_from_law(stats.norm(0, [1, 2]).cdf, [-2, -2], [2, 2]) == pytest.approx(
        [0.9545, 0.6827], 1e-4
    )
    assert metrics.local_coverage_from_replicates([7, 3, 7, 3], [0, 0, 9, 0], [-1] * 4, [1] * 4).tolist() == [0.5, 1]
    x, ones = np.linspace(0, 1, 1000), np.ones(1000)
    assert metrics.worst_set_coverage(x, 2 * (x > 0.6), -ones, ones) == 0
    assert metrics.worst_set_coverage(x, 2 * (np.arange(1000) % 10 == 0), -ones, ones) == pytest.approx(0.9, abs=0.011)
