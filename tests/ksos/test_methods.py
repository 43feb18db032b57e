import numpy as np
import pytest

import uqbands
from tests.helpers import QUICK, bounds, coverage, coverage_floor, fit, noisy, smooth
from uqbands import metrics
from uqbands.ksos import joint
from uqbands.means.gp.process import PLAIN

SPLIT = uqbands.Split(0.3)


def calibrated_on(x, y):
    """With many calibration runs, a valid band's coverage is so close to its level that a small shortfall shows."""
    return uqbands.Split(inputs=x, outputs=y)


def score(result, x, y):
    return metrics.interval_score(y, *bounds(result, x), 0.9)


@pytest.mark.parametrize("method", [uqbands.ResidualKSoS(), uqbands.KSoS(), uqbands.KSoS(criterion="width")])
@pytest.mark.slow
def test_the_width_follows_the_noise(method):
    runs, test, split = noisy(280), noisy(3000, seed=1), calibrated_on(*noisy(1500, seed=2))
    result = fit(*runs, method=method, mean=PLAIN, calibration=split)
    quiet, loud = np.diff(bounds(result, [[0.1, 0.5], [0.9, 0.5]]), axis=0)[0]
    assert loud > 2.5 * quiet
    assert coverage(result, *test) >= coverage_floor(0.9, 1500, 3000)
    assert score(result, *test) < 0.92 * score(fit(*runs, calibration=split, **QUICK), *test)


@pytest.mark.slow
def test_even_noise_gets_a_constant_joint_width_and_a_nearly_constant_default_one():
    """The joint width is decided by a test at 5%, so five draws give three false alarms once in a thousand."""
    new, constant, ratios = np.linspace(0.1, 0.9, 20)[:, None], [], []
    for generator in map(np.random.default_rng, range(5)):
        x = generator.uniform(size=(100, 1))
        y = np.sin(4 * x[:, 0]) + 0.2 * generator.normal(size=100)
        result = fit(x, y, method=uqbands.KSoS(b=10, floor=0), calibration=SPLIT)
        constant.append(result.getSearch().constant)
        assert (np.ptp(np.diff(bounds(result, new), axis=0)) < 1e-12) == constant[-1]
        widths = np.diff(bounds(fit(x, y, mean=PLAIN, calibration=SPLIT), new), axis=0)
        ratios.append(widths.max() / widths.min())
    assert sum(constant) >= 3 and np.median(ratios) < 1.5


@pytest.mark.parametrize("seed", range(3))
def test_skewed_errors_get_a_longer_upper_side(seed):
    generator = np.random.default_rng(seed)
    x, new = generator.uniform(size=(400, 1)), np.linspace(0.1, 0.9, 20)[:, None]
    y = x[:, 0] + generator.exponential(0.1 + x[:, 0])
    for asymmetry, (least, most) in {None: (1.25, 4), 0.0: (0.999, 1.001)}.items():
        result = fit(x, y, mean=PLAIN, method=uqbands.ResidualKSoS(asymmetry=asymmetry), calibration=SPLIT)
        below, above = np.abs(bounds(result, new) - np.ravel(result.getMetaModel()(new)))
        assert least < np.mean(above / below) < most


def test_the_joint_band_is_sensible_on_a_noise_free_simulator():
    runs, test, split = smooth(63), smooth(2000, seed=1), calibrated_on(*smooth(1500, seed=2))
    result = fit(*runs, method=uqbands.KSoS(), calibration=split)
    assert coverage(result, *test) >= coverage_floor(0.9, 1500, 2000)
    assert score(result, *test) < 1.5 * score(fit(*runs, calibration=split, **QUICK), *test)


def test_the_search_is_kept_and_drawn_for_each_b():
    result = fit(*noisy(150, inputs=1), method=uqbands.KSoS(b=(1, 100)), calibration=SPLIT)
    search, choices = result.getSearch(), result.getChoices()
    assert search.hsic[search.chosen] == search.hsic.max()
    assert choices["b"] == search.b[search.chosen]
    assert choices["duality gap"] <= 1e-4
    assert choices["norm bound"] > 0
    assert list(result.drawSearch().getLegends()) == ["b = 1", "b = 100", "chosen"]


@pytest.mark.slow
def test_an_input_that_does_not_move_the_noise_can_get_an_infinite_lengthscale():
    result = fit(*noisy(400, inputs=4), method=uqbands.KSoS(), calibration=SPLIT)
    scales = result.getChoices()["band lengthscales"]
    assert scales[0] < min(scales[1:]) / 2


def test_low_rank_features_give_nearly_the_exact_band(monkeypatch):
    runs, test, method = noisy(500), noisy(500, seed=1), uqbands.KSoS(band_scale=3.0, b=(10, 30))
    exact = fit(*runs, method=method, calibration=SPLIT)
    for name, value in {"EXACT_ROWS": 200, "MEAN_RANK": 60, "BAND_RANK": 30}.items():
        monkeypatch.setattr(joint, name, value)
    assert score(fit(*runs, method=method, calibration=SPLIT), *test) == pytest.approx(score(exact, *test), rel=0.05)


@pytest.mark.parametrize("solver", ["agd", "sdp"])
def test_the_other_solvers_give_the_same_band(solver):
    runs, new = noisy(40, inputs=1), np.linspace(0.1, 0.9, 9)
    first, second = (
        fit(*runs, method=uqbands.KSoS(1.5, a=10, solver=s), calibration=SPLIT) for s in ("newton", solver)
    )
    np.testing.assert_allclose(bounds(second, new), bounds(first, new), atol=0.02)


def test_the_layer_costs_little_where_there_is_nothing_to_learn():
    ratios = []
    for seed in range(10):
        generator = np.random.default_rng(seed)
        x = generator.uniform(size=(2060, 5))
        y = x[:, 0] + np.sin(3 * x[:, 1]) + 0.2 * generator.normal(size=len(x))
        choices = {"mean": PLAIN, "calibration": uqbands.CVPlus(5)}
        layer, bare = (fit(x[:60], y[:60], method=method, **choices) for method in (None, uqbands.GPScaled()))
        ratios.append(score(layer, x[60:], y[60:]) / score(bare, x[60:], y[60:]))
    assert np.mean(ratios) < 1.02
    assert max(ratios) < 1.08


def test_the_outer_side_is_longer_toward_the_extreme_outputs():
    generator = np.random.default_rng(1)
    x, new = generator.uniform(size=(200, 1)), np.array([[0.02], [0.5], [0.98]])
    result = fit(x, x[:, 0] + 0.02 * generator.normal(size=200), mean=PLAIN, calibration=SPLIT)
    below, above = np.abs(bounds(result, new) - np.ravel(result.getMetaModel()(new)))
    assert below[0] > 1.1 * above[0] and above[2] > 1.1 * below[2]
    assert above[1] == pytest.approx(below[1])
