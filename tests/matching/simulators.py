"""Small simulators, and bands on them that several tests share."""

from functools import cache

import numpy as np
import openturns as ot
import pandas as pd

import uqbands
from tests.helpers import QUICK, fit

MATRIX = np.array([[1.0, 0.5, -1.0, 0.2], [0.3, -1.0, 0.4, 1.5]])
TIMES = np.linspace(0, 3, 13)


def named_cube(*names):
    law = ot.JointDistribution([ot.Uniform(0.0, 1.0)] * len(names))
    law.setDescription(names)
    return law


def uniform_runs(count, *names, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).uniform(size=(count, len(names))), columns=names)


@cache
def linear_band():
    """Its surrogate is as good as exact, so a normal prior gives a known normal posterior."""
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(260, 2)), columns=["a", "b"])
    y = pd.DataFrame(x.to_numpy() @ MATRIX, columns=list("pqrs"))
    exact = uqbands.GaussianProcess(kernel="gaussian", trend="linear", warp=False)
    return fit(x, y, mean=exact, calibration=uqbands.Split(0.8))


def linear_posterior(measured, covariance, columns=slice(None)):
    matrix = MATRIX[:, columns]
    spread = np.linalg.inv(np.eye(2) + matrix @ np.linalg.solve(covariance, matrix.T))
    return spread @ matrix @ np.linalg.solve(covariance, measured), spread


def rough(x):
    """Twenty runs leave an error several times the measurements'."""
    a, b = np.transpose(x)
    return np.column_stack([np.sin(5 * a) + b, a * np.cos(6 * b) + a, np.abs(a - b) + a])


def sag(x):
    stiffness, softening, load = np.transpose(x)
    return load / (1 + stiffness) + softening * load**2


@cache
def spring_band():
    x = uniform_runs(30, "stiffness", "softening", "load")
    return fit(x, pd.Series(sag(x.to_numpy()), name="sag"), calibration=uqbands.CVPlus(3), **QUICK)


def cooling(x, times=TIMES):
    return (1 + np.asarray(x)[:, :1]) * np.exp(-(0.5 + np.asarray(x)[:, 1:2]) * times)


@cache
def curve_band():
    x, plain = uniform_runs(30, "start", "rate"), QUICK["mean"]
    algorithm = uqbands.FieldBandAlgorithm(
        x, cooling(x), TIMES, names="heat", mean=plain, calibration=uqbands.CVPlus(3)
    )
    algorithm.run()
    return algorithm.getResult()


def ends(posterior):
    return np.array([posterior.interval.getLowerBound(), posterior.interval.getUpperBound()])


def predicted(posterior, conditions=None):
    return np.array([np.ravel(side) for side in posterior.predict(conditions)])
