"""A calibrated band: every output's models and scores, from which any promise is met without a refit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from uqbands.data.design import Design
from uqbands.data.run_log import Additions
from uqbands.numerics.arrays import Array, Indices, Mask, clamp
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals, Model, Recipe, Stack

from .outliers import Outliers, OwnRuns
from .plans import TRAINS_ONLY, Plan
from .reading import read_model, read_stack
from .rules import ScoredRuns

ALWAYS_HELD = -1e30  # the score of a run on one limit, for the bound on its other side


def showing_an_error(scores: Array) -> Mask:
    """Mark the scores that show an error's size. A run on a limit shows none if the mean was beyond that limit."""
    return (scores.min(axis=0) != ALWAYS_HELD) | (scores.max(axis=0) > 0)


@dataclass(frozen=True, eq=False)
class OutputBand:
    """One model a fold and, under CV+, a last one fitted on all runs.

    `scores` is (2 sides, the plan's scored runs). `level_errors` is (gridded inputs, runs): each run's absolute error
    when its level of that input was left out, and NaN if it never was. `resisted` are the runs that the last model
    left out as bad, if it looked for such. A mean within the `margins` of the limits is put on them.
    """

    models: tuple[Model, ...]
    scores: Array
    outliers: Outliers
    level_errors: Array | None = None
    resisted: Indices | None = None
    margins: Array | None = None

    @property
    def final(self) -> Model:
        """The model whose prediction is the band's mean."""
        return self.models[-1]


class Crashes(Protocol):
    @property
    def has_region(self) -> bool: ...

    def chance(self, features: Array) -> Array: ...

    def relevance(self, features: int) -> Array: ...


@dataclass(frozen=True, eq=False)
class Band:
    design: Design
    plan: Plan
    recipe: Recipe
    outputs: tuple[OutputBand, ...]
    crashes: Crashes | None = None
    additions: Additions | None = None
    legacy: bool = False  # a file from before format version 3 keeps its ranks

    @cached_property
    def own_runs(self) -> list[OwnRuns]:
        return [OwnRuns(self.design, place, own.outliers) for place, own in enumerate(self.outputs)]

    @cached_property
    def outlier_residuals(self) -> list[Array]:
        """How far each output's outliers lie above its mean."""
        pairs = enumerate(zip((own.outliers.runs for own in self.outputs), self.models, strict=True))
        with one_blas_thread():
            return [
                self.design.y[runs, place] - models[-1].predict(self.design.x[runs]) if len(runs) else np.empty(0)
                for place, (runs, models) in pairs
            ]

    @cached_property
    def scored(self) -> ScoredRuns:
        plan, groups = self.plan, self.design.groups
        shares = (plan.folds != TRAINS_ONLY) / np.bincount(groups)[groups]
        return ScoredRuns(
            x=self.design.x[plan.scored],
            groups=groups[plan.scored],
            folds=plan.scoring_folds,
            shares=shares[plan.scored],
            is_representative=np.isin(plan.scored, np.intersect1d(plan.representatives, plan.calibrating)),
            frequencies=None if plan.frequencies is None else plan.frequencies[plan.scored],
            group_count=len(np.unique(groups[plan.calibrating])),
            one_model=plan.calibration.holds_runs_out,
            have_units=self.recipe.method.scores_have_units,
        )

    @cached_property
    def stacks(self) -> list[Stack]:
        """Each output's fold models, which all promises share."""
        stacks = (self.recipe.method.stack(self.plan.fold_models(output.models)) for output in self.outputs)
        return [read_stack(self.design, output, stack) for output, stack in enumerate(stacks)]

    @cached_property
    def models(self) -> list[list[Model]]:
        """Each output's models, as they take the user's points."""
        return [
            [read_model(self.design, place, own, output.margins) for own in output.models]
            for place, output in enumerate(self.outputs)
        ]

    @cached_property
    def held_out(self) -> list[tuple[Array, Intervals]]:
        """Each output's mean and intervals at the calibration runs, by the model that never saw each."""
        points, folds = self.design.runs.points[self.plan.calibrating], self.plan.folds[self.plan.calibrating]
        values = np.empty((len(self.outputs), 1 + len(Intervals._fields), len(points)))
        with one_blas_thread():
            for place, (own, output) in enumerate(zip(values, self.outputs, strict=True)):
                for fold, model in enumerate(self.plan.fold_models(output.models)):
                    x = self.design.features(points[folds == fold], place)
                    own[0, folds == fold] = clamp(model.predict(x), *self.design.limits[:, place])
                    own[1:, folds == fold] = self.recipe.method.once(model, x).table()
        return [(own[0], Intervals._make(own[1:])) for own in values]
