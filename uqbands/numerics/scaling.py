"""Changes of units, which make every fit independent of the user's."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .arrays import Array, Indices, Mask, clamp

_GRID = 2.0**-22
FAR = 1e8  # no model tells apart points this many scales away, and their squares stay finite


def varies(x: Array) -> Mask:
    """Mark the columns that vary by more than rounding, which scaling would blow up."""
    return np.ptp(x, axis=0) > 4e-15 * np.abs(x).max(axis=0)


def snapped(scaled: Array) -> Array:
    """Round scaled training data below any fit's accuracy, so that other units give an optimiser the same bits."""
    return np.round(scaled / _GRID) * _GRID


@dataclass(frozen=True, eq=False)
class InputScaling:
    """Centres and scales the inputs that vary, and drops the others."""

    columns: Indices
    centre: Array
    scale: Array

    @classmethod
    def standard(cls, x: Array) -> Self:
        """Give each input zero mean and unit variance."""
        columns = np.flatnonzero(varies(x))
        return cls(columns, x[:, columns].mean(axis=0), x[:, columns].std(axis=0))

    def __call__(self, x: Array) -> Array:
        return clamp((x.take(self.columns, axis=1) - self.centre) / self.scale, -FAR, FAR)
