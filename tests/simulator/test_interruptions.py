"""Whatever is killed, and whenever, no finished run is lost or made twice."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

import uqbands
from tests.simulator.solvers import SAG, ended_loads, points, processes_in_runs, starts, wait_until, write_code
from uqbands.means.gp.process import PLAIN

QUICK = {"method": uqbands.GPScaled(), "mean": PLAIN, "level": 0.8}


@contextmanager
def started(*arguments):
    """Start the command, and give it once it has started a further run or has ended."""
    before, command = starts().total(), [sys.executable, "-m", "uqbands", "run", *arguments]
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as runner:
        try:
            wait_until(lambda: starts().total() > before or runner.poll() is not None)
            yield runner
        finally:
            runner.kill()


def kill(processes):
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def assert_right(runs, count):
    assert len(runs) == count
    np.testing.assert_allclose(runs.sag, runs.load * np.sin(runs.span))


@pytest.mark.slow
@pytest.mark.parametrize("work", ["points.csv", "study.uqb"])
def test_a_runner_that_is_killed_at_random_starts_each_run_once(command, work):
    write_code(f"sleep 0.15; {SAG}")
    points(*np.linspace(1, 2, 36))
    uqbands.Enrichment.start(uqbands.Laws("laws.toml"), 36, **QUICK).save("study.uqb")
    arguments = work, "code.toml", "--jobs", "3", *["--to", "runs.csv"] * (work == "points.csv")
    for delay in np.random.default_rng(0).uniform(0, 0.4, 4):
        with started(*arguments) as runner:
            time.sleep(delay)
            runner.kill()
    if work == "points.csv" and Path("runs.csv").exists() and "awaited" in Path("runs.csv").read_text():
        assert "awaited" in command("fit", "runs.csv", "--drop-failed", "--save", "band.uqb")[2]
    assert command("run", *arguments)[0] == 0
    assert_right(pd.read_csv("runs.csv") if work == "points.csv" else uqbands.load(work).getRuns(), 36)
    assert list(starts().values()) == [1] * 36 and not list(Path().glob("*.part"))


@pytest.mark.slow
def test_workers_that_are_killed_at_random_repeat_no_finished_run(command):
    write_code(f"echo 'SAG = 0' > result.out; sleep 0.1; {SAG}")
    points(*np.linspace(1, 2, 40))
    generator, counts = np.random.default_rng(1), {}
    arguments = "points.csv", "code.toml", "--jobs", "4", "--to", "runs.csv"
    for _ in range(3):
        with started(*arguments) as runner:
            for victims in ("one watcher", "all, as in a power cut"):
                time.sleep(generator.uniform(0, 0.25))
                watchers = psutil.Process(runner.pid).children()
                if victims != "one watcher":
                    runner.kill()
                kill(watchers[:1] if victims == "one watcher" else watchers)
        wait_until(lambda: not processes_in_runs())
        counts = {load: starts()[load] for load in ended_loads()} | counts
    assert command("run", *arguments)[0] == 0
    assert_right(pd.read_csv("runs.csv"), 40)
    assert counts and {load: starts()[load] for load in counts} == counts and starts().total() > 40


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
@pytest.mark.sweep
def test_an_interruption_stops_the_simulators_and_the_same_command_goes_on(command, sent, status):
    write_code(f"[ $(wc -l < ../../ledger) -lt 4 -o -f ../../go ] || sleep 60; {SAG}")
    command("reliability", "laws.toml", "--threshold", "sag>1.9", "--save", "study.uqb")
    with started("study.uqb", "code.toml") as runner:
        wait_until(lambda: starts().total() == 4)
        assert "another `uqbands run`" in command("run", "study.uqb", "code.toml")[2]
        runner.send_signal(sent)
        assert "Traceback" not in runner.communicate(timeout=30)[1] and runner.returncode == status
    assert not processes_in_runs()
    Path("go").touch()
    assert 1 <= (saved := (uqbands.load("study.uqb").getRuns().state == "done").sum()) <= 3
    assert command("run", "study.uqb", "code.toml", "--count", 6 - saved)[0] == 0
    runs = uqbands.load("study.uqb").getRuns()
    assert_right(runs[runs.state == "done"], 6)
    assert sorted(starts().values()) == [1] * 5 + [2]


@pytest.mark.slow
def test_a_run_keeps_its_time_limit_when_its_runner_is_gone():
    write_code("sleep 60", settings="timeout = 0.5")
    points(1)
    with started("points.csv", "code.toml") as runner:
        runner.kill()
    wait_until(lambda: not processes_in_runs(), 20)
    assert next(Path("code.runs").glob("*/uqbands.status")).read_text().startswith("timeout")


@pytest.mark.slow
def test_a_study_on_a_dask_cluster_survives_the_death_of_a_worker(command):
    distributed = pytest.importorskip("distributed")
    write_code(f"sleep 0.2; {SAG}")
    study = uqbands.Enrichment.start(uqbands.Laws("laws.toml"), 24, **QUICK)
    with distributed.Client(n_workers=2, threads_per_worker=2, dashboard_address=None, set_as_default=False) as client:
        victim = next(iter(client.run(os.getpid).values()))

        def kill_midway():
            wait_until(lambda: starts().total() >= 8 and psutil.Process(victim).children())
            os.kill(victim, signal.SIGKILL)

        (killer := threading.Thread(target=kill_midway)).start()
        band = study.run(uqbands.ExternalCode("code.toml", client=client))
        killer.join()
        assert not psutil.pid_exists(victim) and not band.getGuarantee().lost
        assert_right(study.getRuns(), 24)
        assert list(starts().values()) == [1] * 24

        points(3, 4)
        assert (
            command("run", "points.csv", "code.toml", "--scheduler", client.scheduler.address, "--to", "r.csv")[0] == 0
        )
        assert_right(pd.read_csv("r.csv"), 2)
