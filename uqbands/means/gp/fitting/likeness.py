"""How alike an input's categories are: each gets a place on one or two hidden axes, as in latent-variable processes.

The places are the principal components of the categories' responses, under a process that holds them all apart.
"""

import numpy as np

from uqbands.means.gp.average import Average
from uqbands.means.gp.covariance import AXIS, Axes
from uqbands.means.gp.posterior import Posterior, Warp
from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices, evenly_spaced
from uqbands.numerics.scaling import snapped
from uqbands.protocols import Runs

from .linking import Companion

_PROBES = 60
_MOST_AXES, _SLIGHT = 2, 0.1  # an axis counts down to this share of the first one's spread


def _lookup(indicators: Indices, values: Array) -> Average:
    """Return the process whose mean is `indicators @ values`: a linear trend, with one anchor and no other kernel."""
    axes, anchor = np.zeros(len(values), AXIS), np.append(values, 0.0)[:, None]
    axes["scale"] = 1.0
    # With no rates the kernel is 1, which the constant takes away.
    member = Posterior(Structure(), Axes.of(axes), 1.0, Warp(0.0), anchor, np.ones(1), -1.0, 1.0, 1.0, np.ones(1), None)
    return Average.alone(member, indicators)


def hidden_axes(fitted: Average, runs: Runs) -> list[Companion]:
    found, probes = [], runs.x[evenly_spaced(len(runs.x), _PROBES)]
    for indicators in runs.indicators:
        points = np.tile(probes, (len(indicators), 1, 1))
        points[:, :, indicators] = np.eye(len(indicators))[:, None]
        responses = fitted.predict(points.reshape(-1, probes.shape[1])).reshape(len(indicators), -1)
        places, spreads, _ = np.linalg.svd(responses - responses.mean(axis=0), full_matrices=False)
        for axis in np.flatnonzero(spreads > _SLIGHT * spreads[0])[:_MOST_AXES]:
            values = snapped(places[:, axis] / places[np.abs(places[:, axis]).argmax(), axis])
            found.append(Companion(_lookup(indicators, values), runs.x[:, indicators] @ values))
    return found
