"""Statements that were once false (rows 66 to 73 of the awkward inputs)."""

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import uqbands
from tests.helpers import QUICK, around_zero, bounds, coverage, coverage_floor, cube, fit
from uqbands.means.gp.process import PLAIN


def steps(parameters, times):
    x = np.column_stack([np.repeat(parameters, len(times), axis=0), np.tile(times, len(parameters))])
    return x, np.sin(9 * x[:, 0] * x[:, 1]) + np.cos(11 * x[:, 1]) + 0.3 * x[:, 2]


PARAMETERS, TIMES = np.random.default_rng(0).uniform(size=(24, 2)), np.linspace(0, 1, 4)


@pytest.mark.parametrize("groups", [None, np.repeat(np.arange(24), 4)], ids=["found", "given"])
def test_a_coarse_run_at_other_times_is_held_out_with_its_run(groups):
    coarse = uqbands.MultiFidelity(*steps(PARAMETERS, TIMES[:3] + 0.1), process=PLAIN)
    options = {"method": uqbands.GPScaled(), "calibration": uqbands.Split(0.5), "groups": groups}
    result = fit(*steps(PARAMETERS, TIMES), mean=coarse, **options)
    assert coverage(result, *steps(np.random.default_rng(1).uniform(size=(200, 2)), TIMES)) > coverage_floor(
        0.9, 12, 200
    )
    assert "coarse runs were placed" in str(result.getGuarantee())

    band = result.predictor.band
    seen = np.isin(coarse.X_coarse[:, 0], band.design.x[band.plan.calibrating, 0])
    spoiled = uqbands.MultiFidelity(coarse.X_coarse, coarse.Y_coarse + 5 * seen * coarse.X_coarse[:, 1], PLAIN)
    other = fit(*steps(PARAMETERS, TIMES), mean=spoiled, **options)
    np.testing.assert_array_equal(band.outputs[0].scores, other.predictor.band.outputs[0].scores)


def test_a_fitted_mean_that_saw_a_run_at_other_times_is_not_calibrated_on_it():
    mean = KNeighborsRegressor(1).fit(*steps(PARAMETERS[:12], TIMES[:3] + 0.1))
    options = {"mean": mean, "method": uqbands.ConstantWidth()}
    result = fit(*steps(PARAMETERS, TIMES), **options)
    assert result.getGuarantee().runs == 12 and "saw no other run of these groups" in str(result.getGuarantee())
    with pytest.raises(ValueError, match="fitted on 48 of the given runs"):
        fit(*steps(PARAMETERS[:12], TIMES), **options)
    one_time_each = np.column_stack([PARAMETERS, np.random.default_rng(2).uniform(size=24)])
    assert fit(one_time_each, np.arange(24.0), **options).getGuarantee().runs == 12


@pytest.mark.parametrize(("scale", "inputs"), [(1, 2), (0.3, 4), (1, 12)])
def test_a_nested_coarse_design_is_found_though_it_was_rounded(scale, inputs):
    coarse = scale * np.random.default_rng(0).uniform(size=(90, inputs))
    for fine, nested in ((coarse[:15], 15), (scale * np.random.default_rng(1).uniform(size=(15, inputs)), 0)):
        mean = uqbands.MultiFidelity(coarse.round(2), coarse.sum(axis=1))
        found = uqbands.BandAlgorithm(fine, fine.sum(axis=1), mean=mean)._recipe.means[0].nested
        assert found[:nested].all() and found.sum() <= nested + 1


@pytest.mark.parametrize("runs", [30, 90])
@pytest.mark.slow
def test_runs_off_a_limit_are_covered_at_the_level(runs):
    generator, held = np.random.default_rng(0), []
    for _ in range(300):
        x = generator.uniform(size=runs)
        result = around_zero(np.where(x < 0.2, np.abs(generator.normal(size=runs)), 0.0), x, limits=(0, None))
        held.append(2 * ot.Normal().computeCDF(float(bounds(result, [0.5])[1, 0])) - 1)
    assert np.mean(held) > 0.9 - 2 * np.std(held) / np.sqrt(len(held))
    assert ("aimed at but not proven" in str(result.getGuarantee())) == (np.sum(x < 0.2) < 9)


