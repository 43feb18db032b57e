"""Rare failures: the sampler, the study, and an existing band's far tail."""

import pickle
import subprocess
import sys

import numpy as np
import openturns as ot
import pytest
from scipy import stats

import uqbands
from benchmarks.limit_states import HARD
from tests.helpers import QUICK, fit
from uqbands.plugin.laws.transform import law_of, names_in
from uqbands.studies.rare import acquisition, campaign
from uqbands.studies.rare.sampler import RareEvent

PLANE = ot.SymbolicFunction(["X0", "X1"], ["0.6 * X0 + 0.8 * X1"])
PLANE.setOutputDescription(["stress"])
pytestmark = pytest.mark.usefixtures("smaller_final_sample")


def finished(function, distribution, threshold, **options):
    study = uqbands.ReliabilityStudy(distribution, threshold, **{"budget": 60} | options)
    while len(x := np.array(study.proposeRuns(12))):
        study.addRuns(x, function(x))
    return study.getResult()


def holds(result, truth, tolerance=0.1):
    return result.bracket[0] <= truth <= result.bracket[1] and result.estimate == pytest.approx(truth, rel=tolerance)


@pytest.mark.parametrize(
    ("performance", "dimension", "truth"),
    [
        (lambda u: u[:, 0] - 5.2, 1, stats.norm.sf(5.2)),
        (lambda u: u.sum(axis=1) / 30**0.5 - 4, 30, stats.norm.sf(4)),
        (lambda u: np.abs(u).max(axis=1) - 4.5, 3, 1 - (1 - 2 * stats.norm.sf(4.5)) ** 3),
        (lambda u: (u**2).sum(axis=1) - 45, 10, stats.chi2(10).sf(45)),
        (lambda u: np.maximum(u[:, 0], 0) - 3, 2, stats.norm.sf(3)),
        (lambda u: u[:, 0] + 1, 2, stats.norm.cdf(1)),
    ],
    ids=["line", "plane", "six branches", "sphere", "plateau", "common"],
)
@pytest.mark.slow
def test_the_sampler_finds_known_probabilities_within_its_own_error(performance, dimension, truth):
    generator, held = np.random.default_rng(0), 0
    for _ in range(20):
        sample = RareEvent.of(performance, dimension, generator).sample(performance, 2**14, generator)
        held += abs(sample.weights.sum() - truth) <= sample.error(True, 0.95)
        assert sample.weights.sum() == pytest.approx(truth, rel=0.12)
    assert held >= stats.binom.ppf(1e-3, 20, 0.95)  # a false-alarm rate of 0.1% at most


@pytest.mark.parametrize("seed", range(5))
def test_the_initial_design_is_a_latin_hypercube_of_a_wider_normal_law(seed):
    generator = np.random.default_rng(seed)
    count, dimension = generator.integers(8, 16), generator.integers(1, 7)
    u = acquisition.initial_design(count, dimension, generator)
    places = np.sort(count * stats.norm(0, 2.3).cdf(u), axis=0) - np.arange(count)[:, None]
    assert u.shape == (count, dimension) and ((places > 0.2) & (places < 0.8)).all()


@pytest.mark.parametrize("checks", [6, 30])
def test_the_interval_holds_at_its_level_for_any_share_of_failures(checks):
    domain, counts = campaign.EnlargedDomain(None, None, 1e-4, 0.0), np.arange(checks + 1)
    low, high = np.transpose([domain.interval(count, 0, checks) for count in counts])
    shares = np.linspace(0, 1, 201)[:, None]
    rates = np.sum(stats.binom.pmf(counts, checks, shares) * (low <= 1e-4 * shares) * (1e-4 * shares <= high), axis=1)
    assert 0.955 <= rates.min() < 0.985  # the sampler's error takes the rest of the 5%


def dependent(copula):
    return ot.JointDistribution(
        [ot.LogNormal(0, 0.5), ot.Triangular(0, 1, 3), ot.Gumbel()][: copula.getDimension()], copula
    )


