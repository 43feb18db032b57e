"""A band's predictions at runs that it did not see: test runs, or the folds of an outer cross-validation."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from uqbands.conformal.calibrate import calibrate
from uqbands.conformal.gaps import left_out_levels
from uqbands.conformal.plans import Plan, make_plan, usual_calibration
from uqbands.conformal.predictive import quantiles
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.crash_codes import CrashCodes
from uqbands.data.design import Design
from uqbands.data.outputs import Response
from uqbands.data.runs import Batch, Outcome, Role, RunTable
from uqbands.metrics import ECE_LEVELS
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.parallel import map_tasks
from uqbands.protocols import Recipe

_RANKED_RUNS = 5000  # enough for a calibration curve
_OUTER_FOLDS = (5, 10, 30)  # the first that leaves enough runs to calibrate


@dataclass(frozen=True, eq=False)
class HeldOut:
    """`mean`, `lower` and `upper` are (runs, cells), and `ranks` is (runs, outputs).

    A run's rank counts the band's quantiles, of levels 0.01 to 0.99, that lie under it. It is −1 for some of many runs,
    and for fields.
    """

    response: Response
    runs: RunTable
    mean: Array
    lower: Array
    upper: Array
    ranks: Indices
    outer_folds: int = 0  # none for test runs
    by_levels: bool = False  # whether the outer folds are levels of a grid
    failed: int = 0  # test runs that were left out for NaN or infinite values
    known: int = 0  # test runs at inputs that the model has seen: left out, unless `known_only`
    known_only: bool = False
    flaw: str | None = None  # of the test runs' pattern, or "service" if they do not follow the law in service
    doubt: str | None = None  # about a crash code that only the test runs have

    @classmethod
    def predicted(cls, predictor: Predictor, runs: RunTable) -> Self:
        response, few = predictor.design.response, evenly_spaced(len(runs), _RANKED_RUNS)
        ranks = np.full((len(runs), len(response.names)), -1)
        for output, y in enumerate(runs.y[few].T if response.mesh is None else ()):
            values = quantiles(predictor, runs.x[few], output, ECE_LEVELS, runs.errors[few])
            # A censored run ties with several quantiles, and could rank with any of them.
            ties = np.sum(values == y, axis=0) * np.isin(y, response.limits[:, output])
            ranks[few, output] = np.sum(values < y, axis=0) + np.random.default_rng(0).integers(ties + 1)
        lower, upper = predictor.bounds(runs.x, errors=runs.errors)
        return cls(response, runs, predictor.mean(runs.x), lower, upper, ranks)

    @classmethod
    def from_test_runs(cls, predictor: Predictor, design: Design, batch: Batch, failed: Any) -> Self:
        """`design` tells which inputs the model has seen."""
        codes = design.codes_beside(batch.inputs, batch.outputs)
        codes = codes if failed is None else CrashCodes.stated(failed, len(design.output_names))
        table, found = batch.checked(design.response, codes, design.pattern.run_inputs)
        runs = table.having(Outcome.USED)
        known = design.is_known(runs.x, found.pattern.run_inputs)
        service, readings = predictor.promise.service, table.input_readings()
        is_in_service = service is None or any(service.could_have_drawn(x, in_service=True) for x in readings)
        return replace(
            cls.predicted(predictor, runs if known.all() else runs[~known]),
            failed=len(table) - len(runs),
            known=int(known.sum()),
            known_only=bool(known.all()),
            flaw=found.pattern.flaw if is_in_service else "service",
            doubt=codes.doubt_beyond(design.crash_codes, design.output_names),
        )

    @classmethod
    def from_outer_folds(cls, design: Design, recipe: Recipe, promise: Promise, like: Plan | None) -> Self:
        """Repeat the whole fit, with a calibration `like` the band's, without each fold."""
        if promise.service is not None:
            raise ValueError("a band weighted for service must be validated on test runs drawn in service")
        refits = _Refits(_pooled(design), recipe, promise, like)
        by_levels = refits.without_levels()
        parts = map_tasks(operator.call, by_levels or refits.without_groups(), "Cross-validating")
        runs = sum((part.runs for part in parts[1:]), parts[0].runs)
        order = np.argsort(runs.rows, kind="stable")
        tables = zip(*((part.mean, part.lower, part.upper, part.ranks) for part in parts), strict=True)
        mean, lower, upper, ranks = (np.vstack(table)[order] for table in tables)
        return cls(design.response, runs[order], mean, lower, upper, ranks, len(parts), bool(by_levels))

    @cached_property
    def inside(self) -> Mask:
        """(runs, cells)."""
        return (self.lower <= self.runs.y) & (self.runs.y <= self.upper)

    @property
    def all_inside(self) -> Mask:
        return np.asarray(self.inside.all(axis=1))

    @cached_property
    def shares(self) -> Array:
        """A group's runs are one trial between them."""
        return 1 / np.bincount(self.runs.groups)[self.runs.groups]

    def hits(self, inside: Array | Mask, rows: Mask | slice = slice(None)) -> tuple[float, int]:
        """Return the trials covered, and their number."""
        return _tally(inside[rows], self.shares[rows])

    def readings(self, inside: Array | Mask) -> list[tuple[float, int]]:
        """Return `hits` and, if some groups are larger, the like with each run weighing its count, as chance has it."""
        sizes = np.bincount(self.runs.groups, self.runs.counts)
        sizes = sizes[sizes > 0]
        if self.by_levels or not np.ptp(sizes):
            return [self.hits(inside)]
        hits, trials = _tally(inside, self.runs.counts / np.median(sizes))
        return [self.hits(inside), (hits * len(sizes) / trials, len(sizes))]


