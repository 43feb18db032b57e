import base64
import html
import json
import re

import numpy as np
import openturns as ot
import pytest
from matplotlib.figure import Figure
from openturns.viewer import View
from scipy import stats

import uqbands
from tests.helpers import QUICK, around_zero, bounds, coverage_floor, fit, named, noisy


@pytest.fixture(scope="module")
def result():
    return fit(*noisy(150), **QUICK)


def test_figures_match_their_definitions(result):
    x, y = noisy(400, seed=1)
    check, (lower, upper) = uqbands.BandValidation(result, x, y), bounds(result, x)
    inside, interval = (lower <= y) & (y <= upper), check.computeCoverageInterval()
    assert check.computeCoverage()[0] == pytest.approx(inside.mean())
    exact = stats.binomtest(int(inside.sum()), 400).proportion_ci()
    assert (interval.getLowerBound()[0], interval.getUpperBound()[0]) == pytest.approx(tuple(exact))
    theirs = ot.MetaModelValidation(y[:, None], result.getMetaModel()(x)).computeR2Score()[0]
    assert check.computeQ2()[0] == pytest.approx(theirs)
    assert check.computeMeanWidth()[0] == pytest.approx(np.mean(upper - lower))
    assert check.computeIntervalScore()[0] == pytest.approx(uqbands.metrics.interval_score(y, lower, upper, 0.9))
    assert check.computeECE()[0] < 0.05
    errors = np.abs(y - np.ravel(result.getMetaModel()(x)))
    assert check.computeHSIC()[0] == pytest.approx(uqbands.metrics.hsic(errors, upper - lower))
    assert not check.isApproximate()

    along = np.array(check.computeCoverageAlongInput(0))
    assert along[0, 3] > 0.98 > 0.8 > along[-1, 3]  # an even band on growing noise
    assert check.computeWorstSetCoverage()[0] < 0.8
    assert np.array(check.computeTailCoverage())[-1, 3] == pytest.approx(inside[y > np.quantile(y, 0.9)].mean())


@pytest.mark.parametrize(
    ("calibration_runs", "test_runs", "inside", "status"),
    [
        (20, 1000, 910, "holds"),
        (20, 1000, 820, "below level"),
        (2000, 1000, 820, "contradicted"),
        (20, 1000, 500, "contradicted"),
        (20, 5, 5, "inconclusive"),
    ],
)
@pytest.mark.sweep
def test_the_verdict_tells_bad_luck_from_a_broken_guarantee(calibration_runs, test_runs, inside, status, tmp_path):
    band = around_zero(np.linspace(1, 2, calibration_runs))
    check = uqbands.BandValidation(band, np.arange(test_runs) + 0.5, 9.0 * (np.arange(test_runs) >= inside))
    assert check.getVerdict().status == status
    assert bool(check.getVerdict()) == (status == "holds")
    check.writeReport(tmp_path / "report.html")
    assert ("The band fails" in (tmp_path / "report.html").read_text()) == (status in ("below level", "contradicted"))


@pytest.mark.slow
def test_valid_bands_often_fall_short_but_are_seldom_contradicted():
    generator, statuses = np.random.default_rng(0), []
    for _ in range(150):
        check = uqbands.BandValidation(
            around_zero(generator.normal(size=20)), np.arange(2000), generator.normal(size=2000)
        )
        statuses.append(check.getVerdict().status)
    assert 0.2 < statuses.count("below level") / 150 < 0.45
    assert statuses.count("contradicted") <= 4


def test_replicated_test_runs_count_once():
    check = uqbands.BandValidation(
        around_zero(np.ones(20)), np.repeat([0.5, 1.5], [99, 1]), np.repeat([0.0, 5.0], [99, 1])
    )
    assert check.computeCoverage()[0] == 0.5
    assert check.computeCoverageInterval().getLowerBound()[0] < 0.05


