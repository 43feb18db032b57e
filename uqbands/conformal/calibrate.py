"""From a design, its plan and the user's choices to a calibrated band."""

import time
import warnings
from dataclasses import dataclass

import numpy as np

from uqbands.data.columns import SAME
from uqbands.data.design import Design
from uqbands.data.repeats import copies_of_first, spans
from uqbands.numerics.arrays import Array, Indices, Mask, evenly_spaced
from uqbands.numerics.parallel import map_tasks
from uqbands.protocols import Intervals, Model, Recipe, Runs

from .band import Band, OutputBand
from .gaps import left_out_levels
from .plans import Plan

# A model's values change with the batch that they are computed in: its deviation most, near its own runs.
_MEAN_ROUNDING, _WIDTH_ROUNDING = 1e-6, 0.01
_DENSE_RUNS = 1500  # a kernel model holds a triangular factor of its runs, or of this many inducing points at least
_TRIAL_RUNS = 300
_TRIAL_FROM = 500_000  # runs fitted in all; a smaller job takes minutes at most
_LONG_JOB = 600  # seconds


@dataclass(frozen=True, eq=False)
class _Fits:
    """What all the fits share. Each task is an output, and a fold or a grid's level to leave out."""

    x: Array
    y: Array
    groups: Indices
    points: Indices
    counts: Indices
    recipe: Recipe

    def fit(self, output: int, train: Mask | Indices) -> Model:
        """Which runs are mere copies is decided on the training runs alone, like all else that depends on y."""
        runs = Runs(self.x, self.y[:, output], self.groups).subset(train)
        if len(runs.y):
            points = np.unique(self.points[train], return_inverse=True)[1]
            runs = runs.subset(~copies_of_first(points, runs.y[:, None], SAME * spans(runs.y[:, None])))
        return self.recipe.method.fit(runs, self.recipe.means[output], self.recipe.level, self.recipe.seed)

    def margins(self, output: int, rows: Indices, intervals: Intervals) -> Array:
        """A run that sets the bound lies on it. If it is likely to come again exactly, rounding must not miss it."""
        copies = copies_of_first(self.points, self.y[:, [output]], 0.0)
        repeats = np.bincount(self.points, copies + self.counts - 1)[self.points[rows]] > 0
        errors = np.abs(self.y[rows, output] - (intervals.low + intervals.high) / 2)
        return np.where(repeats, _MEAN_ROUNDING * np.ptp(self.y[:, output]) + _WIDTH_ROUNDING * errors, 0.0)


@dataclass(frozen=True, eq=False)
class _Fold:
    fits: _Fits
    output: int
    plan: Plan
    fold: int

    def run(self) -> tuple[Model, Array]:
        model = self.fits.fit(self.output, self.plan.folds != self.fold)
        rows = self.plan.scored[self.plan.scoring_folds == self.fold]
        if not len(rows):
            return model, np.empty((2, 0))
        intervals, y = self.fits.recipe.method.once(model, self.fits.x[rows]), self.fits.y[rows, self.output]
        if self.plan.frequencies is None:
            return model, intervals.scores(y)
        margin = self.fits.margins(self.output, rows, intervals)
        return model, np.maximum(intervals.scores(y - margin), intervals.scores(y + margin))


@dataclass(frozen=True, eq=False)
class _Level:
    fits: _Fits
    output: int
    held: Mask

    def run(self) -> tuple[None, Array]:
        y = self.fits.y[:, self.output]
        try:
            prediction = self.fits.fit(self.output, ~self.held).predict(self.fits.x[self.held])
        except Exception:
            # A learner that encodes categories knows nothing of a level that it lacks, and may say so in any way.
            # Any other fault shows in the folds' own fits.
            prediction = np.full(np.count_nonzero(self.held), y[~self.held].mean())
        return None, np.abs(y[self.held] - prediction)


