"""The criterion, the first design, the learning curve, and the choice between two codes."""

from dataclasses import replace

import numpy as np
import openturns as ot
import pytest
from scipy.spatial.distance import cdist

import uqbands
from tests.helpers import QUICK, bounds, cube, fit
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.kernels import matern52
from uqbands.protocols import Runs
from uqbands.studies.planning.variance import Term, most_informative

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning", "ignore::uqbands.ExtrapolationWarning")


def uniform(count, seed, inputs=3):
    return np.random.default_rng(seed).uniform(size=(count, inputs))


def smooth(x):
    return np.sin(4 * x[:, 0] + x[:, 1] ** 2) * np.exp(x[:, 2]) + np.cos(3 * x[:, 1] * x[:, 2])


@pytest.mark.parametrize("seed", range(3))
def test_each_choice_is_the_best_by_brute_force(seed):
    x, importance = uniform(40, seed), uniform(40, seed + 9, 1)[:, 0]
    prior = matern52(2 * x, 2 * x)

    def variances(runs):
        solved = np.linalg.solve(prior[np.ix_(runs, runs)] + 0.01 * np.eye(len(runs)), prior[runs])
        return 1.01 - np.sum(prior[runs] * solved, axis=0)

    runs = [0, 1]
    for point in most_informative([Term(prior.copy(), 0.01, importance)], 5, given=2):
        today = variances(runs)
        left = {new: importance @ (variances([*runs, new]) / np.sqrt(today)) for new in set(range(40)) - set(runs)}
        assert point == min(left, key=left.get)
        runs.append(point)


def test_the_posterior_covariance_has_the_processs_own_variances():
    x, new = uniform(30, 0), uniform(20, 1)
    fitted = GaussianProcess(kernel="matern52", warp="inputs", form="oblique").regress(
        Runs(x, smooth(x), np.arange(30)), 0
    )
    member = fitted.members[0]
    variances = member.amplitude * member.warp.scale**2 * (member.covariance(new).diagonal() + member.noise)
    np.testing.assert_allclose(np.sqrt(variances), fitted.alone(member, fitted.columns).predict_with_std(new).std, 1e-4)


def test_a_head_start_never_loses_evidence_and_often_gains_much():
    process, gains = GaussianProcess(), []
    for seed in range(4):
        x = np.pi * (2 * uniform(60, seed) - 1)
        runs = Runs(x, np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2, np.arange(60))
        started = replace(runs, head_start=process.head_start(runs.subset(np.arange(54)), 8, seed))
        gains.append(process.regress(runs, seed).training.loss - process.regress(started, seed).training.loss)
    assert min(gains) >= 0 and max(gains) > 3, gains


def test_a_first_design_fills_a_dependent_law_better_than_random_runs():
    law = ot.JointDistribution([ot.Normal(1e6, 10), ot.Uniform(0, 1e-3)], ot.GumbelCopula(3.0))
    ot.RandomGenerator.SetSeed(0)
    points, design = np.array(law.getSample(2600)), np.array(uqbands.generateDesign(law, 30))

    def mean_gap(runs):
        return np.mean(cdist(points[:2000], runs, "seuclidean", V=points.var(axis=0)).min(axis=1) ** 2)

    assert mean_gap(design) < 0.75 * np.median(list(map(mean_gap, np.split(points[2000:], 20))))
    assert np.corrcoef(design.T)[0, 1] > 0.7
    np.testing.assert_array_equal(design, uqbands.generateDesign(law, 30))
    assert not fit(design, design[:, 1] ** 2, **QUICK).getGuarantee().lost


@pytest.mark.parametrize("seed", range(3))
def test_the_printed_width_and_the_planned_runs_are_near_the_truth(seed):
    x, new = uniform(400, seed), uniform(2000, 9)
    result = fit(x[:40], smooth(x[:40]), **QUICK)
    curve, width = result.computeLearningCurve(), np.median(np.diff(bounds(result, new), axis=0))
    assert curve.width == pytest.approx(width, rel=0.25) and f"typically {curve.width:.3g} wide at points like" in str(
        result
    )
    runs, (fewest, most) = curve.runs_for(width / 3), curve.range_for(width / 3)
    assert 40 < fewest < runs < most and f"about {runs} runs" in curve.describe(width / 3)
    reached = np.median(np.diff(bounds(fit(x[:runs], smooth(x[:runs]), **QUICK), new), axis=0))
    assert 0.4 < reached / (width / 3) < 2.5
    assert curve.runs_for(2 * width) == 40 and len(curve.draw().getDrawables()) == 4


@pytest.mark.parametrize("seed", range(3))
def test_noise_puts_a_width_out_of_reach(seed):
    x = uniform(120, seed, 2)
    y = np.sin(3 * x[:, 0]) + x[:, 1] + 0.2 * np.random.default_rng(seed + 50).normal(size=120)
    curve = fit(x, y, **QUICK).computeLearningCurve()
    assert curve.floor == pytest.approx(2 * 1.645 * 0.2, rel=0.3)
    assert curve.runs_for(0.3) == np.inf and "no number of runs gives" in str(curve)


@pytest.mark.parametrize("seed", range(4))
def test_no_range_ends_at_a_width_that_noise_forbids(seed):
    """The error still falls fast from 30 runs to 60, though it has nearly reached the noise."""
    x = uniform(60, seed)
    curve = fit(x, smooth(x) + 0.05 * np.random.default_rng(seed + 50).normal(size=60), **QUICK).computeLearningCurve()
    assert curve.range_for(wanted := 0.4 * 2 * 1.645 * 0.05)[1] == np.inf and "noise" in curve.describe(wanted)


def test_a_fixed_metamodel_gains_nothing_from_runs():
    x = uniform(30, 0)
    result = fit(x, smooth(x), mean=ot.SymbolicFunction(["X0", "X1", "X2"], ["X0"]))
    assert "not refitted" in str(result.computeLearningCurve())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("coarse_runs", "bump", "code"), [(30, 0.0, "coarse"), (300, 0.3, "fine")])
@pytest.mark.slow
def test_the_code_that_limits_the_band_is_the_one_to_run(seed, coarse_runs, bump, code):
    x, coarse = uniform(45, seed), uniform(coarse_runs, seed + 10)
    y = 1.2 * smooth(x) + bump * np.sin(4 * x[:, 0] * x[:, 1] + 3 * x[:, 2])
    mean = uqbands.MultiFidelity(coarse, smooth(coarse), QUICK["mean"])
    study = uqbands.Enrichment(x, y, cube(3), mean=mean, method=QUICK["method"])
    choice = study.chooseCode(5.0, 1.0, count=40)
    assert choice.code == code and f"Run the {code} code" in str(choice)
    if code == "coarse":
        before, coarse, fresh = study.getResult(), np.vstack([coarse, choice.points]), uniform(500, 99)
        result = study.setCoarseRuns(coarse, smooth(coarse))
        errors = [
            np.abs(np.ravel(band.getMetaModel()(fresh)) - 1.2 * smooth(fresh)).mean() for band in (result, before)
        ]
        assert errors[0] < 0.75 * errors[1] and not result.getGuarantee().lost
