"""Split, CV+ and their variants against their definitions, by brute force."""

from fractions import Fraction
from math import ceil

import numpy as np
import openturns as ot
import pytest
from scipy import stats
from scipy.special import ndtr
from sklearn.linear_model import LinearRegression

import uqbands
from tests.helpers import QUICK, around_zero, bounds, every_method, fit, method_name, noisy, quick_mean, runs_of
from uqbands.conformal.plans import usual_folds
from uqbands.conformal.ranking.ranks import cv_plus_worst_case, simultaneous_rank
from uqbands.means.gp.process import PLAIN


def smallest_with_weight(values, weights, share):
    return min(value for value in values if sum(w for v, w in zip(values, weights, strict=True) if v <= value) >= share)


@pytest.mark.parametrize("level", [0.5, 0.8, 0.9, 0.95])
def test_split_is_its_definition(level):
    (x, y), (x_held, y_held), (new, _) = noisy(30), noisy(39, seed=1), noisy(10, seed=2)
    result = fit(x, y, calibration=uqbands.Split(inputs=x_held, outputs=y_held), **QUICK)
    model = PLAIN.regress(runs_of(x, y), 0)
    (held_mean, held_std), (mean, std) = model.predict_with_std(x_held), model.predict_with_std(new)
    t = np.sort(np.abs(y_held - held_mean) / held_std)[ceil(Fraction(str(level)) * 40) - 1]
    np.testing.assert_allclose(bounds(result, new, level), [mean - t * std, mean + t * std])


@pytest.mark.parametrize("replicates", [False, True])
@pytest.mark.parametrize(("level", "folds"), [(0.3, 3), (0.8, 4), (0.9, 7), (0.95, 24)])
@pytest.mark.sweep
def test_cv_plus_is_its_definition(level, folds, replicates):
    (x, y), (new, _) = noisy(40), noisy(6, seed=1)
    groups = np.r_[0:24, np.random.default_rng(0).integers(6, size=16)] if replicates else np.arange(40)
    x = x[groups]
    result = fit(x, y, mean=LinearRegression(), method=uqbands.ConstantWidth(), calibration=uqbands.CVPlus(folds))
    fold_of = result.predictor.band.plan.folds
    assert all(len(set(fold_of[groups == group])) == 1 for group in groups)
    models = [LinearRegression().fit(x[fold_of != fold], y[fold_of != fold]) for fold in fold_of]
    errors = np.array([abs(y[run] - model.predict(x[[run]])[0]) for run, model in enumerate(models)])
    weights = [Fraction(1, (groups.max() + 2) * np.count_nonzero(groups == group)) for group in groups]
    weights = [Fraction(int(weight.numerator), int(weight.denominator)) for weight in weights]
    centres, share = LinearRegression().fit(x, y).predict(new), Fraction(str(level))
    for point, centre, found in zip(new, centres, bounds(result, new, level).T, strict=True):
        means = np.array([model.predict([point])[0] for model in models])
        lower = -smallest_with_weight(errors - means, weights, share)
        upper = smallest_with_weight(means + errors, weights, share)
        # Most inputs come once, so by count each run weighs what a new one does.
        by_count = [Fraction(1, 41)] * 40
        lower = min(lower, -smallest_with_weight(errors - means, by_count, share))
        upper = max(upper, smallest_with_weight(means + errors, by_count, share))
        np.testing.assert_allclose(found, [min(lower, centre), max(upper, centre)])


@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_a_held_out_run_leaves_its_own_folds_model_untouched(method):
    (x, y), (new, _) = noisy(54), noisy(10, seed=1)
    mean = None if isinstance(method, uqbands.ResidualKSoS) else quick_mean(method)
    choices = {"method": method, "mean": mean, "calibration": uqbands.CVPlus(2)}
    before, after = fit(x, y, **choices).predictor.band, fit(x, y + 50 * (np.arange(54) == 7), **choices).predictor.band
    its_fold = before.plan.folds[7]
    first, second = ([family.intervals(new).table() for family in band.outputs[0].models] for band in (before, after))
    np.testing.assert_array_equal(first[its_fold], second[its_fold])
    assert not np.allclose(first[1 - its_fold], second[1 - its_fold])


@pytest.mark.parametrize("calibration", [None, uqbands.CVPlus(4)])
def test_a_one_sided_bound_ranks_signed_errors(calibration):
    result = around_zero(np.arange(-9, 11), side="upper", calibration=calibration)
    assert bounds(result, [0.0]).ravel().tolist() == [-np.inf, 9]
    assert bounds(result.recalibrate(side="lower"), [0.0]).ravel().tolist() == [-8, np.inf]
    with pytest.raises(ValueError, match="only its upper bound"):
        result.getLowerBound()


