"""Faults that users of conformal and surrogate libraries have met, each with its right answer."""

import random
import tracemalloc

import numpy as np
import openturns as ot
import pandas as pd
import pytest
import threadpoolctl
import torch

import uqbands
from tests.helpers import (
    QUICK,
    around_zero,
    bounds,
    coverage,
    coverage_floor,
    every_method,
    fit,
    method_name,
    named,
    noisy,
    quick_mean,
    smooth,
    zero_model,
)

FOLDS = uqbands.CVPlus(3)
LINE = np.random.default_rng(0).uniform(size=30)
NEW = np.linspace(0.05, 0.95, 19)


def assert_same_band(found, expected, share=0.01):
    assert (np.abs(found - expected) <= share * (expected[1] - expected[0])).all()


@pytest.mark.parametrize("calibration", [None, FOLDS])
@pytest.mark.parametrize(("runs", "half_width"), [(9, 9), (10, 10), (19, 18), (20, 19), (99, 90)])
def test_ranks_are_exact(runs, half_width, calibration):
    result = around_zero(np.arange(1, runs + 1), calibration=calibration)
    assert bounds(result, [0.0]).ravel().tolist() == [-half_width, half_width]


def test_cv_plus_with_five_folds():
    assert bounds(around_zero(np.arange(1, 21), calibration=uqbands.CVPlus(5)), [3.0]).ravel().tolist() == [-19, 19]


def test_too_few_calibration_runs_never_give_a_finite_band():
    with pytest.raises(ValueError, match=r"at least 9 calibration runs.*there are 8"):
        around_zero(np.arange(8))
    with pytest.raises(ValueError, match="at least 9 calibration"):
        fit(*smooth(32), calibration=uqbands.Split(0.25))
    with pytest.raises(ValueError, match="at least 99 calibration"):
        around_zero(np.arange(20)).computeBounds([0.0], level=0.99)


@pytest.mark.parametrize("level", [90, 0, 1, float("nan"), "0.9", True])
def test_a_wrong_level_shows_the_expected_form(level):
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        uqbands.BandAlgorithm(LINE, LINE, level=level)
    with pytest.raises(ValueError, match=r"such as 0\.9"):
        around_zero(LINE).getUpperBound(level)


@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_far_points_get_finite_ordered_bounds_round_the_mean(method):
    result = fit(*noisy(60), method=method, calibration=uqbands.Split(), level=0.3)
    far = np.random.default_rng(0).standard_cauchy((300, 2)) * np.logspace(-1, 200, 300)[:, None]
    (lower, upper), mean = bounds(result, far), np.ravel(result.getMetaModel()(far))
    assert np.isfinite([lower, upper]).all()
    assert ((lower <= mean) & (mean <= upper)).all()


