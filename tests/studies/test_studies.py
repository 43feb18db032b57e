"""Service conditions, propagation and enrichment."""

import numpy as np
import openturns as ot
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import uqbands
from tests.helpers import QUICK, around_zero, bounds, coverage, fit, named, smooth

SQUARE = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2)
UNIT, HIGH = ot.Uniform(0.0, 1.0), ot.Beta(4.0, 1.0, 0.0, 1.0)
SERVICE = {"design_distribution": UNIT, "service_distribution": HIGH}
IDENTITY = {"mean": ot.SymbolicFunction("X0", "X0"), "method": uqbands.ConstantWidth()}


def test_weights_restore_coverage_under_a_shift():
    generator, plain, weighted = np.random.default_rng(0), [], []
    for _ in range(40):
        x, new = generator.uniform(size=150), generator.beta(4, 1, 300)
        result, y_new = around_zero(x**2 * generator.normal(size=150), x), new**2 * generator.normal(size=300)
        plain.append(coverage(result, new, y_new))
        weighted.append(coverage(result.recalibrate(**SERVICE), new, y_new))
    assert np.mean(plain) < 0.8
    assert 0.89 < np.mean(weighted) < 0.93


def test_a_weighted_band_can_be_infinite_and_then_its_function_raises():
    x = np.linspace(0.01, 0.9, 20)
    result = around_zero(x, x, **SERVICE)
    with pytest.warns(uqbands.ExtrapolationWarning, match="infinite at 1 of 2"):
        assert np.isinf(np.ravel(result.computeBounds([0.1, 0.99])[1])).tolist() == [False, True]
    with pytest.raises((RuntimeError, ValueError), match="bound is infinite"):
        result.getUpperBound()([0.99])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"service_distribution": ot.Normal(0.5, 0.15)}, "leaves the design's support"),
        (
            {"design_distribution": ot.Mixture([ot.Uniform(0.0, 0.5), ot.Uniform(0.6, 1.0)])},
            "leaves the design's support",
        ),
        ({"design_distribution": ot.Uniform(0.2, 1.0)}, "lie outside design_distribution"),
        ({"design_distribution": None}, "need both"),
        ({"service_distribution": SQUARE}, "dimension 2"),
        ({"calibration": uqbands.CVPlus()}, "split only"),
        ({"confidence": 0.5}, "cannot be combined"),
    ],
)
def test_senseless_service_conditions_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        around_zero(np.arange(30), np.linspace(0.01, 0.49, 30), **(SERVICE | changes))


def test_a_weighted_band_asks_for_its_distributions_at_loading(tmp_path):
    x = np.linspace(0.01, 0.99, 99)
    result = fit(x, np.abs(np.sin(30 * x)), **SERVICE, **QUICK)
    result.save(path := tmp_path / "band.uqb")
    np.testing.assert_allclose(bounds(uqbands.load(path, **SERVICE), x), bounds(result, x))
    with pytest.raises(ValueError, match="service_distribution="):
        uqbands.load(path)
    with pytest.raises(ValueError, match="not the distributions"):
        uqbands.load(path, design_distribution=UNIT, service_distribution=UNIT)


def noisy_identity(seed, runs=100):
    """y is normal, of variance 1.09."""
    generator = np.random.default_rng(seed)
    x = generator.normal(size=runs)
    return x, x + 0.3 * generator.normal(size=runs)


@pytest.mark.parametrize(("fails", "threshold"), [("above", 1.0), ("below", -1.0)])
def test_failure_probabilities_against_the_known_law(fails, threshold):
    x, y = noisy_identity(0)
    found = fit(x, y, **IDENTITY).computeFailureProbability(threshold, ot.Normal(), fails=fails)
    truth, failures = stats.norm.sf(1 / 1.09**0.5), int(np.sum(y * threshold > 1))
    assert found.estimate == pytest.approx(truth, abs=0.04) and found.failed_runs == failures
    assert found.bracket[0] < truth < min(found.bracket[1], found.bound)
    assert found.runs_only_bound == pytest.approx(
        stats.binomtest(failures, 100, alternative="less").proportion_ci().high
    )
    assert "indicative" in str(found)


@pytest.mark.slow
def test_rigorous_bounds_hold_at_their_rate_and_can_fail():
    options, held = {"confidence": 0.7, "size": 20_000}, []
    for seed in range(150):
        x = np.random.default_rng(seed).normal(size=40)
        result = fit(x, x + 0.6 * (np.sin(50 * x) > 0.9), **IDENTITY)
        held.append(result.computeFailureProbability(0.9, ot.Normal(), seed=seed, **options).bound)
    x = np.random.default_rng(999).normal(size=10**6)
    assert 0.7 <= np.mean(held >= np.mean(x + 0.6 * (np.sin(50 * x) > 0.9) > 0.9)) < 1


