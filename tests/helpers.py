"""Small problems and shortcuts that the tests share."""

import warnings

import numpy as np
import openturns as ot
from scipy.stats import betabinom

import uqbands
from uqbands.means.gp.process import PLAIN
from uqbands.protocols import Runs
from uqbands.storage.schema import methods

QUICK = {"mean": PLAIN, "method": uqbands.GPScaled()}


def fit(x, y, **choices):
    algorithm = uqbands.BandAlgorithm(x, y, **choices)
    algorithm.run()
    return algorithm.getResult()


def bounds(result, x, level=None):
    """Return (2, points), or (2, points, outputs)."""
    with warnings.catch_warnings(action="ignore", category=uqbands.ExtrapolationWarning):
        values = np.array([np.array(side) for side in result.computeBounds(x, level)])
    return values[:, :, 0] if values.shape[2] == 1 else values


def coverage(result, x, y):
    lower, upper = bounds(result, x)
    return np.mean((lower <= y) & (y <= upper), axis=0)


def coverage_floor(level, calibration_runs, test_runs, designs=1, false_alarm_rate=1e-3):
    """Return the mean coverage, over independent designs, that a valid split falls under at that rate at most.

    Each design's count of covered test runs follows a beta-binomial law. CV+ has no exact law, and covers as a split on
    all its runs does, or more.
    """
    rank = min(np.ceil(level * (calibration_runs + 1) - 1e-9), calibration_runs)
    law = one = betabinom.pmf(np.arange(test_runs + 1), test_runs, rank, calibration_runs + 1 - rank)
    for _ in range(designs - 1):
        law = np.convolve(law, one)
    return np.searchsorted(np.cumsum(law), false_alarm_rate) / (designs * test_runs)


def fit_method(method, mean, runs):
    (base,) = mean.fit([runs], 0)
    return method.fit(base.runs, base, 0.9, 0)


def zero_model(inputs=1, outputs=1):
    return ot.SymbolicFunction([f"X{place}" for place in range(inputs)], ["0"] * outputs)


def around_zero(y, x=None, **choices):
    """Fit a constant band around the zero model, so that the scores are |y|."""
    y = np.asarray(y, float)
    x = np.arange(len(y), dtype=float) if x is None else x
    mean = zero_model(1 if np.ndim(x) == 1 else x.shape[1], 1 if y.ndim == 1 else y.shape[1])
    return fit(x, y, mean=mean, method=uqbands.ConstantWidth(), **choices)


def noisy(count, seed=0, inputs=2):
    """Runs whose noise grows along the first input."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(count, inputs))
    return x, np.sin(4 * x[:, 0]) + x[:, -1] + (0.03 + 0.4 * x[:, 0] ** 2) * generator.normal(size=count)


def smooth(count, seed=0):
    x = np.random.default_rng(seed).uniform(size=(count, 2))
    return x, np.sin(5 * x[:, 0]) + np.abs(x[:, 1] - 0.3) ** 1.5


def runs_of(x, y):
    return Runs(x, y, np.arange(len(y)))


def named(values, *names):
    sample = ot.Sample(np.reshape(values, (len(values), -1)))
    sample.setDescription(names)
    return sample


def every_method():
    """Each registered method, with its defaults or with options that make it quick."""
    networks = {"epochs": 10, "hidden": (8, 8)}
    quick = {
        "KSoS": [{"band_scale": 2.0}],
        "CaliPSo": [networks, networks | {"stand_alone": True}],
        "CQR": [{"trees": 20}],
    }
    return [getattr(uqbands, name)(**options) for name in methods() for options in quick.get(name, [{}])]


def quick_mean(method):
    """The plain process, for the methods that take a mean."""
    return None if isinstance(method, uqbands.CQR) or getattr(method, "stand_alone", False) else PLAIN


def method_name(method):
    return type(method).__name__ + ("-alone" if getattr(method, "stand_alone", False) else "")


def cube(inputs):
    return ot.JointDistribution([ot.Uniform(0.0, 1.0)] * inputs)
