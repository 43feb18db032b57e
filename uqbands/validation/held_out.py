"""A band's predictions at runs that it did not see: test runs, or the folds of an outer cross-validation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from uqbands.conformal.band import Band
from uqbands.conformal.calibrate import calibrate
from uqbands.conformal.plans import CVPlus, Plan, Split, checked, make_plan
from uqbands.conformal.promise import Promise
from uqbands.data.design import Design, group_equal_rows, paired_tables
from uqbands.metrics.scores import ECE_LEVELS
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced, in_blocks
from uqbands.numerics.parallel import map_tasks, one_blas_thread
from uqbands.protocols import Recipe

_CURVE_POINTS = 5000


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`y`, `mean`, `lower` and `upper` are (runs, outputs); `curves` holds each output's calibration curve."""

    rows: Indices
    x: Array
    y: Array
    mean: Array
    lower: Array
    upper: Array
    curves: Array
    outer_folds: int = 0  # none for test runs
    dropped: int = 0

    @classmethod
    def at(cls, band: Band, promise: Promise, rows: Indices, x: Array, y: Array) -> Self:
        few = evenly_spaced(len(x), _CURVE_POINTS)
        with one_blas_thread():
            quantiles = (band.quantiles(x[few], output, ECE_LEVELS, promise) for output in range(y.shape[1]))
            curves = np.array([np.mean(own[few] <= table, axis=1) for own, table in zip(y.T, quantiles, strict=True)])
            mean = in_blocks(lambda block: band.predict(block).T, x, 2**16).T
            lower, upper = band.evaluate(x, promise)
        return cls(rows, x, y, mean, lower, upper, curves)

    @classmethod
    def from_test_runs(cls, band: Band, promise: Promise, X: Any, Y: Any, drop_failed: bool) -> Self:
        inputs, outputs = band.design.like(X, Y, "test")
        kept = paired_tables(inputs, outputs, drop_failed)
        band.design.refuse_known(inputs, outputs, "test")
        evidence = cls.at(band, promise, inputs.row_numbers()[kept], inputs.values[kept], outputs.values[kept])
        return replace(evidence, dropped=int(np.count_nonzero(~kept)))

    @classmethod
    def from_outer_folds(
        cls, design: Design, recipe: Recipe, promise: Promise, calibration: Split | CVPlus | None
    ) -> Self:
        """Repeat the whole fit, calibration included, without each fold."""
        if promise.service is not None:
            raise ValueError("a band weighted for service must be validated on test runs drawn in service")
        parts = map_tasks(_OuterFold.test, _outer_folds(design, recipe, promise, calibration), "Cross-validating")
        order = np.argsort(np.concatenate([part.rows for part in parts]), kind="stable")
        rows, x, y, mean, lower, upper = (
            np.concatenate([getattr(part, name) for part in parts])[order]
            for name in ("rows", "x", "y", "mean", "lower", "upper")
        )
        curves = np.average([part.curves for part in parts], axis=0, weights=[len(part.x) for part in parts])
        return cls(rows, x, y, mean, lower, upper, curves, outer_folds=len(parts))

    @cached_property
    def inside(self) -> Mask:
        return (self.lower <= self.y) & (self.y <= self.upper)

    @property
    def all_inside(self) -> Mask:
        return np.asarray(self.inside.all(axis=1))

    @cached_property
    def weights(self) -> Array:
        """Runs with equal inputs are one trial between them."""
        groups = group_equal_rows(self.x)
        return 1 / np.bincount(groups)[groups]

    def hits(self, inside: Mask, rows: Mask | slice = slice(None)) -> tuple[float, int]:
        """Return the trials covered, and their number."""
        weights = self.weights[rows]
        trials = max(round(weights.sum()), 1)
        return round(trials * float(np.average(inside[rows], weights=weights)), 9), trials


@dataclass(frozen=True, eq=False)
class _OuterFold:
    inner: Design
    held: Design
    plan: Plan
    recipe: Recipe
    promise: Promise

    def test(self) -> HeldOut:
        band = calibrate(self.inner, self.plan, self.recipe)
        return HeldOut.at(band, self.promise, self.held.rows, self.held.x, self.held.y)


def _outer_folds(
    design: Design, recipe: Recipe, promise: Promise, calibration: Split | CVPlus | None
) -> list[_OuterFold]:
    """Make five folds, or more if that leaves too few runs to calibrate."""
    eligible = np.random.default_rng(recipe.seed + 1).permutation(np.unique(design.groups[~design.train_only]))

    def without(groups: Indices) -> _OuterFold:
        held = np.isin(design.groups, groups)
        inner = design.subset(~held)
        plan = checked(make_plan(inner, calibration, promise, recipe, hurried=True), inner, promise, recipe)
        return _OuterFold(inner, design.subset(held), plan, recipe, promise)

    for count in (5, 10, 30):
        try:
            return [without(groups) for groups in np.array_split(eligible, min(count, len(eligible)))]
        except ValueError as error:
            failure = error
    raise ValueError(f"too few runs to cross-validate, so give test runs: with a fold left out, {failure}")


def calibration_like(band: Band, promise: Promise) -> Split | CVPlus:
    """Return the band's calibration, for a design a fifth smaller."""
    if band.plan.fold_count > 1:
        return CVPlus()
    share = band.group_count / len(np.unique(band.design.groups[~band.design.train_only]))
    return Split(share) if share < 1 and 0.75 * band.group_count > promise.fewest_runs(len(band.outputs)) else Split()
