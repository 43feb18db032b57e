"""Studies lose nothing (rows 74 to 79 of the awkward inputs)."""

from contextlib import nullcontext

import numpy as np
import openturns as ot
import pytest
from openturns.usecases.oscillator import Oscillator
from scipy import stats

import uqbands
from tests.helpers import QUICK, bounds, fit, named, smooth

pytestmark = pytest.mark.usefixtures("smaller_final_sample")
TIGHT = ot.JointDistribution([ot.Normal(50, 0.005), ot.Normal(1000, 0.1)])


def scores(x):
    return (np.array(x) - [50, 1000]) / [0.005, 0.1]


def tight(x):
    return scores(x) @ [0.6, 0.8]


def until_frozen(study, function):
    """Return the check runs' inputs."""
    while True:
        x = np.array(study.proposeRuns())
        if study.campaign.domain is not None:
            return x
        study.addRuns(x, function(x))


def holds(result, truth):
    return result.bracket[0] <= truth <= result.bracket[1]


def test_the_users_own_runs_are_kept_under_tight_tolerances_and_never_pass_for_check_runs():
    study = uqbands.ReliabilityStudy(TIGHT, 3.0, budget=40)
    x, given = study.proposeRuns(), np.random.default_rng(0).normal([50, 1000], [0.005, 0.1], (50, 2))
    study.addRuns(given, tight(given))
    study.addRuns(x, tight(x))
    runs = study.getRuns()
    np.testing.assert_array_equal(runs[runs.role == "given"][["X0", "X1"]], given)
    assert (runs.state == "done").all() and runs.id.tolist() == list(range(len(runs)))
    checks = until_frozen(study, tight)
    foreign = checks + np.array([0.001, 0.0])
    with pytest.raises(ValueError, match=r"none of its check runs is in rows 0, 1"):
        study.addRuns(foreign, tight(foreign))
    assert len(study.getAwaitedRuns()) == len(checks)


def test_ids_tell_apart_runs_that_round_alike():
    study = uqbands.ReliabilityStudy(TIGHT, 3.0, budget=40)
    while len(x := np.array(study.proposeRuns())):
        with pytest.warns(uqbands.RunsWarning, match="coarsely rounded"):
            study.addRuns(x.round(1)[::-1], tight(x)[::-1], ids=np.array(study.getIds(x))[::-1])
    runs = study.getRuns()
    np.testing.assert_allclose(runs.Y0, tight(runs[["X0", "X1"]]))
    assert holds(study.getResult(), stats.norm.sf(3))


def test_without_ids_such_runs_are_named_and_stall_no_loop():
    study = uqbands.ReliabilityStudy(TIGHT, 3.0, budget=40)
    x = np.array(study.proposeRuns())
    with pytest.warns(uqbands.RunsWarning, match="added as your own"):
        study.addRuns(x.round(1), tight(x))
    with pytest.raises(ValueError, match="give their ids"):
        study.addRuns(x.round(1), tight(x))
    for ids, message in (([1], "not those that were proposed"), ([999], "no run with the id 999"), ([0, 1], "2 ids")):
        with pytest.raises(ValueError, match=message):
            study.addRuns(x[:1], [0.0], ids=ids)


@pytest.mark.parametrize("explicitly", [False, True])
@pytest.mark.sweep
def test_a_lost_job_is_neither_a_failure_nor_safe_and_its_late_result_is_taken(explicitly, tmp_path):
    study = uqbands.ReliabilityStudy(ot.Normal(2), 3.7, budget=60)
    first = np.array(study.proposeRuns())
    study.addRuns(first[1:], first[1:, 0])
    study.markLost(0) if explicitly else study.addRuns(first[:1], [np.nan])
    study.run(lambda point: point[0], save=tmp_path / "study.uqb")
    result = study.getResult()
    assert holds(result, stats.norm.sf(3.7)) and result.bracket[1] < 2.5 * result.bracket[0]
    assert study.getRuns().state[0] == "lost" and "lost" in str(result) and "budget" not in str(result)
    study.addRuns(first[:1], first[:1, 0])
    study.save(tmp_path / "study.uqb")
    assert set(uqbands.load(tmp_path / "study.uqb").getRuns().state) == {"done"} and not study.getResult().doubts
    with pytest.raises(ValueError, match="have a result"):
        study.markLost([0])


