"""The method for fields: around the modal mean, it learns the weights of the squared width's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from uqbands.data.outputs import sampled_cells
from uqbands.means.fidelity import TwoFidelities
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.arrays import Array
from uqbands.protocols import Mean, Method, Runs

from .model import TERMS, FieldModel
from .modes import ModalMean
from .stack import AttachedModel, FieldStack
from .widths import fitted_weights


@dataclass(frozen=True, eq=False)
class Modes(Method):
    components: int

    takes_errors: ClassVar[bool] = True
    cross_validates_up_to: ClassVar[int] = 400

    def resolve_mean(self, mean: Mean | None, default: Mean) -> Mean:
        mean = mean or default
        assert isinstance(mean, GaussianProcess | TwoFidelities)
        return ModalMean(mean, self.components)

    def fewest_runs(self, mean: Mean) -> int:
        return 4

    def fit(self, runs: Runs, base: Any, level: float, seed: int) -> Any:
        model: FieldModel = base.mean
        tables = model.tables(runs.y, runs.errors, sampled_cells(runs.y.shape[1] // self.components, self.components))
        model = replace(model, run_errors=tables.squared_errors.mean(axis=1))
        means, stds = (values[model.snapshots] for values in base.cross_validate())
        groups = runs.groups[model.snapshots]
        situation = model.situation(means, stds, groups[:, None] == groups)
        terms = np.array([model.moments(situation, tables, weights)[1] for weights in np.eye(TERMS)])
        weights = fitted_weights(terms, tables.squared_errors, as_variance=runs.errors is not None)
        assert runs.ids is not None
        return replace(model, weights=weights, snapshots=runs.ids[model.snapshots])

    def attached(self, model: FieldModel, y: Array, errors: Array | None) -> AttachedModel:
        return AttachedModel(model, y, errors)

    def stack(self, models: Sequence[AttachedModel]) -> FieldStack:
        return FieldStack(models)
