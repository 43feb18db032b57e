"""A run is a fact. The mean may discount one, but the band holds it at its own input, and widens around an outlier.

Both only widen the band, to values that do not depend on the level. So the guarantee stands, and bands still nest.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from uqbands.data.columns import SAME
from uqbands.data.design import Design
from uqbands.data.repeats import copies_of_first, first_rows, spans
from uqbands.numerics.arrays import Array, Indices, Mask, in_blocks

_MOST_OUTLIERS = 200  # each costs a distance at every prediction
_NEIGHBOUR = 3  # a bump that reaches this neighbour covers about one run's share of the domain
_SAME_KEY = 1e-12


def beyond_the_fence(scores: Array, calibration_scores: Array) -> Mask:
    """Mark the runs that lie outside a 90% band by more than its whole width, as Tukey's outer fence does."""
    if not len(calibration_scores):
        return scores > 0
    edge = np.quantile(calibration_scores, 0.9, method="inverted_cdf")
    return scores > edge + 2 * (edge - min(calibration_scores.min(), 0.0))


def _is_repeatable(design: Design, output: int) -> Mask:
    """Mark the runs that no other run at the same input contradicts."""
    y = design.y[:, [output]]
    agrees = copies_of_first(design.points, y, SAME * spans(y))
    agrees[first_rows(design.points)] = True
    return (np.bincount(design.points, ~agrees) == 0)[design.points]


def _scales(design: Design) -> Array:
    """Return the factors that standardise the inputs, and put any two categories far apart."""
    scales = 1 / np.maximum(design.x.std(axis=0), SAME * spans(design.x))
    for place, column in design.categories.items():
        scales[place] = 2 * len(scales) ** 0.5 / np.diff(list(column.codes.values())).min(initial=np.inf)
    return scales


@dataclass(frozen=True, eq=False)
class Outliers:
    """The `runs` that a model errs on far more than on the others, and how far the band is widened around each.

    If it `holds_all`, the band also holds each of the other runs at its own input.
    """

    runs: Indices
    radii: Array
    holds_all: bool

    @classmethod
    def of(cls, design: Design, output: int, marked: Mask, scores: Array, holds_all: bool) -> Self:
        runs = np.flatnonzero(marked & _is_repeatable(design, output))
        runs = np.sort(runs[np.argsort(-scores[runs], kind="stable")[:_MOST_OUTLIERS]])
        others, z, radii = np.setdiff1d(first_rows(design.points), runs), design.x * _scales(design), []
        for run in runs:
            distances = np.sort(cdist(z[[run]], z[others[design.groups[others] != design.groups[run]]])[0])
            radii.append(distances[:_NEIGHBOUR].max(initial=SAME))
        return cls(runs, np.array(radii), holds_all)


class OwnRuns:
    """Finds the deterministic runs that points coincide with, and the outliers that they are near."""

    def __init__(self, design: Design, output: int, outliers: Outliers) -> None:
        self.outliers, self._design, self._scales = outliers.runs, design, _scales(design)
        self._origin = design.x.min(axis=0)
        self._centres, self._squared_radii = self._standardised(design.x[outliers.runs]), outliers.radii**2
        is_exact = design.runs.errors[:, output] == 0 if design.has_errors else True
        exact = np.union1d(
            np.flatnonzero(_is_repeatable(design, output) & is_exact & outliers.holds_all), outliers.runs
        )
        # Runs are looked up along one random direction, so the cost does not grow with their number.
        self._direction = np.random.default_rng(0).uniform(0.5, 1, len(self._scales)) / len(self._scales)
        keys = self._standardised(design.x[exact]) @ self._direction
        self._runs, self._keys = exact[np.argsort(keys)], np.append(np.sort(keys), np.inf)

    def _standardised(self, x: Array) -> Array:
        return (self._design.canonical(x) - self._origin) * self._scales

    def coinciding(self, x: Array) -> tuple[Indices, Indices]:
        """Return the points that are at a run's input, and those runs."""
        z = self._standardised(x)
        keys = z @ self._direction
        starts, ends = self._keys.searchsorted(keys - _SAME_KEY), self._keys.searchsorted(keys + _SAME_KEY)
        if not len(points := (ends > starts).nonzero()[0]):
            return points, points
        places = np.concatenate([np.arange(starts[point], ends[point]) for point in points])
        points, runs = np.repeat(points, (ends - starts)[points]), self._runs[places]
        same = np.abs(z[points] - self._standardised(self._design.x[runs])).max(axis=1) <= SAME
        return points[same], runs[same]

    def near_outliers(self, x: Array) -> Mask:
        def near(block: Array) -> Array:
            return np.zeros(len(block)) if (bumps := self.bumps(block)) is None else bumps.max(axis=1)

        return in_blocks(near, x, 8192) > 0

    def bumps(self, x: Array) -> Array | None:
        """Return (points, outliers): 1 at an outlier, falling smoothly to 0. None if no point is near one."""
        if not len(self.outliers):
            return None
        inside = 1 - cdist(self._standardised(x), self._centres, "sqeuclidean") / self._squared_radii
        return np.maximum(inside, 0) ** 2 if (inside > 0).any() else None
