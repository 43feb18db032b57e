"""The evidence, the thinning of an average, and the pooled mean."""

import numpy as np
import pytest
from scipy import stats

import uqbands
from tests.helpers import fit, runs_of
from uqbands.means.gp.fitting.optimiser import occam_penalty
from uqbands.means.gp.fitting.parameters import PRIOR
from uqbands.means.gp.thinning import thinned
from uqbands.numerics.compiled import compiled


def test_the_penalty_of_a_linear_model_is_its_exact_occam_factor_if_saturated_and_less_with_runs_to_spare():
    design, spreads = 1e3 * np.random.default_rng(0).normal(size=(6, 9)), np.linspace(0.5, 2, 9)
    # At y = 0 the mode is 0, so the evidence over the mode's likelihood is the whole of Occam's factor.
    evidence = stats.multivariate_normal(cov=np.eye(6) + (design * spreads**2) @ design.T).logpdf(np.zeros(6))
    expected = stats.norm.logpdf(np.zeros(6)).sum() - evidence
    priors, information = np.zeros(9, PRIOR), design.T @ design
    priors["scale"], penalty = spreads, compiled(lambda a, b, c, d: occam_penalty(a, b, c, d))
    assert penalty(information, priors, 6, np.empty((9, 9))) == pytest.approx(expected, rel=0.01)
    assert penalty(information, priors, 10**6, np.empty((9, 9))) == pytest.approx((expected + 6 / 2) / 2, rel=0.01)


@pytest.mark.parametrize("seed", range(5))
def test_a_thinned_average_keeps_its_budget_and_is_closer_than_the_heaviest_few(seed):
    generator = np.random.default_rng(seed)
    predictions = np.repeat(generator.normal(size=(4, 200)), 3, axis=0) + 0.1 * generator.normal(size=(12, 200))
    weights, costs = 0.9 ** np.arange(12), generator.uniform(1, 1.2, 12)
    gaps = predictions - np.average(predictions, 0, weights)
    kept, shares = thinned(gaps, costs, 5.0)
    assert kept[0] == 0 and costs[kept].sum() <= 5
    assert shares.min() > 0 and shares.sum() == pytest.approx(1)
    assert np.linalg.norm(shares @ gaps[kept]) < 0.3 * np.linalg.norm(np.average(gaps[:4], 0, weights[:4]))


def rough(x):
    return (
        np.abs(x[:, 0] - 0.4) + np.sin(4 * x[:, 1]) * x[:, 2] + (x[:, 3] > 0.6) * x[:, 4] + 0.3 * x[:, 5:].sum(axis=1)
    )


def test_the_bands_mean_follows_the_folds_median_more_closely_than_one_fit_does():
    for seed in range(3):
        x, new = np.split(np.random.default_rng(seed).uniform(size=(1050, 8)), [50])
        *folds, final = fit(x, rough(x), calibration=uqbands.CVPlus(20)).predictor.band.outputs[0].models
        median = np.median([fold.predict(new) for fold in folds], axis=0)
        pooled, single = final.predict(new), uqbands.GaussianProcess().regress(runs_of(x, rough(x)), 0).predict(new)
        assert np.std(pooled - median) < np.std(single - median)


def test_an_interaction_behind_a_strong_main_effect_is_not_taken_for_noise():
    x = np.random.default_rng(3).uniform(size=(2900, 5))
    y = np.sin(4 * x).prod(axis=1) + np.sin(9 * x[:, 0])
    fitted = uqbands.GaussianProcess().regress(runs_of(x[:2000], y[:2000]), 0)
    assert np.std(fitted.predict(x[2000:]) - y[2000:]) < 0.02  # the interaction's standard deviation is 0.13
