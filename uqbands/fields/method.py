"""The method for fields: around the modal mean, it learns the weights of the squared width's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import minimize

from uqbands.data.outputs import sampled_cells
from uqbands.means.fidelity import TwoFidelities
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.arrays import Array
from uqbands.protocols import Mean, Method, Runs

from .model import TERMS, FieldModel
from .modes import ModalMean
from .stack import AttachedModel, FieldStack

_OVER_NODES, _OVER_RUNS = 12, 3  # norms that stand for the largest error of a curve, and for a high quantile of those
_PULL = 0.05  # toward equal weights, for each run


@dataclass(frozen=True, eq=False)
class Modes(Method):
    components: int

    takes_errors: ClassVar[bool] = True
    is_thread_safe: ClassVar[bool] = True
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

    def attached(self, model: FieldModel, y: Array, errors: Array | None, cells: Any) -> AttachedModel:
        return AttachedModel(model, y, errors, cells)

    def stack(self, models: Sequence[AttachedModel]) -> FieldStack:
        return FieldStack(models)


def fitted_weights(terms: Array, squared_errors: Array, as_variance: bool) -> Array:
    """Return the weights that make the band narrowest once it holds whole curves.

    `terms` is (terms, runs, cells), and the errors are leave-one-out residuals.
    """
    if not squared_errors.any():
        return np.zeros(len(terms))
    sizes = terms.mean(axis=(1, 2)) + 1e-300
    flat, errors = (terms / sizes[:, None, None]).reshape(len(terms), -1), squared_errors / squared_errors.mean()

    def loss(logs: Array) -> tuple[float, Array]:
        squares = (np.exp(logs) @ flat).reshape(errors.shape) + 1e-12
        widths, powers = np.sqrt(squares), (errors / squares) ** (_OVER_NODES // 2)
        totals = powers.sum(axis=1) + 1e-300
        scores, offsets = totals ** (_OVER_RUNS / _OVER_NODES), logs - logs.mean()
        slopes = (widths / widths.sum() - (scores / scores.sum() / totals)[:, None] * powers) / (2 * squares)
        value = np.log(widths.sum()) + np.log(scores.sum()) / _OVER_RUNS + _PULL * offsets @ offsets / len(errors)
        return value, np.exp(logs) * (flat @ slopes.ravel()) + 2 * _PULL * offsets / len(errors)

    bounds, options = [(-12, 12)] * len(terms), {"maxiter": 20, "ftol": 1e-5}
    weights = np.exp(minimize(loss, np.zeros(len(terms)), jac=True, bounds=bounds, options=options).x)
    if as_variance:  # known variances will be added to it
        return weights / weights.sum() / sizes * squared_errors.mean()
    # Scaled so that the typical run scores 1, which lets folds be compared.
    largest = (errors / ((weights @ flat).reshape(errors.shape) + 1e-12)).max(axis=1)
    return weights / sizes * squared_errors.mean() * (np.quantile(largest, 0.7) or largest.max())
