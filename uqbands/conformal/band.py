"""A calibrated band: the models and the scores of every block, from which any promise is met without a refit."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from uqbands.data.design import Design
from uqbands.data.gradients import Doubt
from uqbands.data.run_log import Additions
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Intervals, Model, Recipe

from .blocks import ALWAYS_HELD, Block, BlockModel, BlockStack
from .outliers import ObservedRuns, Outliers
from .plans import TRAINS_ONLY, Plan
from .ranking.rules import ScoredRuns


def showing_an_error(scores: Array) -> Mask:
    """Mark the scores that show an error's size. A censored run shows none if the mean was beyond its limit."""
    return (scores.min(axis=0) != ALWAYS_HELD) | (scores.max(axis=0) > 0)


@dataclass(frozen=True, eq=False)
class OutputBand:
    """One scalar output, or a whole field: a model for each fold and, under CV+, a last one fitted on all runs.

    `scores` is (2 sides, the plan's scored runs). `level_errors` is (gridded inputs, runs): each run's absolute error
    when its level of that input was left out, and NaN if it never was. `discounted` are the runs that the last model's
    robust fit left out, if it looked for outliers. A mean within the `margins` of the limits is put on them.
    """

    models: tuple[Model, ...]
    scores: Array
    outliers: Outliers
    level_errors: Array | None = None
    discounted: Indices | None = None
    margins: Array | None = None
    doubts: tuple[Doubt, ...] = ()  # the last model's, about the gradients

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
    def blocks(self) -> list[Block]:
        return [Block(self.design, self.recipe.method, cells) for cells in self.design.response.blocks]

    @property
    def _paired(self) -> Iterator[tuple[Block, OutputBand]]:
        return zip(self.blocks, self.outputs, strict=True)

    @cached_property
    def observed(self) -> list[ObservedRuns]:
        pairs = zip(self.models, self.outputs, strict=True)
        return [ObservedRuns(models[-1], output.outliers) for models, output in pairs]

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
    def stacks(self) -> list[BlockStack]:
        """Each block's fold models, which all promises share."""
        return [block.stack(self.plan.fold_models(output.models)) for block, output in self._paired]

    @cached_property
    def models(self) -> list[list[BlockModel]]:
        return [[block.model(model, output.margins) for model in output.models] for block, output in self._paired]

    @cached_property
    def held_out(self) -> list[tuple[Array, Intervals]]:
        """Each thinned block's mean and intervals at the calibration runs, by the model that never saw each."""
        runs, found = self.plan.calibrating, []
        for block, output in zip(map(Block.thinned, self.blocks), self.outputs, strict=True):
            values = np.empty((1 + len(Intervals._fields), *block.y[..., runs].shape))
            for fold, model in enumerate(self.plan.fold_models(output.models)):
                held = self.plan.folds[runs] == fold
                x, errors = self.design.x[runs[held]], self.design.runs.errors[runs[held]]
                with one_blas_thread():  # the stack is then dropped, so that no model keeps a large factor
                    values[0][..., held] = block.model(model).predict(x)
                    values[1:, ..., held] = block.stack([model]).intervals(x, errors).table()[:, 0]
            found.append((values[0], Intervals._make(values[1:])))
        return found
