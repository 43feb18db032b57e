"""From a design, its plan and the user's choices to a calibrated band."""

import operator
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from uqbands.data.columns import SAME
from uqbands.data.design import Design
from uqbands.data.noise import are_noisy
from uqbands.data.repeats import copies_of_first, first_rows, spans
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced, in_blocks
from uqbands.numerics.parallel import map_tasks
from uqbands.protocols import Intervals, Model, Recipe, Runs

from .band import ALWAYS_HELD, Band, OutputBand, showing_an_error
from .gaps import left_out_levels
from .outliers import Outliers, beyond_the_fence
from .plans import Plan

# A model's values change with the batch that they are computed in: its deviation most, near its own runs.
_MEAN_ROUNDING, _WIDTH_ROUNDING = 1e-6, 0.01
_DENSE_RUNS = 1500  # a kernel model holds a triangular factor of its runs, or of this many inducing points at least
_MOST_TOGETHER = 24  # outputs in a task: enough to choose from, and few enough to share tasks out
_SCORED_AT_ONCE = 8192
_TRIAL_RUNS = 300
_TRIAL_FROM = 500_000  # runs fitted in all; a smaller job takes minutes at most
_LONG_JOB = 600  # seconds


class _Fit(NamedTuple):
    model: Model
    resisted: Indices | None  # the runs that it left out as bad
    margins: Array | None


class _Fold(NamedTuple):
    fit: _Fit
    scores: Array


