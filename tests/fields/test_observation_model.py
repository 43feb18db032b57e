"""Fields take every option that scalar outputs take. Each is tested against a known truth."""

import json

import numpy as np
import openturns as ot
import pandas as pd
import pytest

import uqbands
from tests.helpers import coverage_floor, cube
from uqbands.means.gp.process import PLAIN

pytestmark = pytest.mark.filterwarnings("ignore::uqbands.ExtrapolationWarning")
TIMES = np.linspace(0, 2, 24)
HALF = uqbands.Split(0.5)


def truth(x):
    scaled = TIMES / (0.3 + 0.5 * x[:, [0]])
    return (1 + x[:, [1]]) * scaled * np.exp(1 - scaled)


def observed(x, errors, seed):
    return truth(x) + errors * np.random.default_rng(seed + 1000).normal(size=(len(x), len(TIMES)))


def uniform(count, seed):
    return np.random.default_rng(seed).uniform(size=(count, 2))


def fit_field(x, y, calibration=HALF, mean=PLAIN, **choices):
    algorithm = uqbands.FieldBandAlgorithm(x, y, TIMES, calibration=calibration, mean=mean, **choices)
    algorithm.run()
    return algorithm.getResult()


def bounds(result, x, **options):
    return np.array([np.array(side)[..., 0] for side in result.computeBounds(x, **options)])


def held(result, x, y, **options):
    lower, upper = bounds(result, x, **options)
    return ((lower <= y) & (y <= upper)).all(axis=1)


def width(result, x, **options):
    return np.diff(bounds(result, x, **options), axis=0)[0]


def reopened(result, path, **given):
    result.save(path / "band.uqb")
    return uqbands.load(path / "band.uqb", **given)


NEW = uniform(400, 99)
ERRORS = {
    "one number": lambda count, seed: 0.05,
    "one a run": lambda count, seed: 0.01 * 20 ** uniform(count, seed + 500)[:, :1],
    "one a cell": lambda count, seed: 0.01 * 10 ** uniform(count, seed + 500)[:, :1] * (0.3 + TIMES),
}


@pytest.mark.parametrize("kind", ERRORS)
@pytest.mark.sweep
def test_a_band_follows_standard_errors_and_holds_the_noise_free_field(kind):
    shares, ratios, errors = [], [], ERRORS[kind](len(NEW), 99)
    for seed in range(3):
        x, known = uniform(160, seed), ERRORS[kind](160, seed)
        result = fit_field(x, observed(x, known, seed), standard_errors=known)
        noisy = held(result, NEW, observed(NEW, errors, 99), standard_errors=errors)
        shares.append([noisy.mean(), held(result, NEW, truth(NEW)).mean()])
        # The noise alone needs ±2.85 errors to hold 24 cells 9 times in 10.
        ratios.append([width(result, NEW, **given).mean() for given in ({"standard_errors": errors}, {})])
    assert np.mean(shares, axis=0).min() > coverage_floor(0.9, 80, 400, designs=3)
    noisy, noise_free = np.mean(ratios, axis=0) / (2 * 2.85 * np.mean(errors))
    assert noisy < 1.15 and noise_free < 0.5


def test_standard_errors_narrow_the_band_of_precise_runs_and_reach_files_and_validation(tmp_path):
    x, known, errors = uniform(80, 0), ERRORS["one a run"](80, 0), ERRORS["one a run"](400, 99)
    y, new_y, folds = observed(x, known, 0), observed(NEW, errors, 99), uqbands.CVPlus(4)
    result, blind = reopened(fit_field(x, y, folds, standard_errors=known), tmp_path), fit_field(x, y, folds)
    precise = errors[:, 0] < 0.03
    assert width(result, NEW, standard_errors=errors)[precise].mean() < 0.4 * width(blind, NEW)[precise].mean()
    check = uqbands.BandValidation(result, NEW, new_y, standard_errors=errors)
    assert check.computeCoverage() == held(result, NEW, new_y, standard_errors=errors).mean()
    assert check.getFigures()["design"]["standard_errors"] == [known.min(), known.max()]
    pointwise = uqbands.BandValidation(result.recalibrate(pointwise=True), NEW, new_y, standard_errors=errors)
    assert coverage_floor(0.9, 80, 400) < np.mean(pointwise.computeCoverageAlongNodes().getValues()) < 0.95
    with pytest.raises(ValueError, match="test runs need theirs too"):
        uqbands.BandValidation(result, NEW, new_y)
    with pytest.raises(ValueError, match="cannot have any"):
        blind.computeBounds(NEW, standard_errors=0.1)


