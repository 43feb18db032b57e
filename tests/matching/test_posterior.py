"""A posterior against known laws and brute force, and its guarantee against simulated truths."""

from itertools import product

import numpy as np
import openturns as ot
import pandas as pd
import pytest
from scipy import stats

import uqbands
from tests.helpers import QUICK, coverage_floor, every_method, fit, method_name, quick_mean
from tests.matching.simulators import (
    MATRIX,
    cooling,
    curve_band,
    ends,
    linear_band,
    linear_posterior,
    named_cube,
    predicted,
    rough,
    sag,
    spring_band,
    uniform_runs,
)
from uqbands.studies.matching.calibration import Match

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.MisfitWarning")
CORRELATED = 0.1**2 * (0.3 * np.eye(4) + 0.7)


def rematched(posterior, measured):
    return Match(posterior.match.setting, np.asarray(measured, float), posterior.level)


def test_a_linear_simulator_gives_the_normal_posterior():
    measured = np.array([0.8, -0.5]) @ MATRIX + [0.05, 0.1, 0.02, 0.09]
    posterior = linear_band().computePosterior(ot.Normal(2), measured, ot.CovarianceMatrix(CORRELATED))
    mean, covariance = linear_posterior(measured, CORRELATED)
    stds, sample = np.sqrt(covariance.diagonal()), np.array(posterior.getSample(5000))
    np.testing.assert_allclose(posterior.best, mean, atol=0.02 * stds.min())
    np.testing.assert_allclose((ends(posterior) - mean) / stds, [[-1.645] * 2, [1.645] * 2], rtol=0.12)
    np.testing.assert_allclose(sample.mean(axis=0), mean, atol=0.1 * stds.min())
    np.testing.assert_allclose(np.cov(sample.T), covariance, atol=0.25 * covariance.max())
    exact = stats.multivariate_normal(mean, covariance).rvs(4000, np.random.default_rng(0))
    assert posterior.contains(exact).mean() == pytest.approx(0.9, abs=0.04)
    area = np.pi * stats.chi2(2).ppf(0.9) * np.sqrt(np.linalg.det(covariance))
    assert posterior.size == pytest.approx(area * stats.norm.pdf(mean).prod(), rel=0.25)
    assert posterior.worst_case == 0.9 and "This is exact" in repr(posterior) and not posterior.undetermined
    assert posterior.getDiagnostics()["converged"] and len(posterior.getDiagnostics()["modes"]) == 1


def test_an_output_that_was_not_measured_is_predicted_with_the_normal_bounds():
    posterior = linear_band().computePosterior(
        ot.Normal(2), {"R": -0.9, "p": 0.7, "q": np.nan}, {"p": 0.1, "r": 0.3, "q": 1}
    )
    mean, covariance = linear_posterior([0.7, -0.9], np.diag([0.1, 0.3]) ** 2, [0, 2])
    (best, *sides), stds = predicted(posterior), np.sqrt(np.diag(MATRIX.T @ covariance @ MATRIX))
    np.testing.assert_allclose(best, mean @ MATRIX, atol=0.01)
    np.testing.assert_allclose((sides - best) / stds, [[-1.645] * 4, [1.645] * 4], rtol=0.12)


def test_a_stated_tolerance_is_not_averaged_away_by_repeats_and_is_in_the_predictions():
    posterior = linear_band().computePosterior(ot.Normal(2), {"p": [0.7] * 50}, 0.1, tolerance={"p": 0.5, "s": 2.0})
    mean, covariance = linear_posterior([0.7], np.array([[0.5**2 + 0.1**2 / 50]]), [0])
    # So broad a posterior is read from 96 draws, whose quantiles are rough.
    np.testing.assert_allclose(np.ptp(ends(posterior), axis=0), 3.29 * np.sqrt(covariance.diagonal()), rtol=0.2)
    np.testing.assert_allclose(posterior.best, mean, atol=0.03)
    # The system's p is known from its repeats, however wrong the simulator is. Its s is not.
    widths = np.ptp(predicted(posterior), axis=0)[[0, 3]]
    stds = 0.1 / np.sqrt(50), np.sqrt(4 + MATRIX[:, 3] @ covariance @ MATRIX[:, 3])
    np.testing.assert_allclose(widths, 3.29 * np.array(stds), rtol=0.15)
    assert "No run can check that" in repr(posterior)


