"""From a design, its plan and the user's choices to a calibrated band."""

import operator
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from math import ceil
from typing import Any, NamedTuple

import numpy as np

from uqbands.data.columns import SAME
from uqbands.data.design import Design
from uqbands.data.gradients import Doubt
from uqbands.data.repeats import exact_repeats, first_rows, spans
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.parallel import map_tasks, threads_up_to
from uqbands.protocols import Model, Recipe, Runs

from .band import Band, OutputBand, showing_an_error
from .blocks import Block, worst_cell
from .gaps import left_out_levels
from .outliers import Outliers, are_noisy, beyond_the_fence
from .plans import TRAINS_ONLY, Plan

_DENSE_RUNS = 1500  # a kernel model holds a triangular factor of its runs, or of this many inducing points at least
_MAX_TOGETHER = 24  # outputs in a task: enough to choose from, and few enough to share tasks out
_RUNS_A_THREAD = 40  # a smaller fit is mostly Python, of which one thread runs at a time
_COPIED_BYTES = 2**30  # each thread copies the responses
_TRIAL_RUNS = 300
_TRIAL_FROM = 500_000  # runs fitted in all; a smaller job takes minutes at most
_LONG_JOB = 600  # seconds


class _Fit(NamedTuple):
    model: Model
    discounted: Indices | None = None  # the runs that a robust fit left out
    margins: Array | None = None
    doubts: tuple[Doubt, ...] = ()


@dataclass(frozen=True, eq=False)
class Fits:
    """What all the fits share. Each task is some blocks, and a fold or a grid's level to leave out."""

    design: Design
    recipe: Recipe
    head_starts: Sequence[Sequence[Any]] = ()  # each block's

    def with_head_starts(self, plan: Plan) -> Fits:
        """Where most runs train every fold, as a study's chosen runs do, the mean may learn from them beforehand."""
        common, recipe = plan.folds == TRAINS_ONLY, self.recipe
        if plan.calibration.holds_runs_out or 2 * common.sum() < len(common) or not recipe.method.uses_mean:
            return self
        means = enumerate(recipe.means)
        starts = [mean.head_start(self._runs(block, common), plan.fold_count, recipe.seed) for block, mean in means]
        return replace(self, head_starts=starts)

    def block(self, output: int) -> Block:
        return Block(self.design, self.recipe.method, self.design.response.blocks[output])

    def _runs(self, output: int, train: Mask | Indices) -> Runs:
        """Which runs are mere copies is decided on the training runs alone, like all else that depends on y."""
        design, block, mesh = self.design, self.block(output), self.design.response.mesh
        ids, errors, (low, high) = np.arange(len(design.x)), block.errors_in(design.runs.errors), block.limits[..., 0]
        runs = Runs(
            x=design.encoding.for_fitting(design.x),
            y=block.y.T,
            groups=design.groups,
            inputs=design.x,
            errors=None if errors is None else errors.T,
            gradients=design.gradients_of_output(output),
            limits=(low, high),
            indicators=design.encoding.indicators,
            ids=ids,
            head_start=self.head_starts[output] if self.head_starts else (),
            times=None if mesh is None else mesh.times,
            has_end=mesh is not None and mesh.has_end,
        ).subset(train)
        copies = exact_repeats(design.points[train], runs.y, SAME * spans(runs.y)) if len(runs.y) else np.zeros(0, bool)
        return runs.subset(~copies) if copies.any() else runs

    def fit(self, outputs: Sequence[int], train: Mask | Indices) -> list[_Fit]:
        given, recipe = [self._runs(output, train) for output in outputs], self.recipe
        if not recipe.method.uses_mean:
            return [_Fit(recipe.method.fit(runs, None, recipe.level, recipe.seed)) for runs in given]
        return [
            _Fit(
                recipe.method.fit(base.runs, base, recipe.level, recipe.seed),
                None if base.outliers is None or runs.ids is None else runs.ids[base.outliers],
                base.margins,
                base.doubts,
            )
            for base, runs in zip(recipe.means[outputs[0]].fit(given, recipe.seed), given, strict=True)
        ]

    def fold(self, outputs: Sequence[int], plan: Plan, fold: int) -> list[tuple[_Fit, Array]]:
        """Return each block's model that never saw a fold, and that fold's scores."""
        design, held, found = self.design, plan.scored[plan.scoring_folds == fold], []
        for fit, block in zip(self.fit(outputs, plan.folds != fold), map(self.block, outputs), strict=True):
            repeats = None
            if plan.frequencies is not None:
                copies = exact_repeats(design.points, block.y.T) + design.runs.counts - 1
                repeats = np.bincount(design.points, copies)[design.points] > 0
            found.append((fit, block.scores(fit.model, held, repeats)))
        return found

    def outliers(
        self, output: int, models: Sequence[Model], discounted: Indices | None, plan: Plan, scores: Array
    ) -> Outliers:
        """A robust fit left them out, or they stand out both by their score and by their residual."""
        design, block, every = self.design, self.block(output), np.empty(len(self.design.x))
        telling, rest = plan.scored[showing_an_error(scores)], np.setdiff1d(np.arange(len(every)), plan.scored)
        every[plan.scored], every[rest] = scores.max(axis=0), block.scores(models[-1], rest).max(axis=0)
        if (marked := beyond_the_fence(every, every[telling])).any():
            sizes = worst_cell(np.abs(block.y - block.means(models, plan.folds)) / (block.ranges(block.y) + 1e-100))
            marked &= beyond_the_fence(sizes, sizes[telling])
        marked[[] if discounted is None else discounted] = True
        # A band that learns nothing is the user's own model, give or take one figure, and stays so.
        learns, distinct = self.recipe.method.fewest_runs(self.recipe.means[output]) > 0, first_rows(design.points)
        is_deterministic = learns and not are_noisy(design.x[distinct], np.atleast_2d(block.y).mean(axis=0)[distinct])
        return Outliers.of(block, marked, every, is_deterministic)

    def level(self, output: int, held: Mask) -> Array:
        """Return the absolute residuals at a grid's levels, when they are left out."""
        y = (block := self.block(output)).y
        try:
            return np.abs(y[held] - block.model(self.fit([output], ~held)[0].model).predict(self.design.x[held]))
        except Exception:
            # A learner that encodes categories knows nothing of a level that it lacks, and may say so in any way.
            # Any other fault shows in the folds' fits.
            return np.abs(y[held] - y[~held].mean())