def test_a_coarse_code_narrows_the_band_of_few_fine_runs(tmp_path):
    def fine(x):
        return np.sin(9 * x[:, [0]]) * np.sin(3 * TIMES) + np.cos(7 * x[:, [1]] + 3 * x[:, [0]]) * TIMES

    def coarse(x):
        return 0.8 * fine(x) + 0.1 * x[:, [0]] * TIMES

    shares, ratios = [], []
    for seed in range(2):
        x, cheap = uniform(34, seed), uniform(100, seed + 50)
        mean = uqbands.MultiFidelity(cheap, coarse(cheap), PLAIN)
        both, alone = reopened(fit_field(x, fine(x), mean=mean), tmp_path), fit_field(x, fine(x))
        shares.append(held(both, NEW, fine(NEW)).mean())
        ratios.append(width(both, NEW).mean() / width(alone, NEW).mean())
    assert np.mean(shares) > coverage_floor(0.9, 17, 400, designs=2) and max(ratios) < 0.3
    assert "coarse code" in both.getChoices() and "coarse runs were placed" in str(both.getGuarantee())


@pytest.mark.parametrize("pointwise", [False, True])
def test_by_holds_the_level_in_a_rare_and_noisy_category(pointwise, tmp_path):
    def runs(count, seed):
        x, is_rare = uniform(count, seed), uniform(count, seed + 500)[:, 0] < 0.15
        return pd.DataFrame(x).assign(kind=np.where(is_rare, "cast", "forged")), is_rare, x

    (frame, is_rare, x), (new, rare, points) = runs(400, 0), runs(1000, 1)
    y, new_y = observed(x, 0.01 + 0.04 * is_rare[:, None], 0), observed(points, 0.01 + 0.04 * rare[:, None], 1)
    result = reopened(fit_field(frame, y, uqbands.Split(0.9), by="kind", pointwise=pointwise), tmp_path)

    def in_the_rare(band):
        lower, upper = bounds(band, new[rare])
        inside = (lower <= new_y[rare]) & (new_y[rare] <= upper)
        return inside.mean() if pointwise else inside.all(axis=1).mean()

    floor = coverage_floor(0.9, round(0.9 * is_rare.sum()), rare.sum())
    assert in_the_rare(result) > floor > in_the_rare(result.recalibrate(by=None))
    assert "within each category of kind" in str(result.getGuarantee())
    assert uqbands.BandValidation(result, new, new_y).getFigures()["by"] == "kind"


@pytest.mark.parametrize("pointwise", [False, True])
@pytest.mark.sweep
def test_service_conditions_weigh_the_calibration_runs(pointwise, tmp_path):
    def noise(x):  # it grows along an input that the fields ignore, so their width cannot follow it
        return 0.01 + 0.1 * x[:, [2]] ** 6

    service = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * 2 + [ot.Beta(6.0, 1.0, 0.0, 1.0)])
    laws = {"design_distribution": cube(3), "service_distribution": service}
    x, new = (np.random.default_rng(seed).uniform(size=(count, 3)) for seed, count in enumerate([1000, 300]))
    new[:, 2] **= 1 / 6
    result = fit_field(x, observed(x, noise(x), 0), uqbands.Split(0.96), pointwise=pointwise, **laws)
    result, new_y = reopened(result, tmp_path, **laws), observed(new, noise(new), 1)

    def in_service(band):
        return uqbands.BandValidation(band, new, new_y).getFigures()["components"][0]["coverage"]

    floor = coverage_floor(0.9, round(result.getGuarantee().effective_runs), 300)
    assert in_service(result) > floor > in_service(result.recalibrate(service_distribution=None))
    assert np.isinf(bounds(result, [[0.5, 0.5, 1.5]])).all()
    with pytest.raises(ValueError, match="the bound is infinite"):
        result.getUpperBound()([0.5, 0.5, 1.5])