def _run(task: _Fold | _Level) -> tuple[Model | None, Array]:
    return task.run()


def _fits_of(design: Design, recipe: Recipe) -> _Fits:
    return _Fits(design.x, design.y, design.groups, design.points, design.runs.counts, recipe)


def _level_refits(design: Design, recipe: Recipe) -> list[tuple[int, Mask]]:
    """Return none if the method learns nothing, or if some input's refit would be left with too few runs."""
    refits, needed = left_out_levels(design), recipe.method.fewest_runs(recipe.means[0])
    enough = all(len(np.unique(design.groups[~held])) >= needed for _, held in refits)
    return refits if needed and enough and len({number for number, _ in refits}) == len(design.pattern.gridded) else []


def calibrate(design: Design, plan: Plan, recipe: Recipe) -> Band:
    """Fit each output's model without each fold, and score that fold."""
    fits, refits = _fits_of(design, recipe), _level_refits(design, recipe)
    count = plan.calibration.fits(plan.fold_count)
    tasks: list[_Fold | _Level] = []
    for output in range(len(recipe.means)):
        # The fit on all runs is the longest, so it starts first.
        tasks += [_Fold(fits, output, plan, fold) for fold in reversed(range(count))]
        tasks += [_Level(fits, output, held) for _, held in refits]
    done = iter(map_tasks(_run, tasks, "Fitting"))

    outputs = []
    for name in design.output_names:
        models, scores = [], np.empty((2, len(plan.scored)))
        for fold in reversed(range(count)):
            model, scores[:, plan.scoring_folds == fold] = next(done)
            assert model is not None
            models.append(model)
        errors = np.full((len(design.pattern.gridded), len(design.x)), np.nan)
        for number, held in refits:
            errors[number, held] = next(done)[1]
        if not np.isfinite(scores).all():
            raise ValueError(f"the model of {name!r} gives NaN or infinite values at some calibration runs")
        outputs.append(OutputBand(tuple(models[::-1]), scores, errors if refits else None))
    return Band(design, plan, recipe, tuple(outputs))


def _model_count(plan: Plan, recipe: Recipe) -> int:
    return plan.calibration.fits(plan.fold_count) * len(recipe.means)


def check_memory(plan: Plan, recipe: Recipe) -> None:
    """Refuse a band that could not be held, by the least that its models need."""
    trained = np.count_nonzero(plan.folds != 0) if recipe.means[0].learns else 0
    dense = min(trained, _DENSE_RUNS) ** 2 // 2 if recipe.means[0].has_deviation else 0
    needed = 8 * _model_count(plan, recipe) * (dense + trained)
    if needed < 2**30:
        return
    import psutil

    if needed > (memory := psutil.virtual_memory().total):
        raise ValueError(
            f"this band's {_model_count(plan, recipe):,} models need at least {needed / 1e9:,.0f} GB, and the machine "
            f"has {memory / 1e9:,.0f} GB: use calibration=Split() or fewer folds, or fit fewer outputs at a time"
        )


def announce_duration(design: Design, plan: Plan, recipe: Recipe) -> None:
    """Before a large job, time one fit on a few runs, and warn if the whole will be long."""
    trained, models = np.flatnonzero(plan.folds != 0), _model_count(plan, recipe)
    if models * len(trained) < _TRIAL_FROM:
        return
    few, fits = trained[evenly_spaced(len(trained), _TRIAL_RUNS)], _fits_of(design, recipe)
    fits.fit(0, few)  # the first call also loads libraries and compiles
    start = time.perf_counter()
    fits.fit(0, few)
    seconds = (time.perf_counter() - start) * models * len(trained) / len(few)
    if seconds > _LONG_JOB:
        duration = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
        warnings.warn(
            f"fitting {models:,} models on {len(trained):,} runs may take about {duration} on one core: set n_jobs, or "
            "use calibration=Split() or fewer folds",
            stacklevel=3,
        )
