"""Bands on designs that are no random sample, and on inputs that repeat."""

from dataclasses import replace

import numpy as np
import openturns as ot
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import uqbands
from benchmarks.designs import grid, history, rounded_copies, stencils, sweep, time_steps, with_atom
from tests.helpers import QUICK, bounds, coverage, coverage_floor, fit, noisy, smooth
from uqbands.conformal.predictor import Predictor
from uqbands.sklearn import BandRegressor

NEW = np.random.default_rng(99).uniform(size=(500, 3))
NEAREST = {"mean": KNeighborsRegressor(1), "method": uqbands.ConstantWidth()}
LINEAR = {"mean": LinearRegression(), "method": uqbands.ConstantWidth()}
FOLDS = uqbands.CVPlus(5)


def bumps(x):
    return np.sin(4 * x[:, 0]) + x[:, 1] * np.exp(x[:, 2])


@pytest.fixture(scope="module")
def on_a_grid():
    return fit(grid(4, 4, 4), bumps(grid(4, 4, 4)), calibration=FOLDS, **QUICK)


def unwidened(result):
    band = result.predictor.band
    outputs = tuple(replace(output, level_errors=None) for output in band.outputs)
    return Predictor(replace(band, outputs=outputs), result.predictor.promise)


@pytest.mark.parametrize("x", [grid(3, 3, 3), grid(4, 4, 4)[5:], grid([1e-3, 0.01, 0.1, 1], 4, 4), grid(2, 2, 5)])
def test_a_grid_is_covered_between_its_levels_with_no_proof_claimed(x):
    result = fit(x, bumps(x), calibration=FOLDS, **QUICK)
    assert coverage(result, NEW, bumps(NEW)) >= 0.9
    assert np.diff(bounds(result, NEW), axis=0).mean() < 2.6 * np.ptp(bumps(x))
    assert (result.getGuarantee().lost, result.getGuarantee().worst_case) == (True, 0)


def test_on_the_levels_the_band_is_the_usual_one(on_a_grid):
    x, usual = grid(4, 4, 4), unwidened(on_a_grid)
    np.testing.assert_array_equal(bounds(on_a_grid, x), usual.bounds(x)[:, :, 0])
    widths = [np.diff(bounds(on_a_grid, x + shift), axis=0).mean() for shift in (1e-5, 1e-2, 0.15)]
    assert 20 * widths[0] < widths[1] < widths[2] / 2
    lower, upper = usual.bounds(NEW)[:, :, 0]
    assert np.mean((lower <= bumps(NEW)) & (bumps(NEW) <= upper)) < 0.8  # so the widening is needed


def test_between_levels_every_view_of_the_band_agrees(on_a_grid, tmp_path):
    nested = np.array([bounds(on_a_grid, NEW, level) for level in (0.5, 0.9, 0.97)])
    assert (np.diff(nested[:, 1] - nested[:, 0], axis=0) >= 0).all()
    width = np.diff(nested[1], axis=0).mean()
    assert np.abs(np.array(on_a_grid.computeQuantiles(NEW, [0.05, 0.95])).T - nested[1]).mean() < 0.1 * width
    assert np.ptp(on_a_grid.getPredictiveDistribution(NEW[0]).getSupport()) > 0.9 * np.ptp(nested[1][:, 0])
    upper, steps = on_a_grid.getUpperBound(), 1e-5 * np.eye(3)
    slopes = np.ravel(upper(NEW[0] + steps) - upper(NEW[0] - steps)) / 2e-5
    np.testing.assert_allclose(np.ravel(upper.gradient(NEW[0])), slopes, rtol=1e-2)
    on_a_grid.save(tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(tmp_path / "band.uqb"), NEW), nested[1], rtol=1e-9)


def test_a_learner_that_takes_the_levels_for_categories_still_fits():
    x, learner = grid(3, 3, 3), make_pipeline(OneHotEncoder(), LinearRegression())
    result = fit(x, x.sum(axis=1), mean=learner, method=uqbands.ConstantWidth(), calibration=FOLDS)
    np.testing.assert_allclose(bounds(result, x), [x.sum(axis=1)] * 2, atol=1e-4)


def test_a_coarser_grids_shortfall_is_not_laid_on_the_band():
    check = uqbands.BandValidation(fit(grid(3, 3, 3), bumps(grid(3, 3, 3)), calibration=FOLDS, **QUICK))
    assert check.computeCoverage()[0] < 0.8
    assert check.getVerdict().status == "inconclusive"


def test_a_sweep_does_not_hold_even_where_it_covers():
    check = uqbands.BandValidation(fit(sweep(3, 7), np.ones(19), **NEAREST), NEW, np.ones(500))
    assert (check.computeCoverage()[0], check.getVerdict().status) == (1, "inconclusive")


def test_a_grid_is_validated_by_whole_levels_and_never_holds_without_test_runs(on_a_grid):
    verdict = uqbands.BandValidation(on_a_grid).getVerdict()
    assert not verdict
    assert "Whole levels of the grid were held out" in verdict.explanation
    assert uqbands.BandValidation(on_a_grid, NEW, bumps(NEW)).getVerdict()