LAWS = {
    "Gaussian": dependent(
        ot.BlockIndependentCopula(
            [ot.NormalCopula(ot.CorrelationMatrix([[1, 0.7], [0.7, 1]])), ot.IndependentCopula(1)]
        )
    ),
    "Gumbel": dependent(ot.GumbelCopula(2.0)),
    "other": dependent(ot.BlockIndependentCopula([ot.ClaytonCopula(2.0), ot.IndependentCopula(1)])),
}


@pytest.mark.parametrize("name", LAWS)
def test_any_law_of_is_followed_and_saved(name, tmp_path):
    distribution, path = LAWS[name], tmp_path / "study.uqb"
    law, u = (
        law_of(distribution, names_in(distribution)),
        np.random.default_rng(0).normal(size=(20_000, distribution.getDimension())),
    )
    x = law.physical(u)
    for corner in x[:5]:
        assert np.mean((x <= corner).all(axis=1)) == pytest.approx(distribution.computeCDF(corner), abs=0.012)
    np.testing.assert_allclose(law.standard(x[:200]), u[:200], atol=1e-5)
    (study := uqbands.ReliabilityStudy(distribution, 1.0)).save(path)
    if name == "other":
        for wrong, message in ((None, "give uqbands.load its distribution="), (LAWS["Gaussian"], "not the study's")):
            with pytest.raises(ValueError, match=message):
                uqbands.load(path, distribution=wrong)
    loaded = uqbands.load(path, distribution=distribution if name == "other" else None)
    np.testing.assert_array_equal(loaded.campaign.law.physical(u), x)
    np.testing.assert_array_equal(loaded.proposeRuns(), study.proposeRuns())


def test_a_plane_gives_forms_answers_and_a_report(tmp_path):
    study = uqbands.ReliabilityStudy(ot.Normal(2), -4.2, fails="below")
    study.run(PLANE)
    result = study.getResult()
    assert holds(result, stats.norm.sf(4.2), 0.03) and result.bracket[1] < 1.7 * result.bracket[0]
    np.testing.assert_allclose(result.design_points, [[-2.52, -3.36]], atol=0.03)
    np.testing.assert_allclose(result.importance, [0.36, 0.64], atol=0.02)
    assert result.checked and result.runs == 150 and not result.doubts and result.getRoles().count("check") == 30
    assert "P(stress < -4.2)" in repr(result) and "Nothing is proven outside this domain" in repr(result)
    assert study.proposeRuns().getSize() == 0 and result.drawConvergence().getDrawables().getSize() == 4
    result.writeReport(tmp_path / "report.html", simulator="<solver> 2.1")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;solver&gt; 2.1" in page and 'class="verdict holds"' in page
    study.save(tmp_path / "study.uqb")
    assert (
        repr(uqbands.load(tmp_path / "study.uqb").getResult())
        == repr(pickle.loads(pickle.dumps(study)).getResult())
        == repr(result)
    )


def test_limit_states_in_series_each_get_a_design_point():
    result = finished(lambda x: x**3, ot.Normal(2), {"a": 3.5**3, "b": -(3.5**3)}, fails=["above", "below"])
    assert holds(result, 2 * stats.norm.sf(3.5))
    np.testing.assert_allclose(sorted(np.array(result.design_points).tolist()), [[0, -3.5], [3.5, 0]], atol=0.15)


@pytest.mark.parametrize(
    ("crashes", "truth"), [("fail", stats.norm.sf(3.5) + stats.norm.sf(2.5)), ("safe", stats.norm.sf(3.5))]
)
@pytest.mark.sweep
def test_crashes_count_as_the_user_says(crashes, truth):
    result = finished(
        lambda x: np.where(x[:, 1] < -2.5, np.nan, x[:, 0]), ot.Normal(2), 3.5, crashes=crashes, budget=100
    )
    assert holds(result, truth, 0.3) and "crashed" in repr(result)


def test_crashes_that_strike_anywhere_are_not_hidden():
    generator = np.random.default_rng(0)
    result = finished(lambda x: np.where(generator.uniform(size=len(x)) < 0.1, np.nan, x[:, 0]), ot.Normal(2), 4.0)
    assert result.bracket[0] <= 0.1 <= result.bracket[1]


