"""Whole studies by the command, and damaged input of every kind."""

import io
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import uqbands
from tests.cli.test_layouts import LAYOUTS
from tests.cli.test_tables import read
from tests.helpers import QUICK, bounds, fit, noisy
from uqbands.plugin.laws.file import LAWS, Laws

BEAM = """
[inputs]
load = { law = "normal", mean = 10, sd = 2, low = 0 }
span = { law = "uniform", low = 1, high = 2 }
metal = { law = "categories", values = ["steel", "=brass", "zinc"], weights = [2, 1, 1] }
"""
TIED = """
[inputs.a]
law = "Lognormal"
mean = 2
sd = 0.5
[inputs.b]
law = "gumbel"
mean = 0
sd = 1
[[correlation]]
between = ["a", "b"]
rank = 0.6
"""


def table_from(command, *arguments):
    status, output, remarks = command(*arguments)
    assert status == (6 if arguments[0] == "propose" and output.count("\n") == 1 else 0), remarks
    return pd.read_csv(io.StringIO(output))


def with_sag(table):
    return table.assign(sag=table.load * table.span * table.metal.map({"steel": 1, "'=brass": 2, "zinc": 3}))


def test_each_law_has_its_stated_moments_and_correlation(tmp_path):
    values = {"mean": 3, "sd": 0.5, "low": 2, "high": 4, "mode": 3, "alpha": 2, "beta": 2, "scale": 3.2, "shape": 7}
    for kind, make in LAWS.items():
        values |= {"location": 2.8, "scale": 0.3, "shape": 0.1} if kind == "gev" else {}
        entries = ", ".join(f"{key} = {values[key]}" for key in make.__code__.co_varnames[: make.__code__.co_argcount])
        (path := tmp_path / "laws.toml").write_text(f'inputs.x = {{ law = "{kind}", {entries} }}')
        law = Laws(path).getDistribution()
        assert law.getMean()[0] == pytest.approx(3, abs=0.12)
        assert "sd" not in entries or law.getStandardDeviation()[0] == pytest.approx(0.5)
    path.write_text(TIED)
    assert stats.spearmanr(Laws(path).design(20_000, False, 0))[0] == pytest.approx(0.6, abs=0.015)


@pytest.mark.slow
def test_a_loop_of_proposals_keeps_the_guarantee_and_the_laws_open_the_rest(command):
    Path("laws.toml").write_text(BEAM)
    Path("service.toml").write_text(BEAM.replace("low = 1,", "low = 1.3,"))
    runs = with_sag(table_from(command, "design", "laws.toml", "--count", 90, "--seed", 1))
    assert runs.metal.eq("steel").mean() == pytest.approx(0.5, abs=0.16)
    runs.to_csv("runs.csv", index=False)
    command("fit", "runs.csv", "--save", "cv.uqb", "--calibration", "cv+:2", "--method", "GPScaled")
    assert len(table_from(command, "propose", "cv.uqb")) == 10
    command("fit", "runs.csv", "--save", "b.uqb", "--calibration", "split:0.4")
    with_sag(table_from(command, "propose", "b.uqb", "--count", 6, "--laws", "laws.toml")).to_csv(
        "more.csv", index=False
    )
    assert command("add", "b.uqb", "more.csv")[0] == 0 and "Added 0 runs" in command("add", "b.uqb", "more.csv")[1]
    assert (
        "6 run(s) were chosen adaptively" in command("info", "b.uqb")[1]
        and not uqbands.load("b.uqb").getGuarantee().lost
    )
    assert "Weighted for service" in command("info", "b.uqb", "--laws", "laws.toml", "--service", "service.toml")[1]

    truth = with_sag(table_from(command, "design", "laws.toml", "--count", 20_000, "--seed", 2)).sag
    said = command("failure", "b.uqb", "--laws", "laws.toml", "--threshold", 45)[1]
    assert float(said.split()[4]) == pytest.approx(np.mean(truth > 45), abs=0.01) and "95% confidence" in said
    said = command("quantile", "b.uqb", "--laws", "laws.toml", "--probability", 0.9)[1]
    assert float(said.split()[6]) == pytest.approx(truth.quantile(0.9), rel=0.03)
    assert command("sobol", "b.uqb", "--laws", "laws.toml")[1].splitlines()[2].startswith("metal")


def test_a_reliability_study_goes_through_its_file(command):
    Path("laws.toml").write_text('inputs.x = { law = "normal", mean = 0, sd = 1 }')
    start = "reliability", "laws.toml", "--threshold", "y<-4", "--budget", 40, "--save", "s.uqb"
    assert command(*start)[0] == 0
    while len(points := table_from(command, "propose", "s.uqb", "--count", 12)):
        points.assign(y=points.x)[::-1].to_csv("more.csv", index=False, float_format="%.5g")
        assert command("add", "s.uqb", "more.csv")[0] == 0
    assert "would destroy" in command(*start)[2]
    assert "finished" in command("info", "s.uqb", "--report", "r.html")[1]
    assert f"{uqbands.load('s.uqb').getResult().estimate:.3g}" in Path("r.html").read_text(encoding="utf-8")
    assert uqbands.load("s.uqb").getResult().estimate == pytest.approx(stats.norm.sf(4), rel=0.03)
    assert "not a band" in command("predict", "s.uqb", "more.csv")[2]
    assert "takes > or <" in command("reliability", "laws.toml", "--threshold", "cracked>=1", "--save", "t.uqb")[2]