@pytest.mark.parametrize("crashes", ["fail", "safe"])
@pytest.mark.sweep
def test_lost_check_runs_count_either_way(crashes):
    study = uqbands.ReliabilityStudy(ot.Normal(2), 3.7, budget=100, crashes=crashes)
    x = until_frozen(study, lambda x: x[:, 0])
    study.addRuns(x, np.where(np.arange(len(x)) < 14, np.nan, x[:, 0]))
    wide = study.getResult()
    assert holds(wide, stats.norm.sf(3.7)) and wide.bracket[1] < 2e-4 and "check runs gave no output" in wide.doubts[-1]
    study.addRuns(x[:14], x[:14, 0])
    assert wide.bracket[0] < study.getResult().bracket[0]


@pytest.mark.parametrize("code", [np.nan, -9999])
@pytest.mark.parametrize("crashes", ["fail", "safe"])
@pytest.mark.slow
def test_chance_crashes_are_given_apart_from_the_limit_state(code, crashes):
    study, truth = uqbands.ReliabilityStudy(ot.Normal(2), 3.4, budget=80, crashes=crashes), stats.norm.sf(3.4)
    generator = np.random.default_rng(0)
    study.run(lambda point: code if generator.uniform() < 0.05 else point[0])
    result = study.getResult()
    (low, high), (least, most) = result.limit_state.bracket, result.crashes.bracket
    assert low < truth < high < 3 * low and least < 0.05 < most
    assert holds(result, truth) and holds(result, 0.05) == (crashes == "fail")
    assert repr(result).index("no region of the inputs explains") < repr(result).index("P(Y0") and "budget" not in str(
        result
    )
    assert ("taken to have crashed" in str(result)) == (code == -9999)


def test_names_match_in_any_case_and_never_by_position_against_a_shared_name():
    law = ot.JointDistribution([ot.Normal(5, 1), ot.Normal(1, 0.1)])
    law.setDescription(["load", "size"])
    study = uqbands.ReliabilityStudy(law, 8.0, budget=29)
    with pytest.raises(ValueError, match="'Load' is at another position"):
        study.run(ot.SymbolicFunction(["width", "Load"], ["Load"]))
    study.run(ot.SymbolicFunction(["Size", "Load"], ["Load"]))
    assert holds(study.getResult(), stats.norm.sf(3))

    x, y = smooth(20)
    result = fit(named(x, "load", "size"), y, **QUICK)
    np.testing.assert_array_equal(bounds(result, named(x[:, ::-1] / 2, "SIZE", "Load")), bounds(result, x / 2))


def enriched():
    study = uqbands.Enrichment(*smooth(30), **QUICK)
    study.addRuns(*smooth(3, 1))
    return study


def searching():
    study = uqbands.ReliabilityStudy(ot.Normal(2), 3.0, budget=29)
    study.addRuns(x := np.array(study.proposeRuns(3)), x[:, 0])
    return study


def test_no_writer_destroys_finished_runs(tmp_path):
    band, paths = fit(*smooth(30), **QUICK), {name: tmp_path / name for name in ("a", "b", "c", "d", "e")}
    enriched().save(paths["a"])
    searching().save(paths["b"])
    paths["c"].write_bytes(paths["b"].read_bytes()[:900])
    paths["d"].write_text("load,sag\n1,2\n")
    paths["e"].write_bytes(b"\0" * 100)
    check = uqbands.BandValidation(band, *smooth(20, 2))
    for path in paths.values():
        content = path.read_bytes()
        for write in (band.save, uqbands.ReliabilityStudy(ot.Normal(2), 1.0).save, check.writeFigures):
            with pytest.raises(ValueError, match="choose another name"):
                write(path)
        assert path.read_bytes() == content
    for write in (band.save, band.save, check.writeFigures, check.writeFigures, enriched().getResult().save):
        write(tmp_path / "new")
    assert not list(tmp_path.glob("*.part"))


def test_of_two_processes_that_each_load_add_and_save_the_second_is_refused(tmp_path):
    searching().save(path := tmp_path / "study.uqb")
    one, other = uqbands.load(path), uqbands.load(path)
    one.addRuns([[0.1, 0.2]], [0.1])
    other.addRuns([[0.1, 0.2]], [0.3])
    one.save(path)
    with pytest.raises(ValueError, match="1 finished run"):
        other.save(path)


@pytest.mark.parametrize("batch", [14, 1])
def test_runs_of_a_changed_simulator_are_refused_unless_the_user_insists(batch):
    study, (x, y) = uqbands.Enrichment(*smooth(60), **QUICK), smooth(14, 1)
    with pytest.raises(ValueError, match=r"seems to have changed.*coarse code"):
        for start in range(0, 14, batch):
            study.addRuns(x[start : start + batch], y[start : start + batch] + 5 * (1 + start))
    assert len(study.getRuns()) == 60 + start
    forced = study.addRuns(x[start:], y[start:] + 99, force=True)
    assert "as if the simulator had changed" in str(forced.getGuarantee())