def test_the_check_runs_expose_a_wrong_model():
    study = uqbands.ReliabilityStudy(ot.Normal(2), 4.0, budget=100)
    while len(x := np.array(study.proposeRuns())):
        is_check = study.campaign.domain is not None
        study.addRuns(x, x[:, 0] - 9 * is_check * (x[:, 1] > 0))
    result = study.getResult()
    assert result.bracket[0] < stats.norm.sf(4) / 2 < result.bracket[1] < stats.norm.sf(4)
    assert result.bracket[0] < result.estimate < result.bracket[1]


@pytest.mark.parametrize("function", [lambda x: np.tanh(x[:, 0]), lambda x: 0 * x[:, 0]], ids=["bounded", "constant"])
def test_a_simulator_that_never_fails_says_so(function):
    result = finished(function, ot.Normal(2), 5.0, budget=40)
    assert result.estimate == result.bracket[0] == 0 and "No run failed" in repr(result)


@pytest.mark.slow
def test_batches_come_back_partly_reordered_and_rounded_through_other_processes(tmp_path):
    path, generator = tmp_path / "study.uqb", np.random.default_rng(0)
    study, provisional = uqbands.ReliabilityStudy(ot.Normal(2), 3.5, budget=50), []
    study.addRuns([[0.1, 0.2]], [0.22])
    while len(x := np.array(study.proposeRuns(8))):
        x = generator.permutation(x)[: max(len(x) - 2, 1)].round(4)
        for _ in range(2):
            study.addRuns(x, PLANE(x))
        if study.campaign.domain is not None and not provisional:
            provisional.append(study.getResult())
            with pytest.raises(ValueError, match="none of its check runs"):
                study.addRuns([[0.3, 0.3]], [0.42])
        study.save(path)
        study = uqbands.load(path)
    result = study.getResult()
    assert holds(result, stats.norm.sf(3.5)) and result.runs <= 51 and result.getRoles().count("given") == 1
    assert "still awaited" in repr(provisional[0]) and not provisional[0].checked
    assert provisional[0].bracket[0] < result.bracket[0] and result.bracket[1] <= provisional[0].bracket[1]
    code = f"import uqbands; print(uqbands.load({str(path)!r}).getResult().bracket)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == str(result.bracket)


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_run_loses_no_finished_run(error, tmp_path):
    calls = []

    def simulator(point):
        calls.append(tuple(point))
        if len(calls) in (6, 21):
            raise error
        return PLANE(point)

    study = uqbands.ReliabilityStudy(ot.Normal(2), 3.0, budget=35)
    for done in (5, 19):
        with pytest.raises(error):
            study.run(simulator, save=tmp_path / "study.uqb")
        study = uqbands.load(tmp_path / "study.uqb")
        assert f"{done} runs done" in repr(study)
    study.run(simulator)
    assert study.getResult().runs == len(calls) - 2

    x = np.random.default_rng(0).normal(size=(20, 2))
    enrichment, calls[:] = uqbands.Enrichment(x, PLANE(x), **QUICK), []
    with pytest.raises(error):
        enrichment.run(simulator, 8, save=tmp_path / "band.uqb")
    resumed = uqbands.Enrichment.resume(uqbands.load(tmp_path / "band.uqb")).run(simulator, 3)
    assert resumed.getInputSample().getSize() == 28 and not resumed.getGuarantee().lost


