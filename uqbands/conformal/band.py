"""A calibrated band: every output's models and scores, from which any promise is met without a refit."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbands.data.design import Design
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals, Model, Recipe, Stack

from .plans import TRAINS_ONLY, Plan
from .rules import ScoredRuns


@dataclass(frozen=True, eq=False)
class OutputBand:
    """One model a fold and, under CV+, a last one fitted on all runs.

    `scores` is (2 sides, the plan's scored runs). `level_errors` is (gridded inputs, runs): each run's absolute error
    when its level of that input was left out, and NaN if it never was.
    """

    models: tuple[Model, ...]
    scores: Array
    level_errors: Array | None = None

    @property
    def final(self) -> Model:
        """The model whose prediction is the band's mean."""
        return self.models[-1]


@dataclass(frozen=True, eq=False)
class Band:
    design: Design
    plan: Plan
    recipe: Recipe
    outputs: tuple[OutputBand, ...]

    @cached_property
    def scored(self) -> ScoredRuns:
        plan, groups = self.plan, self.design.groups
        shares = (plan.folds != TRAINS_ONLY) / np.bincount(groups)[groups]
        return ScoredRuns(
            x=self.design.x[plan.scored],
            shares=shares[plan.scored],
            is_representative=np.isin(plan.scored, np.intersect1d(plan.representatives, plan.calibrating)),
            frequencies=None if plan.frequencies is None else plan.frequencies[plan.scored],
            group_count=int(self.fold_sizes.sum()),
            one_model=plan.calibration.holds_runs_out,
        )

    @cached_property
    def fold_sizes(self) -> Indices:
        """In groups."""
        folds = self.plan.folds[self.plan.representatives]
        return np.bincount(folds[folds != TRAINS_ONLY])

    @cached_property
    def stacks(self) -> list[Stack]:
        """Each output's fold models, which all promises share."""
        return [self.recipe.method.stack(self.plan.fold_models(output.models)) for output in self.outputs]

    @cached_property
    def held_out(self) -> list[tuple[Array, Intervals]]:
        """Each output's mean and intervals at the calibration runs, by the model that never saw each."""
        x, folds = self.design.x[self.plan.calibrating], self.plan.folds[self.plan.calibrating]
        values = np.empty((len(self.outputs), 1 + len(Intervals._fields), len(x)))
        with one_blas_thread():
            for own, output in zip(values, self.outputs, strict=True):
                for fold, model in enumerate(self.plan.fold_models(output.models)):
                    held = folds == fold
                    own[0, held], own[1:, held] = (
                        model.predict(x[held]),
                        self.recipe.method.once(model, x[held]).table(),
                    )
        return [(own[0], Intervals._make(own[1:])) for own in values]
