"""Rigorous bounds on runs that break their assumptions, resumed studies, and the shortcuts that studies take."""

import numpy as np
import openturns as ot
import pytest
from scipy import stats

import uqbands
from benchmarks.designs import with_atom
from tests.helpers import QUICK, fit, smooth
from uqbands.studies import propagation
from uqbands.studies.extreme import Extreme
from uqbands.studies.laws import follow_law

SQUARE = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)
IDENTITY = {"mean": ot.SymbolicFunction("X0", "X0"), "method": uqbands.ConstantWidth()}
SUM = {"mean": ot.SymbolicFunction(["X0", "X1"], ["X0 + X1"]), "method": uqbands.ConstantWidth()}


@pytest.mark.slow
@pytest.mark.parametrize("calibration", [None, uqbands.CVPlus(3)])
@pytest.mark.parametrize("crash", [lambda x: x > 1.2, lambda x: x < -1.2], ids=["where it fails", "where it is safe"])
def test_a_crash_counts_as_a_failure(crash, calibration):
    points = np.random.default_rng(99).normal(size=200_000)
    counted = np.where(crash(points), np.inf, points)
    held = []
    for seed in range(40):
        x = np.random.default_rng(seed).normal(size=200)
        result = fit(x, np.where(crash(x), np.nan, x), drop_failed=True, calibration=calibration, **IDENTITY)
        failure = result.computeFailureProbability(1.0, ot.Normal(), size=5000)
        quantile = result.computeOutputQuantile(0.75, ot.Normal(), size=5000)
        truths = np.mean(counted > 1), np.quantile(counted, 0.75, method="lower")
        held += [
            [found.bound >= truth, found.runs_only_bound >= truth]
            for found, truth in zip((failure, quantile), truths, strict=True)
        ]
        assert failure.bound < 0.5
    assert (np.mean(held, axis=0) >= stats.binom.ppf(0.01, 40, 0.95) / 40).all()  # a false-alarm rate of 1%
    assert failure.crashed == crash(x).sum()
    assert "count each crashed run as a failure" in str(failure)
    assert "No finite bound" in str(result.computeOutputQuantile(0.95, ot.Normal(), size=5000))


@pytest.mark.parametrize("seed", range(5))
def test_no_rigorous_bound_is_given_under_another_dependence(seed):
    x = np.random.default_rng(seed).normal(size=(60, 2))
    result = fit(x, x.sum(axis=1), **SUM)
    correlated = ot.Normal([0.0, 0.0], ot.CovarianceMatrix([[1.0, 0.8], [0.8, 1.0]]))
    assert result.computeFailureProbability(3.0, correlated, size=5000).bound is None
    assert result.computeFailureProbability(3.0, ot.Normal(2), size=5000).bound > stats.norm.sf(3 / 2**0.5)


@pytest.mark.parametrize(
    "law",
    [
        ot.Normal(12),
        ot.Student(3.0, 3),
        ot.JointDistribution([ot.LogNormal(0.0, 2.0), ot.Poisson(1.0), ot.Dirac(2.0)], ot.IndependentCopula(3)),
        ot.JointDistribution([ot.Uniform(), ot.Exponential()], ot.ClaytonCopula(8.0)),
        ot.JointDistribution([ot.Bernoulli(0.03), ot.Bernoulli(0.05)]),
    ],
)
def test_a_true_sample_passes_for_its_law(law):
    ot.RandomGenerator.SetSeed(0)
    points = np.array(law.getSample(4000))
    samples = [np.array(law.getSample(size)) for size in (10, 30, 100, 1000) for _ in range(8)]
    assert all(follow_law(runs, points, lambda x: x.sum(axis=1, keepdims=True)) for runs in samples)


def test_a_bound_under_its_own_estimate_is_not_printed_without_comment():
    x = np.random.default_rng(0).normal(size=100)
    found = fit(x, x, **IDENTITY).computeFailureProbability(1.0, ot.Normal())
    assert "contradicts" not in str(found)
    calm = x[x < 1.7]  # a sample that misses the tail, yet passes for its law
    found = fit(calm, calm, **IDENTITY).computeFailureProbability(1.7, ot.Normal())
    assert found.bracket[0] <= found.bound < found.estimate
    assert "contradicts the estimate" in str(found)


