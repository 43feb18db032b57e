"""Studies that choose their runs, by the command."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbands
from tests.cli.test_studies import BEAM, table_from, with_sag
from tests.helpers import QUICK, bounds, cube

SQUARE = '[inputs]\na = { law = "uniform", low = 0, high = 1 }\nb = { law = "uniform", low = 0, high = 1 }\n'
SMALL = "--budget", 13, "--level", 0.75, "--save", "study.uqb"


def said(command, *arguments):
    status, output, remarks = command(*arguments)
    assert status == 0, remarks
    return output


def finish(command, simulate, *options):
    while len(batch := table_from(command, "propose", "study.uqb")):
        simulate(batch).to_csv("done.csv", index=False)
        last = said(command, "add", "study.uqb", "done.csv", *options)
    return last


@pytest.mark.parametrize("population", ["laws.toml", "candidates.csv"])
@pytest.mark.slow
def test_a_study_runs_to_its_proof_and_serves_as_a_band(command, population):
    Path("laws.toml").write_text(BEAM)
    said(command, "design", "laws.toml", "--count", 100, "--seed", 0, "--to", "candidates.csv")
    assert "0 runs done" in said(command, "start", population, *SMALL)
    assert "in its first design" in said(command, "info", "study.uqb")
    assert "there is no band yet" in command("plan", "study.uqb")[2]
    assert "finished: 13 runs done" in finish(command, with_sag)

    runs = table_from(command, "runs", "study.uqb")
    assert runs.role.iloc[-1] == "check" and not uqbands.load("study.uqb").getResult().getGuarantee().lost
    assert (len(runs.merge(pd.read_csv("candidates.csv"))) == 13) == (population == "candidates.csv")
    assert "sag_upper" in table_from(command, "predict", "study.uqb", "candidates.csv")
    assert "would take" in said(command, "plan", "study.uqb", "--plot", "curve.svg")
    assert "<svg" in Path("curve.svg").read_text()
    assert len(table_from(command, "propose", "study.uqb", "--budget", 15)) == 2


@pytest.mark.parametrize("layout", ["--field", "--time"])
@pytest.mark.slow
def test_a_study_of_curves(command, layout):
    def curves(batch):
        values = {f"heat_{time}": np.sin(batch.a + time / 3) * (1 + batch.b) for time in range(4)}
        if layout == "--field":
            return batch.assign(**values)
        return pd.concat(batch.assign(t=time, heat=heat) for time, heat in enumerate(values.values()))

    Path("laws.toml").write_text(SQUARE)
    said(command, "start", "laws.toml", *SMALL)
    last = finish(command, curves, layout, "heat_*" if layout == "--field" else "t")
    assert "finished: 13 runs done" in last and "at every node at once" in last


def test_a_spread_design_keeps_its_runs_further_apart_than_a_random_one(command):
    Path("laws.toml").write_text(SQUARE)
    gaps = []
    for options in ([], ["--spread"]):
        x = table_from(command, "design", "laws.toml", "--count", 30, "--seed", 0, *options).to_numpy()
        gaps.append(np.sort(np.linalg.norm(x[:, None] - x, axis=2))[:, 1].min())
    assert gaps[1] > 2 * gaps[0]
    assert "--latin" in command("design", "laws.toml", "--count", 30, "--spread", "--latin")[2]


@pytest.mark.slow
def test_a_cheap_and_close_coarse_code_is_advised_and_its_runs_are_taken(command):
    def coarse(table):
        return table.assign(y=np.sin(7 * table.a) * np.cos(5 * table.b))

    x = pd.DataFrame(np.random.default_rng(0).uniform(size=(44, 2)), columns=["a", "b"])
    coarse(x[:14]).eval("y = 1.2 * y + 0.1 * a").to_csv("fine.csv", index=False)
    coarse(x[14:]).to_csv("coarse.csv", index=False)
    said(command, "fit", "fine.csv", "--coarse", "coarse.csv", "--calibration", "cv+:3", "--save", "band.uqb")
    before = uqbands.load("band.uqb").computeLearningCurve().width
    advice = said(command, "plan", "band.uqb", "--costs", 1000, 1, "--count", 30, "--to", "next.csv")
    assert "Run the coarse code" in advice
    coarse(pd.concat([x[14:], pd.read_csv("next.csv")])).to_csv("coarse.csv", index=False)
    said(command, "add", "band.uqb", "coarse.csv", "--coarse")
    assert uqbands.load("band.uqb").computeLearningCurve().width < before / 2


@pytest.mark.slow
def test_predict_reads_a_study_under_way_without_openturns(command):
    study = uqbands.Enrichment.start(cube(2), 60, confidence=0.9, **QUICK)
    study.run(lambda point: np.sin(4 * point[0]) + point[1] ** 2, 15, save="study.uqb")
    Path("points.csv").write_text("X0,X1\n0.3,0.6\n")
    program = "import atexit, sys; atexit.register(lambda: print('openturns' in sys.modules)); import uqbands.__main__"
    arguments = "predict", "study.uqb", "points.csv", "--level", "0.8"
    _, row, has_loaded = subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).split()
    assert has_loaded == "False"
    np.testing.assert_allclose(
        np.array(row.split(",")[1:3], float), bounds(study.getResult(), [[0.3, 0.6]], 0.8).ravel()
    )
