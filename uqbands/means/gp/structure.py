"""What a candidate process is made of, its parameters, and their priors."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from uqbands.numerics.arrays import Array, Indices

# The rows of a table of parameters, which has a column for each input and NaN where a structure has no parameter.
# All are unconstrained: logarithms, logits or inverse hyperbolic tangents. The last four have one value.
RATE, RIDGE, OWN_RATE, OWN_WEIGHT, BEND, NOISE, TREND, CURVATURE, POWER = ROWS = range(9)
ABSENT = -1
NUGGET_FLOOR = 1e-11  # of the prior variance: what a Cholesky factor needs, whatever the noise


@dataclass(frozen=True)
class Structure:
    """`active` lists the inputs that get a kernel of their own, in an additive term or in the ANOVA product."""

    kernel: str = "matern52"
    oblique: bool = False
    additive: bool = False
    product: bool = False
    linear: bool = False
    bends_inputs: bool = False
    warps_output: bool = False
    log_inputs: bool = False
    log_output: bool = False
    active: tuple[int, ...] = ()

    @property
    def exists(self) -> bool:
        """A product has no radial part to slant, and already holds the additive terms."""
        return not (self.product and (self.oblique or self.additive))

    @property
    def is_warped(self) -> bool:
        return self.bends_inputs or self.warps_output or self.log_inputs or self.log_output

    @property
    def cost(self) -> float:
        """The time of a prediction, beside the plain process's. An input's own kernel takes another exponential."""
        return 1 + len(self.active) / 4 if self.additive or self.product else 1.0

    def __str__(self) -> str:
        parts = {
            "as an ANOVA product": self.product,
            "with oblique directions": self.oblique,
            "plus additive terms": self.additive,
            "linear trend": self.linear,
            "logarithms of inputs": self.log_inputs,
            "logarithm of the output": self.log_output,
            "warped inputs": self.bends_inputs,
            "warped output": self.warps_output,
        }
        return ", ".join([self.kernel, *(text for text, present in parts.items() if present)])


@dataclass(frozen=True, eq=False)
class Candidate:
    structure: Structure
    parameters: Array  # a table
    limits: Array  # two tables: the lowest and highest values, where they are not the prior's
    loss: float  # minus the log evidence, up to a constant that all structures share


class Prior(NamedTuple):
    """A Student law with 4 degrees of freedom, hard bounds, and the `unit` of a move that changes a fit noticeably."""

    centre: float
    spread: float
    low: float
    high: float
    unit: float


# Inputs and output lie in [−1, 1], and variances are relative to the main kernel's.
# A simulator may be exact or mostly noise.
_NOISE = Prior(centre=-10, spread=8, low=-30, high=6, unit=3)
# At the lowest rate an input is inert to rounding; at the highest, a lengthscale is a 200th of its range.
_RATE = Prior(centre=0, spread=2.5, low=-11, high=4.5, unit=1)
_RIDGE = Prior(centre=0, spread=0.3, low=-50, high=50, unit=0.3)
# An input's own kernel bends within its range, and its weight is what switches it off.
_PRODUCT_RATE = Prior(centre=-0.5, spread=1.2, low=-4, high=4.5, unit=1)
_PRODUCT_SHARE = Prior(centre=-1, spread=2.5, low=-16, high=8, unit=1)
_ADDITIVE_RATE = Prior(centre=0, spread=1, low=-3, high=4, unit=1)
_ADDITIVE_WEIGHT = Prior(centre=-2, spread=3, low=-20, high=12, unit=2)
# After the right warps, the trend may be all that there is.
_TREND = Prior(centre=0, spread=6, low=-12, high=20, unit=3)
# The bounds are the logarithm of 2.6 decades for an input and 3 for the output. More is left to true logarithms.
_BEND = Prior(centre=0, spread=0.5, low=-3, high=3, unit=0.3)
_CURVATURE = Prior(centre=0, spread=1.5, low=-3.5, high=3.5, unit=0.3)
# From the reciprocal to the square, around the logarithm.
_POWER = Prior(centre=0, spread=0.7, low=-1, high=2, unit=0.5)

PRIOR = np.dtype([(name, float) for name in Prior._fields])


class Layout(NamedTuple):
    """A structure's parameters as a vector: `slots` is the table of their places in it, or `ABSENT`."""

    slots: Indices
    present: tuple[Indices, ...]  # the rows and the columns of the table that the vector holds, in its order
    priors: np.ndarray

    def table(self, vector: Array) -> Array:
        return np.where(self.slots == ABSENT, np.nan, vector[self.slots])


@lru_cache(maxsize=512)
def layout_of(structure: Structure, dimension: int) -> Layout:
    every, one, active = range(dimension), range(1), structure.active
    # Distances grow as √d, so the rates are expected to fall likewise.
    rate = _RATE._replace(centre=-np.log(1.5 * np.sqrt(dimension)))
    blocks = [
        (NOISE, one, _NOISE, True),
        (RATE, every, rate, not structure.product),
        (RIDGE, every, _RIDGE, structure.oblique),
        (OWN_RATE, active, _PRODUCT_RATE, structure.product),
        (OWN_WEIGHT, active, _PRODUCT_SHARE, structure.product),
        (OWN_RATE, active, _ADDITIVE_RATE, structure.additive),
        (OWN_WEIGHT, active, _ADDITIVE_WEIGHT, structure.additive),
        (BEND, every, _BEND, structure.bends_inputs),
        (TREND, one, _TREND, structure.linear),
        (CURVATURE, one, _CURVATURE, structure.warps_output),
        (POWER, one, _POWER, structure.warps_output),
    ]
    entries = [(row, column, prior) for row, columns, prior, used in blocks if used for column in columns]
    rows, columns, priors = zip(*entries, strict=True)
    slots, present = np.full((len(ROWS), dimension), ABSENT), (np.array(rows), np.array(columns))
    slots[present] = np.arange(len(entries))
    return Layout(slots, present, np.array(list(priors), PRIOR))
