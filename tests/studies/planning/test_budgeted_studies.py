"""Studies that choose their runs: what they promise, and that no calibration run reaches a choice."""

from dataclasses import replace

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.helpers import QUICK, bounds, coverage, coverage_floor, cube, fit
from uqbands.conformal.calibrate import Fits, calibrate
from uqbands.metrics import interval_score
from uqbands.numerics.parallel import one_blas_thread

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning", "ignore::uqbands.ExtrapolationWarning")
NEW = np.random.default_rng(99).uniform(size=(1000, 2))


def wave(x):
    x = np.asarray(x, float)
    return np.sin(5 * x[..., 0]) * np.exp(x[..., 1]) + 1 / (1.3 - x[..., 0] * x[..., 1])


def start(budget=40, **options):
    return uqbands.Enrichment.start(cube(2), budget, **QUICK | options)


def step(study, simulator=wave, count=None):
    points = study.proposeRuns(count)
    study.addRuns(points, simulator(np.array(points)))
    return np.array(points)


def test_a_study_goes_through_its_stages_and_says_what_is_proven(tmp_path):
    study, path = start(50), tmp_path / "study.uqb"
    with pytest.raises(ValueError, match="no band yet"):
        study.getResult()
    while not study.isFinished():
        study.save(path)
        step(study := uqbands.load(path))
        assert ("proof awaits the last runs" in str(study)) == (not study.isFinished())
        assert study.getResult().getGuarantee().lost == (not study.isFinished())
    assert study.getRuns().role.tolist() == ["exploring"] * 12 + ["proposed"] * 19 + ["check"] * 19
    guarantee, band = study.getResult().getGuarantee(), study.getResult().predictor.band
    assert (guarantee.calibration, guarantee.runs) == ("CV+", 19) and guarantee.worst_case == pytest.approx(0.8)
    assert len(band.outputs[0].final.process.members[0].weights) == 50  # every run trains
    assert study.proposeRuns().getSize() == 0 and "finished: 50 runs done" in repr(study)

    in_one_go = start(50)
    in_one_go.run(wave)
    np.testing.assert_allclose(in_one_go.getRuns()[["X0", "X1"]], study.getRuns()[["X0", "X1"]])


@pytest.mark.slow
def test_finished_studies_cover_their_level_and_beat_random_runs():
    covered, ratios = [], []
    for seed in range(8):
        result = start(50, seed=seed).run(wave)
        x = np.random.default_rng(seed).uniform(size=(50, 2))
        scores = [interval_score(wave(NEW), *bounds(band, NEW), 0.9) for band in (result, fit(x, wave(x), **QUICK))]
        covered.append(coverage(result, NEW, wave(NEW)))
        ratios.append(scores[0] / scores[1])
    assert np.mean(covered) > coverage_floor(0.9, 19, len(NEW), designs=8)
    assert np.exp(np.mean(np.log(ratios))) < 0.8


@pytest.mark.parametrize("options", [{}, {"threshold": 1.5}, {"method": None, "mean": None}])
@pytest.mark.sweep
def test_a_last_runs_output_cannot_reach_a_choice(options):
    """Two studies differ in their last runs' outputs alone. Then both go on, with those runs still hidden."""
    later = []
    for offset in (0.0, 0.02):
        study = start(24, **options)
        while (points := np.array(study.proposeRuns(5))).size:
            is_last = study.getRuns().role.iloc[-1] == "check"
            study.addRuns(points, wave(points) + offset * is_last * np.cos(40 * points[:, 0]), force=True)
        study = uqbands.Enrichment.resume(study, budget=32)
        later.append((step(study, count=4), step(study, count=4), study.getResult()))
    (*first, one), (*second, other) = later
    np.testing.assert_array_equal(first, second)
    assert not one.getGuarantee().lost and not np.allclose(bounds(one, NEW), bounds(other, NEW))


def test_the_head_start_sees_no_calibration_run():
    """So a fold's model cannot depend on the output of the run that it leaves out."""
    band = start(24, method=None, mean=None).run(wave).predictor.band
    design, plan, y = band.design, band.plan, band.design.table.y.copy()
    assert Fits(design, band.recipe).with_head_starts(plan).head_starts[0]
    y[plan.folds == 0] += 0.1
    with one_blas_thread():  # as in a study, or the rounding would differ
        other = calibrate(replace(design, table=replace(design.table, y=y)), plan, band.recipe)
    before, after = ([model.intervals(NEW).table() for model in each.models[0][:2]] for each in (band, other))
    assert np.array_equal(before[0], after[0]) and not np.allclose(before[1], after[1])


