"""Several folds' models of a field, evaluated a block of cells at a time."""

from collections.abc import Iterator, Sequence

import numpy as np

from uqbands.means.gp.stack import ProcessStack
from uqbands.numerics.arrays import Array
from uqbands.protocols import Intervals

from .curves import Curves
from .model import FieldModel, Tables, cell_blocks

_KEPT_VALUES = 10_000_000  # tables up to this size are kept between calls
_VALUES_AT_ONCE = 2**19


class FieldStack:
    def __init__(self, curves: Curves, models: Sequence[FieldModel]) -> None:
        self._curves, self._models = curves, models
        self._processes = ProcessStack([process for model in models for process in model.processes])
        self._ends = np.cumsum([len(model.processes) for model in models])[:-1]
        self._keeps = 3 * sum(len(model.witnesses) for model in models) * curves.values.shape[1] <= _KEPT_VALUES
        self._kept: dict[int, list[Tables]] = {}

    def _tables(self, cells: slice) -> list[Tables]:
        tables = self._kept.get(cells.start) or [model.tables(self._curves, cells) for model in self._models]
        if self._keeps:
            self._kept[cells.start] = tables
        return tables

    def blocks(self, x: Array) -> Iterator[tuple[slice, slice, Array, Array]]:
        """Yield some points, some cells, and the means and the widths there: each is (models, points, cells)."""
        means, stds = (np.split(own.T, self._ends, axis=1) for own in self._processes.predict_with_std(x))
        situations = list(map(FieldModel.situation, self._models, means, stds, strict=True))
        for cells in cell_blocks(self._curves.values.shape[1]):
            tables = self._tables(cells)
            count = max(_VALUES_AT_ONCE // (len(tables) * len(tables[0].centre)), 1)
            for start in range(0, len(x), count):
                points = slice(start, start + count)
                each = zip(self._models, situations, tables, strict=True)
                pairs = [model.mean_and_width(situation.at(points), own) for model, situation, own in each]
                yield points, cells, np.array([mean for mean, _ in pairs]), np.array([width for _, width in pairs])

    def means(self, x: Array) -> Array:
        """Return the first model's: (points, cells)."""
        coefficients = self._processes.predict(x)[: len(self._models[0].processes)].T
        tables = (self._tables(cells)[0] for cells in cell_blocks(self._curves.values.shape[1]))
        return np.hstack([own.centre + own.units * (coefficients @ own.modes) for own in tables])

    def errors(self, x: Array, numbers: Array) -> Array:
        """Return the first model's on these curves, in widths: (runs, cells)."""
        errors = self._curves.values[numbers.astype(np.intp)]
        for points, cells, means, widths in self.blocks(x):
            errors[points, cells] = (errors[points, cells] - means[0]) / widths[0]
        return errors

    def intervals(self, x: Array) -> Intervals:
        """Each field is (models, points · cells)."""
        both = np.empty((2, len(self._models), len(x), self._curves.values.shape[1]))
        for points, cells, *own in self.blocks(x):
            both[:, :, points, cells] = own
        return Intervals.unlimited(*both.reshape(2, len(self._models), -1))

    def gradients(self, point: Array, model: int) -> None:
        return None
