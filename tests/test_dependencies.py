"""One pass through every required library. CI also runs it on their lowest versions, without the extras."""

import subprocess
import sys

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.helpers import QUICK, bounds, coverage, coverage_floor, fit, noisy
from uqbands.sklearn import BandRegressor

X, Y = noisy(40)


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "uqbands", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_command_helps_fits_reports_and_predicts(tmp_path):
    assert "predict" in command("--help")
    assert "--method" in command("fit", "--help")
    runs, points, band, report = (tmp_path / name for name in ("runs.xlsx", "points.csv", "band.uqb", "report.html"))
    table = pd.DataFrame({"durée": X[:12, 0], "sag": Y[:12]})
    table.to_excel(runs, index=False)
    table.to_csv(points, index=False, sep=";")
    command("fit", runs, "--level", 0.5, "--method", "CQR", "--save", band)
    assert len(command("predict", band, points).splitlines()) == 13
    uqbands.BandValidation(uqbands.load(band), X[12:, :1], Y[12:]).writeReport(report)
    assert "durée" in report.read_text(encoding="utf-8")


@pytest.mark.parametrize("method", [None, uqbands.KSoS(band_scale=2.0, solver="sdp")], ids=["default", "cvxpy"])
def test_a_band_is_fitted_saved_and_differentiated(method, tmp_path):
    result = fit(X, Y, method=method, calibration=uqbands.CVPlus(2))
    assert coverage(result, *noisy(500, seed=1)) >= coverage_floor(0.9, len(X), 500)
    assert np.diff(bounds(result, X), axis=0).mean() < np.ptp(Y)
    result.save(tmp_path / "band.uqb")
    upper, point = uqbands.load(tmp_path / "band.uqb").getUpperBound(), np.array([0.4, 0.6])
    np.testing.assert_allclose(np.ravel(upper(X)), bounds(result, X)[1])
    slopes = [(upper(point + step)[0] - upper(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(2)]
    np.testing.assert_allclose(np.ravel(upper.gradient(point)), slopes, rtol=1e-2)


def test_workers_studies_and_scikit_learn():
    result = fit(X, Y, calibration=uqbands.Split(), **QUICK)
    assert result.proposeRuns(3).getSize() == 3
    law = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)
    assert 0.2 < result.computeFailureProbability(np.median(Y), law, size=2000).estimate < 0.8
    posterior = result.computePosterior(law, Y[0], 0.1)
    assert posterior.contains(posterior.getSample(500)).mean() > 0.85
    assert BandRegressor(calibration=uqbands.CVPlus(2), n_jobs=2, **QUICK).fit(X, Y).score(X, Y) > 0.7