def test_a_script_that_is_started_again_destroys_no_run(tmp_path):
    x, calls = np.random.default_rng(0).normal(size=(20, 2)), []

    def simulator(point):
        calls.append(point)
        return PLANE(point)

    studies = {
        "study.uqb": (lambda: uqbands.ReliabilityStudy(ot.Normal(2), 3.0, budget=29), ()),
        "band.uqb": (lambda: uqbands.Enrichment(x, PLANE(x), **QUICK), (3,)),
    }
    for name, (start, count) in studies.items():
        (path := tmp_path / name).write_text("an earlier file of another kind")
        (first := start()).run(simulator, *count, save=path)
        content, calls[:] = path.read_bytes(), []
        with pytest.raises(ValueError, match="that this study lacks"):
            start().run(simulator, *count, save=path)
        with pytest.raises(ValueError, match="that this study lacks"):
            start().save(path)
        first.save(path)
        assert not calls and path.read_bytes() == content


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((ot.Dirac(3.0), 1.0), "needs a random input"),
        ((ot.Normal(2), np.nan), "threshold must be a finite number"),
        ((ot.Normal(2), [1, 2], ["above"]), "each of the 2 thresholds"),
        ((ot.Normal(9), 1.0, "above", 30), "budget must be a whole number from 43"),
        (([0, 1], 1.0), "must be an ot.Distribution"),
    ],
)
def test_bad_studies_name_their_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        uqbands.ReliabilityStudy(*arguments)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.sweep
def test_an_existing_band_reaches_far_tails_and_says_that_it_extrapolates(sign):
    x = np.random.default_rng(0).normal(size=(40, 2))
    result, tail = fit(x, PLANE(x), calibration=uqbands.Split(0.5)), stats.norm.sf(5.2)
    risk = result.computeFailureProbability(sign * 5.2, ot.Normal(2), fails="above" if sign > 0 else "below", size=2000)
    assert holds(risk, tail, 0.08) and risk.bracket[1] < 2 * tail
    quantile = result.computeOutputQuantile(1 - 1e-7 if sign > 0 else 1e-7, ot.Normal(2), size=2000)
    assert holds(quantile, sign * stats.norm.isf(1e-7), 0.005)
    for found in (risk, quantile):
        assert found.beyond_runs and "ReliabilityStudy" in repr(found) and "before you look" not in repr(found)
    assert not result.computeFailureProbability(0.5, ot.Normal(2), size=2000).beyond_runs


@pytest.mark.parametrize("intact", [lambda x: x[:, 0], lambda x: 0 * x[:, 0]], ids=["collapse", "pass or fail"])
@pytest.mark.sweep
def test_an_output_that_jumps_past_the_threshold_gets_a_narrow_bracket(intact, tmp_path):
    study = uqbands.ReliabilityStudy(ot.Normal(2), 10.0, budget=100, failed=())  # 1e6 is no crash code
    while len(x := np.array(study.proposeRuns(12))):
        study.addRuns(x, np.where(x[:, 1] > 3, 1e6, intact(x)))
    study.save(tmp_path / "study.uqb")
    result = uqbands.load(tmp_path / "study.uqb").getResult()
    (low, high), truth = result.bracket, stats.norm.sf(3)
    # As its doubt says, a sliver of the failures may lie past the interval.
    assert result.estimate == pytest.approx(truth, rel=0.15) and low < truth < 1.02 * high and high < 4 * low
    assert "jumps past the threshold" in result.doubts[0]


def test_unlucky_check_runs_do_not_replace_a_model_that_foresaw_them():
    study = uqbands.ReliabilityStudy(ot.Normal(2), 4.0, budget=60)
    while study.campaign.domain is None:
        x = np.array(study.proposeRuns())
        if study.campaign.domain is None:
            study.addRuns(x, x[:, 0])
    x[:8, 0] = 3.99  # as if the draw had fallen on the zone's safe edge
    study.log.x[study.log.roles == campaign.Purpose.CHECK] = x
    study.addRuns(x, x[:, 0])
    result = study.getResult()
    assert result.estimate == result.bracket[1] < stats.norm.sf(4) and "classified every check run correctly" in str(
        result
    )


def test_an_existing_band_reaches_a_far_tail_with_a_category():
    law = ot.JointDistribution([ot.Normal(), ot.FiniteDiscreteDistribution([[0.0], [1.0], [2.0]], [0.5, 0.2, 0.3])])
    ot.RandomGenerator.SetSeed(0)
    x, shifts = np.array(law.getSample(60)), np.array([0.0, 0.7, -1.0])
    result = fit(x, x[:, 0] + shifts[x[:, 1].astype(int)], categorical=[1], calibration=uqbands.Split(0.4))
    truth = stats.norm.sf(5 - shifts) @ [0.5, 0.2, 0.3]
    assert result.computeFailureProbability(5.0, law, size=2000).estimate == pytest.approx(truth, rel=0.1)


