"""Runs that fail, runs that are reused, and studies that an external code drives."""

import json
import re
from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from scipy import stats

import uqbands
from tests.helpers import bounds
from tests.simulator.solvers import SAG, points, processes_in_runs, starts, write_code
from uqbands.means.gp.process import PLAIN

QUICK = {"method": uqbands.GPScaled(), "mean": PLAIN, "level": 0.8}
FAILING = f"""case $load in
2) echo diverged >&2; exit 3;; 3) sleep 60;; 4) exit 0;; 5) kill -SEGV $$;; 6) kill -KILL $$;;
esac
{SAG}"""
CURVE = (
    """awk "BEGIN { print \\"t,T\\"; for (t = 0; t <= 1.001; t += $step) print t \\",\\" $load + $span * t }" > out"""
)


@pytest.mark.slow
def test_failures_are_told_apart_and_keep_their_folders(command):
    write_code(FAILING, settings="timeout = 0.5\ngive_up_after = 6")
    points(1, 2, 3, 4, 5, 6)
    with pytest.warns(uqbands.RunsWarning, match=r"5 of 6 runs failed.*crashed: 3") as caught:
        assert command("run", "points.csv", "code.toml", "--jobs", 3, "--to", "runs.csv")[0] == 0
    runs = pd.read_csv("runs.csv")
    assert runs.uqbands_status.tolist() == ["done", "crashed", "timed out", "no output", "crashed", "crashed"]
    assert runs.sag[0] == pytest.approx(np.sin(1.5)) and runs.sag[1:].isna().all()
    assert Path(runs.uqbands_folder[1], "uqbands.stderr").read_text() == "diverged\n"
    for words in ("status 3", "limit of 0.5 s", "wrote no result.out", "Segmentation fault", "killed 2 times"):
        assert words in str(caught.list[-1].message)

    first = starts()
    assert first == {1: 1, 2: 1, 3: 1, 4: 1, 5: 1, 6: 2}
    with pytest.warns(uqbands.RunsWarning):
        assert "took 6 that had ended" in command("run", "points.csv", "code.toml", "--to", "runs.csv")[2]
        assert starts() == first
        write_code(FAILING, settings="timeout = 0.6\ngive_up_after = 6")
        command("run", "points.csv", "code.toml")
        assert starts() - first == {3: 1}
        command("run", "points.csv", "code.toml", "--retry", "--jobs", 3)
    assert starts()[1] == 1 and starts()[2] == starts()[4] == 2


@pytest.mark.slow
def test_a_time_out_leaves_no_process_behind():
    escapes = "(setsid sleep 60 &); (env -i sleep 60 &); (trap '' TERM; sleep 60) & sleep 60"
    write_code(f"if [ $load = 2 ]; then {escapes}; fi; {SAG}", settings="timeout = 0.5")
    with pytest.warns(uqbands.RunsWarning, match="timed out: 1"):
        uqbands.ExternalCode("code.toml", 2)(points(1, 2))
    assert not processes_in_runs()


def test_a_free_worker_takes_the_next_point_and_no_more_run_than_were_asked():
    # The first run ends only once all the others have, so batches would never finish.
    busy = "touch ../../busy$load; ls ../../busy* | wc -l >> ../../counts; sleep 0.02; rm ../../busy$load"
    write_code(
        f"while [ $load = 0 -a $(wc -l < ../../ledger) -lt 9 ]; do sleep 0.02; done; {busy}; {SAG}",
        settings="timeout = 30",
    )
    found = uqbands.ExternalCode("code.toml", 2)(points(*range(9)))
    np.testing.assert_allclose(np.ravel(found), np.arange(9) * np.sin(1.5))
    assert max(map(int, Path("counts").read_text().split())) <= 2


@pytest.mark.parametrize("work", ["points.csv", "band.uqb", "rare.uqb"])
@pytest.mark.sweep
def test_first_runs_that_all_fail_stop_the_job_and_never_count(command, work):
    write_code(f"test -f ../../licence || {{ echo no licence >&2; exit 1; }}; {SAG}")
    points(*range(12))
    command("start", "laws.toml", "--save", "band.uqb")
    command("reliability", "laws.toml", "--threshold", "sag>1.9", "--save", "rare.uqb")
    arguments = "run", work, "code.toml", *["--count", 8] * work.endswith("uqb")
    status, _, error = command(*arguments)
    assert status == 1 and "first 5 run(s) all failed" in error and "  no licence\n" in error and starts().total() == 5
    Path("licence").touch()
    assert command(*arguments)[0] == 0
    assert work == "points.csv" or uqbands.load(work).getRuns().state.tolist()[:8] == ["done"] * 8