def test_the_printed_width_is_that_under_the_law_at_points_not_run(tmp_path):
    rows = np.random.default_rng(0).exponential(0.3, (60, 2))
    study = uqbands.Enrichment.start(rows, 40, **QUICK)
    study.run(wave).save(tmp_path / "band.uqb")
    result = uqbands.load(tmp_path / "band.uqb")
    others = rows[~np.isin(rows[:, 0], study.getRuns().X0)]
    assert len(others) == 20 and f"typically {np.median(np.diff(bounds(result, others), axis=0)):.3g} " in str(result)


def test_a_cv_plus_band_goes_on_with_some_runs_hidden_from_every_choice():
    x = np.random.default_rng(0).uniform(size=(60, 2))
    study = uqbands.Enrichment.resume(before := fit(x, wave(x), **QUICK), cube(2))
    points = step(study, count=20)
    after = study.getResult()
    assert (after.getGuarantee().calibration, after.getGuarantee().lost) == ("CV+", False)
    assert interval_score(wave(NEW), *bounds(after, NEW), 0.9) < interval_score(wave(NEW), *bounds(before, NEW), 0.9)

    hidden = after.predictor.band.plan.calibrating
    assert len(hidden) == 20 and hidden.max() < 60
    x[hidden] = np.random.default_rng(1).uniform(size=(20, 2))
    y = wave(x) + np.isin(np.arange(60), hidden) * 0.3
    np.testing.assert_array_equal(uqbands.Enrichment.resume(fit(x, y, **QUICK), cube(2)).proposeRuns(20), points)


def test_the_proof_can_be_given_up_and_the_guarantee_says_so(tmp_path):
    result = (study := start(30, proof=False)).run(wave)
    assert "check" not in set(study.getRuns().role) and result.getGuarantee().runs == 30
    assert result.getGuarantee().lost and "proof was given up" in str(result)

    x = NEW[:20]
    (study := uqbands.Enrichment(x, wave(x), proof=False, **QUICK)).save(tmp_path / "band.uqb")
    result = uqbands.Enrichment.resume(uqbands.load(tmp_path / "band.uqb")).run(wave, 5)
    assert result.getGuarantee().runs == 25 and "proof was given up" in str(result)


def test_a_budget_gives_a_grid_its_proof():
    x = np.array(np.meshgrid(*[np.linspace(0, 1, 5)] * 2)).reshape(2, -1).T
    band = fit(x, wave(x), **QUICK)
    assert band.getGuarantee().lost
    study = uqbands.Enrichment.resume(band, cube(2), budget=50)
    result = study.run(wave)
    assert not result.getGuarantee().lost and (study.getRuns().role == "check").sum() == 19
    assert uqbands.BandValidation(result).held_out.runs.rows.min() >= 25


def test_a_study_stops_at_a_width():
    study = start(200, width=0.05)
    result = study.run(wave)
    assert len(study.getRuns()) < 90 and not result.getGuarantee().lost
    assert np.median(np.diff(bounds(result, NEW), axis=0)) < 0.075


def test_a_study_says_when_it_misses_its_width_or_its_proof():
    study = start(24, width=1e-12)
    study.run(wave, 23)
    study.addRuns(study.proposeRuns(), [np.nan])
    assert "Too few of its last runs succeeded" in study.status() and study.getResult().getGuarantee().lost
    result = (study := uqbands.Enrichment.resume(study, budget=25)).run(wave)
    assert not result.getGuarantee().lost
    assert "The 15 runs that were chosen" in str(result.computeFailureProbability(2.0, cube(2), size=2000))
    (study := start(24, width=1e-12)).run(wave)
    assert "not reached" in study.status()


def test_lost_jobs_cost_nothing_and_awaited_runs_are_allowed_for():
    study = start(40)
    step(study)
    first, second = np.array(study.proposeRuns(5)), np.array(study.proposeRuns(5))
    assert np.linalg.norm(first[:, None] - second, axis=-1).min() > 0.05
    study.markLost(study.getIds(first))
    study.run(wave, 22)
    last = study.proposeRuns()
    study.markLost(study.getIds(last)[:2])
    assert not study.run(wave).getGuarantee().lost
    assert study.getRuns().state.value_counts().to_dict() == {"done": 40, "lost": 7}


