"""The use cases, and the examples in the README and the manual."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import numpy as np
import openturns as ot
import pytest
from scipy import stats

from tests.helpers import bounds, coverage, coverage_floor

matplotlib.use("agg")
ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console|toml|awk|text)\n(.*?)^```", re.MULTILINE | re.DOTALL)
LONG_PAGES = "walkthrough", "walkthrough-failure", "choosing-runs", "matching", "gradients"
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.fixture
def use_case(request, tmp_path, monkeypatch, capsys):
    """Run the script that the test is named after. Return its variables, and what it `printed`."""
    script = ROOT / "use_cases" / f"{request.node.name.removeprefix('test_')}.py"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [script.name, "--small"])
    variables = runpy.run_path(str(script))
    section = re.search(rf": `{script.stem}`\n(.*?)(\n## |$)", (ROOT / "docs/use-cases.md").read_text(), re.DOTALL)[1]
    assert {path.name for path in tmp_path.glob("*.png")} == set(re.findall(r"images/(\w+\.png)", section))
    return SimpleNamespace(**variables, printed=capsys.readouterr().out)


def numbers_after(label, text):
    return np.array(re.findall(rf"{re.escape(label)} (\d+\.?\d*(?:e-\d+)?)", text), float)


def central_width(values):
    """Return the width of the 90% band that ignores the inputs."""
    return np.ptp(np.nanquantile(values, [0.05, 0.95], axis=0), axis=0)


def test_every_use_case_has_a_test():
    assert [script.stem for script in ROOT.glob("use_cases/*.py") if f"test_{script.stem}" not in globals()] == []


@pytest.mark.slow
def test_cantilever(use_case):
    # The deflection is proportional to the load, which is independent of the other inputs: integrate it exactly.
    law, result = use_case.beam.distribution, use_case.result
    ot.RandomGenerator.SetSeed(0)
    x = law.getSample(200_000)
    critical_loads = 0.28 * np.array(x[:, 1]) / np.array(use_case.beam.model(x))
    truth = np.mean(law.getMarginal(1).computeComplementaryCDF(critical_loads))
    assert numbers_after("is about", use_case.printed)[0] == pytest.approx(truth, rel=0.1)
    assert result.checked and result.bracket[0] < truth < result.bracket[1] < 4 * result.bracket[0]
    np.testing.assert_allclose(use_case.beam.model(result.design_points), 0.28, rtol=0.01)
    assert np.argmax(result.importance) == 1


def test_first_band(use_case):
    truth = np.ravel(use_case.simulator(use_case.fresh))
    covered = coverage(use_case.result, use_case.fresh, truth)
    assert numbers_after("fresh runs:", use_case.printed) == pytest.approx([covered], abs=5e-4)
    assert covered >= coverage_floor(0.9, 60, 1000)
    assert numbers_after("mean width", use_case.printed)[-1] < central_width(truth) / 2


def test_flood(use_case):
    model, calibration_runs = use_case.flood.model, round(0.7 * use_case.runs)
    truth, (lower, upper) = np.array(model(use_case.fresh)), bounds(use_case.together, use_case.fresh)
    covered = np.mean(((lower <= truth) & (truth <= upper)).all(axis=1))
    assert numbers_after("at once:", use_case.printed) == pytest.approx([covered], abs=5e-4)
    assert covered >= coverage_floor(0.9, calibration_runs, 2000)
    assert (np.median(upper - lower, axis=0)[:2] < central_width(truth)[:2] / 2).all()
    # The service law truncates the flow, so the weighted band is a split on the calibration runs of a high flow.
    effective_runs = round(use_case.weighted.getGuarantee().effective_runs)
    low, high = stats.binom.interval(0.999, calibration_runs, use_case.flow.computeComplementaryCDF(1700.0))
    in_service = coverage(use_case.weighted, use_case.served, np.array(model(use_case.served)))
    assert low <= effective_runs <= high and in_service.min() >= coverage_floor(0.9, effective_runs, 2000)


@pytest.mark.slow
def test_ksos_story(use_case):
    coverages, widths = (numbers_after(label, use_case.printed) for label in ("coverage", "width"))
    lower, upper = use_case.law(use_case.grid).interval(0.9)
    # Given the runs, a split on 40 of them covers as the 37th of 40 sorted uniform values does.
    low, high = stats.beta(37, 4).interval(1 - 1e-3)
    assert len(coverages) == 10 and low < coverages.min() and coverages.max() < high
    assert 0.7 < widths[3] / np.mean(upper - lower) < 1.7  # kSoS, against the true 90% interval


def test_materials(use_case):
    result, fresh, truth = use_case.result, use_case.fresh, use_case.simulator(use_case.fresh)
    assert use_case.Y.first_valid_index() in list(result.getSuspectRuns())
    predicted_crashes = np.ravel(result.computeCrashProbability(fresh)) > 0.5
    assert np.mean(predicted_crashes != truth.isna()) < truth.isna().mean() / 2  # the error of "no run crashes"
    fresh, truth = fresh[truth.notna()], truth.dropna().to_numpy()
    assert coverage(result, fresh, truth) >= coverage_floor(0.9, use_case.Y.count(), len(truth))
    assert numbers_after("Mean width:", use_case.printed)[-1] < central_width(truth)


def test_monte_carlo_code(use_case):
    coverages, widths = (numbers_after(label, use_case.printed).reshape(2, 2) for label in ("coverage", "width"))
    assert coverages[:, 0].min() >= coverage_floor(0.9, 19, 2000)
    assert (widths[1] < widths[0]).all()  # the coarse code narrows both bands
    error = np.ravel(use_case.result.getMetaModel()(use_case.axis[:, None])) - use_case.leak(use_case.axis)
    assert np.sqrt(np.mean(error**2)) < 0.03  # twice the error of a precise run


def test_skewed_noise(use_case):
    result, truth = use_case.result, use_case.truth
    covered = coverage(result, use_case.fresh, use_case.mean_wait(use_case.fresh))
    assert covered >= coverage_floor(0.9, result.getGuarantee().runs, 5000)
    # The band follows the growing noise: it is nearer to the true quantiles than any constant bounds can be.
    errors = np.abs(bounds(result, use_case.grid) - truth)
    assert errors.mean() < np.abs(truth - np.median(truth, axis=1, keepdims=True)).mean() / 2


@pytest.mark.slow
def test_tensile_test(use_case):
    posterior, truth = use_case.posterior, np.array(use_case.truth)
    assert posterior.is_consistent and posterior.contains(truth)[0] and posterior.size < 0.02
    assert use_case.lower < use_case.voce([*truth, 0.095])[0] < use_case.upper < use_case.lower + 40
    assert posterior.interval.contains(truth) and not posterior.contains(truth * [1.1, 1, 1])[0]


def test_transient(use_case):
    result, truth = use_case.result, use_case.truth
    lower, upper = (np.array(side).reshape(truth.shape) for side in result.computeBounds(use_case.fresh))
    assert np.mean(((lower <= truth) & (truth <= upper)).all(axis=1)) >= coverage_floor(0.9, 40, 500)
    assert numbers_after("Mean width:", use_case.printed)[-1] == pytest.approx(np.mean(upper - lower), rel=0.01)
    assert np.mean(upper - lower) < central_width(truth).mean() / 4
    failures = int(np.sum(truth.max(axis=1) > use_case.LIMIT))
    low, high = stats.binomtest(failures, 500).proportion_ci(1 - 1e-3)
    assert low < use_case.risk.estimate < high and use_case.risk.bracket[0] < failures / 500 < use_case.risk.bracket[1]


def test_wing_weight(use_case):
    result, truth = use_case.algorithm.getResult(), np.ravel(use_case.wing.model(use_case.fresh))
    assert coverage(result, use_case.fresh, truth) >= coverage_floor(0.9, use_case.runs, 1000)
    assert np.mean((np.ravel(result.getMetaModel()(use_case.fresh)) - truth) ** 2) < 0.05 * truth.var()
    assert np.ptp(bounds(result, use_case.fresh), axis=0).mean() < central_width(truth)


@pytest.mark.parametrize(
    "page", [pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in LONG_PAGES)) for page in PAGES]
)
def test_each_pages_examples_run_in_order(page, command):
    names = {"__name__": "__main__"}
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif named := re.match(r"# ([\w-]+\.\w+)\n", text):
            Path(named[1]).write_text(text)
        for line in re.findall(r"^\$ (.*)", text, re.MULTILINE):
            for pipeline in line.split(" && "):
                ours, _, filters = pipeline.partition(" | ")
                program, *arguments = shlex.split(ours)
                status, output, remarks = command(*arguments)  # in this process, which spares it a start each time
                # With several workers a study's runs vary, and by chance a valid band may cover too little.
                is_verdict = page.stem == "walkthrough" and arguments[0] == "validate" and Path("report.html").exists()
                assert program == "uqbands" and status in (0, *(3, 4, 5) * is_verdict), pipeline + output + remarks
                subprocess.run(filters or "true", shell=True, input=output, text=True, check=True)