@pytest.mark.parametrize(("start", "jobs"), [(("start",), 2), (("reliability", "--threshold", "sag>1.9"), 1)])
@pytest.mark.sweep
def test_an_outage_at_a_resume_spends_no_budget(command, start, jobs):
    write_code(f"[ $(wc -l < ../../ledger) -le 14 ] || exit 1; {SAG}")
    command(*start, "laws.toml", "--budget", 40, "--save", "s.uqb")
    assert command("run", "s.uqb", "code.toml", "--count", 14)[0] == 0
    assert "all failed" in command("run", "s.uqb", "code.toml", "--jobs", jobs)[2]
    assert set(uqbands.load("s.uqb").getRuns().state) == {"done", "awaited"} and starts().total() <= 14 + 8


def test_a_studys_rigorous_bound_counts_its_last_runs_that_crashed():
    study = uqbands.Enrichment.start(law := ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2), 50, **QUICK)
    band = study.run(lambda x: x[0] if x[1] < 0.7 else np.nan)
    drawn = study.getRuns().query("role == 'check'").state
    exact = stats.binomtest((drawn == "crashed").sum().item(), len(drawn), alternative="less").proportion_ci(0.95).high
    assert "crashed" in set(drawn) and band.computeFailureProbability(2.0, law).bound == pytest.approx(exact)


def test_quick_crashes_do_not_stop_a_job_whose_first_run_is_slow():
    write_code(f"[ $load = 0 ] || exit 1; while [ $(wc -l < ../../ledger) -lt 9 ]; do sleep 0.02; done; {SAG}")
    with pytest.warns(uqbands.RunsWarning, match="8 of 9"):
        uqbands.ExternalCode("code.toml", 2)(points(*range(9)))


def test_a_script_that_was_not_copied_is_named(command):
    Path("model.awk").write_text("BEGIN { print 1 }")
    Path("code.toml").write_text('command = ["awk", "-f", "model.awk", "x={{load}}{{span}}"]\noutputs.y.after = "y"')
    points(1)
    assert "add 'model.awk' to files" in command("run", "points.csv", "code.toml")[2]


def test_an_edited_simulator_reuses_no_run_and_overwrites_no_result(command):
    write_code()
    code, table = uqbands.ExternalCode("code.toml"), points(1, 2)
    assert command("run", "points.csv", "code.toml", "--to", "runs.csv")[0] == 0
    before = np.array(code(table[::-1]))
    assert starts().total() == 2
    write_code(f"load=-$load; {SAG}")
    assert "may hold results" in command("run", "points.csv", "code.toml", "--to", "runs.csv")[2]
    assert starts().total() == 2
    np.testing.assert_allclose(code(table[::-1]), -before)


def test_a_table_passes_its_labels_on_and_feeds_a_study(command):
    write_code()
    command("start", "laws.toml", "--save", "study.uqb")
    command("propose", "study.uqb", "--count", 3, "--to", "points.csv")
    pd.read_csv("points.csv").assign(case=["a", "b", "c"], sag=0.5).to_csv("points.csv", index=False)
    assert command("run", "points.csv", "code.toml", "--to", "runs.xlsx")[0] == 0
    assert list(pd.read_excel("runs.xlsx"))[:5] == ["uqbands_id", "case", "load", "span", "sag"]
    assert command("add", "study.uqb", "runs.xlsx")[0] == 0
    runs = uqbands.load("study.uqb").getRuns()
    np.testing.assert_allclose(runs.sag, runs.load * np.sin(runs.span))
    write_code(f"true; {SAG}")
    assert "its command, its program or one of its files has changed" in command("run", "study.uqb", "code.toml")[2]
    assert command("run", "study.uqb", "code.toml", "--force", "--count", 1)[0] == 0
    assert len(uqbands.load("study.uqb").provenance.simulators) == 2


def test_unnamed_points_are_refused():
    write_code()
    for unnamed in (np.ones((2, 2)), ot.Normal(2).getSample(2)):
        with pytest.raises(ValueError, match="must name its columns"):
            uqbands.ExternalCode("code.toml")(unnamed)


@pytest.mark.slow
def test_one_worker_gives_the_study_that_a_function_gives(capfd):
    write_code()
    laws, function = uqbands.Laws("laws.toml"), ot.SymbolicFunction(["load", "span"], ["load * sin(span)"])
    simulators = function, uqbands.ExternalCode("code.toml", progress=True)
    bands = [uqbands.Enrichment.start(laws, 22, **QUICK).run(simulator) for simulator in simulators]
    np.testing.assert_allclose(*(bounds(band, [[1.3, 1.7]]) for band in bands), rtol=1e-6)
    assert "22/22" in capfd.readouterr().err


@pytest.mark.slow
def test_a_study_takes_failures_for_crashes_until_they_are_made_again():
    write_code(f"test -f ../../licence || [ $(wc -l < ../../ledger) -lt 20 ] || exit 1; {SAG}")
    study = uqbands.Enrichment.start(uqbands.Laws("laws.toml"), 24, **QUICK)
    with pytest.warns(uqbands.RunsWarning, match="retry=True"):
        study.run(uqbands.ExternalCode("code.toml", 3), save="study.uqb")
    assert 3 <= (crashed := (study.getRuns().state == "crashed").sum()) <= 7
    Path("licence").touch()
    band = study.run(uqbands.ExternalCode("code.toml", 3, retry=True), save="study.uqb")
    assert (study.getRuns().state == "done").all() and starts().total() == 24 + crashed
    assert band.predictor.band.crashes is None and not band.getGuarantee().lost and study.isFinished()


