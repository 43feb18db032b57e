"""A block is the cells that one model predicts. It lets that model read the user's points, and scores its runs.

Its arrays are (*cells, points), with no axis of cells for a scalar output. So one code serves scalars and fields.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from uqbands.data.categories import inactive_cells
from uqbands.data.design import Design
from uqbands.data.outputs import Cells, sampled_cells
from uqbands.numerics.arrays import Array, Indices, Mask, clamp, in_blocks, landed
from uqbands.protocols import Intervals, Method, Model, Stack

Tile = tuple[slice, ...]  # picks part of an array of (*cells, points)

POINTS_AT_ONCE = 8192
ALWAYS_HELD = -1e30  # the score of a run that is censored at one limit, for the bound on its other side
# A model's values change with the batch that they are computed in: its standard deviation most, near its runs.
_MEAN_ROUNDING, _WIDTH_ROUNDING = 1e-6, 0.01


def worst_cell(values: np.ndarray) -> Any:
    """Turn (*cells, points) into each point's largest value."""
    return np.atleast_2d(values).max(axis=0)


@dataclass(frozen=True, eq=False)
class Block:
    design: Design
    method: Method
    cells: Cells

    @cached_property
    def y(self) -> Array:
        return self.design.y.T[self.cells]

    @cached_property
    def limits(self) -> Array:
        """(2, *cells, 1)."""
        return self.design.response.cell_limits[:, self.cells, None]

    @cached_property
    def has_limits(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    @cached_property
    def is_scalar(self) -> bool:
        return self.y.ndim == 1

    def thinned(self) -> Block:
        """Return a few of a field's nodes, which stand for all in a statistic."""
        response = self.design.response
        return self if self.is_scalar else replace(self, cells=sampled_cells(response.nodes, len(response.names)))

    def errors_in(self, errors: Array | None) -> Array | None:
        """Pick this block's standard errors from (points, cells), which has no column if there are none."""
        return errors.T[self.cells] if errors is not None and errors.shape[1] else None

    def limited(self, values: Array) -> Array:
        return clamp(values, self.limits[0], self.limits[1]) if self.has_limits else values

    def ranges(self, y: Array) -> Array:
        """Return (*cells, 1): each cell's scale, which is the range of its output at the node where that is largest."""
        spans = np.ptp(y, axis=-1, keepdims=True)
        return np.resize(spans.reshape(-1, min(len(self.design.output_names), spans.size)).max(axis=0), spans.shape)

    def _attached(self, model: Model) -> Model:
        design = self.design
        return self.method.attached(model, design.y, design.runs.errors if design.has_errors else None, self.cells)

    def model(self, model: Model, margins: Array | None = None) -> BlockModel:
        return BlockModel(self, self._attached(model), np.zeros(2) if margins is None else margins)

    def stack(self, models: Sequence[Model]) -> BlockStack:
        return BlockStack(self, self.method.stack([self._attached(model) for model in models]))

    def means(self, models: Sequence[Model], folds: Indices, margins: Array | None = None) -> Array:
        """Return the mean at each run, by its fold's model. A run that only trains has the fold −1, and so the last."""
        means = np.empty(self.y.shape)
        for fold in np.unique(folds):
            predict = self.model(models[fold], margins).predict
            means[..., folds == fold] = in_blocks(predict, self.design.x[folds == fold], POINTS_AT_ONCE)
        return means

    def scored_tiles(self, model: Model, runs: Indices) -> Iterable[tuple[Tile, Intervals, Array]]:
        """Yield a model's intervals at some runs, and their responses, a tile at a time."""
        if not len(runs):
            return
        stack, table = self.stack([model]), self.design.runs
        for start in range(0, len(runs), POINTS_AT_ONCE):
            some = runs[start : start + POINTS_AT_ONCE]
            for (*cells, points), intervals in stack.tiles(table.x[some], table.errors[some]):
                first, end, _ = points.indices(len(some))
                tile = *cells, slice(start + first, start + end)
                yield tile, Intervals._make(member[0] for member in intervals), self.y[tuple(cells)][..., some[points]]

    def scores(self, model: Model, runs: Indices, repeats: Mask | None = None) -> Array:
        """Return (2 sides, runs): a run's conformity score is that of its worst cell.

        A run that sets the bound lies on it. If it `repeats`, it may well come again: rounding must not miss it.
        """
        worst, spans = np.full((2, len(runs)), -np.inf), None if repeats is None else self.ranges(self.y)
        for (*cells, points), intervals, y in self.scored_tiles(model, runs):
            scores = intervals.scores(y)
            if repeats is not None and spans is not None:
                errors = np.abs(y - (intervals.low + intervals.high) / 2)
                margin = repeats[runs[points]] * (_MEAN_ROUNDING * spans[*cells] + _WIDTH_ROUNDING * errors)
                scores = np.maximum(intervals.scores(y - margin), intervals.scores(y + margin))
            # Bounds are cut to the limits, so no upper bound misses a cell on the lower limit.
            scores = np.where(y == self.limits[::-1, *cells], ALWAYS_HELD, scores)
            worst[:, points] = np.maximum(worst[:, points], [worst_cell(side) for side in scores])
        return worst

    def along_inputs(self, point: Array, gradients: Array) -> Array:
        """Turn derivatives along the features into those along the inputs."""
        gradients, inactive = gradients[..., : len(point)], self.design.inactive
        return gradients * ~inactive_cells(inactive, point[None])[0] if inactive else gradients


@dataclass(frozen=True, eq=False)
class BlockModel:
    """A model at the user's points. A mean that is beyond a limit, or within its margin, is put on it."""

    block: Block
    model: Any
    margins: Array

    def predict(self, x: Array) -> Array:
        values = self.model.predict(self.block.design.features(x))
        return landed(values, self.block.limits, self.margins) if self.block.has_limits else values

    def intervals(self, x: Array) -> Intervals:
        return self.model.intervals(self.block.design.features(x))

    def mean_gradient(self, point: Array) -> Array | None:
        if not hasattr(self.model, "mean_gradient"):
            return None
        gradient = self.model.mean_gradient(self.block.design.features(point[None])[0])
        return None if gradient is None else self.block.along_inputs(point, gradient)


@dataclass(frozen=True, eq=False)
class BlockStack:
    """A stack at the user's points, whose standard errors are (points, cells)."""

    block: Block
    stack: Stack

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return self.stack.intervals(self.block.design.features(x), self.block.errors_in(errors))

    def tiles(self, x: Array, errors: Array | None) -> Iterable[tuple[Tile, Intervals]]:
        if not hasattr(self.stack, "tiles"):
            return [((slice(None),), self.intervals(x, errors))]
        return self.stack.tiles(self.block.design.features(x), self.block.errors_in(errors))

    def gradients(self, point: Array, model: int) -> Intervals | None:
        gradients = self.stack.gradients(self.block.design.features(point[None])[0], model)
        if gradients is None or not (self.block.design.inactive or self.block.design.encoding.indicators):
            return gradients
        return Intervals._make(self.block.along_inputs(point, gradients.table()))
