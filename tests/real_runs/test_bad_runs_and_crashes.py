"""Runs whose outputs are wrong, and runs that give none."""

import numpy as np
import pytest

import uqbands
from tests.helpers import QUICK, bounds, coverage, coverage_floor, fit, noisy, runs_of

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning")
FOLDS = {"calibration": uqbands.CVPlus(5)}


def bumps(count, seed=0):
    x = np.random.default_rng(seed).uniform(size=(count, 3))
    return x, 3 + np.sin(4 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2])


def error(result):
    new, truth = bumps(500, 99)
    return np.sqrt(np.mean((np.ravel(result.getMetaModel()(new)) - truth) ** 2))


@pytest.mark.parametrize("values", [[8.0], [-1, -1], [-9999, 400.0], [0.0], [1e30]], ids=str)
@pytest.mark.sweep
def test_bad_runs_are_named_discounted_and_still_calibrate(values, tmp_path):
    (x, y), rows = bumps(50), [7, 30][: len(values)]
    without = fit(np.delete(x, rows, axis=0), np.delete(y, rows), **FOLDS)
    y[rows] = values
    with pytest.warns(uqbands.SuspectRunsWarning, match="Y0 in rows? 7"):
        result = fit(x, y, **FOLDS)
    result.save(tmp_path / "band.uqb")
    assert list(uqbands.load(tmp_path / "band.uqb").getSuspectRuns()) == rows
    assert error(result) < 2 * error(without)
    assert result.getGuarantee().runs == 50 and "look bad" in repr(result)
    assert np.median(np.diff(bounds(result, bumps(200, 1)[0]), axis=0)) < 0.1


def test_a_slight_error_usually_shows_where_the_fit_is_close():
    found = []
    for seed in range(8):
        x, y = bumps(80, seed)
        y[5] += 0.05
        found.append(uqbands.GaussianProcess().robust_regress(runs_of(x, y), 0).outliers.nonzero()[0].tolist())
    assert found.count([5]) >= 6 and found.count([5]) + found.count([]) == 8


@pytest.mark.parametrize("options", [{}, {"mean": uqbands.GaussianProcess(robust=False), "method": uqbands.GPScaled()}])
def test_a_split_names_them_on_either_side_by_the_users_rows(options):
    x, y = bumps(80)
    plan = fit(x, y, calibration=uqbands.Split(0.5), **QUICK).predictor.band.plan
    rows = [np.flatnonzero(plan.folds == fold)[3] for fold in ([0] if options else [0, -1])]
    y[rows] += 9
    result = fit(
        np.vstack([x[0] / 2, x]), np.append(np.nan, y), drop_failed=True, calibration=uqbands.Split(0.5), **options
    )
    assert list(result.getSuspectRuns()) == sorted(row + 1 for row in rows)


@pytest.mark.parametrize(
    "feature",
    [
        lambda x: np.exp(-((x[:, :2] - 0.5) ** 2).sum(axis=1) / 0.005),
        lambda x: 1 / (0.003 + ((x[:, :2] - 0.5) ** 2).sum(axis=1)),
        lambda x: np.sin(4 * x[:, 2]) + 3 * (x[:, 0] > 0.7),
        lambda x: np.sin(4 * x[:, 2]) + 3 * (x[:, 0] + x[:, 1] > 1.55),
        lambda x: np.exp(20 * x[:, 0] * x[:, 1]),
        lambda x: noisy(80, int(1e6 * x[0, 0]))[1],
    ],
    ids=["peak", "resonance", "step", "corner", "runaway", "noise"],
)
@pytest.mark.sweep
def test_a_real_feature_is_seldom_taken_for_a_bad_run(feature):
    designs = np.random.default_rng(0).uniform(size=(8, 80, 3))
    assert sum(uqbands.GaussianProcess().robust_regress(runs_of(x, feature(x)), 0)[2].any() for x in designs) <= 1


def test_a_bad_run_changes_nothing_in_the_fold_that_holds_it_out():
    x, y = bumps(40)
    first = fit(x, y, **FOLDS).predictor.band
    y[3] = -9999
    second, fold = fit(x, y, **FOLDS).predictor.band, first.plan.folds[3]
    np.testing.assert_array_equal(*(band.outputs[0].models[fold].intervals(x).table() for band in (first, second)))


def crashing(count, seed=0):
    x, y = bumps(count, seed)
    return x, np.where(x[:, 0] + x[:, 1] > 1.25, np.nan, y)


@pytest.mark.slow
def test_crashes_are_learned_flagged_avoided_and_reported(tmp_path):
    fit(*crashing(100), drop_failed=True, calibration=uqbands.Split(), **QUICK).save(tmp_path / "band.uqb")
    result, (new, truth) = uqbands.load(tmp_path / "band.uqb"), crashing(2000, 1)
    chance, crashed = np.ravel(result.computeCrashProbability(new)), np.isnan(truth)
    assert np.mean((chance > 0.5) == crashed) > 0.9 and chance.mean() == pytest.approx(crashed.mean(), abs=0.06)
    np.testing.assert_array_equal(result.isOutsideDomain(new), chance > 0.5)
    with pytest.warns(uqbands.ExtrapolationWarning, match="where most runs crash"):
        result.computeBounds([[0.95, 0.95, 0.5]])
    assert np.mean(np.array(result.proposeRuns(20))[:, :2].sum(axis=1) > 1.25) <= 0.1
    assert coverage(result, new[~crashed], truth[~crashed]) >= coverage_floor(
        0.9, result.getGuarantee().runs, np.sum(~crashed)
    )
    assert {result.drawCrashes().getGraph(0, 1).getXTitle(), result.drawCrashes().getGraph(0, 1).getYTitle()} == {
        "X0",
        "X1",
    }
    uqbands.BandValidation(result, new, truth, drop_failed=True).writeReport(tmp_path / "report.html")
    assert "Where runs crash" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_crashes_at_random_flag_nothing_and_no_crash_gives_zero():
    x, y = bumps(100)
    assert not np.any(fit(x, y, calibration=uqbands.Split(), **QUICK).computeCrashProbability(x))
    y[::7] = np.nan
    chance = np.ravel(
        fit(x, y, drop_failed=True, calibration=uqbands.Split(), **QUICK).computeCrashProbability(bumps(500, 1)[0])
    )
    assert chance.mean() == pytest.approx(0.15, abs=0.05) and np.mean(chance > 0.5) < 0.02


def test_a_batch_that_all_crashes_still_teaches_the_study():
    study, corner = uqbands.Enrichment(*bumps(40), drop_failed=True, **QUICK), 1.1 + 0.1 * bumps(6, 3)[0]
    result = study.addRuns(corner, np.full(6, np.nan))
    assert result.computeCrashProbability([[1.15, 1.15, 1.15]])[0, 0] > 0.5 and not result.getGuarantee().lost
