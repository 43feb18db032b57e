"""Shortcuts that the tests of fields share."""

import warnings

import numpy as np

import uqbands


def fit_field(x, y, mesh=None, folds=3, **choices):
    algorithm = uqbands.FieldBandAlgorithm(x, y, mesh, **{"calibration": uqbands.CVPlus(folds)} | choices)
    algorithm.run()
    return algorithm.getResult()


def bounds(result, x, **options):
    """Return (2, points, nodes, components)."""
    with warnings.catch_warnings(action="ignore", category=uqbands.ExtrapolationWarning):
        return np.array([np.array(side) for side in result.computeBounds(x, **options)])


def uniform(count, inputs=2, seed=0):
    return np.random.default_rng(seed).uniform(size=(count, inputs))