def test_a_wrong_last_run_can_be_withdrawn_and_added_again():
    study = start(30)
    before = bounds(study.run(wave), NEW)
    point = study.getRuns().iloc[[-1]][["X0", "X1"]]
    study.markLost([29], force=True)
    assert study.getResult().getGuarantee().lost and not study.isFinished()
    np.testing.assert_allclose(bounds(study.addRuns(point, wave(point)), NEW), before)


def test_a_suspect_is_named_by_its_id_and_the_advice_mends_it():
    study = start(30)
    y = wave(points := np.array(study.proposeRuns()))
    study.addRuns(points, np.where(np.arange(len(y)) == 1, np.nan, y))
    y = wave(points := np.array(study.proposeRuns(6))) + np.array([100, 0, 0, 0, 0, 0])
    study.addRuns(points[::-1], y[::-1])
    (bad,) = study.getIds(points[:1])
    assert list(study.getResult().getSuspectRuns()) == [bad] and f"Y0 in run {bad}. " in str(study)
    assert "markLost and force=True" in str(study)
    study.markLost(bad, force=True)
    assert not study.addRuns(points[:1], wave(points[:1])).getSuspectRuns()


def test_inputs_in_other_units_are_refused_and_nothing_changes():
    study = start(30)
    y = wave(points := np.array(study.proposeRuns()))
    with pytest.raises(ValueError, match=r"has X1 = .* order and the units"):
        study.addRuns(points * [1, 1000], y)
    assert set(study.getRuns().state) == {"awaited"}
    study.addRuns(points * [1, 1000], y, force=True)
    assert (study.getRuns().role == "given").sum() == len(y)


def test_a_simulator_that_never_succeeds_does_not_spend_the_budget():
    with pytest.raises(ValueError, match="all 10 runs so far"):
        (study := start(40)).run(lambda point: None)
    assert "10 runs done (10 crashed)" in study.status()
    assert study.run(wave).getInputSample().getSize() == 30


def test_a_candidate_with_an_empty_input_is_named():
    with pytest.raises(ValueError, match=r"candidates has missing.* row 3 \(counted from 0\)$"):
        uqbands.Enrichment.start(np.where(np.arange(60)[:, None] == 3, np.nan, NEW[:60]), 30)


def test_chosen_runs_keep_out_of_a_crash_region_and_enough_last_runs_succeed():
    def crashing(x):
        return np.where(np.asarray(x)[..., 0] > 0.8, np.nan, wave(x))

    result = (study := start(80)).run(crashing)
    runs = study.getRuns()
    assert (runs[runs.role == "proposed"].state == "crashed").mean() < 0.15 and len(runs) == 80
    assert not result.getGuarantee().lost and result.getGuarantee().runs >= 15


@pytest.mark.slow
def test_a_list_of_candidates_with_text_is_run_without_repeats():
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"a": generator.uniform(size=60), "kind": generator.choice(["oak", "ash", "elm"], 60)})
    study = uqbands.Enrichment.start(table, 40, **QUICK)
    while not study.isFinished():
        points = np.array(study.proposeRuns())
        study.addRuns(points, pd.DataFrame({"sag": np.sin(4 * points[:, 0]) + points[:, 1] ** 2}))
    runs = study.getRuns()
    assert len(runs.merge(table)) == 40 == runs.a.nunique() and "sag" in runs
    assert study.getResult().getCategories() == {"kind": {"ash": 0, "elm": 1, "oak": 2}}


def test_a_dependent_law_with_a_category_promises_each_category():
    marginals = [ot.Normal(1e5, 1e3), ot.LogNormal(-9, 0.3), ot.FiniteDiscreteDistribution([[0.0], [1.0]])]
    copula = ot.BlockIndependentCopula([ot.ClaytonCopula(3.0), ot.IndependentCopula(1)])
    law = ot.JointDistribution(marginals, copula)
    law.setDescription(["X0", "X1", "X2"])
    study = uqbands.Enrichment.start(law, 60, categorical={"X2": ["dry", "wet"]}, by="X2", **QUICK)
    result = study.run(lambda x: [np.sin(x[0] / 1e3) + 1e4 * x[1] * (1 + x[2])])
    assert "within each category of X2" in str(result.getGuarantee()) and set(study.getRuns().X2) == {"dry", "wet"}


def test_a_confidence_is_kept_by_a_split_on_the_last_runs():
    study = start(50, confidence=0.9)
    guarantee = study.run(wave).getGuarantee()
    assert (guarantee.calibration, guarantee.confidence, guarantee.runs, guarantee.lost) == ("split", 0.9, 22, False)


