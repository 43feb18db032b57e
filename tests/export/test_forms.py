"""Each form of export, as its receiver runs it."""

import json
import re
import shutil
import subprocess
import zipfile
from html import unescape
from pathlib import Path

import fmpy
import numpy as np
import onnx
import pandas as pd
import pytest

import uqbands
from benchmarks import export_receivers as receivers
from benchmarks.export_bands import fitted, points_for, runs, smooth
from tests.helpers import QUICK, around_zero, cube, fit
from uqbands.export import writing

NAMES = ['dé"b\\it */ /* ??/', "</script><b>&amp;\x07", "kind\n{{ 1 }}"]
LABELS = ["a */ b", "<i>é</i>", "100%s"]


@pytest.fixture(scope="module")
def band():
    """It has a category, an input that does not apply to one, a limit, an outlier and awkward names."""
    x, kind = runs(36), np.arange(36) % 3
    y = np.maximum(smooth(x) * (1 + kind) + 9 * (np.arange(36) == 7), 0)
    table = pd.DataFrame(
        dict(zip(NAMES, [2e11 * x[:, 0], np.where(kind, x[:, 1], np.nan), np.array(LABELS)[kind]], strict=True))
    )
    with pytest.warns(uqbands.SuspectRunsWarning):
        return fit(table, pd.Series(y, name="σ <max>"), limits=(0, None), calibration=uqbands.CVPlus(3))


def receiver_of(path, cells):
    if path.suffix == ".c":
        return receivers.from_c(path, cells, ["-O1"])
    return {".onnx": receivers.from_onnx, ".fmu": receivers.from_fmu}[path.suffix](path)


def assert_matches(result, path):
    expected, outside = receivers.from_python(result, x := points_for(result, 12))
    result.export(path)
    values, flags = (receiver := receiver_of(path, expected.shape[2]))(x)
    assert receivers.gaps_in_widths(values, expected).max() < 1e-3
    np.testing.assert_array_equal(flags, outside)
    return receiver


def refused_and_inactive(band):
    code = band.getCategories()[NAMES[2]][LABELS[0]]
    return np.array(
        [[np.nan, 0.5, code], [np.inf, 0.5, code], [1e11, 0.5, 0.5], [1e11, np.nan, code], [1e11, 7.0, code]]
    )


def test_c(band, tmp_path):
    values, statuses = assert_matches(band, tmp_path / "sag.c")(refused_and_inactive(band))
    assert statuses.tolist() == [-1, -1, -1, 0, 0] and np.isnan(values[:, :3]).all()
    np.testing.assert_array_equal(values[:, 3], values[:, 4])
    main = """#include <stdio.h>
    #include "sag.h"
    int main(void) {
        static double work[SAG_WORK];
        printf("%d|%s|%s|", sag_check(work), sag_input_names[0], sag_input_values[2]);
        printf("%s|%s", sag_output_names[0], sag_guarantee);
    }"""
    (tmp_path / "main.c").write_text(main)

    def printed():
        subprocess.run(
            ["gcc", *receivers.STRICT, "-fsanitize=address", "main.c", "sag.c", "-lm"], cwd=tmp_path, check=True
        )
        return subprocess.run([tmp_path / "a.out"], capture_output=True, check=True).stdout.decode().split("|")

    failed, name, categories, output, guarantee = printed()
    assert (failed, name, output) == ("0", NAMES[0], "σ <max>") and all(label in categories for label in LABELS)
    assert band.getGuarantee().statements[0] in guarantee and "Some runs look bad" in guarantee
    source = (tmp_path / "sag.c").read_text()
    (tmp_path / "sag.c").write_text(source.replace("power.value * (", "1.01 * power.value * ("))
    assert printed()[0] != "0"