def _level_refits(design: Design, recipe: Recipe) -> list[tuple[int, Mask]]:
    """Return none if the method learns nothing, or if some input's refit would be left with too few runs."""
    refits, needed = left_out_levels(design), recipe.method.fewest_runs(recipe.means[0])
    enough = all(len(np.unique(design.groups[~held])) >= needed for _, held in refits)
    return refits if needed and enough and len({number for number, _ in refits}) == len(design.pattern.gridded) else []


def _fitted_together(recipe: Recipe) -> list[list[int]]:
    count, most = len(recipe.means), _MAX_TOGETHER if recipe.method.is_centred and recipe.means[0].shares else 1
    return [outputs.tolist() for outputs in np.array_split(np.arange(count), ceil(count / most))]


def _useful_threads(design: Design, recipe: Recipe) -> int:
    if not (recipe.method.is_thread_safe and all(mean.is_thread_safe for mean in recipe.means)):
        return 1
    return max(min(1 + len(design.x) // _RUNS_A_THREAD, _COPIED_BYTES // design.y.nbytes), 1)


def calibrate(design: Design, plan: Plan, recipe: Recipe) -> Band:
    """Fit each block's model without each fold, and score that fold."""
    fits, refits, batches = Fits(design, recipe), _level_refits(design, recipe), _fitted_together(recipe)
    with threads_up_to(_useful_threads(design, recipe)):
        for mean in recipe.means:
            mean.before_folds(recipe.seed)
        # The fit on all runs is the longest, so it starts first.
        folds, fit_fold = range(plan.calibration.fits(plan.fold_count))[::-1], fits.with_head_starts(plan).fold
        tasks: list[Callable[[], Any]] = [partial(fit_fold, batch, plan, fold) for batch in batches for fold in folds]
        tasks += [partial(fits.level, output, held) for output in range(len(recipe.means)) for _, held in refits]
        done = iter(map_tasks(operator.call, tasks, "Fitting"))
    by_output = [fitted for _ in batches for fitted in zip(*islice(done, len(folds)), strict=True)]

    outputs = []
    for output, fitted in enumerate(by_output):
        models, scores = [fit.model for fit, _ in reversed(fitted)], np.empty((2, len(plan.scored)))
        for fold, (_, fold_scores) in zip(folds, fitted, strict=True):
            scores[:, plan.scoring_folds == fold] = fold_scores
        if not np.isfinite(scores).all():
            name = design.output_names[output]
            raise ValueError(f"the model of {name!r} gives NaN or infinite values at some calibration runs")
        errors = np.full((len(design.pattern.gridded), len(design.x)), np.nan)
        for number, held in refits:
            errors[number, held] = next(done)
        if len(models) > 1 and hasattr(final := models[-1], "pooled"):
            models[-1] = final.pooled(models[:-1], design.encoding.for_fitting(design.x))
        _, discounted, margins, doubts = fitted[0][0]
        outliers = fits.outliers(output, models, discounted, plan, scores)
        level_errors = errors if refits else None
        outputs.append(OutputBand(tuple(models), scores, outliers, level_errors, discounted, margins, doubts))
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
    few, fits = trained[evenly_spaced(len(trained), _TRIAL_RUNS)], Fits(design, recipe)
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
