"""The runs as they are, and through the logarithms of the inputs and the output that span decades."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from uqbands.means.gp.structure import Structure
from uqbands.numerics.arrays import Array
from uqbands.numerics.scaling import without_lone_run
from uqbands.protocols import Runs

from .observations import Observations

_CROWDED = 0.08  # half of the values lie within this share of the largest: 2.2 decades if they are log-uniform
_TIED = 1e-3  # of the output's range; four values of a spread output are seldom this close by chance
_PLATEAU = 0.15  # outputs that are only rounded seldom repeat one value this often


def knees(values: Array) -> Array:
    """Return the knee of `logarithm` for each column that spans decades, and 0 for the others.

    Values that are spread evenly have none, whatever their smallest is, so their origin and unit never matter.
    """
    sizes = np.sort(np.abs(values), axis=0)
    zeros = np.count_nonzero(sizes == 0, axis=0).clip(max=len(sizes) - 1)
    columns = np.arange(sizes.shape[1])
    smallest, typical = sizes[zeros, columns], sizes[(zeros + len(sizes) - 1) // 2, columns]
    # A knee far under the values makes a true logarithm. Zero must lie next to the smallest, and values that cross
    # it have no decades but those of their tails.
    crosses = (values.min(axis=0) < 0) & (values.max(axis=0) > 0)
    knee = np.maximum(np.where(crosses, typical, np.where(zeros, smallest, smallest / 1e4)), 1e-100 * sizes[-1])
    return np.where(typical < _CROWDED * sizes[-1], knee, 0.0)


@dataclass(frozen=True, eq=False)
class Views:
    runs: Runs
    seed: int
    precisions: Array | None = None
    common_noise: float = 0.0  # a deviation that all runs have, beside their standard errors
    _made: dict[tuple[bool, bool, int | None], Observations] = field(default_factory=dict)

    @cached_property
    def _knees(self) -> Array:
        return knees(np.column_stack([self.runs.x, self.runs.y]))

    @property
    def inputs_span_decades(self) -> bool:
        return bool(self._knees[:-1].any())

    @property
    def output_spans_decades(self) -> bool:
        return bool(self._knees[-1])

    @cached_property
    def plateau(self) -> float:
        """The largest share of the runs that have about one output, or 0 if that is too small to matter.

        A saturating output, or one with a solver's noise, has no exact ties. Small values of decades only look tied.
        """
        rising = np.sort(self.runs.y)
        window = 0.0 if self.output_spans_decades else _TIED * (rising[-1] - rising[0])
        most = int((rising.searchsorted(rising + window, "right") - np.arange(len(rising))).max())
        return most / len(rising) if most >= max(_PLATEAU * len(rising), 4) else 0.0

    @cached_property
    def has_lone_run(self) -> bool:
        return len(without_lone_run(np.sort(self.runs.y).tolist())) < len(self.runs.y)

    def of(self, structure: Structure, most_sites: int | None = None) -> Observations:
        key = structure.log_inputs, structure.log_output, most_sites
        if key not in self._made:
            self._made[key] = (
                self._make(structure) if most_sites is None else self.of(structure).subsample(most_sites, self.seed)
            )
        return self._made[key]

    def _make(self, structure: Structure) -> Observations:
        input_knees = self._knees[:-1] if structure.log_inputs else None
        data = Observations.of(self.runs, input_knees, self._knees[-1] if structure.log_output else 0.0)
        if self.runs.errors is not None:
            return data.with_errors(self.runs.errors, self.common_noise)
        return data if self.precisions is None else replace(data, precisions=self.precisions)
