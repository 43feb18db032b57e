"""The metrics of one output's validation. Those of a field's component are pooled over its nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uqbands import metrics
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.design import Design
from uqbands.means.choice import resolved_mean
from uqbands.metrics import ECE_LEVELS, set_coverages
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import workers
from uqbands.protocols import Method, Recipe

from .held_out import HeldOut
from .usefulness import pooled_q2

_TAILS = (0.1, 0.3, 0.7, 0.9)


@dataclass(frozen=True, eq=False)
class OutputMetrics:
    held_out: HeldOut
    promise: Promise
    output: int

    def by_node(self, table: Array) -> Array:
        """Pick this output from (runs, cells), as (runs, nodes)."""
        return self.held_out.response.shaped(table)[..., self.output]

    @cached_property
    def columns(self) -> tuple[Array, Array, Array, Array]:
        """The output, the mean and the bounds, flattened. A one-sided band runs from the mean to its bound."""
        held, side = self.held_out, self.promise.side
        tables = held.runs.y, held.mean, held.lower, held.upper
        y, mean, lower, upper = (self.by_node(table).ravel() for table in tables)
        return y, mean, mean if side == "upper" else lower, mean if side == "lower" else upper

    @cached_property
    def widths(self) -> Array:
        return self.columns[3] - self.columns[2]

    @cached_property
    def misses(self) -> Array:
        """(runs, nodes): how far each value lies outside the band."""
        held = self.held_out
        y, lower, upper = map(self.by_node, (held.runs.y, held.lower, held.upper))
        return np.abs(y - np.clip(y, lower, upper))

    @property
    def inside(self) -> Mask:
        return np.logical_not(self.misses.any(axis=1))

    @cached_property
    def covered(self) -> Array:
        """How much of each run is covered as promised: all or nothing or, if pointwise, a share of its nodes."""
        return self.inside.astype(float) if self.promise.simultaneous else np.mean(self.misses == 0, axis=1)

    def coverage(self) -> float:
        hits, trials = self.held_out.hits(self.covered)
        return hits / trials

    def coverage_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        return metrics.coverage_interval(*self.held_out.hits(self.covered), confidence)

    def along_nodes(self) -> Array:
        return np.average(self.misses == 0, axis=0, weights=self.held_out.shares)

    def worst_runs(self) -> Indices:
        """Return the runs from the one that lies farthest outside the band, or nearest to leaving it."""
        y, mean, lower, upper = (column.reshape(self.misses.shape) for column in self.columns)
        nearness = np.abs(y - mean) / (np.where(y > mean, upper - mean, mean - lower) + 1e-100)
        return np.lexsort((-nearness.max(axis=1), -self.misses.max(axis=1)))

    def q2(self) -> float:
        return pooled_q2(self.by_node(self.held_out.runs.y), self.by_node(self.held_out.mean))

    def rmse(self) -> float:
        return float(np.sqrt(np.mean(np.subtract(*self.columns[:2]) ** 2)))

    def largest_error(self) -> float:
        return float(np.abs(np.subtract(*self.columns[:2])).max())

    def width(self) -> float:
        return float(self.widths.mean())

    def interval_score(self, values: Indices | slice = slice(None)) -> float:
        """A one-sided band has its whole risk on one side, so a miss costs half as much."""
        misses, widths = self.misses.ravel()[values] / (1 if self.promise.side == "both" else 2), self.widths[values]
        return metrics.interval_score(-misses, np.zeros(len(widths)), widths, self.promise.level)

    def _ranks_and_quantiles(self) -> tuple[Array, Array]:
        """On the scale of ranks, every run has the same quantiles."""
        ranks = self.held_out.ranks[:, self.output]
        ranks, quantiles = ranks[ranks >= 0], np.arange(len(ECE_LEVELS), dtype=float)
        return ranks.astype(float), np.broadcast_to(quantiles[:, None], (len(quantiles), len(ranks)))

    def calibration_curve(self) -> Array:
        return metrics.calibration_curve(*self._ranks_and_quantiles())

    def ece(self) -> float:
        return metrics.expected_calibration_error(*self._ranks_and_quantiles())

    def set_coverages(self) -> Array:
        return set_coverages(self.held_out.runs.x, self.inside)

    def worst_set_coverage(self) -> float:
        return float(self.set_coverages().min())

    def hsic(self) -> float:
        y, mean = self.columns[:2]
        finite = np.isfinite(self.widths)
        if not finite.any() or np.ptp(self.widths[finite]) <= 1e-9 * self.widths[finite].max():
            return 0.0  # the rounding in a constant width would otherwise count
        return metrics.hsic(np.abs(y - mean)[finite], self.widths[finite])

    def _binned(self, values: Array, cuts: Any) -> list[dict[str, Any]]:
        """Without `cuts`, each value has a bin."""
        bins = np.searchsorted(np.unique(values if cuts is None else np.quantile(values, cuts, method="lower")), values)
        rows = []
        for members in (bins == place for place in np.unique(bins)):
            hits, trials = self.held_out.hits(self.covered, members)
            span = {"from": values[members].min(), "to": values[members].max(), "median": np.median(values[members])}
            counts = {"runs": trials, "coverage": hits / trials, "interval": metrics.coverage_interval(hits, trials)}
            rows.append({name: float(value) for name, value in span.items()} | counts)
        return rows

    def along_input(self, column: int, is_category: bool) -> list[dict[str, Any]]:
        count = int(np.clip(len(self.inside) // 20, 2, 6))
        return self._binned(self.held_out.runs.x[:, column], None if is_category else np.arange(1, count) / count)

    def along_output(self) -> list[dict[str, Any]]:
        """The first and last bins are the lowest and highest tenth of the runs. A field counts by its maximum."""
        return self._binned(self.by_node(self.held_out.runs.y).max(axis=1), _TAILS)


def compare_methods(
    design: Design, methods: Mapping[str, Method], level: float, seed: int, n_jobs: int | None
) -> Iterator[tuple[str, list[OutputMetrics] | Exception]]:
    """Yield each method's metrics on the same outer folds, one for each output, or why it cannot run here."""
    promise = Promise(level)
    for name, method in methods.items():
        try:
            recipe = Recipe(method, (resolved_mean(method, None, design),) * design.y.shape[1], level, seed)
            with workers(n_jobs, None):
                held_out = HeldOut.from_outer_folds(design, recipe, promise, None)
        except (ValueError, ModuleNotFoundError) as error:
            yield name, error
        else:
            yield name, [OutputMetrics(held_out, promise, output) for output in range(design.y.shape[1])]