@pytest.mark.slow
def test_many_points_take_little_memory_and_match_small_batches():
    result, new = around_zero(noisy(1000)[1], noisy(1000)[0], calibration=uqbands.CVPlus(10)), noisy(200_000, 1)[0]
    tracemalloc.start()
    values = bounds(result, new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    np.testing.assert_array_equal(values[:, -7:], bounds(result, new[-7:]))


@pytest.mark.slow
@pytest.mark.parametrize("method", [None, uqbands.KSoS(), uqbands.CQR(trees=30)], ids=method_name)
def test_units_do_not_matter(method):
    y, choices = np.sin(7 * LINE), {"method": method, "calibration": FOLDS}
    expected = bounds(fit(LINE, y, **choices), NEW)
    for x_factor, x_offset, y_factor, y_offset in [
        (1, 0, 1e-9, 0),
        (1e-8, 0, 1e9, 0),
        (1, 1e6, 1, 0),
        (1e9, 0, 1, 273.15),
    ]:
        result = fit(x_factor * LINE + x_offset, y_factor * y + y_offset, **choices)
        assert_same_band((bounds(result, x_factor * NEW + x_offset) - y_offset) / y_factor, expected)


def test_a_design_listed_twice_gives_the_band_of_the_design():
    x, y = smooth(20)
    once, twice = fit(x, y, calibration=FOLDS), fit(np.vstack([x, x]), np.tile(y, 2), calibration=FOLDS)
    np.testing.assert_array_equal(bounds(twice, x + 0.01), bounds(once, x + 0.01))
    assert twice.getGuarantee().runs == 20


def test_replicates_count_once_and_their_scatter_is_noise():
    generator = np.random.default_rng(0)
    x, new = np.repeat(LINE, 8), generator.uniform(size=2000)
    result = fit(x, np.sin(7 * x) + 0.3 * generator.normal(size=len(x)), calibration=FOLDS)
    assert result.getGuarantee().runs == 30
    assert result.getChoices()["noise standard deviation"] == pytest.approx(0.3, rel=0.2)
    assert coverage(result, new, np.sin(7 * new) + 0.3 * generator.normal(size=2000)) > coverage_floor(0.9, 240, 2000)


@pytest.mark.parametrize("disagreement", [0.0, 0.01])
def test_inputs_that_nearly_coincide(disagreement):
    y = 2 + np.sin(7 * LINE)
    result = fit(np.r_[LINE, LINE + 1e-12], np.r_[y, y * (1 + disagreement)], calibration=FOLDS)
    assert disagreement <= np.diff(bounds(result, NEW), axis=0).mean() < 0.01 + 10 * disagreement


@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_a_constant_input_changes_nothing(method):
    (x, y), new, choices = noisy(50), noisy(9, 1)[0], {"method": method, "calibration": uqbands.Split()}
    padded = fit(np.insert(x, 1, 0.7 + 1e-16 * (np.arange(50) % 3), axis=1), y, **choices)
    assert_same_band(bounds(padded, np.insert(new, 1, 0.7, axis=1)), bounds(fit(x, y, **choices), new), 1e-6)


@pytest.mark.parametrize("method", every_method(), ids=method_name)
@pytest.mark.sweep
def test_constant_outputs(method):
    x, choices = noisy(40)[0], {"method": method, "calibration": FOLDS}
    assert (bounds(fit(x, np.full(40, 3.0), **choices), x + 0.01) == 3).all()
    assert np.isfinite(bounds(fit(x, 3.0 + (np.arange(40) == 5), **choices), x + 0.01)).all()


def test_failed_runs_are_named_or_dropped_on_request():
    x, y = smooth(30)
    x[3, 1], y[17] = np.inf, np.nan
    with pytest.raises(ValueError, match=r"X has .* in row 3 .*drop_failed=True"):
        fit(x, y)
    with pytest.raises(ValueError, match=r"Y has .* in row 17"):
        fit(smooth(30)[0], y)
    guarantee = fit(x, y, drop_failed=True, **QUICK).getGuarantee()
    assert guarantee.runs == 28
    assert "for runs that succeed" in str(guarantee)


def test_new_points_that_are_not_finite_are_named():
    result = around_zero(LINE)
    with pytest.raises(ValueError, match="rows 1, 3"):
        result.computeBounds([0.0, np.nan, 1.0, np.inf])
    for function in (result.getMetaModel(), result.getUpperBound()):
        with pytest.raises((RuntimeError, ValueError), match="row 1"):
            function([[0.0], [np.nan]])


def test_runs_that_the_model_was_fitted_on_are_left_out():
    (x, y), (x_new, y_new) = smooth(30), smooth(20, seed=1)
    x_new[4], y_new[4] = x[9], y[9]
    assert fit(x, y, calibration=uqbands.Split(inputs=x_new, outputs=y_new), **QUICK).getGuarantee().runs == 19
    verdict = uqbands.BandValidation(fit(x, y, **QUICK), x_new, y_new).getVerdict()
    assert "of 19 unseen runs" in verdict.explanation
    assert "1 test run(s) were left out" in verdict.explanation


def test_named_columns_are_matched_by_name():
    (x, y), new = smooth(20), smooth(5, 1)[0]
    result = fit(pd.DataFrame(x, columns=["E", "F"]), pd.Series(y, name="sag"), **QUICK)
    expected = bounds(result, new)
    frame = pd.DataFrame({"F": new[:, 1], "other": 0.0, "E": new[:, 0]})
    for points in (
        frame,
        frame.assign(other="text"),
        named(new[:, ::-1], "F", "E"),
        ot.Sample(new),
        named(new, "X0", "X1"),
    ):
        np.testing.assert_array_equal(bounds(result, points), expected)
    np.testing.assert_allclose(bounds(result, frame.iloc[2]), expected[:, [2]])
    with pytest.raises(ValueError, match="no column 'F'"):
        result.computeBounds(named(new, "E", "G"))
    with pytest.raises(ValueError, match=r"3 column.*must have 2"):
        result.computeBounds(np.zeros((4, 3)))


def test_extrapolation_warns_once_and_is_marked(recwarn):
    result = fit(LINE, np.sin(7 * LINE), **QUICK)
    for points in (NEW, [0.5, 40.0], [50.0]):
        result.computeBounds(points)
    (warning,) = recwarn
    assert "row 1" in str(warning.message)
    assert result.isOutsideDomain([0.5, 40.0, -3.0]).tolist() == [False, True, True]


def test_each_output_has_its_own_name_and_scale():
    y = named(np.column_stack([np.sin(7 * LINE), 1e6 * LINE**2]), "wave", "square")
    result = fit(LINE, y, calibration=FOLDS)
    assert list(result.computeBounds(NEW)[1].getDescription()) == ["wave_upper", "square_upper"]
    for place in range(2):
        alone = fit(LINE, y[:, place], calibration=FOLDS)
        # Each output may read the other as a covariate, so the bands are close and not equal.
        tolerance = 1e-3 * np.abs(y[:, place]).max()
        np.testing.assert_allclose(bounds(result, NEW)[:, :, place], bounds(alone, NEW), atol=tolerance)


def test_a_warp_learned_on_positive_outputs_takes_negative_ones():
    held = uqbands.Split(inputs=NEW, outputs=np.exp(6 * NEW) - 1000 * (NEW > 0.7))
    result = fit(LINE, np.exp(6 * LINE), mean=uqbands.GaussianProcess(warp=True), calibration=held)
    assert np.isfinite(bounds(result, np.linspace(-5, 5, 50))).all()


@pytest.mark.parametrize("kind", ["tied", "sorted"])
@pytest.mark.sweep
def test_tied_or_sorted_outputs_are_covered(kind):
    coverages = []
    for seed in range(6):
        (x, y), (x_new, y_new) = noisy(40, seed), noisy(500, 50 + seed)
        order = np.argsort(y)
        y, y_new = (np.round(2 * y), np.round(2 * y_new)) if kind == "tied" else (y, y_new)
        coverages.append(coverage(fit(x[order], y[order], calibration=uqbands.CVPlus(5)), x_new, y_new))
    assert np.mean(coverages) > coverage_floor(0.9, 40, 500, designs=6)


@pytest.mark.parametrize("method", [None, uqbands.KSoS()], ids=method_name)
@pytest.mark.parametrize("x", [np.indices((3, 3, 2)).reshape(3, -1).T, np.random.default_rng(0).normal(size=(12, 30))])
@pytest.mark.slow
def test_a_grid_and_more_inputs_than_runs_fit(x, method):
    lower, upper = bounds(fit(x, x[:, 0] + np.sin(x[:, 1]), method=method, calibration=FOLDS), x + 0.3)
    assert np.isfinite([lower, upper]).all()
    assert (lower < upper).all()


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((10, 2)), np.zeros(9), "X has 10 rows but Y has 9"),
        ([], [], "X is empty"),
        (ot.Sample(0, 2), ot.Sample(0, 1), "X is empty"),
        (pd.DataFrame({"a": [1, 2], "metal": ["tin", 3.5]}), [1, 2], "'tin' in row 0, column 'metal'"),
        ([[1, 2], [3]], [1, 2], "same length"),
        (np.zeros((2, 2, 2)), [1, 2], "3 dimensions"),
        ("runs.csv", [1], "got a str"),
        (np.array([1j, 2j]), [1, 2], "real numbers"),
        (pd.DataFrame(np.eye(2), columns=["a", "a"]), [1, 2], "several columns named 'a'"),
        (np.ma.masked_equal([1, 2], 2), [1, 2], "row 1"),
        (pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": 1.5}), [1, 2], "missing.*row 1"),
        ([1, 2], [1, 1e308], "beyond"),
        ([1e-170, 2e-170], [1, 2], "varies by less than 1e-100"),
        (np.zeros(200_001), np.zeros(200_001), "at most 200,000 runs"),
        (np.ones(20), np.arange(20), "distinct inputs, and there are 1"),
    ],
)
def test_malformed_runs_get_a_clear_error(x, y, message):
    with pytest.raises(ValueError, match=message):
        uqbands.BandAlgorithm(x, y)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"method": uqbands.GPScaled(), "mean": zero_model(2)}, "needs a mean that gives a standard deviation"),
        ({"method": uqbands.KSoS(), "mean": uqbands.GaussianProcess()}, "its own mean"),
        ({"method": uqbands.CQR(), "mean": zero_model(2)}, "its own median"),
        ({"method": uqbands.KSoS}, "brackets"),
        ({"mean": uqbands.GaussianProcess}, "an instance"),
        ({"mean": lambda point: point}, "ot.PythonFunction"),
        ({"mean": "kriging"}, "mean= must be"),
        ({"mean": zero_model(3)}, "takes 3 input"),
        ({"mean": zero_model(2, 2)}, "has 2 output"),
        ({"calibration": "split"}, "calibration= must"),
        ({"calibration": uqbands.CVPlus(200)}, "200 folds"),
        ({"calibration": FOLDS, "confidence": 0.9}, "split only"),
        ({"side": "left"}, "side must"),
        ({"seed": -1}, "seed"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"train_only": [500]}, "train_only"),
    ],
)
def test_senseless_choices_are_refused_with_the_reason(choices, message):
    with pytest.raises(ValueError, match=message):
        uqbands.BandAlgorithm(*smooth(100), **choices)


