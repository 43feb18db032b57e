"""Embeddings of categorical inputs, as in latent-variable processes (Zhang, Tao, Chen and Apley, 2020).

The coordinates are the principal components of the categories' responses, under a process on their indicators.
"""

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.means.gp.links import Embedding
from uqbands.numerics.arrays import evenly_spaced
from uqbands.numerics.scaling import snapped
from uqbands.protocols import Runs

from .parameters import PROBES

_DIMENSIONS = 2
_MIN_SPREAD = 0.1  # of the first coordinate's: a second one under it is noise


def embeddings(fitted: Average, runs: Runs) -> list[Embedding]:
    found, probes = [], runs.x[evenly_spaced(len(runs.x), PROBES)]
    for indicators in runs.indicators:
        points = np.tile(probes, (len(indicators), 1, 1))
        points[:, :, indicators] = np.eye(len(indicators))[:, None]
        responses = fitted.predict(points.reshape(-1, probes.shape[1])).reshape(len(indicators), -1)
        components, spreads, _ = np.linalg.svd(responses - responses.mean(axis=0), full_matrices=False)
        for values in components.T[spreads > _MIN_SPREAD * spreads[0]][:_DIMENSIONS]:
            found.append(Embedding(indicators, snapped(values / values[np.abs(values).argmax()])))
    return found
