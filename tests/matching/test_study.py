"""Waves of runs: what they gain, what they count, and that no run is lost."""

import numpy as np
import openturns as ot
import pytest
from scipy import stats

import uqbands
from tests.matching.simulators import TIMES, cooling, ends, named_cube, sag


def kinked(point):
    return [np.abs(np.sin(9 * point[0])) / 20 + point[0]]


def new_study(**options):
    return uqbands.MatchingStudy(named_cube("a"), {"y": kinked([0.6])[0]}, 1e-4, budget=40, **options)


@pytest.mark.slow
def test_waves_close_in_on_the_simulators_own_interval_and_count_their_risks():
    study = new_study()
    study.run(kinked)
    posterior, runs = study.getResult(), study.getRuns()
    assert runs.role.tolist() == ["first"] * 10 + ["proposed"] * 30 and np.ptp(runs.a[20:]) < 0.05 * np.ptp(runs.a[:10])
    slope = (kinked([0.6001])[0] - kinked([0.6])[0]) / 1e-4
    np.testing.assert_allclose((ends(posterior)[:, 0] - 0.6) * slope / 1e-4, [-1.75, 1.75], rtol=0.15)  # 92%
    assert (posterior.level, posterior.worst_case) == (0.9, 0) and "calibrated at 92%" in repr(posterior)
    assert study.isFinished() and not len(study.proposeRuns())


@pytest.mark.slow
def test_a_wave_follows_a_thin_curved_ridge_to_its_ends():
    study = uqbands.MatchingStudy(named_cube("a", "b"), {"y": 0.0}, 1e-3, budget=60)
    study.run(lambda point: [point[1] - 0.1 - 3 * (point[0] - 0.5) ** 2], count=31)
    along = stats.norm.cdf(study.waves.prior.plausible[:, 0])
    assert stats.kstest(along, "uniform").statistic < 0.1


@pytest.mark.slow
def test_a_study_by_hand_with_saves_between_is_the_same_study(tmp_path):
    (whole := new_study()).run(kinked)
    study = new_study()
    with pytest.raises(ValueError, match="needs 9 proposed runs"):
        study.getResult()
    while len(points := study.proposeRuns(7)):
        study.save(tmp_path / "study.uqb")
        study = uqbands.load(tmp_path / "study.uqb")
        study.addRuns(np.array(points)[::-1], list(map(kinked, points))[::-1])
        if study.getRuns().shape[0] == 10:
            assert "provisional" in repr(study.getResult())
    np.testing.assert_array_equal(ends(study.getResult()), ends(whole.getResult()))
    study.save(tmp_path / "study.uqb")
    np.testing.assert_array_equal(ends(uqbands.load(tmp_path / "study.uqb").getResult()), ends(whole.getResult()))
    with pytest.raises(ValueError, match="holds 40 finished run"):
        new_study(seed=1).save(tmp_path / "study.uqb")


def test_crashes_lost_jobs_and_own_runs_all_stay_in_the_table():
    study = new_study(failed=-999)
    first = np.array(study.proposeRuns())
    study.addRuns(first[:8], [[-999] if point[0] < 0.3 else kinked(point) for point in first[:8]])
    assert np.array_equal(study.proposeRuns(), first[8:])  # the next wave waits for these
    study.markLost([8, 9])
    study.addRuns([[0.123]], [kinked([0.123])])
    study.run(lambda point: [np.nan] if point[0] < 0.3 else kinked(point))
    runs, posterior = study.getRuns(), study.getResult()
    assert len(runs) == 41 and (runs.state == "lost").sum() == 2 and (runs.role == "given").sum() == 1
    assert ((runs.state == "crashed") == ((runs.a < 0.3) & (runs.role != "given") & (runs.state != "lost"))).all()
    # The first wave was too thin for a surrogate, so the second took no risk.
    assert posterior.contains([0.6])[0] and "calibrated at 91%" in repr(posterior)
    assert "38 runs done" in repr(study) and "2 lost, of a budget of 40, and 1 of your own" in repr(study)


def test_a_study_whose_runs_were_lost_takes_them_later():
    study = new_study()
    while len(points := study.proposeRuns()):
        study.markLost(study.getIds(points))
    with pytest.raises(ValueError, match=r"40 lost.*Make the lost or crashed ones again"):
        study.getResult()
    study.addRuns(None, [kinked([a]) for a in study.getRuns().a], range(40))
    assert study.getResult().contains([0.6])[0]


@pytest.mark.parametrize(("runs", "is_misled"), [(10, False), (20, True)])
@pytest.mark.sweep
def test_waves_that_were_drawn_from_a_withdrawn_result_claim_no_risk(runs, is_misled):
    study = new_study()
    study.run(kinked, count=runs)
    study.markLost([3], force=True)
    study.run(kinked)
    assert repr(study.getResult()).startswith("The later runs were chosen from results that") == is_misled


def test_runs_that_were_chosen_from_the_calibration_runs_do_not_train_their_model():
    study = new_study()
    study.run(kinked, count=23)
    posterior = study.getResult()
    assert len(posterior.match.setting.band.design.x) == 20 and posterior.contains([0.6])[0]
    assert "leaves out the latest 3 result(s)" in repr(posterior) and "calibrated at 91%" in repr(posterior)
    study.run(kinked, count=6)
    assert len(study.getResult().match.setting.band.design.x) == 29


@pytest.mark.slow
def test_each_run_is_made_at_a_listed_condition_and_no_other_is_predicted():
    measured = {"sag": [*sag([[0.4, 0.6, 0.3], [0.4, 0.6, 0.9]]), np.nan]}
    study = uqbands.MatchingStudy(named_cube("stiffness", "softening"), measured, 0.002, {"load": [0.3, 0.9, 2]}, 48)
    study.run(lambda point: {"sag": sag(np.array(point))})
    posterior = study.getResult()
    assert study.getRuns().load.value_counts().to_dict() == {0.3: 16, 0.9: 16, 2: 16}
    assert posterior.contains([[0.4, 0.6], [0.6, 0.6]]).tolist() == [True, False]
    _, lower, upper = np.ravel(posterior.predict([2]))
    assert lower < sag([0.4, 0.6, 2]) < upper < lower + 0.2
    with pytest.raises(ValueError, match=r"made no run at load = 0\.6"):
        posterior.predict([0.9, 0.6])


@pytest.mark.slow
def test_a_curve_is_matched_as_a_field():
    measured = ot.Field(ot.Mesh(TIMES[:, None]), cooling([[0.4, 0.6]]).T)
    study = uqbands.MatchingStudy(named_cube("start", "rate"), measured, 0.001, budget=40)
    study.addRuns(first := study.proposeRuns(), cooling(first))
    study.run(lambda point: cooling([list(point)])[0])
    np.testing.assert_allclose(ends(study.getResult()), [[0.4, 0.6]] * 2, atol=0.003)


def test_a_budget_too_small_for_the_level_is_refused():
    with pytest.raises(ValueError, match=r"at the level 0.99, budget.*198"):
        new_study(level=0.99)


@pytest.mark.slow
def test_a_result_that_the_surrogate_leaves_out_is_named():
    study = new_study()
    study.run(kinked, count=20)
    results = np.array(list(map(kinked, points := study.proposeRuns())))
    results[5] *= 1000
    study.addRuns(points, results)
    assert "The run(s) 25 lie far from" in repr(study.getResult())