@pytest.mark.parametrize("options", [{"by": 1}, {}, {"confidence": 0.6}], ids=str)
@pytest.mark.sweep
def test_simultaneous_bands_nest_where_their_rule_changes(options):
    for seed in range(10):
        generator = np.random.default_rng(seed)
        x = np.column_stack([generator.uniform(size=60), np.arange(60) % 2])
        y, given = generator.standard_t(2, (60, 4)), options | {"simultaneous": True, "categorical": [1]}
        result = (
            fit(x, y, calibration=uqbands.Split(0.8), **QUICK, **given)
            if "confidence" in given
            else around_zero(y, x, **given)
        )
        upper = np.array([bounds(result, [[0.5, 0], [0.5, 1]], level)[1] for level in np.arange(70, 97) / 100])
        assert (np.diff(upper, axis=0) >= 0).all()


def test_sobol_intervals_allow_for_long_tails_beyond_the_runs():
    law, parts = ot.JointDistribution([ot.LogNormal(0, 1), ot.LogNormal(0, 0.7)]), np.expm1([1, 0.49]) / np.expm1(1.49)
    for seed in range(4):
        x = np.exp(np.random.default_rng(seed).normal(size=(60, 2)) * [1, 0.7])
        indices = fit(x, x.prod(axis=1), calibration=uqbands.CVPlus(4)).computeSobolIndices(law)
        assert indices.first_order_interval.contains(parts) and indices.total_interval.contains(1 - parts[::-1])
    assert "that it adds there counts as error" in repr(indices)


def fit_field(x, y, *mesh):
    algorithm = uqbands.FieldBandAlgorithm(x, y, *mesh, calibration=uqbands.CVPlus(2))
    algorithm.run()
    return algorithm.getResult()


def test_an_integral_above_one_dimension_needs_the_cells():
    vertices = np.array([[0, 0], [2, 0], [2, 1], [1, 1], [1, 2], [0, 2.0]])
    x = np.random.default_rng(0).uniform(size=(12, 1))
    with pytest.raises(ValueError, match="needs the mesh's cells"):
        fit_field(x, x + np.zeros(6), vertices).computeIntegral([[0.5]])
    plate = ot.Mesh(vertices, [[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 4, 5]])
    assert fit_field(x, x + np.zeros(6), plate).computeIntegral([[0.5]])[0, 1] == pytest.approx(1.5, rel=1e-3)


def test_fields_on_different_meshes_are_never_mixed():
    x = np.random.default_rng(0).uniform(size=(12, 1))
    square, wider = (ot.IntervalMesher([1, 1]).build(ot.Interval([0, 0], [side, 1])) for side in (1, 1.1))
    fields = [ot.Field(square, point + np.zeros((4, 1))) for point in x]
    odd = [*fields[:-1], ot.Field(wider, fields[-1].getValues())]
    for refused in (lambda: fit_field(x, odd), lambda: uqbands.BandValidation(fit_field(x, fields), x / 2, odd)):
        with pytest.raises(ValueError, match=r"different meshes: that of run\(s\) 11 "):
            refused()


def test_train_only_flags_are_flags():
    x = pd.DataFrame(np.random.default_rng(0).uniform(size=(40, 2)), columns=["a", "b"])
    flags = np.arange(40) >= 30
    for given in (flags, [0] * 30 + [1] * 10, 1.0 * flags, pd.Series(flags), range(30, 40)):
        np.testing.assert_array_equal(uqbands.BandAlgorithm(x, x.a, train_only=given).design.adaptive, flags)
    for wrong, message in ((pd.Series(flags)[::-1], "different orders"), ([0] * 30 + [1] * 9, "40 booleans")):
        with pytest.raises(ValueError, match=message):
            uqbands.BandAlgorithm(x, x.a, train_only=wrong)


