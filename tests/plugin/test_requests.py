"""What the user asked for, or the true reason why not."""

import subprocess
import sys
import warnings

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import uqbands
from tests.helpers import QUICK, around_zero, bounds, cube, fit, noisy, smooth
from uqbands.conformal import calibrate
from uqbands.sklearn import BandRegressor
from uqbands.validation import held_out

UNIT, HIGH, LOW = ot.Uniform(0.0, 1.0), ot.Beta(3.0, 1.0, 0.0, 1.0), ot.Beta(1.0, 3.0, 0.0, 1.0)


def test_recalibrating_keeps_the_law_that_is_not_given():
    x = np.random.default_rng(0).uniform(size=100)
    plain, weighted = around_zero(x, x), around_zero(x, x, design_distribution=UNIT, service_distribution=HIGH)
    expected = plain.recalibrate(design_distribution=UNIT, service_distribution=LOW)
    np.testing.assert_array_equal(bounds(weighted.recalibrate(service_distribution=LOW), x), bounds(expected, x))
    np.testing.assert_array_equal(bounds(weighted.recalibrate(service_distribution=None), x), bounds(plain, x))
    with pytest.raises(ValueError, match="need both"):
        plain.recalibrate(service_distribution=LOW)


def test_a_validation_keeps_the_users_folds(monkeypatch):
    folds = []
    monkeypatch.setattr(
        held_out, "calibrate", lambda *given: folds.append(given[1].fold_count) or calibrate.calibrate(*given)
    )
    uqbands.BandValidation(around_zero(np.arange(80), calibration=uqbands.CVPlus(3)))
    assert folds == [3] * 5


def test_indexes_in_another_order_are_not_paired_by_position():
    x, y = smooth(20)
    x, y = pd.DataFrame(x), pd.Series(y)
    result = fit(x.iloc[::-1], y.iloc[::-1], **QUICK)
    for attempt in (
        lambda: fit(x, y.iloc[::-1]),
        lambda: fit(x, y, groups=y.iloc[::-1]),
        lambda: BandRegressor().fit(x, y.iloc[::-1]),
        lambda: uqbands.BandValidation(result, x, y.iloc[::-1]),
    ):
        with pytest.raises(ValueError, match="same rows in different orders"):
            attempt()


def test_the_predictive_distribution_of_a_tiny_output():
    errors, usual = np.random.default_rng(0).normal(size=19), ot.ResourceMap.GetAsScalar("Distribution-SupportEpsilon")
    law = around_zero(1e-15 * errors).getPredictiveDistribution(0.5)
    np.testing.assert_allclose(np.ravel(law.getSupport()), 1e-15 * np.sort(errors))
    assert law.computeCDF(0.0) == pytest.approx(np.mean(errors <= 0))
    assert law.computeQuantile(0.5)[0] == pytest.approx(1e-15 * np.median(errors), abs=1e-20)
    assert ot.ResourceMap.GetAsScalar("Distribution-SupportEpsilon") == usual


def test_a_band_that_cannot_fit_in_memory_is_refused_at_once(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 16e9}))
    with pytest.raises(ValueError, match=r"55,000 models need at least \d+ GB, and the machine has 16 GB"):
        uqbands.BandAlgorithm(smooth(1200)[0], np.zeros((1200, 5000)))


def test_a_long_job_says_how_long_before_it_starts(monkeypatch):
    clock = iter([0.0, 1.0])  # a fit of 300 runs seems to take a second
    monkeypatch.setattr(calibrate, "time", type("Clock", (), {"perf_counter": lambda: next(clock)}))
    monkeypatch.setattr("psutil.virtual_memory", lambda: type("Memory", (), {"total": 1e12}))
    algorithm = uqbands.BandAlgorithm(*smooth(6000), calibration=uqbands.CVPlus(500), **QUICK)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match=r"501 models.*about 3 hours"):
        algorithm.run()


@pytest.mark.slow
def test_the_first_proposals_leave_pythons_generator_alone():
    program = """
import random, numpy as np, uqbands
x = np.random.default_rng(0).uniform(size=(30, 2))
study = uqbands.Enrichment(x, x.sum(axis=1), method=uqbands.ConstantWidth())
state = random.getstate()
study.proposeRuns(2)
print(random.getstate() == state)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "True"


def test_one_point_of_a_model_that_may_use_blas_runs_on_one_thread():
    threads = []

    def zero(points):
        threads.append(max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"))
        return np.zeros((len(points), 1))

    upper = fit(
        *smooth(12), mean=ot.PythonFunction(2, 1, func_sample=zero), method=uqbands.ConstantWidth()
    ).getUpperBound()
    threads.clear()
    with threadpool_limits(2, "blas"):
        upper([0.5, 0.5])
    assert threads == [1]


def test_the_regressor_takes_service_conditions_and_runs_that_only_train():
    x, y = noisy(80)
    service = ot.JointDistribution([ot.Beta(2.0, 1.0, 0.0, 1.0), ot.Uniform(0.0, 1.0)])
    options = {"design_distribution": cube(2), "service_distribution": service, "level": 0.8, **QUICK}
    regressor, result = (
        BandRegressor(**options).fit(x, y, train_only=range(9)),
        fit(x, y, train_only=range(9), **options),
    )
    np.testing.assert_array_equal(regressor.predict_interval(x[:5] * 0.9).T, bounds(result, x[:5] * 0.9))
    assert (
        "in service" in str(regressor.result_.getGuarantee()) and regressor.result_.predictor.design.adaptive.sum() == 9
    )


def test_a_python_distribution_may_be_the_services():
    class Flat(ot.PythonDistribution):
        def getRange(self):
            return ot.Interval(0, 1)

        def computeCDF(self, x):
            return min(max(x[0], 0), 1)

        def computePDF(self, x):
            return float(0 <= x[0] <= 1)

    x, y = noisy(40, inputs=1)
    ours, theirs = (
        around_zero(y, x, design_distribution=ot.Uniform(0, 1), service_distribution=law)
        for law in (ot.Distribution(Flat(1)), ot.Uniform(0, 1))
    )
    np.testing.assert_allclose(bounds(ours, [[0.5]]), bounds(theirs, [[0.5]]))
