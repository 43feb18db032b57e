import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import uqbands
from tests.helpers import bounds, fit, noisy
from uqbands.tables import reader as tables


def frame(count, seed=0):
    x, y = noisy(count, seed)
    return pd.DataFrame({"load": x[:, 0], "span": x[:, 1], "=sag()": y})


@pytest.fixture(scope="module")
def band(tmp_path_factory):
    path, runs = tmp_path_factory.mktemp("band") / "band.uqb", frame(120)
    fit(runs.iloc[:, :2], runs.iloc[:, 2], calibration=uqbands.Split()).save(path)
    return path


def test_fit_says_what_it_used_and_gives_the_librarys_band(command, tmp_path):
    runs = frame(14)
    runs.to_csv("runs.csv", sep=";", decimal=",")
    status, output, _ = command("fit", "runs.csv", "--save", "b.uqb", "--report", "r.html", "--method", "gp-scaled")
    assert status == 0
    for words in ("Inputs: load, span", "Outputs: =sag()", "saved index", "aims at 90%", "approximate"):
        assert words in output
    assert "The guarantee" in (tmp_path / "r.html").read_text()
    expected, new = fit(runs.iloc[:, :2], runs.iloc[:, 2], method=uqbands.GPScaled()), noisy(5, 1)[0]
    np.testing.assert_allclose(bounds(uqbands.load("b.uqb"), new), bounds(expected, new))


def test_failed_runs_are_named_by_line_or_dropped(command):
    runs = frame(13)
    runs.iloc[4, 0] = np.nan
    runs.to_csv("runs.csv", index=False)
    arguments = (
        "fit",
        "runs.csv",
        "--save",
        "b.uqb",
        "--inputs",
        "span",
        "--output",
        "load",
        "--method",
        "ConstantWidth",
    )
    assert command(*arguments)[::2] == (
        1,
        "Error: runs.csv has missing, NaN or infinite values in line 6, under 'load'. "
        "To leave failed runs out, use --drop-failed\n",
    )
    assert "a new run that succeeds" in command(*arguments, "--drop-failed")[1]


def test_predict_streams_matches_names_and_keeps_formulas_as_text(command, band, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_CELLS", 30)
    points = frame(50, seed=1)
    points[["span", "load"]].assign(note="text").rename(columns=str.upper).to_csv("points.csv", index=False)
    status, output, _ = command("predict", band, "points.csv", "--level", "0.8")
    found = pd.read_csv(io.StringIO(output))
    assert (status, list(found)) == (0, ["'=sag()", "'=sag()_lower", "'=sag()_upper", "load", "span", "outside_domain"])
    np.testing.assert_allclose(found.iloc[:, 1:3].T, bounds(uqbands.load(band), points, 0.8))


@pytest.mark.slow
def test_predict_reads_a_pipe_and_warns_once_of_far_points(band):
    arguments = [sys.executable, "-m", "uqbands", "predict", band, "-"]
    done = subprocess.run(
        arguments, input="load span\n.5 .5\n90 .5\n80 .5\n", capture_output=True, text=True, check=True
    )
    assert np.isfinite(pd.read_csv(io.StringIO(done.stdout)).to_numpy()).all()
    assert (
        done.stderr == "Warning: 2 point(s) lie far outside the design, where the band promises nothing: lines 3, 4\n"
    )


@pytest.mark.parametrize(
    ("text", "message"), [("load,span\n.1,.2\n.3,nan\n", "line 3"), ("load,other\n.1,.2\n", "no column 'span'")]
)
def test_a_failed_prediction_leaves_the_earlier_file(command, band, tmp_path, text, message):
    (tmp_path / "points.csv").write_text(text)
    (tmp_path / "out.csv").write_text("earlier")
    status, _, remarks = command("predict", band, "points.csv", "--to", "out.csv")
    assert (status, (tmp_path / "out.csv").read_text()) == (1, "earlier")
    assert message in remarks


@pytest.mark.parametrize(("count", "missed", "status"), [(500, 0, 0), (500, 0.18, 3), (500, 0.6, 4), (5, 0, 5)])
def test_validate_has_an_exit_status_for_each_verdict(command, band, count, missed, status):
    runs = frame(count, seed=1)
    runs["=sag()"] = bounds(uqbands.load(band), runs).mean(axis=0) + 50 * (np.arange(count) < missed * count)
    runs.to_csv("test.csv", index=False)
    found, output, _ = command("validate", band, "test.csv", "--json")
    assert found == status
    assert json.loads(output)["outputs"][0]["coverage"] == pytest.approx(1 - missed)


def test_tables_without_a_header_keep_the_layout_that_was_fitted(command):
    for name, runs in {"runs.txt": frame(30), "test.txt": frame(200, seed=1)}.items():
        np.savetxt(name, runs.iloc[:, ::-1])
    np.savetxt("points.txt", runs.iloc[:, 1::-1])
    command("fit", "runs.txt", "--output", "column1", "--save", "b.uqb", "--method", "GPScaled")
    assert json.loads(command("validate", "b.uqb", "test.txt", "--json")[1])["outputs"][0]["q2"] > 0.7
    assert command("predict", "b.uqb", "points.txt")[1] == command("predict", "b.uqb", "test.txt")[1]


def test_the_training_runs_confirm_nothing(command, band):
    frame(120).to_csv("test.csv", index=False)
    status, output, _ = command("validate", band, "test.csv")
    assert status == 5
    assert "for known inputs only" in output


def test_compare_shows_coverage_beside_width_and_says_what_could_not_run(command):
    frame(14).to_csv("runs.csv", index=False)
    status, output, _ = command("compare", "runs.csv", "--method", "gpscaled", "--method", "calipso", "--level", "0.5")
    assert status == 0
    for words in ("coverage", "mean width", "\nGPScaled ", "CaliPSo was not run"):
        assert words in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv --save b.uqb", "absent.csv: No such file"),
        ("fit runs.csv --save runs.csv", "given twice"),
        ("fit runs.csv --save nowhere/b.uqb", "does not exist"),
        ("fit runs.csv --save b.uqb --output height", "no column 'height'"),
        ("fit runs.csv --save b.uqb --level 90", "such as 0.9"),
        ("predict runs.csv runs.csv", "not a band file"),
    ],
)
def test_an_error_is_one_line(command, arguments, message):
    frame(12).to_csv("runs.csv", index=False)
    status, _, remarks = command(*arguments.split())
    assert (status, remarks.count("\n")) == (1, 1)
    assert message in remarks


