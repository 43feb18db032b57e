"""A run is a fact: outliers, crash codes, crashes and inactive inputs (rows 60 to 65 of the awkward inputs)."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from scipy import stats

import uqbands
from tests.helpers import QUICK, bounds, coverage, coverage_floor, cube, fit, noisy
from uqbands.conformal.outliers import are_noisy
from uqbands.means.crashes import CrashModel
from uqbands.sklearn import BandRegressor

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning")
FOLDS, SPLIT = {"calibration": uqbands.CVPlus(5)}, {"calibration": uqbands.Split()}


def uniform(count, seed=0, inputs=2):
    return np.random.default_rng(seed).uniform(size=(count, inputs))


def gentle(x):
    return np.sin(2 * x[:, 0]) + x[:, 1]


def strip(x):
    return gentle(x) + 10 * (np.abs(x[:, 0] - x[:, 1]) < 0.015)


@pytest.mark.parametrize("options", [FOLDS, SPLIT], ids=["CV+", "split"])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.slow
def test_runs_on_a_thin_strip_are_held_and_counted(options, sign, tmp_path):
    x = uniform(100, 3)
    y, failing = sign * strip(x), strip(x) > 5
    with pytest.warns(uqbands.SuspectRunsWarning, match="row 36" if options is SPLIT else "rows 36, 54, 56"):
        fit(x, y, **options).save(tmp_path / "band.uqb")
    result = uqbands.load(tmp_path / "band.uqb")
    assert coverage(result, x, y) == 1
    assert (sign * bounds(result, x[failing] + 0.005)[(1 + sign) // 2] > 5).all()
    # The split trains on two runs of the strip, and fits them as the ridge that they are, at a cost in width.
    assert np.median(np.diff(bounds(result, uniform(200, 9)), axis=0)) < (0.5 if options is SPLIT else 0.01)

    risk = result.computeFailureProbability(5 * sign, cube(2), fails="above" if sign > 0 else "below", size=5000)
    assert risk.estimate == pytest.approx(0.03, abs=0.01 if options is SPLIT else 0.002)
    assert 0 < risk.bracket[0] < 0.03 < risk.bracket[1] < 0.2
    assert risk.failed_runs == 3 and "3 crossed the threshold" in str(risk) and not risk.beyond_runs
    quantile = result.computeOutputQuantile(0.5 + sign * 0.49, cube(2), size=20_000)
    truth = np.quantile(sign * strip(uniform(200_000, 1)), 0.5 + sign * 0.49)
    assert sign * quantile.estimate > 10 and quantile.bracket[0] < truth < quantile.bracket[1]


def test_an_outlier_counts_under_a_law_that_the_runs_do_not_follow():
    x = uniform(100, 3)
    law = ot.JointDistribution([ot.Normal(value, 0.05) for value in x[36]])
    risk = fit(x, strip(x), **SPLIT).computeFailureProbability(5.0, law, size=5000)
    assert risk.bound is None and risk.estimate > 0.05 and risk.bracket[1] > 0.2


def test_a_peak_that_one_run_hits_is_named_and_its_bound_has_the_right_gradient():
    x = uniform(60)
    y = gentle(x) + 8 * np.exp(-((x - x[5] - 0.005) ** 2).sum(axis=1) / 0.0008)
    result = fit(x, y, **FOLDS)
    assert 5 in result.getSuspectRuns() and bounds(result, x[[5]])[1] >= y[5]
    assert result.computeQuantiles(x[[5]], [0.95])[0, 0] >= y[5]
    upper, point = result.getUpperBound(), x[5] + 0.02
    slopes = [(upper(point + step)[0] - upper(point - step)[0]) / 2e-6 for step in 1e-6 * np.eye(2)]
    np.testing.assert_allclose(np.ravel(upper.gradient(point)), slopes, rtol=1e-3)
    assert upper(point)[0] > 5 and result.getUpperBound(smooth=True)(point)[0] > 5


@pytest.mark.slow
def test_a_field_holds_and_counts_its_outliers():
    x, times = uniform(100, 3), np.linspace(0, 1, 12)
    y = strip(x)[:, None] * times + x[:, [0]] * times**2
    algorithm = uqbands.FieldBandAlgorithm(x, y, times, calibration=uqbands.CVPlus(4))
    algorithm.run()
    result = algorithm.getResult()
    lower, upper = (np.array(side)[..., 0] for side in result.computeBounds(x))
    assert ((lower <= y) & (y <= upper)).all()
    assert np.array(result.computeMaximum(x[strip(x) > 5] + 0.005))[:, 2].min() > 5
    risk = result.computeFailureProbability(5.0, cube(2), size=1000)
    assert risk.failed_runs == 3 and risk.estimate == pytest.approx(0.03, abs=0.01)
    assert risk.bracket[0] < 0.03 < risk.bracket[1]


def test_a_plainly_noisy_band_has_no_spike_at_its_runs():
    x, y = noisy(300, inputs=1)
    assert 0.85 < coverage(fit(x, y, **SPLIT, **QUICK), x, y) < 0.97
    for function in (gentle, strip, lambda x: np.sin(40 * x).sum(axis=1), lambda x: np.exp(20 * x[:, 0])):
        assert not any(are_noisy(x := uniform(count, count), function(x)) for count in (20, 100, 1000))


@pytest.mark.parametrize("value", [-1.0, -9.0])
def test_an_output_that_truly_is_minus_one_is_a_result_in_any_units(value):
    x, new = uniform(80), uniform(50, 1)
    y = (
        np.where(x[:, 0] < 0.25, value, 0.4 + 0.5 * x[:, 1])
        if value == -1
        else np.where(x[:, 0] < 0.25, value, x[:, 1])
    )
    result, scaled = fit(x, y, **SPLIT), fit(x, 7 * y + 273.15, **SPLIT)
    np.testing.assert_allclose(bounds(result, new), (bounds(scaled, new) - 273.15) / 7, atol=1e-3)
    assert result.computeFailureProbability(0, cube(2), fails="below", size=5000).estimate == pytest.approx(
        0.25, abs=0.07
    )
    assert ("failed=[-1]" in repr(result)) == (value == -1) and "failed=" not in repr(scaled)


@pytest.mark.parametrize("code", [1e6, -9999, 123.456, -1e300])
@pytest.mark.sweep
def test_a_repeated_value_far_from_all_others_marks_crashes_everywhere(code, tmp_path):
    x, new = uniform(60), uniform(200, 1)
    y, truth = np.where(x[:, 0] > 0.87, code, gentle(x)), np.where(new[:, 0] > 0.87, code, gentle(new))
    with pytest.warns(uqbands.SuspectRunsWarning, match="taken to have crashed"):
        fit(x, y, **SPLIT, **QUICK).save(tmp_path / "band.uqb")
    result, as_nan = uqbands.load(tmp_path / "band.uqb"), np.where(y == code, np.nan, y)
    np.testing.assert_array_equal(bounds(result, new), bounds(fit(x, as_nan, drop_failed=True, **SPLIT, **QUICK), new))
    assert f"Y0 = {code:.8g}" in repr(result) and "that succeeds" in repr(result)
    risk = result.computeFailureProbability(3.0, cube(2), size=2000)
    assert risk.crashed == np.sum(y == code) and risk.bracket[0] < 0.13 < min(risk.bound, risk.bracket[1])
    assert uqbands.BandValidation(result, new, truth).held_out.failed == np.sum(truth == code)


def test_failed_states_the_codes_or_that_there_are_none():
    x = uniform(40)
    near, far = (np.where(x[:, 0] > 0.8, code, gentle(x)) for code in (-1, 1e6))
    stated = BandRegressor(failed=[-1], limits=(0, None), **SPLIT, **QUICK).fit(x, near).result_
    assert stated.getInputSample().getSize() == np.sum(near != -1) and "failed=" not in repr(stated)
    assert coverage(fit(x, far, failed=(), **SPLIT, **QUICK), x, far) == 1
    assert fit(x, -far, limits=(-1e6, None), **SPLIT, **QUICK).getInputSample().getSize() == 40
    for wrong in ("-1", [None], True):
        with pytest.raises(ValueError, match="failed= takes"):
            uqbands.BandAlgorithm(x, near, failed=wrong)


def test_a_code_in_a_field_and_one_that_comes_again_in_a_study():
    x, times = uniform(30), np.linspace(0, 1, 8)
    curves = gentle(x)[:, None] * times
    curves[[3, 7], 5:] = -9999
    algorithm = uqbands.FieldBandAlgorithm(x, curves, times, calibration=uqbands.CVPlus(3))
    algorithm.run()
    assert "taken to have crashed" in repr(algorithm.getResult()) and algorithm.getResult().getGuarantee().runs == 28
    study = uqbands.Enrichment(x, gentle(x), **QUICK)
    for point in uniform(2, 5):
        study.addRuns([point], [-9999])
    assert study.getRuns().state.tolist()[-2:] == ["crashed"] * 2 and study.getResult().getInputSample().getSize() == 30


def test_crashes_by_chance_earn_no_region_and_a_real_one_does():
    scores, regions = [], 0
    for seed in range(6):
        x, new = uniform(100, seed, 30), uniform(500, 99, 30)
        crashed = np.random.default_rng([seed, 1]).uniform(size=100) < 0.06
        chance = (model := CrashModel.earned(x, crashed, np.arange(100), seed)).chance(new)
        scores.append(np.mean((chance - 0.06) ** 2))  # the Brier score's excess over the true chance's
        regions += model.has_region
    assert regions <= 1 and max(scores) < 0.1 * 0.06 * 0.94
    model = CrashModel.earned(x, x[:, 0] > 0.7, np.arange(100), 0)
    assert np.mean((model.chance(new) > 0.5) == (new[:, 0] > 0.7)) > 0.9


@pytest.mark.parametrize("seed", [3, 5, 8])
def test_a_corner_behind_the_crashed_runs_is_not_called_safe(seed):
    x = uniform(50, seed)
    model = CrashModel.earned(x, x.sum(axis=1) > 1.4, np.arange(50), 0)
    assert model.chance(np.array([[0.9, 0.9], [1.0, 1.0], [0.97, 0.85]])).min() > 0.5


def test_figures_say_what_they_do_with_a_crash_region_and_allow_for_it():
    x = uniform(80)
    result = fit(x, np.where(x[:, 0] > 0.6, np.nan, x.sum(axis=1)), drop_failed=True, **FOLDS, **QUICK)
    risk = result.computeFailureProbability(1.0, cube(2), size=5000)
    assert risk.estimate == pytest.approx(0.58, abs=0.1) and risk.bracket[0] < 0.18 and risk.bracket[1] > 0.58
    assert risk.among_successes.estimate == pytest.approx(0.3, abs=0.04) and "Among runs that succeed" in str(risk)
    quantile = result.computeOutputQuantile(0.9, cube(2), size=5000)
    low, high = quantile.among_successes.bracket
    assert quantile.estimate == np.inf and low < 1.6 - 0.12**0.5 < high

    indices = result.computeSobolIndices(cube(2), size=4096)
    among = np.array([0.36, 1]) / 1.36
    np.testing.assert_allclose(indices.among_successes, [among, among], atol=0.05)
    for interval in (indices.first_order_interval, indices.total_interval):
        assert interval.contains(among) and interval.contains([0.5, 0.5])
    assert "crashed, in a region" in repr(indices)


def coated(count, seed=0):
    generator = np.random.default_rng(seed)
    x = pd.DataFrame({"load": generator.uniform(size=count), "coating": generator.choice(["none", "zinc"], count)})
    x["thickness"] = np.where(x.coating == "zinc", generator.uniform(size=count), np.nan)
    return x, np.where(x.coating == "zinc", 2 + x.load * x.thickness, 0.5 + x.load**2)


@pytest.mark.parametrize("drop_failed", [False, True])
@pytest.mark.sweep
def test_an_input_is_inactive_where_its_category_leaves_it_empty(drop_failed, tmp_path):
    fit(*coated(60), drop_failed=drop_failed, **FOLDS).save(tmp_path / "band.uqb")
    result, (new, truth) = uqbands.load(tmp_path / "band.uqb"), coated(200, 1)
    assert coverage(result, new, truth) > coverage_floor(0.9, 60, 200)
    assert np.diff(bounds(result, new), axis=0).mean() < 0.05
    np.testing.assert_array_equal(bounds(result, new.fillna(-50.0)), bounds(result, new))
    assert not result.isOutsideDomain([[0.5, "none", 99.0]])[0] and "no effect there" in repr(result)
    assert result.getMetaModel()([0.5, 0, np.nan])[0] == pytest.approx(0.75, abs=0.01)
    assert result.getUpperBound().gradient([0.5, 0, 0.3])[2, 0] == 0
    with pytest.raises(ValueError, match="missing"):
        result.computeBounds([[0.5, "zinc", np.nan]])


def test_a_category_with_no_run_left_is_an_error():
    x, y = coated(40)
    with pytest.raises(ValueError, match="every run of the category 'none' of 'coating' failed"):
        fit(x, np.where(x.coating == "none", np.nan, y), drop_failed=True)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.slow
def test_property_a_bracket_overlaps_the_runs_own_interval(seed):
    generator = np.random.default_rng(seed)
    x = uniform(count := int(generator.integers(30, 90)), seed)
    y = gentle(x) + generator.choice([0, 0.3]) * generator.normal(size=count)
    y += generator.choice([0, 8]) * (generator.uniform(size=count) < 0.04)
    y[generator.uniform(size=count) < generator.choice([0, 0.1])] = np.nan
    result = fit(x, y, drop_failed=True, **[FOLDS, SPLIT][seed % 2], **[QUICK, {}][seed % 3 == 0])
    for threshold in np.nanquantile(y, [0.3, 0.9, 0.99]):
        risk = result.computeFailureProbability(threshold, cube(2), size=2000)
        by_the_runs = stats.binomtest(int(np.sum(~(y <= threshold))), count).proportion_ci()
        assert risk.bracket[0] <= by_the_runs.high + 1e-9 and by_the_runs.low <= risk.bracket[1] + 1e-9
        assert risk.estimate > 0 and risk.bracket[0] <= risk.estimate <= risk.bracket[1]


@pytest.mark.parametrize("is_field", [False, True])
def test_a_code_that_only_test_runs_have_confirms_nothing_until_the_user_says_what_it_is(is_field):
    def runs(x, regime=False):
        y = np.where(regime & (x[:, 0] > 0.7), 320, 300 + x[:, 0] + np.abs(x[:, 1] - 0.4))
        return x, np.column_stack([y, y]) if is_field else y

    algorithm = (uqbands.FieldBandAlgorithm if is_field else uqbands.BandAlgorithm)(*runs(uniform(60, 3)), **SPLIT)
    algorithm.run()
    verdicts = [
        uqbands.BandValidation(algorithm.getResult(), *runs(uniform(300, 4), True), failed=failed).getVerdict()
        for failed in (None, [320], ())
    ]
    assert [verdict.status for verdict in verdicts] == ["inconclusive", "holds", "contradicted"]
    assert "Y0 = 320" in verdicts[0].explanation


@pytest.mark.slow
def test_a_boundary_condition_is_no_crash_code_and_fields_that_the_mean_ignores_are_named():
    x, times = uniform(80, 6), np.linspace(0, 1, 40)
    y = 300 + (1 + x[:, :1]) * np.sin(3 * times * (1 + 0.3 * x[:, 1:])) + 3 * (abs(x[:, 1:] - 0.5) < 0.025) * times
    y[:, 0], y[:3] = 0, -9999
    algorithm = uqbands.FieldBandAlgorithm(x, y)
    algorithm.run()
    result = algorithm.getResult()
    assert "77, without 3 that failed" in repr(result) and list(result.getSuspectRuns()) == [11, 43]


@pytest.mark.parametrize("code", [1e30, -999.9])
def test_a_code_in_single_precision_is_that_code(code):
    y = gentle(x := uniform(30)).astype(np.float32)
    y[0] = code
    assert f"failed=[{code:g}]" in repr(fit(x, y, **QUICK))
    assert "29, without 1 that failed" in repr(fit(x, y, failed=[code], **QUICK))


def test_a_cell_filled_in_by_mistake_does_not_cost_a_category_its_runs():
    x = pd.DataFrame(uniform(30), columns=["load", "thick"]).assign(coat=["none", "zinc"] * 15)
    x.loc[2::2, "thick"] = np.nan
    with pytest.raises(ValueError, match="empty in most runs of the category 'none' of 'coat', but not in row 0"):
        fit(x, x.load, drop_failed=True, **QUICK)
    x.loc[0, "thick"] = np.nan
    assert uqbands.Enrichment(x, x.load, **QUICK).getRuns().thick.isna().tolist() == [True, False] * 15