@pytest.mark.parametrize("calibration", [uqbands.Split(0.5), uqbands.CVPlus(3)], ids=["split", "cv+"])
@pytest.mark.slow
def test_a_rough_surrogates_answers_hold_the_truth_where_its_mean_alone_does_not(calibration):
    found, generator, designs, truths = [], np.random.default_rng(1), 6, 12
    for design in range(designs):
        x = generator.uniform(size=(30, 2))
        result = fit(x, rough(x), calibration=calibration, **QUICK)
        first = result.computePosterior(named_cube("X0", "X1"), [1, 1, 1], 0.004, seed=design)
        for truth in generator.uniform(size=(truths, 1, 2)):
            match = rematched(first, rough(truth)[0] + 0.004 * generator.normal(size=3))
            naive = np.sum((np.array(result.getMetaModel()(truth)) - match.measured) ** 2) / 0.004**2 < stats.chi2(
                3
            ).ppf(0.9)
            inside = (match.intervals[0] <= truth[0]) & (truth[0] <= match.intervals[1])
            found.append([naive, match.is_consistent, match.contains(stats.norm.ppf(truth))[0], *inside])
    naive, *held = np.mean(found, axis=0)
    assert naive < 0.4 and min(held) >= coverage_floor(0.9, 15, truths, designs)