@pytest.mark.slow
def test_a_reliability_study_recovers_from_an_outage(command):
    write_code(f"n=$(wc -l < ../../ledger); [ -f ../../licence -o $n -lt 5 -o $n -gt 9 ] || exit 1; {SAG}")
    command("reliability", "laws.toml", "--threshold", "sag>1.95", "--budget", 40, "--save", "s.uqb")
    with pytest.warns(uqbands.RunsWarning, match="5 of 40"):
        command("run", "s.uqb", "code.toml")
    Path("licence").touch()
    assert command("run", "s.uqb", "code.toml", "--retry")[0] == 0
    result, spans = uqbands.load("s.uqb").getResult(), np.linspace(1, 2, 10_001)
    truth = np.mean(np.maximum(2 - 1.95 / np.sin(spans), 0))
    assert result.crashes is None and result.bracket[0] < truth < result.bracket[1] and starts().total() == 45


@pytest.mark.slow
def test_a_run_that_succeeds_leaves_no_process_behind():
    write_code(f"(sleep 0.2; {SAG}; sleep 60) &")
    assert uqbands.ExternalCode("code.toml")(points(1))[0, 0] == pytest.approx(np.sin(1.5)) and not processes_in_runs()


@pytest.mark.parametrize("outputs", [None, ["T"]])
@pytest.mark.sweep
def test_curves_make_a_study_of_fields_even_if_the_first_run_fails(outputs):
    curve = 'T = { file = "out", column = "T", time = "t", unit = "K" }'
    write_code(f"[ $(wc -l < ../../ledger) = 1 ] && exit 1; step=0.25; {CURVE}", curve)
    study = uqbands.Enrichment.start(uqbands.Laws("laws.toml"), 16, level=0.7, mean=PLAIN, outputs=outputs)
    with pytest.warns(uqbands.RunsWarning, match="1 of 16"):
        band = study.run(uqbands.ExternalCode("code.toml"), save="study.uqb")
    np.testing.assert_allclose(band.predictor.mean(np.array([[1.5, 1.5]]))[0], 1.5 + 1.5 * np.arange(5) / 4, rtol=0.02)
    assert uqbands.load("study.uqb").design.units == ("kN", "", "K")


def test_curves_on_times_of_their_own_ask_for_common_ones(command):
    script, curve = f"step=0.$load; {CURVE}", 'T = { file = "out", column = "T", time = "t" }'
    write_code(script, curve)
    table = points(1, 2, 3)
    assert "give times = { from = 0, to = 1, count = 11 }" in command("run", "points.csv", "code.toml")[2]
    write_code(script, curve, "times = { from = 0, to = 1, count = 3 }")
    with pytest.warns(uqbands.RunsWarning, match="goes from 0 to 0.9 only"):
        command("run", "points.csv", "code.toml", "--to", "runs.csv")
        fields = uqbands.ExternalCode("code.toml")(table)
    np.testing.assert_allclose(pd.read_csv("runs.csv")[["T_0", "T_0.5", "T_1"]][:2], [[1, 1.75, 2.5], [2, 2.75, 3.5]])
    assert np.ravel(fields[1]).tolist() == [2, 2.75, 3.5] and starts().total() == 3


@pytest.mark.slow
def test_reports_state_the_laws_and_the_simulator_and_offer_the_old_runs(command):
    write_code(settings='version = "<2.1>"')
    laws, code = uqbands.Laws("laws.toml"), uqbands.ExternalCode("code.toml", 2)
    uqbands.Enrichment.start(laws, 22, **QUICK).run(code, save="band.uqb")
    write_code(f'span=$(awk "BEGIN {{ print $span - 0.2 }}"); {SAG}', settings='version = "2.2"')
    command("design", "laws.toml", "--count", 20, "--seed", 1, "--to", "points.csv")
    command("run", "points.csv", "code.toml", "--jobs", 2, "--to", "new.csv")
    status, output, _ = command("validate", "band.uqb", "new.csv", "--report", "report.html")
    assert status == 4 and "The simulator has changed" in output and "--coarse" in output
    main, appendix = re.sub(r"base64,[^\"]*", "", Path("report.html").read_text()).split("Appendix")
    for text in ("./solver; version &lt;2.1&gt;", "version 2.2", "load (kN)", "uniform, low 1, high 2", "independent"):
        assert text in main
    assert all(word in appendix and word not in main for word in ("HSIC", "ECE", "matern52"))

    assert command("fit", "new.csv", "--coarse", "band.uqb", "--laws", "laws.toml", "--save", "new.uqb")[0] == 0
    figures = json.loads(command("validate", "new.uqb", "new.csv", "--json")[1])
    assert "version 2.2" in figures["simulators"][0] and figures["laws"]["inputs"][0]["unit"] == "kN"
    assert "coarse code" in uqbands.load("new.uqb").getChoices()
