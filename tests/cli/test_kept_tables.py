"""Tables as people keep them, and what a command leaves behind."""

import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uqbands

QUICK = "--method", "GPScaled", "--calibration", "split:0.4", "--save", "band.uqb"
RUNS = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (30, 2)).round(5), columns=["load", "span"])
RUNS = RUNS.assign(sag=(RUNS.load * RUNS.span**2).round(5), tilt=np.sin(RUNS.load).round(5))
RUNS.index = pd.Index(np.arange(30) * 3 + 5, name="run")
INPUTS, RESULTS = RUNS[["load", "span"]], RUNS[["sag", "tilt"]]


def fitted(command, *arguments, names=("load", "span", "sag", "tilt")):
    status, output, error = command("fit", *arguments, *QUICK)
    assert status == 0, error
    design = uqbands.load("band.uqb").predictor.design
    assert (*design.input_names, *design.output_names) == names
    np.testing.assert_array_equal(np.hstack([design.x, design.y]), RUNS.iloc[:, : len(names)])
    return output + error


def test_two_files_are_joined_by_their_id_or_in_order(command):
    INPUTS.to_csv("x.csv")
    RESULTS[::-1].rename(index="{:03d}".format).rename_axis("Run").to_csv("y.csv", sep=";", decimal=",")
    assert "by the column 'run'" in fitted(command, "x.csv", "--results", "y.csv")
    RESULTS.assign(load=RUNS.load).to_csv("y.csv", index=False)
    assert "in their order" in fitted(command, "x.csv", "--results", "y.csv")
    fitted(command, "x.csv", "--results", "y.csv", "-o", "sag", names=("load", "span", "sag"))
    assert command("validate", "band.uqb", "x.csv", "--results", "y.csv")[0] == 5  # at known inputs

    RESULTS[::-1].rename_axis("case").to_csv("y.csv")
    assert "--id 'run=case'" in command("fit", "x.csv", "--results", "y.csv", *QUICK)[2]
    fitted(command, "x.csv", "--results", "y.csv", "--id", "run=case")
    np.savetxt("x.txt", INPUTS), np.savetxt("y.txt", RESULTS)
    fitted(command, "x.txt", "--results", "y.txt", names=("column1", "column2", "result1", "result2"))
    with pd.ExcelWriter("book.xlsx") as book:
        INPUTS.to_excel(book, sheet_name="in"), RESULTS[::-1].to_excel(book, sheet_name="out")
    fitted(command, "book.xlsx", "--sheet", "in", "--results", "book.xlsx", "--results-sheet", "out")


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (RESULTS[1:], "missing, NaN or infinite values in line 2"),
        (RESULTS.rename(index={5: 4}), "no inputs for the run(s) '4'"),
        (RESULTS.rename(index={8: 5}), "the run '5' on lines 2, 3"),
        (RESULTS.assign(load=1.5), "they differ on line 2"),
        (RESULTS[1:].set_index("sag"), "it has 30 runs and y.csv has 29"),
    ],
)
def test_two_files_that_disagree_are_refused(command, results, message):
    INPUTS.to_csv("x.csv"), results.to_csv("y.csv")
    assert message in command("fit", "x.csv", "--results", "y.csv", *QUICK)[2]


def test_curves_in_a_second_file(command):
    curves = pd.DataFrame(np.outer(RUNS.sag, [1, 2, 4]), RUNS.index, pd.Index([0.5, 1.5, 2.5], name="t"))
    INPUTS.to_csv("x.csv"), curves.stack().rename("T")[::-1].to_csv("long.csv")
    curves.add_prefix("T_").T.rename_axis("run").to_csv("columns.csv")
    for layout in (("long.csv", "--time", "t"), ("columns.csv", "--results-transpose", "--field", "T_*")):
        assert command("fit", "x.csv", "--results", *layout, *QUICK[2:])[0] == 0
        design = uqbands.load("band.uqb").predictor.design
        np.testing.assert_allclose(np.hstack([design.x, design.y]), np.hstack([INPUTS, curves]))


@pytest.mark.parametrize("header", [False, [f"run{number}" for number in RUNS.index]])
def test_runs_as_columns_are_asked_about_and_then_read(command, header):
    RUNS.iloc[:, :3].T.to_csv("runs.csv", header=header)
    for named in ((), ("--output", "sag")):
        assert "--transpose" in command("fit", "runs.csv", *named, *QUICK)[2]
    fitted(command, "runs.csv", "--transpose", names=("load", "span", "sag"))