@pytest.mark.parametrize(
    ("level", "confidence", "runs"), [(0.9, None, 9), (0.99, None, 99), (0.95, 0.95, 59), (0.99, 0.95, 299)]
)
def test_the_required_runs_are_enough_and_one_fewer_is_not(level, confidence, runs):
    assert uqbands.computeRequiredRuns(level, confidence) == runs
    assert bounds(around_zero(np.arange(1, runs + 1), level=level, confidence=confidence), [0.0])[1] == runs
    with pytest.raises(ValueError, match=f"at least {runs} "):
        around_zero(np.arange(1, runs), level=level, confidence=confidence)


@pytest.mark.parametrize("runs", [93, 124, 500])
def test_a_confidence_takes_the_lowest_rank_that_the_beta_law_allows(runs):
    rank = bounds(around_zero(np.arange(1, runs + 1), level=0.95, confidence=0.95), [0.0])[1, 0]
    assert stats.beta(rank, runs + 1 - rank).sf(0.95) >= 0.95 > stats.beta(rank - 1, runs + 2 - rank).sf(0.95)


@pytest.mark.parametrize("seed", range(30))
def test_the_simultaneous_rank_covers_its_share_of_every_exchangeable_set(seed):
    """Each run in turn plays the new one, so the share covered is the exact coverage given the set."""
    generator = np.random.default_rng(seed)
    scores = generator.normal(size=(3, 25)) + generator.choice([0, 1, 10]) * generator.normal(size=25)
    scores, covered = np.round(scores) if seed % 2 else scores, 0
    for new in range(25):
        others = np.delete(scores, new, axis=1)
        rank = simultaneous_rank(others, Fraction(4, 5))
        assert rank <= ceil(Fraction(14, 15) * 25)
        covered += (scores[:, new] <= np.sort(others)[:, rank - 1]).all()
    assert covered >= 20


def test_outputs_that_err_together_cost_less_than_bonferroni():
    errors = np.random.default_rng(0).normal(size=(199, 1)) * [1, 10, 100]
    result = around_zero(errors, simultaneous=True)
    np.testing.assert_allclose(bounds(result, [0.0])[1, 0], np.sort(np.abs(errors), axis=0)[180])
    assert "all outputs at once" in str(result.getGuarantee())


def test_weighted_bounds_are_their_definition():
    x = np.random.default_rng(0).uniform(size=60)
    y, service = x * np.random.default_rng(1).normal(size=60), ot.Beta(3.0, 1.0, 0.0, 1.0)
    result = around_zero(y, x, level=0.8, design_distribution=ot.Uniform(0.0, 1.0), service_distribution=service)
    for point in (0.1, 0.5, 0.99):
        expected = smallest_with_weight(np.abs(y), 3 * x**2, 0.8 * 3 * (np.sum(x**2) + point**2))
        assert bounds(result, [point])[1, 0] == expected
    assert result.getGuarantee().effective_runs == pytest.approx(np.sum(x**2) ** 2 / np.sum(x**4))


def test_the_predictive_distribution_puts_each_error_at_the_point():
    errors = np.random.default_rng(0).exponential(size=19) - 1
    result = around_zero(errors)
    distribution = result.getPredictiveDistribution(0.5)
    assert isinstance(distribution, ot.Distribution)
    assert distribution.computeCDF(0.0) == pytest.approx(np.mean(errors <= 0))
    np.testing.assert_allclose(result.computeQuantiles([0.5], [0.1, 0.5, 0.9])[0], np.sort(errors)[[1, 9, 17]])


def test_the_guarantee_states_the_promise_the_worst_case_and_the_assumptions():
    split, folded = (around_zero(np.arange(100), calibration=c).getGuarantee() for c in (None, uqbands.CVPlus(10)))
    assert (split.level, split.worst_case, split.runs) == (0.9, 0.9, 100)
    assert folded.worst_case == pytest.approx(0.8 - min(1.8 / 11, 0.9 / 11))
    for words in ("aims at 90%", "worst case is 71.8%", "Latin hypercube", "not trained on"):
        assert words in str(folded)


@pytest.mark.parametrize("calibration", [None, uqbands.CVPlus(4)])
@pytest.mark.slow
def test_many_outputs_of_any_units_are_covered_at_once_from_the_runs_that_one_needs(calibration):
    generator, units = np.random.default_rng(0), np.logspace(-6, 6, 20)
    halves = [
        bounds(around_zero(y * units, simultaneous=True, calibration=calibration), [0.5])[1, 0] / units
        for y in generator.normal(size=(60, 24, 20))
    ]
    assert 0.9 < np.mean(np.prod(2 * ndtr(halves) - 1, axis=1)) < 0.995
    assert np.max(halves) < 15


def test_the_default_folds_prove_seventy_percent_on_any_number_of_runs():
    for runs in range(9, 1201):
        assert cv_plus_worst_case(0.9, np.bincount(np.arange(runs) % usual_folds(runs))) >= 0.7