@pytest.mark.parametrize(
    "make",
    [
        lambda generator: time_steps(generator, 20, 40, times="own"),
        lambda generator: rounded_copies(generator, 20),
        lambda generator: stencils(generator, 20),
    ],
    ids=["steps", "copies", "stencils"],
)
@pytest.mark.sweep
def test_groups_restore_the_coverage_that_single_rows_lose(make):
    grouped, apart = [], []
    for seed in range(8):
        x, new = make(np.random.default_rng(seed)), make(np.random.default_rng(50 + seed))
        grouped.append(coverage(fit(x, bumps(x), calibration=FOLDS, **NEAREST), new, bumps(new)))
        by_row = fit(x, bumps(x), calibration=uqbands.Split(0.1), groups=range(len(x)), level=0.8, **NEAREST)
        lower, upper = unwidened(by_row).bounds(new)[:, :, 0]
        apart.append(np.mean((lower <= bumps(new)) & (bumps(new) <= upper)))
    assert np.mean(apart) < 0.7 < coverage_floor(0.9, 20, 20, designs=8) < np.mean(grouped)


def test_the_steps_of_too_few_runs_are_an_error():
    x = time_steps(np.random.default_rng(0), 6, 8)
    with pytest.raises(ValueError, match=r"there are 6.*same X0, X1 are the steps of one run.*groups="):
        uqbands.BandAlgorithm(x, bumps(x))


def test_labels_reach_the_regressor_enrichment_validation_and_the_file(tmp_path):
    x, labels = NEW[:120], np.repeat([f"batch {number}" for number in range(30)], 4)
    regressor = BandRegressor(calibration=FOLDS, **LINEAR).fit(x, bumps(x), groups=labels)
    assert (np.ptp(regressor.result_.predictor.band.plan.folds.reshape(30, 4), axis=1) == 0).all()
    assert "of 30 unseen groups" in str(uqbands.BandValidation(regressor.result_))
    assert "of 30 unseen groups" in str(
        uqbands.BandValidation(regressor.result_, NEW[-120:], bumps(NEW[-120:]), groups=labels)
    )
    study = uqbands.Enrichment(x, bumps(x), groups=labels, **LINEAR)
    study.addRuns(NEW[-6:], bumps(NEW[-6:]), groups=list("aaabbb")).save(tmp_path / "band.uqb")
    loaded = uqbands.load(tmp_path / "band.uqb", mean=LinearRegression())
    assert (loaded.getGuarantee().runs, loaded.getGuarantee().design) == (19, "labels")
    assert loaded.predictor.design.group_count == 32


@pytest.mark.parametrize(
    ("groups", "message"), [(range(19), "each of the 20 runs"), (["a"] * 19 + [None], "missing in row 19")]
)
def test_bad_labels_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        uqbands.BandAlgorithm(*smooth(20), groups=groups)


def test_validation_holds_out_whole_runs_and_leaves_out_further_steps_of_known_ones():
    x = time_steps(np.random.default_rng(0), 20, 6)
    result = fit(x, bumps(x), calibration=FOLDS, **NEAREST)
    assert "of 20 unseen groups" in str(uqbands.BandValidation(result))
    later = x + np.array([0, 0, 0.05])
    assert "for known inputs only" in str(uqbands.BandValidation(result, later, bumps(later)))


@pytest.mark.parametrize("x", [sweep(3, 15), history(np.random.default_rng(0), "Nelder-Mead", 3, 100)])
@pytest.mark.sweep
def test_a_sweep_and_a_history_get_no_guarantee_and_never_hold(x):
    result = fit(x, bumps(x), calibration=FOLDS, **NEAREST)
    assert str(result.getGuarantee()).startswith("The guarantee is lost")
    assert not uqbands.BandValidation(result).getVerdict()
    assert (
        result.computeFailureProbability(1.0, ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 3), size=100).bound is None
    )


def jump_at_zero(x):
    return np.where(x[:, 0] == 0, 3.0, np.sin(3 * x[:, 0]))


@pytest.mark.parametrize("options", [{"calibration": FOLDS}, {"calibration": uqbands.Split()}, {"confidence": 0.95}])
@pytest.mark.sweep
def test_an_input_that_repeats_by_chance_keeps_its_weight(options):
    new, coverages = with_atom(np.random.default_rng(99), 2000), []
    for seed in range(12):
        x = with_atom(np.random.default_rng(seed), 120)
        result = fit(x, jump_at_zero(x), seed=seed, **options, **LINEAR)
        coverages.append(coverage(result, new, jump_at_zero(new)))
    assert np.mean(coverages) >= 0.9
    assert "confidence" not in options or np.sum(np.array(coverages) >= 0.9) >= 11
    assert "not proven" in str(result.getGuarantee())


