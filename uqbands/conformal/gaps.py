"""Between a grid's levels. Leaving one run out tests nothing there, so whole levels are left out in turn.

Each gridded input adds to the half-width, in squares, a term that vanishes on its levels. Nothing is proven of it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from uqbands.data.columns import SAME, Column
from uqbands.data.design import Design
from uqbands.numerics.arrays import Array, Indices, Mask

_MAX_REFITS = 10  # half a default fit; past ten gridded inputs, each still has one
_MAX_PHASES = 3  # leaving out every third level tests each gap much as leaving out one would
_FARTHEST = 1.4  # ranges of the output; a coarse grid's runs can miss a third of its true range
_LARGE_DESIGN = 1200  # runs; past it the usual fit is a single one, and each input has a single refit


def left_out_levels(design: Design) -> list[tuple[int, Mask]]:
    """Return the refits: the number of a gridded input among them, and the runs to leave out."""
    gridded, refits = design.pattern.gridded, []
    budget = _MAX_REFITS if len(design.x) <= _LARGE_DESIGN else 0
    phases = int(np.clip(budget // max(len(gridded), 1), 1, _MAX_PHASES))
    for number, place in enumerate(gridded):
        levels = design.inputs[place].level_of(design.x[:, place])
        present = np.unique(levels[~design.adaptive])
        # Two levels have none between them. The best that can be measured is the input's whole effect.
        inner = present[1:-1] if len(present) > 2 else present[1:]
        for phase in range(min(phases, len(inner))):
            refits.append((number, np.isin(levels, inner[phase :: max(phases, 2)])))
    return refits


@dataclass(frozen=True, eq=False)
class _Input:
    place: int
    levels: Array
    errors: list[Array]  # at each level that was left out
    tested: Indices  # those levels' numbers

    @classmethod
    def of(cls, place: int, column: Column, x: Array, errors: Array) -> Self:
        assert column.levels is not None
        numbers = np.where(np.isnan(errors), -1, column.level_of(x[:, place]))
        tested = np.unique(numbers[numbers >= 0])
        return cls(place, column.levels, [errors[numbers == number] for number in tested], tested)

    def sizes(self, coverages: Array) -> Array:
        """Return (coverages, gaps): the error to expect within each gap, from the tested levels on either side."""
        gaps, numbers = np.diff(self.levels), np.arange(len(self.levels) - 1)
        pooled = np.quantile(np.concatenate(self.errors), coverages, method="higher")
        sizes = np.array([np.quantile(errors, coverages, method="higher") for errors in self.errors]).T
        sizes = np.maximum(sizes, pooled[:, None])  # a level can be well predicted by luck, or by symmetry
        # A level's error was made at this distance from the next. At twice that, a gap is no harder to bridge.
        tried = np.minimum(gaps[np.maximum(self.tested - 1, 0)], gaps[np.minimum(self.tested, len(gaps) - 1)])
        after = np.searchsorted(self.tested, numbers, "right")
        sides = np.maximum(after - 1, 0), np.minimum(after, len(self.tested) - 1)
        return np.max([sizes[:, side] * np.maximum((gaps / 2 / tried[side]) ** 2, 1) for side in sides], axis=0)

    def position(self, x: Array) -> tuple[Indices, Array]:
        """Return each point's gap, and a factor that is 0 on a level, 1 far between two, and grows past the last."""
        gap = np.searchsorted(self.levels[1:-1], x[:, self.place])
        u = np.abs(2 * (x[:, self.place] - self.levels[gap]) / (self.levels[gap + 1] - self.levels[gap]) - 1)
        beyond = np.clip((u - 1) / 2, 0, 1e8)
        factor = 1 - np.minimum(u, 1) ** 4 + np.minimum(8 * beyond, 1 + beyond)
        return gap, np.where(factor > 100 * SAME, factor, 0.0)


@dataclass(frozen=True, eq=False)
class GridWidening:
    """One output's widening between levels, at several `coverages` at once."""

    inputs: list[_Input]
    variances: list[Array]  # for each input, (coverages, gaps)
    caps: Array  # (coverages, 1): a half-width this large holds about every value of the output

    @classmethod
    def of(cls, design: Design, y: Array, level_errors: Array, usual_errors: Array, coverages: Array) -> Self:
        """`usual_errors` are those of single runs left out. The band has room for them already."""
        pairs = zip(design.pattern.gridded, level_errors, strict=True)
        inputs = [_Input.of(place, design.inputs[place], design.x, errors) for place, errors in pairs]
        usual = np.quantile(usual_errors, coverages, method="lower")[:, None]
        variances = [np.maximum(gridded_input.sizes(coverages) ** 2 - usual**2, 0) for gridded_input in inputs]
        return cls(inputs, variances, np.maximum(_FARTHEST * np.ptp(y) * coverages[:, None], 2 * usual))

    def is_on_levels(self, point: Array) -> bool:
        """A quick way out for the one-point calls of a study with discrete inputs."""
        return all(point[gridded_input.place] in gridded_input.levels for gridded_input in self.inputs)

    def widened(self, x: Array, half_widths: Array) -> tuple[Mask, Array]:
        """Mark the points off the levels, and widen distances from the mean there: (coverages, points).

        A fit on a few levels can run wild between them, and so can its standard deviation. Hence the cap.
        """
        variance, off = np.zeros((len(self.caps), len(x))), np.zeros(len(x))
        for gridded_input, variances in zip(self.inputs, self.variances, strict=True):
            gap, factor = gridded_input.position(x)
            variance += variances[:, gap] * factor**2
            off = np.maximum(off, factor)
        caps = self.caps * np.maximum(off, 1 / np.maximum(off, 1e-100))
        return off > 0, np.minimum(np.hypot(half_widths, np.sqrt(variance)), caps)