def test_sixty_runs_give_wilks_bound_under_a_split():
    x = np.random.default_rng(0).uniform(size=(60, 2))
    found = fit(x, x.sum(axis=1), calibration=uqbands.Split(), **QUICK).computeOutputQuantile(0.95, cube(2), size=5000)
    assert found.bound == found.runs_only_bound == x.sum(axis=1).max()


def test_influences_follow_the_inputs_law_and_not_the_proposals():
    generator = np.random.default_rng(0)
    study = uqbands.Enrichment(x := generator.uniform(size=(40, 2)), x @ [1, 1.2], **QUICK)
    far = generator.uniform(size=(20, 2)) * [6, 1]
    figures = uqbands.BandValidation(study.addRuns(far, far @ [1, 1.2]), x / 2, x / 2 @ [1, 1.2]).getFigures()
    assert figures["outputs"][0]["influence"]["X0"] == pytest.approx(1 / 2.44, abs=0.12)


def test_row_order_alone_says_how_to_restore_the_guarantee():
    x = np.random.default_rng(0).uniform(size=(80, 3))
    y = ((x - 0.5) ** 2).sum(axis=1)
    x, y, options = x[np.argsort(-y)], np.sort(y)[::-1], {"calibration": uqbands.Split(), **QUICK}
    sorted_rows = fit(x, y, **options).getGuarantee()
    assert sorted_rows.design == "history" and 'shuffle its rows or give design="random"' in str(sorted_rows)
    declared = fit(x, y, design="random", **options).getGuarantee()
    assert not declared.lost and "as was declared" in str(declared)
    for design in ("adaptive", "grid"):
        guarantee = fit(x[::-1][np.argsort(x[:, 0])], y, design=design, **options).getGuarantee()
        assert guarantee.lost and guarantee.design == design
    with pytest.raises(ValueError, match="design must be one of"):
        fit(x, y, design="latin")


def test_a_run_seen_once_at_another_time_is_known_to_a_fitted_mean():
    generator = np.random.default_rng(0)
    x, seen = (np.column_stack([PARAMETERS, generator.uniform(size=24)]) for _ in range(2))
    mean = KNeighborsRegressor(1).fit(seen, seen[:, 0])
    with pytest.raises(ValueError, match="fitted on 24 of the given runs"):
        fit(x, x[:, 0], mean=mean, method=uqbands.ConstantWidth())
    # Centred Latin hypercubes share every value, and no run.
    x, seen = (generator.permuted(np.tile(np.arange(24) + 0.5, (3, 1)), axis=1).T / 24 for _ in range(2))
    mean = KNeighborsRegressor(1).fit(seen, seen[:, 0])
    assert fit(x, x[:, 0], mean=mean, method=uqbands.ConstantWidth()).getGuarantee().runs == 24


@pytest.mark.filterwarnings("ignore::uqbands.SuspectRunsWarning")
@pytest.mark.parametrize("seed", range(4))
def test_an_output_that_is_mostly_on_its_limit(seed):
    x = np.random.default_rng(seed).uniform(size=(80, 2))
    y = np.maximum(x.sum(axis=1) + 0.1 * np.sin(9 * x[:, 0]) - 1.5, 0)
    result = fit(x, y, limits=(0, None), calibration=uqbands.Split(0.4))
    found = result.computeFailureProbability(0, cube(2), size=5000)
    assert found.estimate == pytest.approx(0.14, abs=0.07) and found.bound > 0.14
    assert "little use" not in repr(result)


def test_random_runs_of_a_step_are_a_random_sample_and_figures_keep_their_digits():
    x = np.random.default_rng(0).uniform(size=(80, 2))
    result = fit(x, 101325.0 + (x[:, 0] > 0.8), calibration=uqbands.CVPlus(5))
    found = result.computeFailureProbability(101325.25, cube(2), size=5000)
    assert found.bound > 0.2 and "P(Y0 > 101325.25)" in repr(found)
    quantile = fit(x, 101325 + x[:, 0], **QUICK).computeOutputQuantile(0.9, cube(2), size=5000)
    assert float(repr(quantile).split()[6]) == pytest.approx(101325.9, abs=0.02)