def wavy(x):
    return 10 + x[..., 0] + x[..., 1] + 0.3 * np.sin(3 * x[..., 0] * x[..., 1])


def test_a_batch_that_run_refuses_can_be_withdrawn_and_the_study_goes_on(tmp_path):
    x, path = np.random.default_rng(0).normal(size=(60, 2)), tmp_path / "band.uqb"
    study = uqbands.Enrichment(x, wavy(x), ot.Normal(2), **QUICK)
    with pytest.raises(ValueError, match=r"seems to have changed.*the runs 60, .* 69 are wrong, withdraw them"):
        study.run(lambda point: 1000 * wavy(np.array(point)), 20, save=path)
    study.markLost(range(60, 70), force=True)
    result = study.run(lambda point: wavy(np.array(point)), 4, save=path)
    assert np.max(result.getOutputSample()) < 20 and study.getRuns().role.value_counts()["withdrawn"] == 10


@pytest.mark.slow
def test_sound_proposals_that_miss_together_are_added_and_a_changed_simulators_are_not():
    model, law, coverages = (case := Oscillator()).model, case.distribution, []
    ot.RandomGenerator.SetSeed(10**6)
    threshold = np.quantile(model(law.getSample(10**5)), 0.01)
    for seed in range(6, 10):
        ot.RandomGenerator.SetSeed(1000 + seed)
        study = uqbands.Enrichment(first := law.getSample(80), model(first), law, threshold=threshold, seed=seed)
        x = study.proposeRuns(30)
        y, (lower, upper) = np.ravel(model(x)), bounds(study.getResult(), x)
        coverages.append(np.mean((lower <= y) & (y <= upper)))
        with pytest.raises(ValueError, match="seems to have changed"):  # one run stays inside
            study.addRuns(x, np.append((lower + upper)[0] / 2, y[1:] + 3 * np.max(upper - lower)))
        assert study.addRuns(x, y).getInputSample().getSize() == 110
    assert min(coverages) < 0.4


def test_sound_runs_around_one_miss_are_no_changed_simulator():
    generator = np.random.default_rng(0)
    x, new = generator.normal(size=(60, 2)), generator.normal(size=(500, 2))
    study = uqbands.Enrichment(x, wavy(x), **QUICK)
    lower, upper = bounds(study.getResult(), new[:, :].clip(-1.5, 1.5))
    worst = np.maximum(lower - (y := wavy(new.clip(-1.5, 1.5))), y - upper).argmax()
    near = new[worst].clip(-1.5, 1.5) + 0.01 * generator.normal(size=(12, 2))
    lower, upper = bounds(study.getResult(), near)
    assert ((wavy(near) < lower) | (wavy(near) > upper)).all()
    assert study.addRuns(near, wavy(near)).getInputSample().getSize() == 72


@pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning")
@pytest.mark.parametrize("start", [enriched, searching])
def test_a_wrong_result_is_withdrawn_kept_for_the_record_and_replaced(start, tmp_path):
    study, path = start(), tmp_path / "study.uqb"
    [run] = study.getIds(x := study.proposeRuns(1))
    study.addRuns(x, [77.0])
    study.save(path)
    with pytest.raises(ValueError, match="first withdraw it"):
        study.addRuns(x, [0.5], ids=[run])
    study.markLost(run, force=True)
    study.addRuns(x, [0.5])
    study.save(path)
    runs = study.getRuns()
    assert runs.Y0[run] == 0.5 and runs[runs.Y0 == 77][["role", "state"]].values.tolist() == [["withdrawn", "lost"]]
    with pytest.warns(uqbands.RunsWarning, match="inputs of earlier runs and other outputs"):
        study.addRuns(x, [0.6])
    if start is enriched:
        assert np.max(study.getResult().getOutputSample()) < 77
        with pytest.raises(ValueError, match="first design"):
            study.markLost(0, force=True)


def test_a_first_design_that_was_lost_is_replaced_within_the_budget():
    study = uqbands.ReliabilityStudy(ot.Normal(2), 3.0, budget=60)
    study.markLost(study.getIds(study.proposeRuns()))
    study.run(lambda point: point[0])
    assert holds(study.getResult(), stats.norm.sf(3)) and len(study.getRuns()) == 60


