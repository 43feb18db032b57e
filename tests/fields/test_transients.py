"""Runs on time steps of their own, and runs that end early."""

import pickle

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import uqbands
from tests.fields.helpers import bounds, fit_field, uniform
from tests.helpers import coverage_floor, cube
from uqbands.data.transients import Curve, common_grid, interpolated

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.ExtrapolationWarning")
X, NEW = uniform(30), uniform(60, seed=1)


def exact(x, t):
    return np.exp(-x[1] * t) * np.cos((4 + x[0]) * t)


def ringing(x, seed=0):
    times = np.cumsum([0, *np.random.default_rng([seed, int(1e6 * x[0])]).uniform(0.5, 1.5, 30 + int(20 * x[1]))])
    return pd.Series(exact(x, times := 2 * times / times[-1]), pd.Index(times, name="time"), name="sway")


def landing(x):
    return np.sqrt(2 * (10 + 30 * x[0]) / (5 + 5 * x[1]))


def drop(x):
    """A free fall, which the solver crosses in a handful of steps."""

    def ground(_, state):
        return state[0]

    ground.terminal = True
    found = solve_ivp(lambda _, state: (state[1], -5 - 5 * x[1]), (0, 9), (10 + 30 * x[0], 0), events=ground)
    return ot.Field(ot.Mesh(found.t[:, None]), found.y[:1].T)


@pytest.fixture(scope="module")
def swaying():
    return fit_field(X, list(map(ringing, X)))


@pytest.fixture(scope="module")
def falling():
    return fit_field(X, list(map(drop, X)), names="height")


@pytest.mark.parametrize("seed", range(5))
def test_interpolation_is_accurate_where_smooth_and_does_not_ring_at_a_jump(seed):
    run, at = ringing(uniform(1, seed=seed)[0]), np.linspace(0, 2, 999)
    times, values = run.index.to_numpy(), run.to_numpy()[:, None]
    assert np.abs(interpolated(Curve(times, values), at)[:, 0] - exact(uniform(1, seed=seed)[0], at)).max() < 1e-3
    np.testing.assert_array_equal(interpolated(Curve(times, values), times), values)
    step = interpolated(Curve(times, 1.0 * (times > 1)[:, None]), at)
    assert step.min() > -1e-12 and step.max() < 1 + 1e-12
    restart = Curve(np.array([0, 0.5, 1, 1, 2.0]), np.array([[0], [0.5], [1], [5], [6.0]]))
    np.testing.assert_allclose(interpolated(restart, at)[:, 0], at + 4 * (at >= 1), atol=1e-12)


def test_the_grid_follows_short_steps_and_keeps_shared_times():
    stiff = [Curve(times := np.append(0, np.geomspace(1e-6, 1e3, count)), times[:, None]) for count in range(60, 90)]
    assert np.count_nonzero(common_grid(stiff, False) < 1e-3) > 50
    prefixes = [Curve(np.arange(count) / 10, np.zeros((count, 1))) for count in (12, 30, 20, 30)]
    np.testing.assert_array_equal(common_grid(prefixes, True), np.arange(30) / 10)


def test_own_steps_cover_the_exact_curve_between_the_nodes_as_narrowly_as_a_fine_grid(swaying):
    times = np.linspace(0, 2, 77)
    (lower, upper), y = bounds(swaying, NEW, times=times)[..., 0], np.array([exact(x, times) for x in NEW])
    assert ((lower <= y) & (y <= upper)).all(axis=1).mean() >= coverage_floor(0.9, 30, 60)
    on_grid = fit_field(X, [exact(x, times) for x in X], times)
    assert np.mean(upper - lower) < 2 * np.diff(bounds(on_grid, NEW), axis=0).mean()
    nodes = np.ravel(swaying.getMesh().getVertices())
    np.testing.assert_allclose(bounds(swaying, NEW[:2], times=nodes), bounds(swaying, NEW[:2]), atol=1e-12)
    assert "Nothing is proven between the nodes" in repr(swaying) and swaying.getMesh().getDescription() == ["time"]
    assert any("grid counts as fixed" in line for line in swaying.getGuarantee().assumptions)