def test_a_failing_input_that_repeats_by_chance_keeps_its_weight():
    x = with_atom(np.random.default_rng(0), 150)
    law = ot.Mixture([ot.Dirac(0.0), ot.Uniform(0.0, 1.0)], [0.3, 0.7])
    assert 0.3 < fit(x, x, **IDENTITY).computeFailureProbability(1e-9, law, fails="below", size=5000).bound < 0.45


def simulator(x):
    return np.sin(5 * np.array(x)[:, 0]) + np.abs(np.array(x)[:, 1] - 0.3) ** 1.5


@pytest.fixture(scope="module")
def study():
    made = uqbands.Enrichment(*smooth(40), SQUARE, threshold=1.0, **QUICK)
    points = made.proposeRuns(20)
    made.addRuns(points, simulator(points))
    return made


def test_a_study_resumes_from_its_file_with_each_runs_role(study, tmp_path):
    study.getResult().save(tmp_path / "study.uqb")
    resumed = uqbands.Enrichment.resume(uqbands.load(tmp_path / "study.uqb"), SQUARE, threshold=1.0)
    points = resumed.proposeRuns(4)
    np.testing.assert_array_equal(points, study.proposeRuns(4))
    before, after = study.getResult().predictor.band, resumed.addRuns(points, simulator(points)).predictor.band
    np.testing.assert_array_equal(after.scored.x, before.scored.x)
    assert after.design.adaptive.sum() == 24
    assert resumed.getResult().getGuarantee().worst_case == 0.9


def test_a_studys_own_samples_are_no_fresh_start(study):
    result = study.getResult()
    x, y = result.getInputSample(), result.getOutputSample()
    again = uqbands.Enrichment(np.array(x), y, SQUARE, threshold=1.0, **QUICK)
    assert again.getResult().getGuarantee().design == "law"
    assert again.addRuns([[0.5, 0.5]], [0.7]).getGuarantee().lost
    assert fit(x, y, calibration=uqbands.Split(), **QUICK).getGuarantee().design == "adaptive"


def test_resuming_does_not_mend_a_lost_guarantee():
    study = uqbands.Enrichment.resume(fit(*smooth(50), train_only=[0], calibration=uqbands.Split(), **QUICK))
    assert study.addRuns([[0.5, 0.5]], [0.7]).getGuarantee().lost


def test_a_design_may_follow_another_law_than_that_of_interest_if_it_is_stated():
    narrow = ot.Normal([0.5, 0.5], [0.05, 0.05])
    assert uqbands.Enrichment(*smooth(40), narrow, **QUICK).getResult().getGuarantee().lost
    assert (
        not uqbands.Enrichment(*smooth(40), narrow, design_distribution=SQUARE, **QUICK).getResult().getGuarantee().lost
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.sweep
def test_screening_changes_no_figure_and_spares_most_bounds(seed, monkeypatch):
    result, counts, full = fit(*smooth(40, seed), calibration=uqbands.CVPlus(6), **QUICK), [], Extreme.bounds
    options = {"distribution": SQUARE, "size": 20_000}

    def studies():
        return [
            result.computeFailureProbability(1.4, **options),
            result.computeFailureProbability(-0.9, fails="below", **options),
            result.computeOutputQuantile(0.99, **options),
            result.computeOutputQuantile(0.002, **options),
        ]

    monkeypatch.setattr(
        Extreme, "bounds", lambda self, x, *ends: counts.append(len(x) * (not ends)) or full(self, x, *ends)
    )
    screened = studies()
    assert sum(counts) < 0.6 * 4 * 20_000
    monkeypatch.setattr(propagation, "screened_bounds", lambda extreme, x, *_: full(extreme, x))
    for found, expected in zip(screened, studies(), strict=True):
        assert found.bracket == pytest.approx(expected.bracket, rel=1e-9)


def test_proposals_on_a_large_design_still_find_the_threshold_and_the_hole():
    x = np.random.default_rng(0).uniform(size=(1500, 2))
    x = x[np.hypot(*(x - 0.7).T) > 0.2]
    process = uqbands.GaussianProcess(
        kernel="matern52", trend="constant", warp=False, lengthscales=[0.3, 0.3], noise=1e-8
    )
    result = fit(x, simulator(x), mean=process, method=uqbands.GPScaled())
    assert np.mean(np.hypot(*(np.array(result.proposeRuns(6)) - 0.7).T) < 0.2) > 0.6
    assert np.median(np.abs(simulator(result.proposeRuns(6, threshold=1.0)) - 1)) < 0.02