def test_pandas_numbered_header_over_an_index_with_gaps(command):
    pd.DataFrame(RUNS.to_numpy()[:, :3], RUNS.index.to_numpy()).to_csv("runs.csv")
    assert "Left out column number 1" in fitted(command, "runs.csv", names=("column2", "column3", "column4"))
    fitted(command, "runs.csv", "--header", 1, names=("0", "1", "2"))


def test_a_category_that_opens_like_a_comment_is_never_skipped_in_silence(command):
    table = RUNS.iloc[:, :3].set_axis(pd.Index(["M8", "M10"] * 15, name="bar")).to_csv()
    Path("runs.csv").write_text(table + "#M8,1,1,1\n# a remark\n")
    assert "Read 30 runs" in command("fit", "runs.csv", *QUICK)[1]
    Path("runs.csv").write_text(table + "#4,1,1,1\n")
    assert "line 32 opens like a comment" in command("fit", "runs.csv", *QUICK)[2]


def test_a_first_run_that_counts_from_zero_is_no_header(command):
    Path("runs.csv").write_text("load,span,sag\n0,1,2\n" + RUNS.iloc[:, :3].to_csv(index=False, header=False))
    assert "Read 31 runs.\nInputs: load, span" in command("fit", "runs.csv", *QUICK)[1]


@pytest.mark.parametrize("options", [(), ("--header", 2)])
def test_a_comment_that_announces_the_names(command, options):
    header = "Version 1.0\nParameter a b c\n- Parameter a: Linear [1, 2]"
    np.savetxt("runs.dat", RUNS.iloc[:, :3], header=header)
    fitted(command, "runs.dat", *options, names=("a", "b", "c"))


@pytest.mark.parametrize("output", ["sag", "tilt"])
def test_other_results_are_not_taken_for_inputs(command, output):
    RUNS.assign(slope=RUNS.span**2).iloc[:, : 5 if output == "sag" else 4].to_csv("runs.csv")
    status, _, error = command("fit", "runs.csv", "--output", output, *QUICK)
    named = "'tilt', 'slope'" if output == "sag" else "'sag'"
    assert status == 1 and f"determine the column(s) {named}. Are they results" in error and "'load:span'" in error
    fitted(command, "runs.csv", "--output", "sag", "--inputs", "load:span", names=("load", "span", "sag"))


def test_an_input_after_the_output_is_not_asked_about(command):
    RUNS[["load", "sag", "span"]].to_csv("runs.csv")
    fitted(command, "runs.csv", "--output", "sag", names=("load", "span", "sag"))


@pytest.fixture
def band(command):
    RUNS.iloc[:, :3].assign(metal=["=steel", "zinc"] * 15).to_csv("runs.csv")
    assert command("fit", "runs.csv", "--output", "sag", *QUICK)[0] == 0


@pytest.mark.usefixtures("band")
def test_a_prediction_in_the_wrong_unit_is_flagged_beside_its_inputs(command):
    Path("points.csv").write_text("metal,span,load\nzinc,1.5,1.25\n=steel,1.5,274.4\n")
    for _ in range(2):  # its own table may be written over
        with pytest.warns(uqbands.ExtrapolationWarning):
            assert command("predict", "band.uqb", "points.csv", "--to", "bounds.csv")[0] == 0
    assert pd.read_csv("bounds.csv").iloc[:, 3:].to_dict("list") == {
        "load": [1.25, 274.4],
        "span": [1.5, 1.5],
        "metal": ["zinc", "'=steel"],
        "outside_domain": [0, 1],
    }


@pytest.mark.usefixtures("band")
@pytest.mark.parametrize(("rows", "limit"), [(1, 2000), (3000, 20_000)])
@pytest.mark.sweep
def test_a_full_disk_under_a_workbook_is_one_line(rows, limit):
    Path("points.csv").write_text("metal,span,load\n" + "zinc,1.5,1.25\n" * rows)
    ended = subprocess.run(
        [sys.executable, "-B", "-m", "uqbands", "predict", "band.uqb", "points.csv", "--to", "x.xlsx"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert (ended.returncode, ended.stderr) == (1, "Error: x.xlsx: File too large\n") and not list(
        Path().glob("*.part")
    )


@pytest.mark.usefixtures("band")
def test_a_killed_saves_draft_is_cleared_and_a_living_writers_is_not():
    program = "from uqbands.storage.guard import Guard\nwith Guard().writing('other.uqb'): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        uqbands.load("band.uqb").save("band.uqb")
        assert len(list(Path().glob("*.part"))) == 1
        writer.kill()
    uqbands.load("band.uqb").save("band.uqb")
    assert not list(Path().glob("*.part"))