def test_onnx(band, tmp_path):
    receiver = assert_matches(band, path := tmp_path / "sag.onnx")
    values, outside = receiver(refused_and_inactive(band))
    assert outside.tolist() == [True] * 3 + [False] * 2 and np.isnan(values[:, :3]).all()
    assert receiver(np.empty((0, 3)))[0].shape == (3, 0, 1)
    model = onnx.load(path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    assert json.loads(metadata["inputs"])[2]["categories"] == band.getCategories()[NAMES[2]]
    checks = json.loads(metadata["checks"])
    values, outside = receiver(np.array(checks["x"]))
    assert (np.abs(values - [checks[part] for part in ("mean", "lower", "upper")]) <= checks["tolerance"]).all()
    assert outside.tolist() == checks["outside"] and outside[-1] and {node.domain for node in model.graph.node} == {""}


def test_fmu(band, tmp_path):
    simulated = assert_matches(band, path := tmp_path / "sag.fmu")
    x = points_for(band, 2)
    np.testing.assert_array_equal(receivers.from_fmu(path, "ModelExchange")(x)[0], simulated(x)[0])
    variables = fmpy.read_model_description(path).modelVariables
    assert (variables[0].name, variables[2].type, variables[4].name) == (NAMES[0], "Integer", "σ <max>_lower")
    with pytest.raises(Exception, match="status 3"):
        simulated(refused_and_inactive(band)[:1])


def test_an_fmu_has_its_sources_if_there_is_no_compiler(band, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(tmp_path / "none"))
    for _ in range(2):  # it replaces an earlier one
        assert "no binary" in str(band.export(path := tmp_path / "2 stages.fmu"))
    assert {Path(name).parts[0] for name in zipfile.ZipFile(path).namelist()} == {
        "sources",
        "documentation",
        "modelDescription.xml",
    }


@pytest.mark.skipif(not shutil.which("chromium"), reason="it needs a browser")
def test_the_page_checks_itself_and_keeps_names_as_text(band, tmp_path):
    band.export(path := tmp_path / "sag.html")
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        f"--user-data-dir={tmp_path}/profile",
        "--dump-dom",
        path.as_uri(),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout.split("<script")[0]
    assert "values at 5 of 5 check points" in page and "<b>" not in page and "<i>" not in page
    assert NAMES[0] in unescape(page) and "</script><b>&amp;\\x07" in unescape(page)
    point = [
        *map(float, re.findall(r'type="text"[^>]* value="(.*?)"', page)),
        float(re.search(r'value="([^"]*)" selected', page)[1]),
    ]
    lower, mean, upper = map(float, re.findall("<td>(.*?)</td>", page))
    expected, _ = receivers.from_python(band, np.array([point]))
    assert receivers.gaps_in_widths(np.reshape([mean, lower, upper], (3, 1, 1)), expected) < 1e-3


SWEEP = ["field, a moving front", "field, pointwise", "three outputs at once", "KSoS, CV+, errors", "CQR", "crashes"]


@pytest.mark.parametrize(
    ("name", "suffix"),
    [
        ("field, masked nodes", ".c"),
        ("field, pointwise, split", ".onnx"),
        ("by category, split", ".c"),
        *(pytest.param(name, suffix, marks=pytest.mark.slow) for name in SWEEP for suffix in (".c", ".onnx", ".fmu")),
    ],
)
def test_other_bands(name, suffix, tmp_path):
    assert_matches(fitted(name), tmp_path / f"band{suffix}")


def test_a_point_off_the_axes_of_a_sweep_is_flagged(tmp_path):
    x = np.vstack([np.where(np.arange(3) == axis, np.linspace(0, 1, 8)[:, None], 0.5) for axis in range(3)])
    x = np.vstack([np.full(3, 0.5), x])
    fit(x, smooth(x), **QUICK).export(path := tmp_path / "sweep.onnx")
    points = np.array([[0.5, 0.5, 0.3], [0.52, 0.1, 0.5], [0.6, 0.6, 0.5], [0.5, 2.0, 0.5]])
    assert receivers.from_onnx(path)(points)[1].tolist() == [False, False, True, True]


def test_the_command_exports_at_another_level_with_the_tables_units(command):
    x = runs(20, 2)
    pd.DataFrame([["[kN]", "[m]", "[mm]"], *np.column_stack([x, smooth(x)])], columns=["load", "span", "sag"]).to_csv(
        "runs.csv", index=False
    )
    assert command("fit", "runs.csv", "--output", "sag", "--calibration", "cv+:2", "--save", "band.uqb")[0] == 0
    status, printed, _ = command("export", "band.uqb", "--to", "Wing 2.c", "--level", 0.5)
    size = sum(Path(f"Wing 2.{suffix}").stat().st_size for suffix in "ch")
    assert status == 0 and f"{size / 1e3:.1f} kB" in printed and "--calibration split" in printed
    header = Path("Wing 2.h").read_text()
    assert all(part in header for part in ("int Wing_2(", "load [kN]", "sag [mm]", "aims at 50%"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("band.txt", "suffix"),
        ("exp.c", "C has its own 'exp'"),
        ("pipe.c", "C has its own 'pipe'"),
        ("2d.c", "starts with a letter"),
        ('a"b.c', "cannot include"),
        ("no/band.c", "does not exist"),
    ],
)
def test_a_wrong_name_is_refused(band, name, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        band.export(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("own", "asked"), [("solver.h", "solver.c"), ("solver.c",) * 2, ("report.html",) * 2, ("net.onnx",) * 2]
)
def test_only_an_earlier_export_is_replaced(band, own, asked, tmp_path):
    (tmp_path / own).write_text(text := "<!doctype html> void solve(void);")
    with pytest.raises(ValueError, match=f"{own} exists, and is no export"):
        band.export(tmp_path / asked)
    assert [path.read_text() for path in tmp_path.iterdir()] == [text]
    (tmp_path / own).unlink()
    first = band.export(tmp_path / asked).paths[0].read_bytes()
    assert band.export(tmp_path / asked, level=0.5).paths[0].read_bytes() != first
    (tmp_path / own).write_bytes(b"/* mine */" + (tmp_path / own).read_bytes())
    with pytest.raises(ValueError, match="has been changed since"):
        band.export(tmp_path / asked)


def test_the_header_describes_the_inputs_and_belongs_to_one_source(band, tmp_path):
    header = band.export(source := tmp_path / "sag.c").paths[1]
    stale = header.read_text()
    words = re.sub(r"\n \* +", " ", stale)
    assert "NaN included, where" in words and "physical limits, 0 and inf" in words
    band.export(source, level=0.5)
    header.write_text(stale)
    assert "another export" in subprocess.run(["gcc", "-fsyntax-only", source], capture_output=True, text=True).stderr


def test_a_narrow_range_and_a_constant_are_told_apart(tmp_path):
    x = np.column_stack([293.15 + np.linspace(0, 1e-5, 30), np.full(30, 9.81)])
    header = fit(x, np.sin(3e5 * x[:, 0]), calibration=uqbands.Split(), **QUICK).export(tmp_path / "sag.c").paths[1]
    assert "from 293.15 to 293.15001" in header.read_text() and "every run has 9.81" in header.read_text()


def test_what_cannot_be_exported_is_refused_with_the_reason(band, tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="your own mean=, which runs in Python"):
        around_zero(np.arange(20.0)).export(path := tmp_path / "band.c")
    x = runs(60, 2)
    with pytest.raises(ValueError, match="service conditions"):
        fit(x, smooth(x), design_distribution=cube(2), service_distribution=cube(2), **QUICK).export(path)
    for limit in (10, 2000):  # before it is traced, and after
        monkeypatch.setattr(writing, "MAX_NUMBERS", limit)
        with pytest.raises(ValueError, match=f"may have {limit:,}. For a smaller one, fit it with calibration=Split"):
            band.export(path)
    assert not list(tmp_path.iterdir())


def test_the_manuals_c_program_prints_pythons_values(tmp_path):
    page, x = (Path(__file__).parents[2] / "docs/export.md").read_text(), runs(40, 2) * [4, 2]
    (result := fit(x, smooth(x / 4), calibration=uqbands.Split(), **QUICK)).export(tmp_path / "sag.c")
    (tmp_path / "main.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    command = re.search(r"```sh\n(gcc .*)", page)[1] + " && ./a.out"
    printed = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    lower, mean, upper = map(float, re.fullmatch(r"Y0: (.*) <= (.*) <= (.*), status 0\n", printed).groups())
    np.testing.assert_allclose(
        [mean, lower, upper], receivers.from_python(result, np.array([[2.5, 1]]))[0].ravel(), 1e-5
    )