def test_each_of_several_outputs_gets_runs_where_it_needs_them():
    simulator = ot.SymbolicFunction(["X0", "X1"], ["sin(9 * X0)", "1e6 * sin(9 * X1)"])
    simulator.setOutputDescription(["lift", "drag"])
    result = start(40, limits=(-1e6, None)).run(simulator)
    assert list(result.getOutputSample().getDescription()) == ["lift", "drag"]
    assert (np.median(np.diff(bounds(result, NEW), axis=0)[0], axis=0) < [0.05, 5e4]).all()


@pytest.mark.slow
def test_a_threshold_draws_the_chosen_runs_to_it():
    study = start(60, threshold=3.0)
    study.run(wave)
    chosen = study.getRuns().query("role == 'proposed'").Y0
    assert np.median(np.abs(chosen - 3.0)) < 0.2 * np.median(np.abs(wave(NEW) - 3.0))


@pytest.mark.parametrize("form", ["mesh", "process samples", "function"])
@pytest.mark.sweep
def test_a_study_of_curves(form, tmp_path):
    times = np.linspace(0, 1, 15)
    mesh = ot.IntervalMesher([14]).build(ot.Interval(0.0, 1.0))

    def curves(x):
        x = np.atleast_2d(x)
        return np.sin(3 * x[:, [0]] + 4 * times) * np.exp(-x[:, [1]] * times)

    study = uqbands.Enrichment.start(cube(2), 26, mean=QUICK["mean"], mesh=times if form == "mesh" else None)
    if form == "function":
        study.run(ot.PythonPointToFieldFunction(2, mesh, 1, lambda point: curves(np.array(point)).T))
    while not study.isFinished():
        values = curves(points := np.array(study.proposeRuns()))
        study.addRuns(
            points, values if form == "mesh" else ot.ProcessSample(mesh, [ot.Sample(y[:, None]) for y in values])
        )
        study.save(tmp_path / "study.uqb")
        study = uqbands.load(tmp_path / "study.uqb")
    result = study.getResult()
    assert "at every node at once" in str(result.getGuarantee())
    assert uqbands.BandValidation(result, NEW[:200], curves(NEW[:200])).computeCoverage() > coverage_floor(0.9, 9, 200)


def test_standard_errors_are_kept_from_the_first_result_on(tmp_path):
    study, generator = start(30), np.random.default_rng(0)
    while not study.isFinished():
        points = np.array(study.proposeRuns(4))
        errors = generator.uniform(0.01, 0.05, len(points))
        study.addRuns(points, wave(points) + errors * generator.normal(size=len(points)), standard_errors=errors)
        study.save(tmp_path / "study.uqb")
        study = uqbands.load(tmp_path / "study.uqb")
    assert "its own standard error" in str(study.getResult().getGuarantee())


def test_no_file_is_replaced_by_a_study_that_lacks_its_runs(tmp_path):
    study, path = start(), tmp_path / "study.uqb"
    study.run(wave, 3, save=path)
    for other in (start(), fit(NEW[:20], wave(NEW[:20]), **QUICK)):
        with pytest.raises(ValueError, match="holds 3 finished run"):
            other.save(path)


def test_the_runs_before_an_interruption_are_kept(tmp_path):
    calls = []

    def fragile(point):
        calls.append(point)
        if len(calls) in (4, 17):
            raise KeyboardInterrupt
        return wave(point)

    (study := start(30)).save(path := tmp_path / "study.uqb")
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            uqbands.load(path).run(fragile, save=path)
    (study := uqbands.load(path)).run(fragile, save=path)
    assert len(calls) == 32 and study.isFinished() and not study.getResult().getGuarantee().lost


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 15}, "needs a budget for 19 more runs"),
        ({"budget": 10_000}, "budget must be"),
        ({"confidence": 0.95, "proof": False}, "cannot then be given up"),
        ({"mean": lambda X, Y: None}, "go on with Enrichment.resume"),
        ({"output": "sag"}, "name them all in outputs="),
        ({"width": -1}, "width must be"),
        ({"outputs": ["a", "b"], "width": [1, 2, 3]}, "one for each of the 2"),
        ({"by": 0}, "takes a categorical input"),
        ({"calibration": uqbands.Split(0.3)}, "takes no fraction"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        start(**options)


def test_a_law_with_too_few_points_is_refused():
    with pytest.raises(ValueError, match="only 25 points"):
        uqbands.Enrichment.start(ot.JointDistribution([ot.Binomial(4, 0.5)] * 2), 40)
