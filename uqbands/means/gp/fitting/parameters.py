"""A candidate's parameters and their priors."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array, Indices


class _Rows(NamedTuple):
    """The rows of a table of parameters, which has a column for each input, and NaN where a structure has none.

    All are unconstrained: logarithms, logits or inverse hyperbolic tangents. The last four have one value.
    """

    inverse_lengthscale: int
    direction: int
    term_inverse_lengthscale: int
    term_weight: int
    input_curvature: int
    noise: int
    trend: int
    curvature: int
    power: int


ROW = _Rows(*range(len(_Rows._fields)))
ABSENT = -1
NUGGET_FLOOR = 1e-11  # of the prior variance: what a Cholesky factor needs, whatever the noise
PROBES = 100  # runs at which a fitted process is examined, where all would cost too much
DEGREES = 4.0  # of freedom, of every prior
_MAX_LOG, _MAX_INVERSE_LENGTHSCALE = 30.0, 6.0  # past the second, distances lose the digits that the nugget needs
# A warp of the output spans 2.6 decades at most, and more is left to true logarithms. An input's spans half as many:
# a sharper one is wild just past the runs, where new ones still fall.
_MAX_CURVATURE = 3.0


class Prior(NamedTuple):
    """A Student law, within hard bounds."""

    centre: float
    scale: float
    low: float = -_MAX_LOG
    high: float = _MAX_LOG


# Inputs and output lie in [−1, 1], and variances are relative to the main kernel's.
PRIORS = {
    ROW.inverse_lengthscale: Prior(0, 2.5, high=_MAX_INVERSE_LENGTHSCALE),
    ROW.direction: Prior(0, 0.3),
    ROW.term_inverse_lengthscale: Prior(0, 1, high=_MAX_INVERSE_LENGTHSCALE),  # a term varies within its input's range
    ROW.term_weight: Prior(-2, 3),  # and its weight is what switches it off
    ROW.input_curvature: Prior(0, 0.5, -_MAX_CURVATURE / 2, _MAX_CURVATURE / 2),
    ROW.noise: Prior(-10, 8),  # a simulator may be exact or mostly noise
    ROW.trend: Prior(0, 6),  # after the right warps, the trend may be all that there is
    ROW.curvature: Prior(0, 1.5, -_MAX_CURVATURE, _MAX_CURVATURE),
    ROW.power: Prior(0, 0.7, -1, 2),  # from the reciprocal to the square, around the logarithm
}
PRIOR = np.dtype([(name, float) for name in Prior._fields])


class Layout(NamedTuple):
    """A structure's parameters as a vector: `slots` is the table of their places in it, or `ABSENT`."""

    slots: Indices
    present: tuple[Indices, ...]  # the rows and the columns of the table that the vector holds, in its order
    priors: np.ndarray

    def table(self, vector: Array) -> Array:
        return np.where(self.slots == ABSENT, np.nan, vector[self.slots])


@lru_cache
def layout_of(structure: Structure, dimension: int) -> Layout:
    present = np.zeros((len(ROW), dimension), bool)
    present[ROW.inverse_lengthscale], present[ROW.direction] = not structure.product, structure.oblique
    present[ROW.term_inverse_lengthscale : ROW.term_weight + 1, list(structure.active)] = True
    present[ROW.input_curvature] = structure.warps_inputs
    present[ROW.noise :, 0] = True, structure.linear, structure.warps_output, structure.warps_output
    rows, _ = places = present.nonzero()
    priors, slots = np.array([PRIORS[row] for row in rows.tolist()], PRIOR), np.full(present.shape, ABSENT)
    # Distances grow as √d, so lengthscales are expected to grow likewise (Hvarfner, Hellsten and Nardi, 2024).
    priors["centre"][rows == ROW.inverse_lengthscale] = -np.log(2 * dimension) / 2
    slots[places] = np.arange(len(rows))
    return Layout(slots, places, priors)


@dataclass(frozen=True, eq=False)
class Candidate:
    structure: Structure
    parameters: Array  # a table
    bounds: Array  # two tables: the lowest and the highest values, where they are not the prior's
    loss: float  # minus the log evidence, up to a constant that all structures share
