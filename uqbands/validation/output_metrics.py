"""The figures of one output's validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from uqbands import metrics
from uqbands.conformal.promise import SIDES, Promise
from uqbands.metrics.hits import set_coverages
from uqbands.metrics.scores import ECE_LEVELS
from uqbands.numerics.arrays import Array, Mask

from .held_out import HeldOut

_TAILS = (0.1, 0.3, 0.7, 0.9)


@dataclass(frozen=True, eq=False)
class OutputMetrics:
    evidence: HeldOut
    promise: Promise
    output: int

    @cached_property
    def columns(self) -> tuple[Array, Array, Array, Array]:
        """The output, the mean, and the bounds. A one-sided band is measured from the mean to its bound."""
        evidence = self.evidence
        y, mean, lower, upper = (t[:, self.output] for t in (evidence.y, evidence.mean, evidence.lower, evidence.upper))
        side = self.promise.side
        return y, mean, mean if side == "upper" else lower, mean if side == "lower" else upper

    @property
    def inside(self) -> Mask:
        return self.evidence.inside[:, self.output]

    @property
    def widths(self) -> Array:
        return self.columns[3] - self.columns[2]

    def coverage(self) -> float:
        hits, trials = self.evidence.hits(self.inside)
        return hits / trials

    def coverage_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        return metrics.coverage_interval(*self.evidence.hits(self.inside), confidence)

    def q2(self) -> float:
        return metrics.q2(*self.columns[:2])

    def width(self) -> float:
        return float(self.widths.mean())

    def penalties(self) -> Array:
        """Return what each run's miss adds to the interval score; a one-sided band has the whole risk on its side."""
        y, lower, upper = (t[:, self.output] for t in (self.evidence.y, self.evidence.lower, self.evidence.upper))
        return (
            len(SIDES[self.promise.side]) / (1 - self.promise.level) * np.maximum(np.maximum(lower - y, y - upper), 0)
        )

    def interval_score(self) -> float:
        return self.width() + float(self.penalties().mean())

    def ece(self) -> float:
        return float(np.abs(self.evidence.curves[self.output] - ECE_LEVELS).mean())

    def set_coverages(self) -> Array:
        return set_coverages(self.evidence.x, self.inside)

    def worst_set_coverage(self) -> float:
        return float(self.set_coverages().min())

    def hsic(self) -> float:
        y, mean = self.columns[:2]
        finite = np.isfinite(self.widths)
        if not finite.any() or np.ptp(self.widths[finite]) <= 1e-9 * self.widths[finite].max():
            return 0.0  # the rounding in a constant width would otherwise count
        return metrics.hsic(np.abs(y - mean)[finite], self.widths[finite])

    def _binned(self, values: Array, cuts: Any) -> list[dict[str, Any]]:
        bins = np.searchsorted(np.unique(np.quantile(values, cuts, method="lower")), values)
        rows = []
        for members in (bins == place for place in np.unique(bins)):
            hits, trials = self.evidence.hits(self.inside, members)
            span = {"from": values[members].min(), "to": values[members].max(), "median": np.median(values[members])}
            counts = {"runs": trials, "coverage": hits / trials, "interval": metrics.coverage_interval(hits, trials)}
            rows.append({name: float(value) for name, value in span.items()} | counts)
        return rows

    def along_input(self, column: int) -> list[dict[str, Any]]:
        count = int(np.clip(len(self.inside) // 20, 2, 6))
        return self._binned(self.evidence.x[:, column], np.arange(1, count) / count)

    def along_output(self) -> list[dict[str, Any]]:
        """The first and last bins are the lowest and highest tenth of the runs."""
        return self._binned(self.columns[0], _TAILS)