def test_a_size_that_the_sdp_cannot_hold_is_refused_before_the_fit():
    with pytest.raises(ValueError, match=r"at most 200 runs.*solver='newton'"):
        uqbands.BandAlgorithm(*noisy(5000), method=uqbands.KSoS(solver="sdp"))


def test_later_changes_to_the_users_samples_do_not_reach_the_band():
    x, y = smooth(20)
    inputs, outputs = ot.Sample(x), y.copy()
    algorithm = uqbands.BandAlgorithm(inputs, outputs, **QUICK)
    inputs.add(ot.Sample(5000, 2))
    inputs[0], outputs[:] = [9.0, 9.0], 0
    algorithm.run()
    np.testing.assert_array_equal(bounds(algorithm.getResult(), x + 0.1), bounds(fit(x, y, **QUICK), x + 0.1))


def global_state():
    threads = sorted(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
    legacy = np.random.get_state()[1].tolist()  # noqa: NPY002
    generators = legacy, random.getstate(), torch.get_rng_state().tolist(), repr(ot.RandomGenerator.GetState())
    return generators, threads, torch.get_num_threads()


@pytest.mark.parametrize("method", every_method()[:3], ids=method_name)
@pytest.mark.parametrize("calibration", [FOLDS, uqbands.Split()], ids=["CV+", "split"])
@pytest.mark.slow
def test_the_band_depends_on_the_seed_alone_and_global_state_is_kept(method, calibration):
    x, y = noisy(45)
    choices = {
        "method": method,
        "calibration": calibration,
        "mean": quick_mean(method) if calibration is FOLDS else None,
    }
    first = bounds(fit(x, y, **choices), x + 0.01)
    with threadpoolctl.threadpool_limits(2):
        before = global_state()
        np.testing.assert_allclose(bounds(fit(x, y, n_jobs=2, **choices), x + 0.01), first, rtol=1e-9)
        assert not np.allclose(bounds(fit(x, y, seed=1, **choices), x + 0.01), first)
        assert global_state() == before