def test_every_form_gives_one_band_and_a_crash_is_left_out(swaying):
    runs = list(map(ringing, X))
    fields = [ot.Field(ot.Mesh(run.index.to_numpy()[:, None]), run.to_numpy()[:, None]) for run in runs]
    np.testing.assert_array_equal(bounds(fit_field(X, fields), NEW[:2]), bounds(swaying, NEW[:2]))
    coded, grid = runs[4].copy(), np.linspace(0, 2, 33)
    coded.iloc[-3] = -9999
    runs[:5] = None, runs[1].where(runs[1].index < 1), runs[2].iloc[:0], runs[3].iloc[:9], coded
    result = fit_field(X, runs, grid, ends_early=False, drop_failed=True, failed=[-9999])
    assert "25, without 5 that failed" in repr(result) and result.getMesh().getVerticesNumber() == 33
    assert not any("grid counts as fixed" in line for line in result.getGuarantee().assumptions)


def test_the_end_and_the_curve_up_to_it_hold_together(falling, tmp_path):
    ends, integrals = np.array(falling.computeEndTime(NEW)), np.array(falling.computeIntegral(NEW))
    held, times = [], np.ravel(falling.getMesh().getVertices())
    for x, (lower, upper), end, integral in zip(NEW, bounds(falling, NEW).swapaxes(0, 1), ends, integrals, strict=True):
        height, is_before = 10 + 30 * x[0] - (5 + 5 * x[1]) * times**2 / 2, times <= landing(x)
        is_inside = ((lower[:, 0] <= height) & (height <= upper[:, 0]))[is_before].all()
        held.append(is_inside and end[0] <= landing(x) <= end[2])
        assert not held[-1] or integral[0] - 0.01 <= 2 / 3 * (10 + 30 * x[0]) * landing(x) <= integral[2] + 0.01
    assert np.mean(held) >= coverage_floor(0.9, 30, 60) and np.ptp(ends, axis=1).mean() < 0.15
    check = uqbands.BandValidation(falling, NEW, list(map(drop, NEW)))
    assert check.computeCoverage() == pytest.approx(np.mean(held), abs=0.05)
    check.writeReport(tmp_path / "report.html")
    assert "The runs end at their own times" in (tmp_path / "report.html").read_text()
    assert "bounds of the end" in falling.draw(NEW[0], drop(NEW[0])).getLegends()
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(falling)).computeEndTime(NEW[:3]), falling.computeEndTime(NEW[:3])
    )


@pytest.mark.slow
def test_padded_rows_end_early_unless_they_are_said_to_have_crashed():
    times = np.linspace(0, 3, 61)
    y = np.where(times <= landing(X.T)[:, None], 1 - (times / landing(X.T)[:, None]) ** 2, np.nan)
    result = fit_field(X, y, times, limits=(0, 1))
    np.testing.assert_allclose(np.array(result.computeEndTime(X))[:, 1], np.minimum(landing(X.T), 3), atol=0.15)
    assert np.array(result.computeEndTime(NEW)).max() == 3
    assert uqbands.BandValidation(result, X[:5] + 1e-3, y[:5]).computeCoverage() > 0.5
    y = np.nan_to_num(y)
    y[0, 40:] = np.nan
    with pytest.warns(UserWarning, match="1 run.s. stop before the last time.*ends_early=True"):
        assert "without 1 that failed" in repr(fit_field(X, y, times, drop_failed=True))
    y[1] = np.nan
    both = fit_field(X, y, times, drop_failed=True, ends_early=True)
    assert "without 1 that failed" in repr(both) and "from 1.95 to 3" in repr(both)


@pytest.mark.slow
def test_a_study_goes_on_with_runs_on_their_own_steps(falling):
    study = uqbands.Enrichment.resume(falling, cube(2), budget=32, proof=False)
    study.run(lambda point: drop(np.array(point)))
    added = study.getResult().predictor.design
    np.testing.assert_allclose(added.y[-2:, -1], landing(added.x[-2:].T), rtol=1e-6)


