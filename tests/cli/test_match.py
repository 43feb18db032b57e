"""`uqbands match` gives what Python does, from tables as people save them."""

from pathlib import Path

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.matching.simulators import curve_band, linear_band, predicted, spring_band
from tests.simulator.solvers import write_code

MEASURED = {"load": [0.2, 0.5, 0.7], "sag": np.array([0.17, 0.5, 0.8])}


@pytest.fixture
def match(command):
    def run(band, table, *options):
        band().save("band.uqb")
        Path("measured.csv").write_text(table)
        return command("match", "band.uqb", "measured.csv", *options)

    return run


@pytest.mark.slow
def test_errors_from_a_column_and_a_shared_gain_give_pythons_answer_and_files(match):
    Path("loads.csv").write_text("LOAD\n0.9\n0.1\n")
    table = "Test 12, spring\n\ntest;Load;drop;sd\nA;0,2;0,17;0,01\nB;0,5;0,5;0,02\n\nC;0,7;0,8;0,03\n"
    options = "-o", "sag=drop", "--standard-errors", "sd", "--shared-errors", "2%", "--sample", "sample.csv"
    status, output, _ = match(
        spring_band, table, *options, "--predict", "loads.csv", "--to", "sags.csv", "--report", "r.html"
    )
    covariance = np.diag([0.01, 0.02, 0.03]) ** 2 + 0.02**2 * np.outer(MEASURED["sag"], MEASURED["sag"])
    posterior = spring_band().computePosterior(None, MEASURED, ot.CovarianceMatrix(covariance))
    assert status == 0 and output.startswith(repr(posterior)) and "measured.csv" in Path("r.html").read_text()
    np.testing.assert_allclose(pd.read_csv("sample.csv"), posterior.getSample(1000))
    written = pd.read_csv("sags.csv")
    np.testing.assert_allclose(written[["sag", "sag_lower", "sag_upper"]].T, predicted(posterior, {"load": [0.9, 0.1]}))
    assert written.load.tolist() == [0.9, 0.1]


@pytest.mark.slow
def test_each_output_has_its_errors_and_a_misfit_has_its_status(match):
    errors = [f"--standard-errors={text}" for text in ("0.03", "0.04", "Q=10%")]
    status, output, _ = match(linear_band, "p,q,r\n1,-2,1\n", *errors)
    with pytest.warns(uqbands.MisfitWarning):
        posterior = linear_band().computePosterior(None, {"p": 1, "q": -2, "r": 1}, [0.05, 0.2, 0.05])
    assert status == 7 and output.splitlines()[1:] == repr(posterior).splitlines()[1:] and "--tolerance learn" in output
    assert match(linear_band, "p,q,r\n1,-2,1\n", *errors, "--tolerance", "learn")[0] == 0


@pytest.mark.parametrize(
    ("band", "table", "options", "message"),
    [
        (linear_band, "p,AMAZON\n1,2\n", ["--standard-errors=1"], "'AMAZON' name no output.*--output OUTPUT=COLUMN"),
        (linear_band, "p,q\n1,2\n", [], "give --standard-errors"),
        (linear_band, "p,q\n1,0\n", ["--standard-errors=5%"], "'q' is 0 in line 2"),
        (linear_band, "p,q\n1,2\n", ["--standard-errors=1", "--standard-errors=z=1"], "given for 'z'"),
        (linear_band, "p,q\n1,2\n", ["--standard-errors=1", "--budget=50"], "--budget has no use"),
        (linear_band, "p,q\n1,2\n", ["--standard-errors=1", "--time=p"], "--time has no use"),
        (linear_band, "p,q\n1,2\n", ["--standard-errors=1", "--to=measured.csv"], "given twice"),
        (linear_band, "p,q\n1,2\n", ["--standard-errors=p=1"], "gives none for 'q'"),
        (curve_band, "seconds,heat\n1,2\n", ["--standard-errors=1"], "name the column of times in --time"),
    ],
)
def test_a_mistake_is_named(match, band, table, options, message):
    status, _, remarks = match(band, table, *options)
    assert status == 1 and pd.Series([remarks]).str.contains(message).all()


@pytest.mark.slow
def test_a_study_of_a_curve_runs_an_external_code_at_the_measured_times(command):
    Path("measured.csv").write_text("t,T\n" + "".join(f"{t},{np.exp(-1.3 * t)}\n" for t in (0.5, 0.2, 1.0)))
    curve = 'BEGIN { print "t,heat"; for (t = 0; t < 12; t++) print t / 10 "," exp(-r * t / 10) }'
    outputs = 'T = { file = "out.csv", column = "heat", time = "t" }'
    write_code(f"awk -v r=$rate '{curve}' > out.csv", outputs, inputs="rate")
    Path("laws.toml").write_text('inputs.rate = { law = "uniform", low = 0.5, high = 2, unit = "1/s" }')
    options = "--time", "t", "--standard-errors", "0.001", "--budget", 40, "--save", "study.uqb"
    assert command("match", "laws.toml", "measured.csv", *options)[0] == 0
    assert "needs 9 proposed runs" in command("match", "study.uqb")[2]
    status, output, remarks = command("run", "study.uqb", "code.toml", "--jobs", 2)
    assert status == 0 and "finished: 40 runs done" in output and "1/s" in output, remarks
    assert command("match", "study.uqb", "--sample", "sample.csv")[1].splitlines()[0] == output.splitlines()[1]
    assert pd.read_csv("sample.csv").rate.mean() == pytest.approx(1.3, abs=0.002)
    assert "not a band" in command("predict", "study.uqb", "measured.csv")[2]


def test_a_table_in_other_units_than_the_laws_is_refused(match):
    laws = [
        f'inputs.{name} = {{ law = "uniform", low = 0, high = 1, unit = "N" }}'
        for name in ("stiffness", "softening", "load")
    ]
    Path("laws.toml").write_text("\n".join(laws))
    status, _, remarks = match(
        spring_band, "load,sag\n[kN],[mm]\n0.2,0.17\n0.5,0.5\n", "--standard-errors=1", "--laws=laws.toml"
    )
    assert status == 1 and "'load' in kN, but it is in N" in remarks