def test_a_study_with_jobs_out_is_not_replaced_by_one_that_would_reuse_their_ids(tmp_path):
    for seed in (0, 0, 1):
        study = uqbands.ReliabilityStudy(ot.Normal(2), 3.0, seed=seed)
        study.proposeRuns(5)
        with pytest.raises(ValueError, match="awaits 5 run") if seed else nullcontext():
            study.save(tmp_path / "study.uqb")


def test_what_a_study_cannot_read_in_one_way_is_refused_or_named():
    with pytest.raises(ValueError, match="threshold as a dict too"):
        uqbands.ReliabilityStudy(ot.Normal(2), [1.0, 2.0], {"stress": "above", "life": "below"})
    with pytest.raises(ValueError, match="Rosenblatt"):
        uqbands.ReliabilityStudy(ot.JointDistribution([ot.Normal()] * 2, ot.MinCopula(2)), 3.0)
    study = uqbands.ReliabilityStudy(TIGHT, 50.00001)
    with pytest.warns(uqbands.RunsWarning, match="far outside their law"):
        study.addRuns([[1000, 50]], [0.0])
    assert "Y0 > 50.00001" in repr(study)


@pytest.mark.slow
def test_a_lone_failure_on_a_small_island_stays_in_the_enlarged_domain():
    """Exploration finds this island in about five studies of eight, so each is given one run on it."""

    def function(u):
        return u[0] + 8 * np.exp(-((u[0] + 1.5) ** 2 + (u[1] - 1.5) ** 2) / 0.3)

    held = 0
    for seed in range(3):
        study = uqbands.ReliabilityStudy(ot.Normal(2), 3.5, budget=60, seed=seed)
        point = np.random.default_rng(seed).uniform([-1.65, 1.35], [-1.35, 1.65])
        study.addRuns([point], [function(point)])
        study.run(function)
        held += holds(result := study.getResult(), 0.00841)
        assert len(result.design_points) == 2 and "failed outside" not in str(result)
    assert held >= stats.binom.ppf(0.01, 3, 0.95)  # a false-alarm rate of 1% at most


def test_an_enrichment_keeps_awaited_lost_and_unfitted_runs_in_its_file(tmp_path):
    study, path = uqbands.Enrichment(*smooth(30), calibration=uqbands.Split(), **QUICK), tmp_path / "band.uqb"
    first = study.getIds(study.proposeRuns(3))
    study.markLost(first[2])
    with pytest.raises(ValueError, match="drop_failed"):
        study.run(lambda point: np.nan if study.log.finished.sum() == 31 else point[0], 2, save=path)
    resumed = uqbands.Enrichment.resume(uqbands.load(path), drop_failed=True)
    assert resumed.getRuns().state.tolist()[30:] == ["done", "crashed", "lost"] and not resumed.isFinished()
    result = resumed.addRuns(None, [0.5, 0.6], ids=[31, 32])
    assert result.getInputSample().getSize() == 33 and "failed run" not in str(result.getGuarantee())
    assert resumed.isFinished() and set(resumed.getRuns().role) == {"first", "calibration", "proposed"}
    resumed.save(path)


@pytest.mark.filterwarnings("ignore::uqbands.RunsWarning")
@pytest.mark.parametrize("seed", range(20))
def test_property_an_added_run_is_in_the_table_or_is_refused_by_name(seed):
    generator = np.random.default_rng(seed)
    inputs = int(generator.integers(1, 4))
    centre, spread = 10.0 ** generator.integers(-3, 5, inputs), 10.0 ** generator.integers(-5, 0, inputs)
    law = ot.Normal(centre, centre * spread)
    if seed % 4:
        study = uqbands.ReliabilityStudy(law, 99.0, budget=100)
    else:
        study = uqbands.Enrichment(x := generator.normal(centre, centre * spread, (20, inputs)), x[:, 0], **QUICK)
    for _ in range(4):
        proposed = np.array(study.proposeRuns(4))
        x = np.vstack([proposed[: generator.integers(5)], generator.normal(centre, centre * spread, (3, inputs))])
        digits, y = generator.choice([3, 4, 6, 17]), generator.normal(size=len(x))
        x, before = np.vectorize(lambda value, digits: float(f"{value:.{digits}g}"))(x, digits), len(study.getRuns())
        try:
            study.addRuns(x, y, **({} if seed % 4 else {"force": True}))
        except ValueError as error:
            assert "row" in str(error) and len(study.getRuns()) == before
        else:
            table = study.getRuns().to_numpy()[:, 3:].astype(float)
            assert {*map(tuple, np.column_stack([x, y]))} <= {*map(tuple, table)}