@dataclass(frozen=True, eq=False)
class _Fits:
    """What all the fits share. Each task is some outputs, and a fold or a grid's level to leave out."""

    design: Design
    recipe: Recipe

    def _runs(self, output: int, train: Mask | Indices) -> tuple[Runs, Indices]:
        """Which runs are mere copies is decided on the training runs alone, like all else that depends on y."""
        design, rows = self.design, np.arange(len(self.design.x))[train]
        if len(rows):
            y, points = design.y[rows, output, None], np.unique(design.points[rows], return_inverse=True)[1]
            rows = rows[~copies_of_first(points, y, SAME * spans(y))]
        runs = Runs(
            x=design.encoding.for_fitting(design.x),
            y=design.y[:, output],
            groups=design.groups,
            inputs=design.x,
            errors=design.runs.errors[:, output] if design.has_errors else None,
            limits=(design.limits[0, output], design.limits[1, output]),
            indicators=design.encoding.indicators,
        )
        return runs.subset(rows), rows

    def fit(self, outputs: Sequence[int], train: Mask | Indices) -> list[_Fit]:
        (runs, rows), recipe = zip(*(self._runs(output, train) for output in outputs), strict=True), self.recipe
        mean = recipe.means[outputs[0]]
        if not recipe.method.uses_mean:
            return [_Fit(recipe.method.fit(own, None, recipe.level, recipe.seed), None, None) for own in runs]
        return [
            _Fit(
                recipe.method.fit(own.runs, own, recipe.level, recipe.seed),
                None if own.outliers is None else kept[own.outliers],
                own.margins,
            )
            for own, kept in zip(mean.fit(runs, recipe.seed), rows, strict=True)
        ]

    def margins(self, output: int, rows: Indices, intervals: Intervals) -> Array:
        """A run that sets the bound lies on it. If it is likely to come again exactly, rounding must not miss it."""
        design, y = self.design, self.design.y[:, output]
        copies = copies_of_first(design.points, y[:, None], 0.0)
        repeats = np.bincount(design.points, copies + design.runs.counts - 1)[design.points[rows]] > 0
        errors = np.abs(y[rows] - (intervals.low + intervals.high) / 2)
        return np.where(repeats, _MEAN_ROUNDING * np.ptp(y) + _WIDTH_ROUNDING * errors, 0.0)

    def fold(self, outputs: Sequence[int], plan: Plan, fold: int) -> list[_Fold]:
        """Return each output's model that never saw a fold, and that fold's scores."""
        fits, rows = self.fit(outputs, plan.folds != fold), plan.scored[plan.scoring_folds == fold]
        return [
            _Fold(fit, self._scores(fit.model, output, plan, rows)) for fit, output in zip(fits, outputs, strict=True)
        ]

    def _features(self, output: int, rows: Mask | Indices) -> Array:
        return self.design.features(self.design.runs[rows].points, output)

    def _scores(self, model: Model, output: int, plan: Plan, rows: Indices) -> Array:
        if not len(rows):
            return np.empty((2, 0))
        method: Any = self.recipe.method
        x, y = self._features(output, rows), self.design.y[rows, output]
        if method.is_field:
            return method.scores(model, x, y)
        intervals = method.once(model, x)
        scores = intervals.scores(y)
        if plan.frequencies is not None:
            margin = self.margins(output, rows, intervals)
            scores = np.maximum(intervals.scores(y - margin), intervals.scores(y + margin))
        # Bounds are cut to the limits, so no upper bound misses a run on the lower limit.
        return np.where(y == self.design.limits[::-1, [output]], ALWAYS_HELD, scores)

    def _unscored(self, model: Any, output: int, rows: Any) -> Array:
        """Return the scores of runs that only trained."""
        method: Any = self.recipe.method
        y, stack = self.design.y[:, output], method.stack([model])

        def worst(block: Any) -> Array:
            x = self._features(output, block)
            if method.is_field:
                return method.scores(model, x, y[block]).max(axis=0)
            scores = Intervals._make(field[0] for field in stack.intervals(x)).scores(y[block])
            return np.where(y[block] == self.design.limits[::-1, [output]], 0.0, scores).max(axis=0)

        return in_blocks(worst, rows, _SCORED_AT_ONCE) if len(rows) else np.empty(0)

    def _errors(self, models: Sequence[Model], output: int, plan: Plan) -> Array:
        errors = self.design.y[:, output].copy()
        for fold in np.unique(plan.folds):  # a run that only trains has the fold −1, and so the last model
            x = self._features(output, plan.folds == fold)
            errors[plan.folds == fold] -= in_blocks(models[fold].predict, x, _SCORED_AT_ONCE).clip(
                *self.design.limits[:, output]
            )
        return np.abs(errors)

    def outliers(
        self, output: int, models: Sequence[Any], resisted: Indices | None, plan: Plan, scores: Array
    ) -> Outliers:
        """They were left out as bad, or stand out by their score and by their error too."""
        design, method, y = self.design, self.recipe.method, self.design.y[:, output]
        usual, rest, every = plan.scored[showing_an_error(scores)], np.setdiff1d(np.arange(len(y)), plan.scored), 0 * y
        every[plan.scored], every[rest] = scores.max(axis=0), self._unscored(models[-1], output, rest)
        marked = beyond_the_fence(every, every[usual])
        if method.is_field:
            return Outliers.of(design, output, marked | np.isin(y, models[-1].resisted), every, True)
        if marked.any():
            errors = self._errors(models, output, plan)
            marked &= beyond_the_fence(errors, errors[usual])
        marked[[] if resisted is None else resisted] = True
        # A band that learns nothing is the user's own model, give or take one figure, and stays so.
        learns, distinct = method.fewest_runs(self.recipe.means[output]) > 0, first_rows(design.points)
        return Outliers.of(design, output, marked, every, learns and not are_noisy(design.x[distinct], y[distinct]))

    def level(self, output: int, held: Mask) -> Array:
        """Return the errors at a grid's levels, when they are left out."""
        y, limits = self.design.y[:, output], self.design.limits[:, output]
        try:
            return np.abs(
                y[held] - self.fit([output], ~held)[0].model.predict(self._features(output, held)).clip(*limits)
            )
        except Exception:
            # A learner that encodes categories knows nothing of a level that it lacks, and may say so in any way.
            # Any other fault shows in the folds' own fits.
            return np.abs(y[held] - y[~held].mean())


def _level_refits(design: Design, recipe: Recipe) -> list[tuple[int, Mask]]:
    """Return none if the method learns nothing, or if some input's refit would be left with too few runs."""
    refits, needed = left_out_levels(design), recipe.method.fewest_runs(recipe.means[0])
    enough = all(len(np.unique(design.groups[~held])) >= needed for _, held in refits)
    return refits if needed and enough and len({number for number, _ in refits}) == len(design.pattern.gridded) else []


