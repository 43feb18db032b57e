"""Several folds' models of a field, evaluated a tile of cells and points at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from uqbands.means.gp.links import stacked
from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, Intervals

from .model import FieldModel, Tables
from .snapshots import cell_blocks

_KEPT_VALUES = 10_000_000  # tables up to this size are kept between calls
_VALUES_AT_ONCE = 2**19
_POINTS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class AttachedModel:
    """A model with the design's fields and their standard errors, (runs, cells), which its snapshots refer to."""

    model: FieldModel
    y: Array
    errors: Array | None

    @cached_property
    def _stack(self) -> FieldStack:
        return FieldStack([replace(self)])  # with a copy there is no cycle, so large tables are freed at once

    def predict(self, x: Array) -> Array:
        return self._stack.means(x)

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return Intervals._make(member[0] for member in self._stack.intervals(x, errors))

    def left_out_errors(self) -> Array:
        """Return (snapshots, cells), in each component's unit."""
        tables = self.model.tables(self.y, None, slice(None))
        return tables.snapshots - self.model.left_out @ tables.modes

    def describe(self) -> Facts:
        return self.model.describe()


class FieldStack:
    def __init__(self, attached: Sequence[AttachedModel]) -> None:
        self._models, self._y, self._errors = [fold.model for fold in attached], attached[0].y, attached[0].errors
        self._processes = stacked([process for model in self._models for process in model.processes])
        self._ends = np.cumsum([len(model.processes) for model in self._models])[:-1]
        self._keeps = 4 * sum(len(model.snapshots) for model in self._models) * self._y.shape[1] <= _KEPT_VALUES
        self._kept: dict[int, list[Tables]] = {}

    def _tables(self, cells: slice) -> Iterable[Tables]:
        """Those that are not kept come one at a time, so that each can be used while it is in the cache."""
        tables = (model.tables(self._y, self._errors, cells) for model in self._models)
        if self._keeps and cells.start not in self._kept:
            self._kept[cells.start] = list(tables)
        return self._kept.get(cells.start, tables)

    def tiles(self, x: Array, errors: Array | None) -> Iterator[tuple[tuple[slice, slice], Intervals]]:
        """Yield some cells and some points, and the intervals there: (models, cells, points)."""
        for first in range(0, len(x), _POINTS_AT_ONCE):
            batch = x[first : first + _POINTS_AT_ONCE]
            means, stds = (np.split(part.T, self._ends, axis=1) for part in self._processes.predict_with_std(batch))
            situations = list(map(FieldModel.situation, self._models, means, stds, strict=True))
            for cells in cell_blocks(self._y.shape[1]):
                count = max(_VALUES_AT_ONCE // (len(self._models) * self._y[0, cells].size), 1)
                tables = self._tables(cells) if len(batch) <= count else list(self._tables(cells))
                for start in range(0, len(batch), count):
                    some = slice(start, end := min(start + count, len(batch)))
                    each = zip(self._models, situations, tables, strict=True)
                    pairs = [model.predict(situation.at(some), table) for model, situation, table in each]
                    tile = cells, slice(first + start, first + end)
                    mean, width = (np.array([values.T for values in part]) for part in zip(*pairs, strict=True))
                    yield tile, Intervals.unlimited(mean, width if errors is None else np.hypot(width, errors[tile]))

    def means(self, x: Array) -> Array:
        """Return the first model's: (cells, points)."""
        coefficients = self._processes.predict(x)[: len(self._models[0].processes)].T
        means = np.empty((len(x), self._y.shape[1]))
        for cells in cell_blocks(self._y.shape[1]):
            tables = next(iter(self._tables(cells)))
            means[:, cells] = tables.centre + tables.units * (coefficients @ tables.modes)
        return means.T

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        both = np.empty((2, len(self._models), self._y.shape[1], len(x)))
        for tile, intervals in self.tiles(x, errors):
            both[..., *tile] = intervals.low, intervals.below
        return Intervals.unlimited(*both)

    def gradients(self, point: Array, model: int) -> None:
        return None