def test_the_crash_model_finds_where_fields_hold_a_code(tmp_path):
    x = uniform(120, 0)
    y = truth(x)
    y[x.sum(axis=1) > 1.4, 10:] = -9999.0
    result = reopened(fit_field(x, y, failed=-9999), tmp_path)
    chances = np.ravel(result.computeCrashProbability(NEW))
    assert np.mean((chances > 0.5) == (NEW.sum(axis=1) > 1.4)) > 0.93
    assert result.isOutsideDomain([[0.95, 0.95], [0.3, 0.3]]).tolist() == [True, False]
    crashed = np.array(result.drawCrashes().getGraph(0, 1).getDrawable(1).getData())
    assert len(crashed) == np.sum(x.sum(axis=1) > 1.4) and crashed.sum(axis=1).min() > 1.4
    np.testing.assert_array_equal(result.predictor.design.table.y, y)


def test_train_only_runs_never_calibrate_and_no_save_destroys_them(tmp_path):
    x = np.vstack([uniform(40, 0), 0.1 * uniform(10, 1)])
    result = fit_field(x, truth(x), train_only=range(40, 50))
    assert result.predictor.band.plan.calibrating.max() < 40 and result.getGuarantee().runs == 20
    result.save(path := tmp_path / "band.uqb")
    with pytest.raises(ValueError, match="holds 10 finished run"):
        fit_field(x, truth(x) + 1, train_only=range(40, 50)).save(path)
    fit_field(x, truth(x), train_only=range(40, 50), seed=1).save(path)


def test_separate_calibration_runs_give_a_grid_its_guarantee():
    grid, shares = np.array(np.meshgrid(*[np.linspace(0, 1, 6)] * 2)).reshape(2, -1).T, []
    assert fit_field(grid, truth(grid)).getGuarantee().lost
    for seed in range(4):
        x = uniform(39, seed)
        result = fit_field(grid, truth(grid), uqbands.Split(inputs=x, outputs=truth(x)))
        shares.append(held(result, NEW, truth(NEW)).mean())
    assert (result.getGuarantee().lost, result.getGuarantee().runs) == (False, 39)
    assert coverage_floor(0.9, 39, 400, designs=4) < np.mean(shares) < 0.98


def test_a_split_bounds_the_probability_that_a_field_falls_under_a_threshold():
    x = uniform(400, 0)
    result, exact = fit_field(x, 3 - truth(x), uqbands.Split(0.9)), np.mean(truth(uniform(20_000, 1)).max(axis=1) > 1.9)
    risk = result.computeFailureProbability(1.1, cube(2), fails="below")
    assert risk.bracket[0] < exact < risk.bracket[1] and exact < risk.bound < risk.runs_only_bound
    assert risk.estimate == pytest.approx(exact, rel=0.1) and "< 1.1 anywhere" in str(risk)


def test_test_runs_can_be_declared_adaptive():
    result = fit_field(x := uniform(200, 0), truth(x))
    check = uqbands.BandValidation(result, NEW, truth(NEW), level=0.8, design="adaptive")
    assert "no random sample" in check.getVerdict().explanation and json.dumps(check.getFigures())


X = uniform(30, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"standard_errors": np.ones((30, 5))}, r"must have the shape \(30,\), \(30, 24\)"),
        ({"standard_errors": -np.ones(30)}, "zero or more"),
        ({"method": uqbands.KSoS()}, "a field has one method"),
        ({"mean": ot.SymbolicFunction(["a", "b"], ["a"])}, "must be a GaussianProcess"),
        ({"mean": uqbands.MultiFidelity(X, truth(X)[:, ::2])}, r"the coarse fields have \(12, 1\) nodes"),
        ({"calibration": uqbands.Split(inputs=X, outputs=truth(X)[:5])}, "30 rows, but there are 5 curves"),
        ({"by": 0}, "takes a categorical input"),
    ],
)
def test_options_that_make_no_sense_are_refused_with_the_reason(options, message):
    with pytest.raises(ValueError, match=message):
        uqbands.FieldBandAlgorithm(X, truth(X), TIMES, **options)