@pytest.mark.parametrize("calibration", [None, uqbands.Split()])
def test_without_test_runs_it_cross_validates_and_says_so(calibration):
    check = uqbands.BandValidation(fit(*noisy(100), calibration=calibration, **QUICK))
    assert check.isApproximate()
    assert "approximate" in str(check.getVerdict())
    assert check.getFigures()["validation"]["runs"] == 100
    assert coverage_floor(0.9, 20, 20, designs=5) < check.computeCoverage()[0] < 0.99


def test_too_few_runs_to_cross_validate():
    with pytest.raises(ValueError, match="give test runs"):
        uqbands.BandValidation(around_zero(np.arange(9)))


@pytest.mark.parametrize("side", ["both", "lower"])
def test_every_graph_draws(result, side):
    check = uqbands.BandValidation(result.recalibrate(side=side), *noisy(100, seed=1))
    methods = [name for name in dir(check) if name.startswith("draw")]
    assert len(methods) == 10
    for name in methods:
        drawing = getattr(check, name)()
        assert isinstance(drawing, ot.GridLayout if name == "draw" else ot.Graph)
        assert View(drawing, figure=Figure()).getFigure().axes


def test_the_report_is_self_contained_and_keeps_names_as_text(tmp_path):
    names, (x, y), (x_test, y_test) = ("<script>alert(1)</script>", r"$\bad{$ é"), noisy(40), noisy(200, seed=1)
    y[3] = np.nan
    outputs = named(np.column_stack([y, np.full(40, 2.0)]), "=cmd()", "{{ 7 * 7 }}")
    result = fit(named(x, *names), outputs, drop_failed=True, seed=17, **QUICK)
    check = uqbands.BandValidation(result, x_test, np.column_stack([y_test, np.full(200, 2.0)]))
    check.writeReport(tmp_path / "report.html")
    check.writeFigures(tmp_path / "figures.json")
    page, figures = (tmp_path / "report.html").read_text(), json.loads((tmp_path / "figures.json").read_text())

    assert "<script" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)
    pictures = [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)"', page)]
    assert not any("<script" in picture for picture in pictures)
    assert any(names[1] in picture for picture in pictures)
    assert page.index(html.escape(check.getVerdict().headline)) < page.index("aims at 90%") < page.index("The design")
    for words in ("&lt;script&gt;", "{{ 7 * 7 }}", "(rows 3)", "matern52", figures["design"]["sha256"], "<td>17</td>"):
        assert words in page
    assert figures == check.getFigures()
    assert figures["outputs"][0]["coverage"] == check.computeCoverage()[0]
    assert figures["outputs"][1]["q2"] is None


def test_the_verdict_names_a_tail_or_a_region_that_is_covered_less():
    x, y = np.random.default_rng(0).uniform(size=(2000, 2)), np.random.default_rng(1).uniform(-1, 1, 2000)
    result, middle = around_zero(y[:500], x[:500]), y[500:] * 0.8
    assert not uqbands.BandValidation(result, x[500:], middle).getVerdict().weak_spots
    misses = (x[500:, 1] > 5 / 6) & (np.arange(1500) % 3 == 0)
    verdict = uqbands.BandValidation(result, x[500:], np.where(misses, 2, middle)).getVerdict()
    assert verdict and "holds overall, but covers less in the highest tenth of Y0" in verdict.headline
    assert len(verdict.weak_spots) == 2 and verdict.weak_spots[1].startswith("X1 from 0.8")


def test_the_errors_and_the_inputs_influence_are_reported():
    x = np.random.default_rng(0).uniform(size=(60, 3))
    y = x @ [1, 3, 0]
    check = uqbands.BandValidation(fit(x[:30], y[:30], **QUICK), x[30:], y[30:] + 3 * (np.arange(30) == 7))
    assert [check.computeLargestError()[0], check.computeRMSE()[0]] == pytest.approx([3, 3 / 30**0.5], rel=1e-3)
    influence = check.getFigures()["outputs"][0]["influence"]
    assert list(influence) == ["X1", "X0", "X2"] and influence["X1"] == pytest.approx(0.9, abs=0.06)
