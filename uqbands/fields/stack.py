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
from .transform import Cells

_KEPT_VALUES = 10_000_000  # tables up to this size are kept between calls
_VALUES_AT_ONCE = 2**19
_POINTS_AT_ONCE = 2048


@dataclass(frozen=True, eq=False)
class AttachedModel:
    """A model of some `cells`, with the design's fields and standard errors, (runs, cells), which it refers to."""

    model: FieldModel
    y: Array
    errors: Array | None
    cells: Cells

    @cached_property
    def _stack(self) -> FieldStack:
        return FieldStack([replace(self)])  # with a copy there is no cycle, so large tables are freed at once

    def predict(self, x: Array) -> Array:
        return self._stack.means(x)

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return Intervals._make(member[0] for member in self._stack.intervals(x, errors))

    def left_out_errors(self) -> Array:
        return self.model.left_out_errors(self.y, self.cells)

    def describe(self) -> Facts:
        return self.model.describe()


class FieldStack:
    def __init__(self, attached: Sequence[AttachedModel]) -> None:
        self._models, self._y, self._errors = [fold.model for fold in attached], attached[0].y, attached[0].errors
        self._processes = stacked([process for model in self._models for process in model.all_processes])
        self._ends = np.cumsum([len(model.all_processes) for model in self._models])
        chosen = np.arange(self._y.shape[1])[attached[0].cells]
        self._count, is_whole = len(chosen), len(chosen) == self._y.shape[1]
        # Each block's places among the chosen cells, and among all. Slices spare a copy.
        places = cell_blocks(self._count, len(self._models[0].scales))
        self._blocks = [(block, block if is_whole else chosen[block]) for block in places]
        self._keeps = 4 * sum(len(model.snapshots) for model in self._models) * self._count <= _KEPT_VALUES
        self._kept: dict[tuple[int, int | None], Tables] = {}

    def _tables(self, block: slice, cells: Cells) -> Iterator[Tables]:
        """Those that are not kept come one at a time, so that each can be used while it is in the cache."""
        for fold, model in enumerate(self._models):
            is_registered = model.transform.registration is not None  # it then has one table for all the blocks
            key = fold, None if is_registered else block.start
            tables = self._kept.get(key) or model.tables(self._y, self._errors, cells)
            if self._keeps or is_registered:
                self._kept[key] = tables
            yield tables

    def tiles(self, x: Array, errors: Array | None) -> Iterator[tuple[tuple[slice, slice], Intervals]]:
        """Yield some cells and some points, and the intervals there: (models, cells, points)."""
        for first in range(0, len(x), _POINTS_AT_ONCE):
            batch = x[first : first + _POINTS_AT_ONCE]
            predicted = self._processes.predict_with_std(batch)
            means, stds = (np.split(part.T, self._ends[:-1], axis=1) for part in predicted)
            situations = list(map(FieldModel.situation, self._models, means, stds, strict=True))
            for block, cells in self._blocks:
                size = len(range(self._count)[block])
                count = max(_VALUES_AT_ONCE // (len(self._models) * size), 1)
                tables: Iterable[Tables] = self._tables(block, cells)
                tables = tables if len(batch) <= count else list(tables)
                for start in range(0, len(batch), count):
                    some = slice(start, end := min(start + count, len(batch)))
                    tile = block, slice(first + start, first + end)
                    found = np.empty((len(Intervals._fields) - 1, len(self._models), size, end - start))
                    beside = None if errors is None else errors[tile].T
                    for fold, (model, table) in enumerate(zip(self._models, tables, strict=True)):
                        intervals = model.intervals(situations[fold].at(some), table, cells, beside)
                        for whole, member in zip(found, intervals[1:], strict=True):
                            whole[fold] = member.T
                    yield tile, Intervals(found[0], *found)

    def means(self, x: Array) -> Array:
        """Return the first model's: (cells, points)."""
        coefficients, means = self._processes.predict(x)[: self._ends[0]].T, np.empty((len(x), self._count))
        for block, cells in self._blocks:
            means[:, block] = self._models[0].mean(coefficients, next(self._tables(block, cells)), cells)
        return means.T

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        whole = np.empty((len(Intervals._fields), len(self._models), self._count, len(x)))
        for tile, intervals in self.tiles(x, errors):
            whole[..., *tile] = intervals
        return Intervals._make(whole)

    def gradients(self, point: Array, model: int) -> None:
        return None
