"""Tables as other tools write them, and what can go wrong around a command."""

import datetime
import os
import resource
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import psutil
import pytest

import uqbands
from tests.cli.test_tables import read, written

RUNS = np.random.default_rng(0).uniform(1, 2, (14, 3)).round(4)
QUICK = "--method", "GPScaled", "--calibration", "split:0.65"


def lines(template, separator=" "):
    return "".join(
        template.format(separator.join(map(str, run)), n=number + 1, i=number) + "\n" for number, run in enumerate(RUNS)
    )


PLAIN = ("load", "span", "sag")
SPACED = ("load (N)", "span (m)", "Total sag (mm)")
LAYOUTS = {
    "COMSOL": (
        "% Model:   a.mph\n% Version:   COMSOL 6.2\n% load (N)    span (m)    Total sag (mm)\n" + lines("{}", "    "),
        SPACED,
    ),
    "aligned": ("load (N)   span (m)   Total sag (mm)\n" + lines("{}", "   "), SPACED),
    "units in names": ("load [N] span [m] sag [mm]\n" + lines("{}"), ("load [N]", "span [m]", "sag [mm]")),
    "Uranie": ("#TITLE: a study\n#COLUMN_NAMES: load| span| sag\n#COLUMN_TITLES: F| L| d\n\n" + lines("{}"), PLAIN),
    "R": ('"load" "span" "sag"\n' + lines('"{n}" {}'), PLAIN),
    "EasyVVUQ": (",run_id,iteration,load,span,sag\n,0,0,0,0,0\n" + lines("{i},{n},0,{}", ","), PLAIN),
    "a remark": ("# made by hand\n" + lines("{}"), ("column1", "column2", "column3")),
    "an earlier comment": (
        "# beam study two\n# nothing else is known\n" + lines("{}"),
        ("column1", "column2", "column3"),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_layout_gives_the_right_columns(name, tmp_path):
    table = read(written(tmp_path, LAYOUTS[name][0]))[0]
    assert table.names == LAYOUTS[name][1]
    np.testing.assert_array_equal(table.values, RUNS)


def test_another_result_is_no_input(tmp_path):
    path = written(tmp_path, "%eval_id interface x1 response_fn_1 response_fn_2\n" + lines("{n} NO_ID {}"))
    assert read(path)[0].names == ("x1", "response_fn_2")
    assert read(path, outputs=["response_fn_1"])[0].names == ("x1", "response_fn_1")


@pytest.mark.parametrize(
    ("last", "cell", "reason"),
    [("k", "{n}", "counts the runs"), ("flag", "1", "is constant"), ("sag_std", "0.0{n}", "looks like a standard")],
)
def test_a_doubtful_last_column_is_a_question(last, cell, reason, tmp_path):
    path = written(tmp_path, f"load,span,sag,{last}\n" + lines("{}," + cell, ","))
    with pytest.raises(ValueError, match=f"'{last}', {reason}.*--output"):
        read(path)
    assert read(path, ["load"], ["sag"])[0].names == ("load", "sag")


def test_the_header_option_settles_a_doubt(tmp_path):
    path = written(tmp_path, "load,span,sag\nN,m,mm\n" + lines("{}", ","))
    with pytest.raises(ValueError, match=r"lines 1 and 2 could both be the header.*--header"):
        read(path)
    for line, names in {1: PLAIN, 2: ("N", "m", "mm"), 0: ("column1", "column2", "column3")}.items():
        table = read(path, header=line)[0]
        assert table.names == names
        np.testing.assert_array_equal(table.values, RUNS)


@pytest.mark.parametrize("size", [2**16, 2**17])
@pytest.mark.parametrize("first", ["a", "Δp"])
def test_a_character_at_the_end_of_a_buffer(size, first, tmp_path):
    start = f"{first},b,c\n" + lines("{}", ",")
    text = start + "#" + "-" * (size - len(start.encode()) - 2) + "é\n" + lines("{}", ",")
    table = read(written(tmp_path, text))[0]
    assert table.names[0] == first and len(table) == 28


def run(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "uqbands", *map(str, arguments)], capture_output=True, **options)


@pytest.fixture
def fitted(command, tmp_path):
    (tmp_path / "runs.csv").write_text("load,span,=Δp\n[kN],[m],[<Pa>]\n" + lines("{}", ","), encoding="utf-8")
    assert command("fit", "runs.csv", "--save", "b.uqb", *QUICK)[0] == 0


@pytest.mark.slow
def test_names_that_the_console_lacks_and_units(fitted, command, tmp_path):
    done = run("info", "b.uqb", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert done.returncode == 0 and b"=\\u0394p" in done.stdout and b"kN" in done.stdout
    command("validate", "b.uqb", "runs.csv", "--report", "r.html", "--study", "Beam 7", "--simulator", "Solver 2.1")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    for words in ("Beam 7", "Solver 2.1", "runs.csv", "load (kN)", "(&lt;Pa&gt;)", "Largest error", "by influence"):
        assert words in page
    assert "engthscale" not in page


@pytest.mark.slow
def test_a_workbook_is_written_as_one_and_an_input_is_never_overwritten(fitted, command, tmp_path):
    for name in ("out.xlsx", "out.csv.gz"):
        assert command("predict", "b.uqb", "runs.csv", "--to", name)[0] == 0
    cell = openpyxl.load_workbook("out.xlsx").active["A1"]
    assert (cell.value, cell.data_type) == ("=Δp", "s")
    np.testing.assert_allclose(pd.read_excel("out.xlsx"), pd.read_csv("out.csv.gz"))
    before = (tmp_path / "runs.csv").read_bytes()
    with (tmp_path / "runs.csv").open("rb") as stream:
        assert b"given twice" in run("predict", "b.uqb", "-", "--to", "runs.csv", stdin=stream).stderr
    assert (tmp_path / "runs.csv").read_bytes() == before


def test_a_full_disk_and_a_closed_folder_name_the_file(fitted, command, tmp_path, monkeypatch):
    before = (tmp_path / "b.uqb").read_bytes()
    done = run(
        "predict",
        "b.uqb",
        "runs.csv",
        "--to",
        "b.csv",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
    )
    assert (done.returncode, done.stderr.splitlines()[-1]) == (1, b"Error: b.csv: File too large")
    assert sorted(item.name for item in tmp_path.iterdir()) == ["b.uqb", "runs.csv"]

    def refused(dir):
        raise PermissionError(13, "Permission denied", str(dir / "tmp123"))

    monkeypatch.setattr("uqbands.storage.guard.TemporaryFile", refused)  # the tests may run as root
    assert command("fit", "runs.csv", "--save", "b.uqb") == (1, "", "Error: b.uqb: Permission denied\n")
    assert (tmp_path / "b.uqb").read_bytes() == before


@pytest.mark.parametrize("victim", ["command", "worker"])
@pytest.mark.slow
def test_a_signal_leaves_one_line_and_nothing_else(victim, tmp_path):
    np.savetxt(tmp_path / "runs.txt", np.random.default_rng(0).uniform(size=(600, 6)))
    arguments = [
        sys.executable,
        "-m",
        "uqbands",
        "fit",
        "runs.txt",
        "--save",
        "b.uqb",
        "--jobs",
        "2",
        "--calibration",
        "cv+:100",
    ]
    process = psutil.Popen(arguments, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    while not (workers := [item for item in process.children() if "LokyProcess" in " ".join(item.cmdline())]):
        assert process.poll() is None
        time.sleep(0.1)
    time.sleep(1)
    process.send_signal(signal.SIGTERM) if victim == "command" else workers[0].kill()
    remarks = process.communicate(timeout=60)[1]
    assert (process.returncode, remarks.count("\n"), remarks[:6]) == (143 if victim == "command" else 1, 1, "Error:")
    assert not workers[0].is_running() and [item.name for item in tmp_path.iterdir()] == ["runs.txt"]


def workbook(path, last):
    book = openpyxl.Workbook()
    for row in (PLAIN, *([load, span, last(sag)] for load, span, sag in RUNS.tolist())):
        book.active.append(row)
    book.active.row_dimensions[4].hidden = True
    book.save(path)
    return path


def test_a_workbooks_durations_formulas_hidden_rows_and_damage(tmp_path):
    with pytest.warns(UserWarning) as said:
        table = read(workbook(tmp_path / "a.xlsx", lambda hours: datetime.timedelta(hours=hours)), hidden_rows="read")[
            0
        ]
    np.testing.assert_allclose(table.values[:, 2], 3600 * RUNS[:, 2])
    assert {str(item.message)[:22] for item in said} == {"durations are read in "}
    with pytest.raises(ValueError, match=r"formulas in C2, C3.*no saved value"):
        read(workbook(tmp_path / "b.xlsx", lambda sag: f"={sag}"))
    with (
        zipfile.ZipFile(workbook(tmp_path / "c.xlsx", float)) as whole,
        zipfile.ZipFile(tmp_path / "d.xlsx", "w") as cut,
    ):
        for name in whole.namelist():
            cut.writestr(name, whole.read(name)[: 900 if "sheet1" in name else None])
    (tmp_path / "e.xlsx").write_bytes((tmp_path / "c.xlsx").read_bytes()[:2000])
    for name in ("d.xlsx", "e.xlsx"):
        with pytest.raises(ValueError, match="cut short or damaged"):
            read(tmp_path / name)


TIMES = np.arange(8) / 4


def curves(count, seed):
    x = pd.DataFrame(np.random.default_rng(seed).uniform(size=(count, 2)), columns=["load", "span"])
    y = np.exp(-TIMES * x[["load"]].to_numpy()) * (1 + x[["span"]].to_numpy())
    wide = x.join(pd.DataFrame(y, columns=[f"T_{time:g}s" for time in TIMES]))
    long = x.loc[x.index.repeat(8)].assign(t=np.tile(TIMES, count), T=y.ravel()).rename_axis("case").reset_index()
    return wide, long.sort_values("t", kind="stable")


@pytest.mark.slow
def test_wide_and_long_tables_give_one_band(command):
    for name, count in {"runs": 20, "test": 120}.items():
        for layout, table in zip(("wide", "long"), curves(count, count), strict=True):
            table.to_csv(f"{layout}_{name}.csv", index=False)
    found = []
    for layout, *options in (
        ("wide", "--field", "t_*"),
        ("wide", "--field", "T_0s:T_1.75s"),
        ("long", "--time", "t", "--group", "case"),
        ("long", "--time", "t"),
    ):
        assert command("fit", f"{layout}_runs.csv", "--save", "b.uqb", "--calibration", "cv+:3", *options)[0] == 0
        found.append(
            [
                command("predict", "b.uqb", "wide_test.csv")[1],
                command("validate", "b.uqb", f"{layout}_test.csv", *options)[1],
            ]
        )
    assert found[0] == found[1] == found[2] == found[3] and "of 120 unseen whole fields" in found[0][1]
    assert (
        found[0][0].startswith("point,t,T,T_lower,T_upper,load,span,outside_domain\n1,0.0,")
        and found[0][0].count("\n") == 1 + 8 * 120
    )
    assert isinstance(uqbands.load("b.uqb"), uqbands.FieldBandResult) and "at 8 nodes" in command("info", "b.uqb")[1]
    curves(20, 0)[1].iloc[:-1].to_csv("short.csv", index=False)
    curves(20, 0)[1].rename(columns={"case": "shot"}).to_csv("shots.csv", index=False)
    for arguments, message in [
        ("fit shots.csv --save c.uqb --time t", "'shot' seems to label the runs"),
        ("fit wide_runs.csv --save c.uqb", "'T_1.75s', ends a numbered series"),
        ("fit short.csv --save c.uqb --time t --group case --no-ends-early", "missing, NaN"),
        ("fit wide_runs.csv --save c.uqb --field P*", "matches 0 column"),
        ("fit wide_runs.csv --save c.uqb --field T* --method CQR", "--method has no use for a curve"),
        ("validate b.uqb wide_test.csv", "name its columns with --field"),
        ("validate b.uqb wide_test.csv --field T_0s:T_1s", "other times"),
    ]:
        assert message in command(*arguments.split())[2]