def test_a_solver_that_overshoots_its_last_time_has_not_ended_early():
    runs = [pd.Series(exact(x, times := np.arange(0, 2.06, 0.03 + 0.03 * x[0])), times) for x in X]
    result = fit_field(X, runs, folds=2)
    assert result.getMetaModel().getOutputDimension() == 1 and 2 <= result.getMesh().getVertices()[-1, 0] < 2.02
    assert "what lies beyond the nodes is left out" in repr(result)


@pytest.mark.slow
def test_a_runaway_keeps_its_peak_however_close_the_ends_are():
    def runaway(x):
        times = 1e6 + (10 + 0.4 * x[0]) * (1 - np.append(np.geomspace(1, 1e-4, 60), 0))
        return pd.Series((1 + x[1]) * np.exp(20 * (times - times[-1])), times)

    result = fit_field(X, list(map(runaway, X)))
    lower, _, upper = np.array(result.computeMaximum(NEW)).T
    assert np.mean((lower <= 1 + NEW[:, 1]) & (1 + NEW[:, 1] <= upper)) >= coverage_floor(0.9, 30, 60)
    assert "nodes from 1000000 to 1000010." in repr(result)


def test_steps_over_twenty_decades_are_all_kept():
    times, at = np.append(0, np.geomspace(1e-12, 1e8, 200)), np.geomspace(2e-12, 1e7, 77)
    np.testing.assert_allclose(interpolated(Curve(times, np.sqrt(times)[:, None]), at)[:, 0], np.sqrt(at), rtol=1e-3)


def test_a_first_passage_is_held_beside_an_end_and_on_a_coarse_grid(falling):
    lower, _, upper = np.array(falling.computeFirstPassage(NEW, 0.01, fails="below")).T
    truth = landing(NEW.T) * np.sqrt(1 - 0.01 / (10 + 30 * NEW[:, 0]))
    assert np.mean((lower <= truth) & (truth <= upper)) >= coverage_floor(0.9, 30, 60)
    decay = fit_field(X, np.exp(-(1 + X[:, [1]]) * (times := np.linspace(0, 10, 20))), times)
    lower, _, upper = np.array(decay.computeFirstPassage(NEW, 1e-4, fails="below")).T
    assert ((lower <= (truth := np.log(1e4) / (1 + NEW[:, 1]))) & (truth <= upper) & (upper - lower < 1.1)).all()
    assert "in logarithms" in repr(decay) and bounds(decay, NEW).min() > 0


@pytest.mark.slow
def test_between_the_nodes_only_a_runs_own_jump_widens_its_band():
    def valve(x):
        times = np.sort([*ringing(x).index, *[opening := 0.5 + x[0]] * 2])
        return pd.Series(times * x[1] + (np.arange(len(times)) > np.searchsorted(times, opening)), times)

    result, times = fit_field(X, list(map(valve, X))), np.linspace(0, 2, 301)
    (lower, upper), y = bounds(result, NEW, times=times)[..., 0], times * NEW[:, [1]] + (times > 0.5 + NEW[:, [0]])
    assert ((lower <= y) & (y <= upper)).all(axis=1).mean() >= coverage_floor(0.9, 30, 60)
    assert np.mean(upper - lower) < 2 * np.diff(bounds(result, NEW), axis=0).mean()


def test_bad_transients_are_refused_with_their_cause(swaying):
    runs = list(map(ringing, X))
    for changed, options, message in [
        (runs[0].iloc[::-1], {}, r"backwards in run\(s\) 0"),
        (runs[0].iloc[20:], {}, "missing, NaN or infinite values in row 0"),
        (runs[0].iloc[:9], {"ends_early": False}, "missing, NaN or infinite values in row 0"),
        (runs[0].iloc[:9], {"standard_errors": 0.1}, "end early cannot have"),
        (runs[0].to_frame().assign(more=1), {}, "run 1 has 1 component"),
        (runs[0].to_numpy(), {}, "different meshes"),
        (runs[0], {"mesh": [2, 1, 0]}, "rising times"),
    ]:
        with pytest.raises(ValueError, match=message):
            uqbands.FieldBandAlgorithm(X, [changed, *runs[1:]], **options)
    with pytest.raises(ValueError, match=r"goes from 0 to 2, so it has no time 2\.5"):
        swaying.computeBounds(NEW[:1], times=[1, 2.5])
    with pytest.raises(ValueError, match="no end time"):
        swaying.computeEndTime(NEW[:1])


