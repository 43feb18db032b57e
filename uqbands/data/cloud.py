"""The region that the runs fill, within their bounding box.

A point lies outside it if it is far out along a principal component of small variance, as when inputs are correlated
or sum to one, or if it is in a hole, far from every run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced, in_blocks
from uqbands.numerics.scaling import InputScaling, varies

from .columns import Column
from .repeats import first_rows

_MAX_ANCHORS, _MAX_TESTED = 200, 2000  # the runs that holes are measured from, and those that set a hole's size
_THIN_SHARE = 0.6  # of the least standard deviation that chance leaves in any direction (Marchenko and Pastur)
_THIN_MARGIN = 1.3  # times the farthest run's Mahalanobis distance along the thin directions
_MIN_STD = 0.01  # of a direction, on standardised inputs: a mixture's shares may be typed to three digits
_HOLE_FACTOR = 2.0  # times the largest distance from a run to the nearest anchor of another group
_MIN_HOLE_RADIUS = 0.6  # on standardised inputs


def _singletons(codes: Array) -> Array:
    distinct, counts = np.unique(codes, return_counts=True)
    return distinct[counts == 1]


@dataclass(frozen=True, eq=False)
class Cloud:
    scaling: InputScaling
    thin: Array  # (columns, directions), scaled so that the domain ends at a distance of 1
    continuous: Mask  # among the columns: between a grid's levels there is no hole
    anchors: Array
    hole_radius: float
    singletons: dict[int, Array]  # by input, the categories of one run, which cannot show how the output varies there

    @classmethod
    def of(cls, x: Array, groups: Indices, inputs: Sequence[Column]) -> Self:
        columns = np.flatnonzero(varies(x) & [not column.is_category for column in inputs])
        scaling = InputScaling(columns, x[:, columns].mean(axis=0), x[:, columns].std(axis=0))
        z, aspect = scaling(x), np.sqrt(len(columns) / len(first_rows(groups)))
        variances, directions = np.linalg.eigh(z.T @ z / len(z))
        is_thin = (variances < (_THIN_SHARE * (1 - aspect)) ** 2) & (aspect < 0.75)
        thin = directions[:, is_thin] / np.sqrt(variances[is_thin].clip(_MIN_STD**2))
        # The thinnest directions of a sample are thinner than those of its law.
        thin /= max(_THIN_MARGIN * np.linalg.norm(z @ thin, axis=1).max() / (1 - min(aspect, 0.75) ** 2) ** 2, 1.0)

        continuous = np.array([column.levels is None for column in inputs], np.bool_)[columns]
        anchors, tested = (evenly_spaced(len(z), count) for count in (_MAX_ANCHORS, _MAX_TESTED))
        z = z[:, continuous]
        distances = cdist(z[tested], z[anchors]) if continuous.any() else np.zeros((1, 1))
        largest = np.where(groups[tested, None] == groups[anchors], np.inf, distances).min(axis=1).max()
        radius = max(_HOLE_FACTOR * largest, _MIN_HOLE_RADIUS)
        categories = [place for place, column in enumerate(inputs) if column.is_category and len(inputs) > 1]
        singletons = {place: _singletons(x[:, place]) for place in categories}
        return cls(scaling, thin, continuous, z[anchors], radius, singletons)

    def _outside(self, x: Array) -> Array:
        z = self.scaling(x)
        along, z = z @ self.thin, z[:, self.continuous]
        nearest = np.vecdot(z, z) + (np.vecdot(self.anchors, self.anchors) - 2 * z @ self.anchors.T).min(axis=1)
        is_singleton = np.any([np.isin(x[:, place], codes) for place, codes in self.singletons.items()], axis=0)
        return (np.vecdot(along, along) > 1) | (nearest > self.hole_radius**2) | is_singleton

    def outside(self, x: Array) -> Mask:
        return in_blocks(self._outside, x, 1024).astype(bool)
