"""From a design and the user's choices to a calibrated band."""

from dataclasses import dataclass

import numpy as np

from uqbands.data.design import Design
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.parallel import map_tasks
from uqbands.protocols import Mean, Method, Model, Recipe, Runs

from .band import Band, OutputBand
from .plans import Plan


@dataclass(frozen=True)
class _Fit:
    """One fold of one output. The family is fitted on `train` alone."""

    method: Method
    mean: Mean
    level: float
    seed: int
    runs: Runs
    train: Mask

    def run(self) -> tuple[Model, Array]:
        family = self.method.fit(self.runs.subset(self.train), self.mean, self.level, self.seed)
        if self.train.all():
            return family, np.empty((2, 0))
        return family, family.intervals(self.runs.x[~self.train]).scores(self.runs.y[~self.train])


def calibrate(design: Design, plan: Plan, recipe: Recipe) -> Band:
    """Fit each output's family without each fold, and score that fold."""
    trains = [plan.folds != fold for fold in range(plan.fold_count)]
    if plan.fold_count > 1:
        trains.append(np.ones(len(plan.folds), bool))
    fits = []
    for output, mean in enumerate(recipe.means):
        runs = design.runs(output)
        fits += [_Fit(recipe.method, mean, recipe.level, recipe.seed, runs, train) for train in trains]
    done = map_tasks(_Fit.run, fits[::-1], "Fitting")[::-1]  # the fit on all runs is the longest, so it starts first

    by_fold, outputs = np.argsort(plan.folds[plan.calibrating], kind="stable"), []
    for name, start in zip(design.output_names, range(0, len(done), len(trains)), strict=True):
        families, fold_scores = zip(*done[start : start + len(trains)], strict=True)
        scores = np.empty((2, len(by_fold)))
        scores[:, by_fold] = np.hstack(fold_scores)
        if not np.isfinite(scores).all():
            raise ValueError(f"the model of {name!r} gives NaN or infinite values at some calibration runs")
        outputs.append(OutputBand(families, scores))
    return Band(design, plan, recipe, tuple(outputs))