@pytest.mark.slow
def test_a_long_table_and_a_file_for_each_run_give_the_same_band(command, tmp_path):
    (tmp_path / "out").mkdir()
    inputs = pd.DataFrame(X, columns=["a", "b"]).assign(case=[f"c{number:03}" for number in range(30)])
    runs = [ringing(x).loc[: 1 + x[0]].reset_index() for x in X]
    for case, run in zip(inputs.case, runs, strict=True):
        run.to_csv(f"out/{case}.csv", index=False, sep=";")
    inputs.to_csv("inputs.csv", index=False)
    rows = pd.concat([run.assign(**row) for run, row in zip(runs, inputs.to_dict("records"), strict=True)])
    rows[["case", "a", "b", "time", "sway"]].to_csv("long.csv", index=False)
    found = []
    for table in (["long.csv"], ["inputs.csv", "--files", "out/{case}.csv"]):
        status, output, _ = command("fit", *table, "--time", "time", "--calibration", "cv+:2", "--save", "band.uqb")
        assert status == 0 and "Inputs: a, b\nOutputs: sway" in output and "end at their own times" in output
        assert "known inputs only" in command("validate", "band.uqb", *table, "--time", "time")[1]
        found.append(command("predict", "band.uqb", "inputs.csv")[1])
    assert found[0] == found[1] and found[0].startswith("point,time,sway,sway_lower,sway_upper,end,end_lower,")
    (tmp_path / "out" / "c007.csv").unlink()
    (tmp_path / "out" / "c000.csv").write_text("time;sway\n")
    fit = "fit", "inputs.csv", "--files", "out/{case}.csv", "--calibration", "cv+:2", "--save", "band.uqb"
    assert "2 run(s) have no usable file" in command(*fit, "--time", "time")[2]
    assert "without 2 that failed" in command(*fit, "--time", "time", "--drop-failed")[1]
    assert "name its column of times" in command(*fit, "--drop-failed")[2]


@pytest.mark.slow
def test_the_command_takes_a_grid_calibration_runs_and_added_runs_on_their_own_steps(command):
    for name, points in (("train", X), ("held", NEW[:20]), ("more", NEW[20:23])):
        runs = [ringing(x).loc[: 1 + x[0]].reset_index().assign(a=x[0], b=x[1]) for x in points]
        pd.concat(runs)[["a", "b", "time", "sway"]].to_csv(f"{name}.csv", index=False)
    pd.DataFrame({"time": np.linspace(0, 2, 25)}).to_csv("grid.csv", index=False)
    options = "--time", "time", "--mesh", "grid.csv", "--calibration-runs", "held.csv"
    status, output, remarks = command("fit", "train.csv", *options, "--save", "band.uqb")
    assert status == 0 and "sway, end, at 25 nodes" in output and "20 calibration runs" in output, remarks
    status, output, remarks = command("add", "band.uqb", "more.csv", "--time", "time")
    assert status == 0, remarks
    assert uqbands.load("band.uqb").predictor.design.y[-1, -1] == runs[-1].time.max()


def test_measurements_find_the_inputs_of_a_curve_that_ends(falling):
    times = np.array([0.5, 1, 1.5])
    posterior = falling.computePosterior(cube(2), {"t": times, "height": 22 - 4 * times**2}, 0.05)
    assert posterior.interval.contains([0.4, 0.6]) and posterior.interval.getVolume() < 0.01
    with pytest.raises(ValueError, match="as a table, with the column 't'"):
        falling.computePosterior(cube(2), np.zeros(256), 0.05)
