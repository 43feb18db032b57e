"""A band on a field against curves that it did not see."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from uqbands import metrics
from uqbands.conformal.calibrate import calibrate
from uqbands.conformal.guarantee import Guarantee, percent
from uqbands.data.runs import RunTable
from uqbands.fields.predictor import FieldPredictor
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import map_tasks

from .held_out import HeldOut, OuterFold, outer_folds
from .usefulness import POOR_Q2
from .verdict import Verdict, judged


def _outer_test(fold: OuterFold) -> Array:
    return FieldPredictor(calibrate(fold.inner, fold.plan, fold.recipe), fold.promise).bounds(fold.held.x)


@dataclass(frozen=True, eq=False)
class HeldOutFields:
    """`values` are (runs, nodes, components), as is each of the `bounds`: the lower one, the mean, the upper one.

    `held_out` has the runs and how they were chosen, and no prediction.
    """

    predictor: FieldPredictor
    held_out: HeldOut
    values: Array
    bounds: Array

    @classmethod
    def from_test_runs(cls, predictor: FieldPredictor, held_out: HeldOut, curves: Array) -> Self:
        values = replace(predictor.curves, values=curves).of_runs(held_out.runs.y[:, 0])
        return cls(predictor, held_out, values, predictor.bounds(held_out.runs.x))

    @classmethod
    def from_outer_folds(cls, predictor: FieldPredictor) -> Self:
        band = predictor.band
        folds = outer_folds(band.design, band.recipe, predictor.promise, band.plan).without_groups()
        runs: RunTable = sum((fold.held for fold in folds[1:]), folds[0].held)
        bounds = np.concatenate(map_tasks(_outer_test, folds, "Cross-validating"), axis=1)
        held_out = replace(HeldOut.of(runs), outer_folds=len(folds))
        return cls(predictor, held_out, predictor.curves.of_runs(runs.y[:, 0]), bounds)

    @cached_property
    def misses(self) -> Array:
        """How far each value lies outside the band."""
        return np.abs(self.values - self.values.clip(self.bounds[0], self.bounds[2]))

    @cached_property
    def inside(self) -> Mask:
        return np.asarray(~self.misses.any(axis=(1, 2)))

    @cached_property
    def widths(self) -> Array:
        """A one-sided band is measured from the mean to its bound."""
        side = self.predictor.promise.side
        return self.bounds[1 if side == "lower" else 2] - self.bounds[1 if side == "upper" else 0]

    def whole_hits(self) -> tuple[float, int]:
        return self.held_out.hits(self.inside)

    def along_nodes(self) -> Array:
        """Return the coverage of each node and component."""
        return np.average(self.misses == 0, axis=0, weights=self.held_out.shares)

    def q2(self) -> Array:
        errors, spread = np.mean((self.values - self.bounds[1]) ** 2, axis=(0, 1)), self.values.var(axis=0).mean(axis=0)
        return 1 - errors / np.where(spread > 0, spread, np.inf)

    def worst(self, component: int) -> Indices:
        """Return the runs from the one that lies farthest outside, or nearest to leaving."""
        values, (lower, mean, upper) = self.values[..., component], self.bounds[..., component]
        room = np.where(values > mean, upper - mean, mean - lower)
        nearness = (np.abs(values - mean) / (room + 1e-100)).max(axis=1)
        return np.lexsort((-nearness, -self.misses[..., component].max(axis=1)))

    def verdict(self, guarantee: Guarantee) -> Verdict:
        (hits, trials), held = self.whole_hits(), "whole fields"
        if not self.predictor.promise.simultaneous:
            hits, held = trials * float(self.along_nodes().mean()), "fields, on average over the nodes"
        found = (
            f"The band held {hits / trials:.1%} of {trials:,} unseen {held}, against a level of "
            f"{percent(guarantee.level)}."
        )
        name, q2 = self.predictor.curves.components[self.q2().argmin()], self.q2().min()
        warning = f"The band of {name} is of little use: the metamodel predicts held-out runs poorly (Q² = {q2:.2f})."
        return judged(
            self.predictor.scalar, guarantee, self.held_out, (hits, trials), found, warning if q2 < POOR_Q2 else None, 1
        )

    def component_record(self, component: int, most_misses: int) -> dict[str, Any]:
        errors, along = (self.values - self.bounds[1])[..., component], self.along_nodes()[:, component]
        missed = [run for run in self.worst(component)[:most_misses] if self.misses[run, :, component].any()]
        return {
            "name": self.predictor.curves.components[component],
            "limits": self.predictor.curves.limits[:, component],
            "mean_width": self.widths[..., component].mean(),
            "rmse": np.sqrt(np.mean(errors**2)),
            "largest_error": np.abs(errors).max(),
            "q2": self.q2()[component],
            "mean_node_coverage": along.mean(),
            "lowest_node_coverage": along.min(),
            "worst_runs_outside": [
                {
                    "row": self.held_out.runs.rows[run],
                    "inputs": self.held_out.runs.x[run],
                    "nodes_outside": np.count_nonzero(own := self.misses[run, :, component]),
                    "farthest": own.max(),
                    "at": self.predictor.curves.vertices[own.argmax()],
                }
                for run in missed
            ],
        }

    def coverage_interval(self, confidence: float = 0.95) -> tuple[float, float]:
        return metrics.coverage_interval(*self.whole_hits(), confidence)