@pytest.mark.parametrize("calibration", [FOLDS, uqbands.Split()])
@pytest.mark.sweep
def test_rounding_does_not_put_a_frequent_run_outside_the_bound_that_it_sets(calibration):
    new = with_atom(np.random.default_rng(99), 50)
    for seed in range(12):
        x = with_atom(np.random.default_rng(seed), 60)
        lower, upper = bounds(fit(x, jump_at_zero(x), seed=seed, calibration=calibration, **QUICK), new)[
            :, new[:, 0] == 0
        ]
        assert ((lower < 3) & (upper > 3)).all()


def test_planned_replicates_of_an_easy_point_do_not_narrow_the_band():
    x, y = noisy(30)
    zero = {"mean": ot.SymbolicFunction(["X0", "X1"], ["0"]), "method": uqbands.ConstantWidth()}
    once, often = (fit(np.vstack([x, np.full((n, 2), 0.5)]), np.r_[y, np.zeros(n)], **zero) for n in (1, 30))
    np.testing.assert_array_equal(bounds(often, x), bounds(once, x))


def test_a_verdict_sees_a_frequent_input_that_is_missed():
    x, new = with_atom(np.random.default_rng(0), 100, share=0), with_atom(np.random.default_rng(1), 400)
    result = fit(x, jump_at_zero(x), calibration=FOLDS, **LINEAR)
    assert uqbands.BandValidation(result, new, jump_at_zero(new)).getVerdict().status == "contradicted"


@pytest.mark.parametrize("decimals", [15, 4])
def test_runs_at_the_training_inputs_never_calibrate(decimals):
    (x, y), (fresh, fresh_y) = noisy(40), noisy(12, seed=1)
    again, again_y = x.round(decimals), y + 1e-3
    with pytest.raises(ValueError, match=r"there are 0.*fitted on 40 of the given runs"):
        fit(x, y, calibration=uqbands.Split(inputs=again, outputs=again_y), **NEAREST)
    mixed, clean = (
        fit(x, y, calibration=uqbands.Split(inputs=inputs, outputs=outputs), **NEAREST)
        for inputs, outputs in ((np.vstack([again, fresh]), np.r_[again_y, fresh_y]), (fresh, fresh_y))
    )
    np.testing.assert_array_equal(bounds(mixed, fresh), bounds(clean, fresh))
    assert "40 run(s) were left out" in str(mixed)
    verdict = uqbands.BandValidation(clean, again, again_y).getVerdict()
    assert not verdict
    assert "for known inputs only" in verdict.explanation
    assert "unseen" not in verdict.explanation


def test_a_process_of_known_trend_is_matched_on_its_inputs():
    x, y = smooth(20)
    trend = ot.SymbolicFunction(["X0", "X1"], ["X0"])
    process = ot.GaussianProcessRegression(x, y[:, None], ot.MaternModel([0.5, 0.5], 2.5), trend)
    process.run()
    with pytest.raises(ValueError, match="fitted on 20 of the given runs"):
        fit(x, y, mean=process.getResult())


def test_chance_repeats_may_calibrate_and_planned_ones_may_not():
    generator, trees = np.random.default_rng(0), {"mean": ExtraTreesRegressor(3), "method": uqbands.ConstantWidth()}
    x = generator.integers(12, size=(260, 2)).astype(float)
    y = x.sum(axis=1) + generator.normal(size=260)
    result = fit(x[:160], y[:160], calibration=uqbands.Split(inputs=x[160:210], outputs=y[160:210]), **trees)
    assert "left out" not in str(result) + str(uqbands.BandValidation(result, x[210:], y[210:]))
    planned = np.tile(smooth(30)[0], (3, 1))
    with pytest.raises(ValueError, match="fitted on 30 of the given runs"):
        fit(planned, y[:90], calibration=uqbands.Split(inputs=planned[:30], outputs=y[90:120]), **trees)


@pytest.mark.parametrize("output", [0, 1])
def test_no_folds_model_depends_on_its_own_replicates(output):
    x = np.tile(smooth(15)[0], (2, 1))
    y = np.column_stack([noisy(30)[1], np.tile(smooth(15)[1], 2)])  # the second output only repeats itself
    wild = y + 1e10 * np.outer(np.arange(30) == 7, np.arange(2) == output)
    before, after = (fit(x, outputs, calibration=uqbands.CVPlus(3), **QUICK).predictor.band for outputs in (y, wild))
    fold = before.plan.folds[7]
    for one, other in zip(before.outputs, after.outputs, strict=True):
        np.testing.assert_array_equal(
            one.models[fold].intervals(x + 0.01).table(), other.models[fold].intervals(x + 0.01).table()
        )


def test_an_output_that_only_repeats_itself_is_fitted_once_beside_a_noisy_one():
    x, y = smooth(15)
    both = fit(np.tile(x, (2, 1)), np.column_stack([np.tile(y, 2), noisy(30)[1]]), calibration=FOLDS, **QUICK)
    np.testing.assert_allclose(bounds(both, x + 0.01)[:, :, 0], bounds(fit(x, y, calibration=FOLDS, **QUICK), x + 0.01))