def _tally(inside: Array | Mask, weights: Array) -> tuple[float, int]:
    trials = max(round(weights.sum()), 1)
    return round(trials * float(np.average(inside, weights=weights)), 9), trials


def _pooled(design: Design) -> Design:
    """Let any run calibrate or be held out, unless it was chosen adaptively or belongs to a planned training design."""
    roles = design.table.roles
    only_trains = roles == Role.ADAPTIVE
    if (roles == Role.GIVEN).any() and not design.is_random_sample(roles == Role.FREE):
        only_trains |= roles == Role.FREE
    return replace(design, table=replace(design.table, roles=np.where(only_trains, Role.ADAPTIVE, Role.FREE)))


def _refit(inner: Design, plan: Plan, recipe: Recipe, promise: Promise, held: RunTable) -> HeldOut:
    return HeldOut.predicted(Predictor(calibrate(inner, plan, recipe), promise), held)


@dataclass(frozen=True, eq=False)
class _Refits:
    design: Design
    recipe: Recipe
    promise: Promise
    like: Plan | None

    def _without(self, held: Mask, gridded: tuple[int, ...]) -> partial[HeldOut]:
        inner = self.design.subset(~held, gridded)
        groups = len(np.unique(inner.groups[~inner.adaptive]))
        usual = usual_calibration(groups, self.promise, self.recipe) if self.like is None else self.like.calibration
        calibration = usual.for_refit(self.design, self.like, groups, self.promise)
        plan = make_plan(inner, calibration, self.promise, self.recipe)
        return partial(_refit, inner, plan, self.recipe, self.promise, self.design.runs[held & ~self.design.adaptive])

    def without_levels(self) -> list[partial[HeldOut]]:
        """On a grid, leave out inner levels of each input. Return none if the rest could not be calibrated."""
        design = self.design
        if design.pattern.flaw != "grid" or design.pattern.grouping != "inputs":
            return []
        first = dict(reversed(left_out_levels(design)))
        columns = [design.inputs[place] for place in design.pattern.gridded]
        inner = [first[number] for number in sorted(first) if columns[number].level_count > 2]
        try:
            return [self._without(held, design.pattern.gridded) for held in inner[: _OUTER_FOLDS[0]]]
        except ValueError:
            return []

    def without_groups(self) -> list[partial[HeldOut]]:
        groups = self.design.groups
        eligible = np.random.default_rng(self.recipe.seed + 1).permutation(np.unique(groups[~self.design.adaptive]))
        for count in _OUTER_FOLDS:
            try:
                folds = np.array_split(eligible, min(count, len(eligible)))
                return [self._without(np.isin(groups, fold), ()) for fold in folds]
            except ValueError as error:
                failure = error
        raise ValueError(f"too few runs to cross-validate, so give test runs: with a fold left out, {failure}")