@pytest.mark.parametrize("probability", [0.1, 0.9])
def test_output_quantiles_against_the_known_law(probability):
    found = fit(*noisy_identity(0, 300), **IDENTITY).computeOutputQuantile(probability, ot.Normal())
    truth = 1.09**0.5 * stats.norm.ppf(probability)
    assert found.estimate == pytest.approx(truth, abs=0.1)
    assert found.bracket[0] < truth < found.bracket[1]
    assert 1 < found.bound / truth < 2.5


def test_no_rigorous_bound_is_given_under_another_law():
    found = fit(*noisy_identity(0), **IDENTITY).computeFailureProbability(1.0, ot.Normal(1.5, 1.0))
    assert found.bound is found.runs_only_bound is None
    assert "no rigorous bound" in str(found)


def test_under_cv_plus_the_bound_is_that_of_the_runs_alone():
    found = fit(*noisy_identity(0), calibration=uqbands.CVPlus(), **IDENTITY).computeFailureProbability(
        9.0, ot.Normal()
    )
    assert found.bound == found.runs_only_bound == pytest.approx(1 - 0.05 ** (1 / 100))


def simulator(x):
    return np.sin(5 * np.array(x)[:, 0]) + np.abs(np.array(x)[:, 1] - 0.3) ** 1.5


def test_enrichment_keeps_the_calibration_runs_and_the_guarantee():
    x, y = smooth(40)
    study = uqbands.Enrichment(named(x, "a", "b"), y, SQUARE, threshold=1.0, **QUICK)
    first = study.getResult()
    for _ in range(2):
        points = study.proposeRuns(6)
        assert list(points.getDescription()) == ["a", "b"]
        assert pdist(np.array(points)).min() > 0.02
        assert np.median(np.abs(simulator(points) - 1)) < 0.1
        last = study.addRuns(points, simulator(points))
    held = [result.predictor.band.design.x[result.predictor.band.plan.calibrating] for result in (first, last)]
    np.testing.assert_array_equal(*held)
    assert last.getInputSample().getSize() == 52
    assert not last.getGuarantee().lost
    assert "proposals never see them" in str(last.getGuarantee())


@pytest.mark.parametrize("threshold", [None, 1.0])
@pytest.mark.sweep
def test_proposals_ignore_the_calibration_runs_outputs(threshold):
    (x, y), (x_held, y_held) = smooth(25), smooth(15, seed=1)
    results = [fit(x, y, calibration=uqbands.Split(inputs=x_held, outputs=y_held + shift)) for shift in (0, 5)]
    np.testing.assert_array_equal(*(result.proposeRuns(5, threshold=threshold) for result in results))


def test_overall_proposals_go_where_the_runs_are_not():
    x = np.r_[np.linspace(0, 0.4, 40), np.linspace(0.9, 1, 10)]
    points = np.ravel(fit(x, np.sin(20 * x), calibration=uqbands.Split(), **QUICK).proposeRuns(4))
    assert ((points > 0.4) & (points < 0.9)).all()


@pytest.mark.parametrize("calibration", [uqbands.CVPlus(3), uqbands.Split()])
def test_calibration_chosen_after_the_proposals_loses_the_guarantee(calibration):
    result = fit(*smooth(50), train_only=range(40, 50), calibration=calibration, **QUICK)
    assert result.predictor.band.plan.calibrating.max() < 40
    assert result.getGuarantee().worst_case == 0
    assert str(result.getGuarantee()).startswith("The guarantee is lost")


def test_proposing_from_cv_plus_warns():
    with pytest.warns(UserWarning, match="Enrichment"):
        fit(*smooth(12), **QUICK).proposeRuns(2)


def test_replicates_sorted_by_output_do_not_flatter_the_bounds_with_a_confidence():
    generator = np.random.default_rng(0)
    x, y = np.repeat(generator.uniform(size=400), 10), np.sort(generator.normal(size=(400, 10))).ravel()
    result = around_zero(y, x, side="upper", confidence=0.99)
    assert 0.9 < stats.norm.cdf(bounds(result, [0.5])[1, 0]) < 0.97
    found = result.computeFailureProbability(1.0, UNIT, confidence=0.99)
    assert min(found.bound, found.runs_only_bound) > stats.norm.sf(1)