def _blocks(recipe: Recipe) -> list[list[int]]:
    """Return the outputs that are fitted together."""
    count, most = len(recipe.means), _MOST_TOGETHER if recipe.method.is_centred and recipe.means[0].shares else 1
    return [block.tolist() for block in np.array_split(np.arange(count), ceil(count / most))]


def calibrate(design: Design, plan: Plan, recipe: Recipe) -> Band:
    """Fit each output's model without each fold, and score that fold."""
    fits, refits, blocks = _Fits(design, recipe), _level_refits(design, recipe), _blocks(recipe)
    for mean in recipe.means:
        mean.before_folds(recipe.seed)
    # The fit on all runs is the longest, so it starts first.
    folds = range(plan.calibration.fits(plan.fold_count))[::-1]
    tasks: list[Callable[[], Any]] = [partial(fits.fold, block, plan, fold) for block in blocks for fold in folds]
    tasks += [partial(fits.level, output, held) for output in range(len(recipe.means)) for _, held in refits]
    done = iter(map_tasks(operator.call, tasks, "Fitting"))
    by_output = [own for _ in blocks for own in zip(*islice(done, len(folds)), strict=True)]

    outputs = []
    for output, (name, fitted) in enumerate(zip(design.output_names, by_output, strict=True)):
        models, scores = [own.fit.model for own in reversed(fitted)], np.empty((2, len(plan.scored)))
        for fold, own in zip(folds, fitted, strict=True):
            scores[:, plan.scoring_folds == fold] = own.scores
        if not np.isfinite(scores).all():
            raise ValueError(f"the model of {name!r} gives NaN or infinite values at some calibration runs")
        errors = np.full((len(design.pattern.gridded), len(design.x)), np.nan)
        for number, held in refits:
            errors[number, held] = next(done)
        if len(models) > 1 and hasattr(final := models[-1], "pooled"):
            models[-1] = final.pooled(models[:-1], design.encoding.for_fitting(design.x))
        last = fitted[0].fit
        outliers = fits.outliers(output, models, last.resisted, plan, scores)
        outputs.append(
            OutputBand(tuple(models), scores, outliers, errors if refits else None, last.resisted, last.margins)
        )
    return Band(design, plan, recipe, tuple(outputs))


def _model_count(plan: Plan, recipe: Recipe) -> int:
    return plan.calibration.fits(plan.fold_count) * len(recipe.means)


def check_memory(plan: Plan, recipe: Recipe) -> None:
    """Refuse a band that could not be held, by the least that its models need."""
    trained = np.count_nonzero(plan.folds != 0) if recipe.means[0].learns else 0
    dense = min(trained, _DENSE_RUNS) ** 2 // 2 if recipe.means[0].has_std else 0
    needed = 8 * _model_count(plan, recipe) * (dense + trained)
    if needed < 2**30:
        return
    import psutil

    if needed > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"this band's {_model_count(plan, recipe):,} models need at least {needed / 1e9:,.0f} GB, and the machine "
            f"has {memory / 1e9:,.0f} GB: use {option('calibration=Split()')} or fewer folds, or fit fewer outputs "
            "at a time"
        )


def announce_duration(design: Design, plan: Plan, recipe: Recipe) -> None:
    """Before a large job, time one fit on a few runs, and warn if the whole will be long."""
    trained, models = np.flatnonzero(plan.folds != 0), _model_count(plan, recipe)
    if models * len(trained) < _TRIAL_FROM:
        return
    few, fits = trained[evenly_spaced(len(trained), _TRIAL_RUNS)], _Fits(design, recipe)
    fits.fit([0], few)  # the first call also loads libraries and compiles
    start = time.perf_counter()
    fits.fit([0], few)
    seconds = (time.perf_counter() - start) * models * len(trained) / len(few)
    if seconds > _LONG_JOB:
        duration = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
        warnings.warn(
            f"fitting {models:,} models on {len(trained):,} runs may take about {duration} on one core: set "
            f"{option('n_jobs')}, or use {option('calibration=Split()')} or fewer folds",
            stacklevel=3,
        )