def test_a_rehearsal_is_the_held_out_run_itself_under_a_model_that_never_saw_it():
    x = uniform_runs(30, "a", "b").to_numpy()
    y = rough(x)
    posterior = fit(x, y, calibration=uqbands.CVPlus(3), **QUICK).computePosterior(None, y[0], 1e-7)
    fold = posterior.match.setting.folds[0]
    np.testing.assert_allclose(fold.measured, y[fold.runs], atol=1e-6)
    y[fold.runs] = np.random.default_rng(0).permutation(y[np.unique(fold.runs)]).repeat(len(fold.runs) // 10, axis=0)
    other = fit(x, y, calibration=uqbands.CVPlus(3), **QUICK).computePosterior(None, y[0], 1e-7).match.setting.folds[0]
    u = np.random.default_rng(0).normal(size=(20, 2))
    np.testing.assert_array_equal(other.likelihood.losses_at(u, y[0]), fold.likelihood.losses_at(u, y[0]))


def test_two_modes_get_their_weights_and_an_idle_input_is_named():
    x = uniform_runs(50, "side", "idle", "other")
    y = pd.DataFrame({"square": (x.side - 0.5) ** 2, "sum": x.other + (x.side - 0.5) ** 2})
    result = fit(x, y, mean=uqbands.GaussianProcess("gaussian", "constant", False), calibration=uqbands.CVPlus(3))
    prior = ot.JointDistribution([ot.Beta(3, 1, 0, 1), ot.Uniform(0, 1), ot.Uniform(0, 1)])
    posterior = result.computePosterior(prior, {"square": 0.0625, "sum": 0.5}, 0.003)
    modes = posterior.getDiagnostics()["modes"]
    np.testing.assert_allclose([mode["inputs"]["side"] for mode in modes], [0.75, 0.25], atol=0.005)
    np.testing.assert_allclose([mode["share"] for mode in modes], [0.9, 0.1], atol=0.03)  # the prior's densities
    points = [[0.25, 0.01, 0.4375], [0.75, 0.99, 0.4375], [0.5, 0.5, 0.4375], [0.75, 1.1, 0.4375]]
    assert posterior.contains(points).tolist() == [True, True, False, False]
    even = result.computePosterior(None, {"square": 0.0625, "sum": 0.5}, 0.003)
    assert posterior.undetermined == ("idle",) and ends(even)[0, 0] < 0.25 < 0.75 < ends(even)[1, 0]
    assert posterior.worst_case == 0 and "do not pass for a random sample of this prior" in repr(posterior)


def test_runs_that_are_not_random_but_follow_each_marginal_stand_for_the_truth():
    # Each run is about as far out in one input as in the others, which no random sample is.
    generator = np.random.default_rng(0)
    signs = np.resize(list(product([-1, 1], repeat=4)), (64, 4))
    x = 0.5 + signs * (np.arange(64)[:, None] + generator.uniform(size=(64, 4))) / 128
    result = fit(x, rough(x[:, :2]), calibration=uqbands.Split(0.5), **QUICK)
    posterior = result.computePosterior(named_cube(*"abcd"), rough([[0.3, 0.6]]), 0.05)
    (fold,) = posterior.match.setting.folds
    np.testing.assert_allclose(stats.norm.cdf(fold.truths), x[fold.runs], atol=1e-6)
    assert posterior.worst_case == 0 and "The runs stand for the truth" in repr(posterior)


def test_an_input_that_only_the_surrogates_error_hides_is_told_from_an_idle_one():
    x = uniform_runs(40, "hidden", "idle")
    y = x.hidden + np.random.default_rng(0).normal(size=40)
    result = fit(x, y, mean=ot.SymbolicFunction(["hidden", "idle"], ["hidden"]), calibration=uqbands.Split(0.5))
    posterior = result.computePosterior(named_cube("hidden", "idle"), [0.5], 0.001)
    assert posterior.undetermined == ("hidden", "idle") and "For hidden, the cause may be" in repr(posterior)


@pytest.mark.slow
def test_predictions_at_a_new_condition_hold_the_truth():
    loads, generator, held = np.array([0.2, 0.5, 0.7]), np.random.default_rng(0), []
    first = spring_band().computePosterior(named_cube("stiffness", "softening"), [0.2, 0.5, 0.7], 0.01, loads)
    for truth in generator.uniform(size=(40, 2)):
        true = sag(np.column_stack([np.tile(truth, (4, 1)), [*loads, 0.9]]))
        posterior = uqbands.Posterior(
            rematched(first, true[:3] + 0.01 * generator.normal(size=3)), first.provenance, first.units
        )
        _, lower, upper = predicted(posterior, [0.9])[:, 0]
        held.append([posterior.contains(truth)[0], lower <= true[3] <= upper, upper - lower])
    assert np.mean(held, axis=0)[:2].min() >= 0.8 and np.median(held, axis=0)[2] < 0.3
    assert first.worst_case == 0 and "No run was made at all the conditions" in repr(first)
    with pytest.warns(uqbands.ExtrapolationWarning, match="load = 3"):
        first.predict({"load": 3})


def test_the_errors_of_neighbouring_nodes_and_conditions_are_taken_to_be_correlated():
    setting = curve_band().computePosterior(None, cooling([[0.4, 0.6]])[0], 0.01).match.setting
    u, surrogate = np.random.default_rng(0).normal(size=(300, 2)), setting.folds[0].likelihood.surrogate
    actual = np.corrcoef(stats.rankdata(cooling(setting.law.physical(u)) - surrogate.means(u), axis=0).T)
    assumed = surrogate.correlation(surrogate, u)
    assert (
        assumed.diagonal(1).mean() > 0.6 and np.abs(assumed - actual).mean() < np.abs(np.eye(13) - actual).mean() / 1.5
    )
    setting = (
        spring_band()
        .computePosterior(None, {"sag": [0.3, 0.3, 0.3, 0.9], "load": [0.4, 0.4, 0.42, 0.95]}, 0.1)
        .match.setting
    )
    same, near, far = (surrogate := setting.folds[0].likelihood.surrogate).correlation(surrogate, u)[0, 1:]
    assert same == pytest.approx(1) and near > 0.7 > far


@pytest.mark.slow
def test_measurements_that_nothing_reproduces_lead_the_text_and_a_learned_tolerance_absorbs_them():
    sound = np.array([0.8, -0.5]) @ MATRIX
    off = sound + 0.05 * 7 * np.linalg.svd(MATRIX)[2][-1]  # no inputs move the outputs that way
    with pytest.warns(uqbands.MisfitWarning, match="No inputs reproduce"):
        posterior = linear_band().computePosterior(ot.Normal(2), off, 0.05)
    assert not posterior.is_consistent and repr(posterior).startswith("No inputs reproduce")
    assert posterior.p_value == pytest.approx(1 / 201) and rematched(posterior, sound).is_consistent
    # Four measurements and two unknowns leave a sound χ² two degrees of freedom.
    middling = sound + 0.05 * 2.2 * np.linalg.svd(MATRIX)[2][-1]
    assert rematched(posterior, middling).p_value == pytest.approx(stats.chi2(2).sf(2.2**2), abs=0.04)
    learned = linear_band().computePosterior(ot.Normal(2), off, 0.05, tolerance="learn")
    assert learned.is_consistent and learned.worst_case == 0 and 0.15 < learned.tolerance["p"] < 0.8
    assert "The tolerance was learned" in repr(learned)


def test_no_tolerance_is_learned_from_the_runs_that_calibrate_it():
    x, options = uniform_runs(30, "a", "b").to_numpy(), {"calibration": uqbands.CVPlus(3), **QUICK}

    def by_fold(y):
        posterior = fit(x, y, **options).computePosterior(named_cube("a", "b"), [3, 0, 1], 0.05, tolerance="learn")
        folds = posterior.match.setting.folds
        return folds[1].runs, [fold.likelihood.measurements.tolerances for fold in folds]

    runs, before = by_fold(y := rough(x))
    y[runs] *= 1.5
    after = by_fold(y)[1]
    assert np.array_equal(before[1], after[1]) and (before[0] != after[0]).all()


def test_the_answer_does_not_depend_on_the_units():
    x, factors, offsets = uniform_runs(30, "a", "b").to_numpy(), np.array([1e-9, 0.02]), np.array([0, 293.15])
    sizes, options = np.array([1e11, 1, 1e-12]), {"calibration": uqbands.CVPlus(3), **QUICK}
    plain = fit(x, rough(x), **options).computePosterior(named_cube("a", "b"), rough([[0.3, 0.6]]), 0.05)
    scaled = fit(offsets + factors * x, rough(x) * sizes, **options)
    prior = ot.JointDistribution(list(map(ot.Uniform, offsets, offsets + factors, strict=True)))
    awkward = scaled.computePosterior(prior, rough([[0.3, 0.6]]) * sizes, 0.05 * sizes)
    np.testing.assert_allclose((ends(awkward) - offsets) / factors, ends(plain), atol=0.01)
    points = np.random.default_rng(0).uniform(size=(400, 2))
    assert (
        (awkward.contains(offsets + factors * points) != plain.contains(points)).sum()
        <= 1
        < plain.contains(points).sum()
    )


def test_a_category_may_be_unknown_or_known(tmp_path):
    x = uniform_runs(45, "size").assign(metal=np.resize(["steel", "zinc", "brass"], 45))
    y = pd.DataFrame({"mass": x["size"] * x.metal.map({"steel": 8, "zinc": 7, "brass": 2}), "length": x["size"]})
    result = fit(x, y, calibration=uqbands.CVPlus(3), **QUICK)
    (tmp_path / "laws.toml").write_text(
        'inputs.metal = { law = "categories", values = ["steel", "zinc", "brass"] }\n'
        'inputs.size = { law = "uniform", low = 0, high = 1, unit = "m" }'
    )
    laws = uqbands.Laws(tmp_path / "laws.toml")
    unknown = result.computePosterior(laws, {"mass": 4.2, "length": 0.6}, 0.01)
    assert unknown.contains({"size": [0.6, 0.6, 0.525], "metal": ["zinc", "steel", "steel"]}).tolist() == [
        True,
        False,
        False,
    ]
    assert set(result.decode(unknown.getSample(200)).metal) == {"zinc"} and "zinc" in repr(unknown)
    known = result.computePosterior(laws, {"mass": 4.2, "metal": "steel"}, 0.05)
    assert known.names == ("size",) and known.best[0] == pytest.approx(0.525, abs=0.01)
    assert predicted(known, {"metal": "brass"})[0, 0] == pytest.approx(1.05, abs=0.05)


@pytest.mark.parametrize("method", every_method(), ids=method_name)
def test_every_method_gives_a_region_around_the_truth(method):
    x = uniform_runs(80, "a").to_numpy()
    result = fit(x, np.hstack([x, x**2]), method=method, mean=quick_mean(method), calibration=uqbands.Split(0.4))
    posterior = result.computePosterior(named_cube("a"), [0.5, 0.25], 0.02)
    assert posterior.contains([0.5])[0] and posterior.worst_case == 0.9
    assert getattr(method, "stand_alone", False) or not posterior.contains([0.02])[0]  # ten epochs learn nothing


def test_noisy_runs_crashes_limits_and_a_fixed_input_go_together():
    x, generator = uniform_runs(50, "a", "b"), np.random.default_rng(0)
    y = pd.DataFrame({"p": np.maximum(x.a - 0.2 + 0.01 * generator.normal(size=50), 0), "q": x.a + x.b})
    y[x.b > 0.9] = np.nan
    options = {"limits": {"p": (0, None)}, "drop_failed": True, "calibration": uqbands.CVPlus(3), **QUICK}
    result = fit(x, y, standard_errors=np.tile([0.01, 0], (50, 1)), **options)
    posterior = result.computePosterior(ot.JointDistribution([ot.Uniform(0, 1), ot.Dirac(0.5)]), {"p": 0.0}, 0.01)
    assert posterior.contains([[0.1, 0.5], [0.1, 0.6], [0.4, 0.5]]).tolist() == [True, False, False]
    assert (
        predicted(posterior)[1, 0] == 0
        and "The runs are noisy" in repr(posterior)
        and "failed run(s)" in repr(posterior)
    )


def test_the_report_and_the_plots_keep_names_as_text(tmp_path):
    x = uniform_runs(30, "<b>a</b>", "$b$").to_numpy()
    y = pd.DataFrame(rough(x), columns=["<script>", "q", "r"])
    result = fit(pd.DataFrame(x, columns=["<b>a</b>", "$b$"]), y, calibration=uqbands.CVPlus(3), **QUICK)
    posterior = result.computePosterior(None, y.iloc[3], 0.05)
    posterior.writeReport(tmp_path / "match.html")
    page, figures = (tmp_path / "match.html").read_text(), posterior.getFigures()
    assert "&lt;script&gt;" in page and "<script>" not in page and "<b>" not in page + posterior._repr_html_()
    np.testing.assert_array_equal([row["interval"] for row in figures["inputs"]], ends(posterior).T)
    assert [row["value"] for row in figures["measurements"]] == y.iloc[3].tolist() and figures["headline"] in page
    assert posterior.drawPairs().getGraph(1, 0).getXTitle() == "<b>a</b>"
    residuals = np.array(posterior.drawFit().getDrawables()[-1].getData())[:, 1]
    np.testing.assert_allclose(residuals, [row["residual"] for row in figures["measurements"]])


def test_an_exact_fit_at_the_priors_end_is_no_misfit_and_a_narrow_input_has_its_true_share():
    posterior = linear_band().computePosterior(ot.Normal(2), {"p": 2.6 * 1.3, "q": -2.6 * 0.5}, 0.001)
    assert posterior.is_consistent and "at the far end of its prior" in repr(posterior)
    central = linear_band().computePosterior(ot.Normal(2), {"p": 0.0, "q": 0.0}, 0.01)
    stds = np.sqrt(linear_posterior([0, 0], 1e-4 * np.eye(2), [0, 1])[1].diagonal())
    shares = [row["prior_left"] for row in central.getFigures()["inputs"]]
    np.testing.assert_allclose(shares, 3.29 * stds * stats.norm.pdf(0) / 0.9, rtol=0.2)


def test_errors_from_five_repeats_give_students_interval():
    repeats = 0.7 + np.array([-0.1, 0.05, 0.0, 0.12, -0.07])
    prior = ot.JointDistribution([ot.Normal(), ot.Dirac(0.0)])
    posterior = linear_band().computePosterior(prior, {"p": repeats}, None)
    # Student's quantile is 2.13, and the normal one 1.64. Four hundred rehearsals find it within 0.13 or so.
    assert np.ptp(ends(posterior)[:, 0]) / 2 / stats.sem(repeats) == pytest.approx(2.15, abs=0.35)


def test_precise_measurements_between_a_curves_nodes_still_hold_the_truth():
    times, generator = np.arange(0.125, 3, 0.5), np.random.default_rng(0)
    first = curve_band().computePosterior(None, {"t": times, "heat": cooling([[0.5, 0.5]], times)[0]}, 1e-5)
    truths = generator.uniform(0.05, 0.95, size=(30, 1, 2))
    matches = (rematched(first, cooling(truth, times)[0]) for truth in truths)
    held = [match.contains(match.setting.law.standard(truth))[0] for match, truth in zip(matches, truths, strict=True)]
    assert np.mean(held) >= 0.8 and first.worst_case == 0 and "between the curve's nodes" in repr(first)
    probes, design = first.match.setting.measurements.probes, first.match.setting.band.design
    missed = cooling(design.x, times) - [np.interp(times, design.response.mesh.vertices[:, 0], y) for y in design.y]
    np.testing.assert_allclose(probes.interpolation_errors(design, np.arange(30)), missed, rtol=0.05)


def test_a_small_constant_output_shows_a_misfit():
    x = uniform_runs(20, "a")
    result = fit(x, x.assign(leak=2e-6).rename(columns={"a": "p"}), calibration=uqbands.CVPlus(2), **QUICK)
    posterior = result.computePosterior(None, {"p": 0.5, "leak": 3e-6}, {"p": 0.01, "leak": 2e-8})
    assert not posterior.is_consistent and posterior.best[0] == pytest.approx(0.5, abs=0.01)
    np.testing.assert_allclose(predicted(posterior)[:, 1], 2e-6)


def test_a_measurement_on_a_limit_bounds_an_input_on_one_side():
    x = uniform_runs(40, "a")
    y = pd.DataFrame({"set": np.maximum(0.5 - x.a, 0), "cap": 10 * x.a})
    result = fit(x, y, limits={"set": (0, None)}, calibration=uqbands.CVPlus(3), **QUICK)
    posterior = result.computePosterior(named_cube("a"), {"set": 0.0}, 0.002)
    np.testing.assert_allclose(ends(posterior)[:, 0], [0.525, 0.975], atol=0.08)
    np.testing.assert_allclose(predicted(posterior)[1:, 1], [5.25, 9.75], atol=0.8)


@pytest.mark.slow
def test_the_sample_keeps_to_the_region_where_the_surrogate_has_false_peaks():
    x, generator = uniform_runs(14, "a", "b").to_numpy(), np.random.default_rng(0)
    result = fit(x, rough(x), calibration=uqbands.CVPlus(7), **QUICK)
    for truth in generator.uniform(size=(2, 1, 2)):
        posterior = result.computePosterior(None, rough(truth), 0.001)
        assert posterior.contains(posterior.getSample(2000)).mean() > 0.88 and posterior.contains(posterior.best)[0]