def test_a_threshold_that_is_never_reached_a_certain_failure_and_awaited_checks_are_stated_plainly():
    never = finished(lambda x: np.sin(x[:, 0]) * np.cos(x[:, 1]), ot.Normal(2), 1.2)
    assert never.estimate < 1e-9 and repr(never).startswith("No run failed")
    certain = finished(lambda x: np.tanh(x[:, 0]), ot.Normal(2), -2.0, budget=30)
    assert 0.999 < certain.estimate <= 1 and "Every run failed" in repr(certain) and not certain.doubts
    study = uqbands.ReliabilityStudy(ot.Normal(2), 3.0, budget=29)
    while len(x := np.array(study.proposeRuns())) and study.campaign.domain is None:
        study.addRuns(x, x[:, 0])
    assert (
        "None of its 6 check runs has given a result" in (text := repr(study.getResult())) and "confidence" not in text
    )


@pytest.mark.parametrize("name", ["islands", "islands, on narrower bumps", "thin strip"])
@pytest.mark.sweep
def test_the_whole_budget_explores_and_the_bracket_holds_or_a_doubt_leads(name):
    problem = HARD[name](0)
    result = finished(problem.function, problem.inputs, problem.threshold, budget=150)
    assert result.runs == 150 and "changed little" not in repr(result)
    assert result.doubts and repr(result).startswith(result.doubts[0])
    assert name != "islands" or holds(result, problem.truths[0])


@pytest.mark.parametrize("branches", [1, 2])
@pytest.mark.sweep
def test_the_samplers_interval_holds_in_a_hundred_inputs(branches):
    def performance(u):
        return np.max([u[:, :50].sum(axis=1) / 50**0.5, -u[:, -1]][:branches], axis=0) - 4

    generator, truth = np.random.default_rng(0), 1 - stats.norm.cdf(4) ** branches
    for _ in range(6):
        sample = RareEvent.of(performance, 100, generator).sample(performance, 2**13, generator)
        assert abs(sample.weights.sum() - truth) < sample.error(True, 0.995) < 0.15 * truth


@pytest.mark.slow
@pytest.mark.parametrize("copula", [ot.JoeCopula(3, 1, 1), ot.JoeCopula(3, 0.5, 0.9), ot.GalambosCopula(1.5)], ids=str)
def test_a_copula_keeps_all_its_parameters_and_reaches_its_far_corners(copula, tmp_path):
    law = ot.JointDistribution([ot.Normal()] * 2, copula)
    uqbands.ReliabilityStudy(law, 3.0, budget=40).save(tmp_path / "study.uqb")
    (study := uqbands.load(tmp_path / "study.uqb")).run(lambda point: max(point))
    assert holds(study.getResult(), 1 - law.computeCDF([3.0, 3.0]), 0.15)
    assert np.isfinite(study.campaign.law.physical(np.array([[7.5, 7.5], [-7.5, -7.5]]))).all()


def test_a_copula_that_the_sampler_cannot_use_is_refused_before_the_first_run():
    with pytest.raises(ValueError, match="Rosenblatt"):
        uqbands.ReliabilityStudy(ot.JointDistribution([ot.Normal()] * 2, ot.MarshallOlkinCopula(0.5, 0.5)), 3.0)


@pytest.mark.parametrize(
    ("threshold", "fails"),
    [
        ({"a": 1, "b": 2}, {"b": "below", "A": "above"}),
        ({"a": 1, "b": 2}, ["above", "below"]),
    ],
)
def test_thresholds_and_sides_come_as_lists_or_dicts(threshold, fails):
    assert "P(a > 1 or b < 2)" in repr(uqbands.ReliabilityStudy(ot.Normal(2), threshold, fails))
    with pytest.raises(ValueError, match="needs the keys of the thresholds"):
        uqbands.ReliabilityStudy(ot.Normal(2), {"a": 1, "b": 2}, {"a": "above", "c": "below"})
