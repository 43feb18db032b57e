"""Where the runs are, within their box. A point leaves them along a direction in which they are thin, or by a hole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced, in_blocks
from uqbands.numerics.scaling import FAR, varies

from .columns import Column
from .repeats import first_rows

_ANCHORS, _JUDGES = 200, 2000
_THIN = 0.6  # of the least deviation that chance leaves in any direction (Marchenko and Pastur)
_MARGIN = 1.3  # times the farthest run's distance, along the thin directions and in their deviations
_ROUNDING = 0.01  # in deviations of the inputs: a mixture's shares may be typed to three digits
_HOLE, _LEAST_HOLE = 2.0, 0.6  # times the loneliest run's distance to the others; and in deviations


def _lone(codes: Array) -> Array:
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct[counts == 1]


@dataclass(frozen=True, eq=False)
class Cloud:
    columns: Indices
    centre: Array
    scale: Array
    thin: Array  # (columns, directions), scaled so that the domain ends at a distance of 1
    continuous: Mask  # among the columns: between a grid's levels there is no hole
    anchors: Array
    reach: float
    lone: dict[int, Array]  # by input, the categories of one run, which cannot show how the output varies there

    @classmethod
    def of(cls, x: Array, groups: Indices, inputs: Sequence[Column]) -> Self:
        columns = np.flatnonzero(varies(x) & [not column.is_category for column in inputs])
        centre, scale = x[:, columns].mean(axis=0), x[:, columns].std(axis=0)
        z, crowding = (x[:, columns] - centre) / scale, np.sqrt(len(columns) / len(first_rows(groups)))
        variances, directions = np.linalg.eigh(z.T @ z / len(z))
        is_thin = (variances < (_THIN * (1 - crowding)) ** 2) & (crowding < 0.75)
        thin = directions[:, is_thin] / np.sqrt(variances[is_thin].clip(_ROUNDING**2))
        # The thinnest directions of a sample are thinner than those of its law.
        thin /= max(_MARGIN * np.linalg.norm(z @ thin, axis=1).max() / (1 - min(crowding, 0.75) ** 2) ** 2, 1.0)

        continuous = np.array([column.levels is None for column in inputs], np.bool_)[columns]
        anchors, judges = (evenly_spaced(len(z), count) for count in (_ANCHORS, _JUDGES))
        gaps = cdist(z[judges][:, continuous], z[anchors][:, continuous]) if continuous.any() else np.zeros((1, 1))
        loneliest = np.where(groups[judges, None] == groups[anchors], np.inf, gaps).min(axis=1).max()
        return cls(
            columns,
            centre,
            scale,
            thin,
            continuous,
            z[anchors][:, continuous],
            max(_HOLE * loneliest, _LEAST_HOLE),
            {place: _lone(x[:, place]) for place, own in enumerate(inputs) if own.is_category and len(inputs) > 1},
        )

    def _outside(self, x: Array) -> Array:
        z = ((x[:, self.columns] - self.centre) / self.scale).clip(-FAR, FAR)
        along, own = z @ self.thin, z[:, self.continuous]
        nearest = np.vecdot(own, own) + (np.vecdot(self.anchors, self.anchors) - 2 * own @ self.anchors.T).min(axis=1)
        lone = np.any([np.isin(x[:, place], codes) for place, codes in self.lone.items()], axis=0)
        return (np.vecdot(along, along) > 1) | (nearest > self.reach**2) | lone

    def outside(self, x: Array) -> Mask:
        return in_blocks(self._outside, x, 1024).astype(bool)