def test_jobs_that_add_their_runs_at_once_lose_none(command):
    Path("laws.toml").write_text('inputs.x = { law = "normal", mean = 0, sd = 1 }')
    command("reliability", "laws.toml", "--threshold", "y>4", "--save", "s.uqb")
    points = table_from(command, "propose", "s.uqb")
    for job in range(4):
        points.assign(y=points.x)[job : job + 1].to_csv(f"{job}.csv", index=False)
    jobs = [subprocess.Popen([sys.executable, "-m", "uqbands", "add", "s.uqb", f"{job}.csv"]) for job in range(4)]
    assert [job.wait() for job in jobs] == [0] * 4 and "4 runs done" in command("info", "s.uqb")[1]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"normal"', "\"__import__('os')\"", "input 'load': it needs a law, .*one of normal"),
        ("sd = 2", 'sd = "1 + 1"', "sd must be a finite number"),
        ("sd = 2", "sigma = 2", "it needs mean, sd, and may have low, high"),
        ("sd = 2", "sd = -2", "sd must be a finite number, above zero"),
        ("low = 0", "low = 90", "next to nothing"),
        ("high = 2", "high = 1", "low must be under high"),
        ("[2, 1, 1]", "[2, 1]", "weights be as many"),
        ("[inputs]", '[[correlation]]\nbetween = ["load", "lift"]\nrank = 0.5\n[inputs]', "needs between"),
    ],
)
def test_a_bad_laws_file_names_its_cause(old, new, message, tmp_path):
    (path := tmp_path / "laws.toml").write_text(BEAM.replace(old, new))
    with pytest.raises(ValueError, match=f"laws.toml: .*{message}"):
        Laws(path)


SCRAPS = [
    b"",
    b"\n",
    b",",
    b'"',
    b"-",
    b"nan",
    b"1e400",
    b"1e-300",
    b"\xff",
    b"\0",
    b"[",
    b"true",
    b"#",
    b"9" * 30,
    b"=",
    b" ",
    b"0",
]


def damaged(content, generator):
    for _ in range(generator.integers(1, 4)):
        start = generator.integers(len(content) + 1)
        end = start + generator.choice([0, 1, 1, 2, 5, 40, len(content)], p=[0.2, 0.2, 0.2, 0.15, 0.15, 0.07, 0.03])
        content = content[:start] + SCRAPS[generator.integers(len(SCRAPS))] + content[end:]
    return content


def saved_band(path):
    fit(*noisy(12), calibration=uqbands.CVPlus(2), **QUICK).save(path)
    return [path.read_bytes()]


@pytest.mark.parametrize(
    ("originals", "use"),
    [
        (lambda _: [text.encode() for text, _ in LAYOUTS.values()], read),
        (lambda _: [BEAM.encode(), TIED.encode()], lambda path: Laws(path).design(5, False, 0)),
        (saved_band, lambda path: bounds(uqbands.load(path), [[0.5, 0.5]])),
    ],
    ids=["table", "laws", "band"],
)
@pytest.mark.sweep
def test_damaged_input_gives_a_result_or_an_error_that_names_the_file(originals, use, tmp_path):
    generator, path, outcomes = np.random.default_rng(0), tmp_path / "given", []
    contents = originals(path)
    for trial in range(400):
        path.write_bytes(damaged(contents[trial % len(contents)], generator))
        try:
            with warnings.catch_warnings(action="ignore"):
                outcomes.append(use(path) is not None)
        except ValueError as error:
            assert str(path) in str(error)
            outcomes.append(False)
    assert not all(outcomes)


@pytest.mark.slow
def test_the_shell_is_told_of_its_own_options_and_gets_whole_numbers(command):
    Path("laws.toml").write_text(BEAM + 'bolts = { law = "whole", low = 4, high = 12 }')
    runs = with_sag(table_from(command, "design", "laws.toml", "--count", 40, "--seed", 1))
    assert runs.bolts.dtype == int
    runs.assign(mass=runs.span * runs.bolts).to_csv("runs.csv", index=False)
    command("fit", "runs.csv", "-o", "sag", "-o", "mass", "--save", "b.uqb", "--calibration", "split:0.5")
    assert table_from(command, "propose", "b.uqb", "--count", 3).bolts.dtype == int
    assert command("sobol", "b.uqb", "--laws", "laws.toml")[2].endswith("with --output\n")
    assert "as in 'sag>3'" in command("failure", "b.uqb", "--laws", "laws.toml", "--threshold", 3)[2]
    printed = command("failure", "b.uqb", "--laws", "laws.toml", "--threshold", "Mass < 4.2")[1]
    assert printed.startswith("P(mass < 4.2)") and "`uqbands reliability`" in printed