def test_help_loads_no_numerical_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "uqbands", "--help"], capture_output=True, text=True
    )
    assert "predict" in done.stdout
    assert "numpy" not in done.stderr


def test_text_labels_group_the_rows_of_every_command(command):
    for name, seed in (("runs", 0), ("test", 1)):
        table = pd.DataFrame(np.random.default_rng(seed).uniform(size=(48, 2)), columns=["load", "span"])
        table.insert(1, "batch", np.repeat([f"cast {number}" for number in range(16)], 3))
        table.assign(sag=table.load * table.span).to_csv(f"{name}.csv", index=False)
    assert "--group" in command("fit", "runs.csv", "--save", "b.uqb")[2]
    quick = ("--group", "batch", "--method", "ConstantWidth")
    status, output, _ = command("fit", "runs.csv", "--save", "b.uqb", *quick)
    assert status == 0
    assert "Inputs: load, span" in output
    assert "CV+ on 16 runs" in output
    assert "of 16 unseen groups" in command("validate", "b.uqb", "test.csv", "--group", "batch")[1]
    assert "at least 19 calibration runs" in command("compare", "runs.csv", "--level", 0.95, *quick)[2]


def test_the_command_leads_with_a_useless_band(command):
    pd.DataFrame(np.random.default_rng(0).normal(size=(14, 2)), columns=["load", "hum"]).to_csv("runs.csv", index=False)
    output = command("fit", "runs.csv", "--save", "b.uqb", "--method", "ConstantWidth")[1]
    assert output.index("The band of hum is of little use") < output.index("is typically")
    assert command("predict", "b.uqb", "runs.csv")[2].startswith("The band of hum is of little use")


@pytest.mark.slow
def test_categories_errors_limits_crashes_and_a_coarse_code_reach_every_command(command):
    def table(count, seed):
        generator = np.random.default_rng(seed)
        load, bolts = generator.uniform(size=count), generator.choice([4, 6, 9], count)
        material, error = generator.choice(["steel", "=brass", "none"], count), generator.uniform(0.01, 0.1, count)
        sag = (load + (material == "steel") + 1 / bolts - 0.5 + error * generator.normal(size=count)).clip(0)
        columns = {"load": load, "Material": material, "bolts": bolts, "sag": np.where(load > 0.85, np.nan, sag)}
        return pd.DataFrame(columns | {"error": error})

    for seed, (name, count) in enumerate({"runs": 60, "coarse": 50, "test": 400}.items()):
        table(count, seed).to_csv(f"{name}.csv", index=False, sep=";", decimal=",")
    shared = "--standard-errors", "error", "--drop-failed"
    options = "--categorical", "bolts", "--limits", "SAG=0:", *shared
    status, output, remarks = command(
        "fit",
        "runs.csv",
        "--save",
        "b.uqb",
        "--by",
        "material",
        "--coarse",
        "coarse.csv",
        "--calibration",
        "cv+:3",
        *options,
    )
    assert status == 0, remarks
    assert "Inputs: load, Material, bolts" in output and "0 =brass, 1 none, 2 steel" in output
    found, test = pd.read_csv(io.StringIO(command("predict", "b.uqb", "test.csv", *shared[:2])[1])), table(400, 2)
    result = uqbands.load("b.uqb")
    with pytest.warns(uqbands.ExtrapolationWarning):
        np.testing.assert_allclose(found.sag_upper, np.ravel(result.computeBounds(test, None, test.error)[1]))
    assert found.sag_lower.min() == 0 and np.mean((found.crash_probability > 0.5) == test.sag.isna()) > 0.9
    assert command("validate", "b.uqb", "test.csv", "--report", "report.html", *shared)[0] in (0, 5)
    assert "need theirs too" in command("validate", "b.uqb", "test.csv", "--drop-failed")[2]
    assert "CQR was not run" in command("compare", "runs.csv", "--method", "CQR", "--method", "GPScaled", *options)[1]
    test.replace("steel", "wood").to_csv("other.csv", index=False)
    assert "such as 'wood', in lines" in command("predict", "b.uqb", "other.csv")[2]
    assert "--limits takes" in command("fit", "runs.csv", "--save", "b.uqb", "--limits", "0")[2]
