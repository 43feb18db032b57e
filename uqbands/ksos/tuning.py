"""The search for the band's lengthscales θ^f and the weight b, on pooled out-of-fold residuals and half-widths."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from uqbands.metrics import hsic, hsic_p_value
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.numerics.parallel import map_tasks

from .features import Features
from .solvers.newton import solve_newton
from .solvers.problem import Dual, Problem

LENGTHSCALES = tuple(8 / 1.6**step for step in range(9))  # long to short; each divides one of `Tuner.shapes`
FOLDS = 5  # each setting costs a solve a fold
RANK_BUDGET = 40  # an f with more squares than this only memorises the residuals
TOLERANCE = 0.01  # of the duality gap: neighbouring settings differ by more
FEATURE_TOLERANCE = 1e-6  # of the kernel; as rough, for the same reason
SIGNIFICANCE = 0.05


@dataclass(frozen=True, eq=False)
class Search:
    """The settings that `KSoS` tried for its band, with one entry for each.

    Attributes
    ----------
    b : ndarray of shape (settings,)
        The weight of the mean squared half-width in the objective.
    lengthscale : ndarray of shape (settings,)
        The lengthscale on standardised inputs. It is multiplied by √d if it is the same for all of them.
    per_input : ndarray of bool, of shape (settings,)
        Whether the inputs had different lengthscales.
    hsic : ndarray of shape (settings,)
        The dependence of the held-out absolute residuals on the half-width.
    width : ndarray of shape (settings,)
        The mean width of a band of that shape that covers the level.
    chosen : int
        The index of the setting that was kept.
    p_value : float or None
        The p-value of the permutation test that the residuals depend on the chosen half-width, if that test was made.
        Above 0.05, the band is given a constant width.
    """

    b: Array
    lengthscale: Array
    per_input: Mask
    hsic: Array
    width: Array
    chosen: int
    p_value: float | None

    @property
    def constant(self) -> bool:
        return self.p_value is not None and self.p_value > SIGNIFICANCE


class _Fold(NamedTuple):
    train: Mask
    problem: Problem
    held_out: Features  # the mean's, at the other rows


class Trial(NamedTuple):
    b: float
    lengthscale: float
    shape: int
    errors: Array
    half_widths: Array


def ridge_norm(mean: Features, y: Array, noise: float) -> float:
    """Return `s = α'Kα` with `α = (K + noise·I)⁻¹y`, from orthogonal features."""
    weights = y @ mean.values / (np.einsum("ij,ij->j", mean.values, mean.values) + noise)
    return float(weights @ weights)


def squared_width_offset(mean_f: float) -> float:
    """Return what is added to f everywhere: it touches zero between the runs, where scores would have no bound."""
    return 0.01 * mean_f + 1e-12


@dataclass(frozen=True, eq=False)
class Tuner:
    """`template` is the problem on all tuning runs, but for its band.

    `shapes` are the candidate inverse lengthscales of the inputs, as unit vectors.
    """

    template: Problem
    z: Array
    noise: float
    floor: Array
    order: Indices
    shapes: list[Array]
    rank: int | None

    def search(self, weights: tuple[float, ...], scales: tuple[float, ...], criterion: str, level: float) -> Search:
        folds = self._folds()
        paths = list(product(weights, range(len(self.shapes))))
        found = map_tasks(lambda path: self._lengthscale_path(folds, *path, scales), paths, "Tuning the band")
        trials = [trial for path in found for trial in path]
        dependence = np.array([hsic(trial.errors, trial.half_widths) for trial in trials])
        widths = np.array([2 * np.quantile(t.errors / t.half_widths, level) * t.half_widths.mean() for t in trials])
        chosen = int(np.argmax(dependence) if criterion == "hsic" else np.argmin(widths))
        tested = criterion == "hsic" and len(scales) > 1
        p_value = hsic_p_value(trials[chosen].errors, trials[chosen].half_widths) if tested else None
        return Search(
            b=np.array([trial.b for trial in trials], float),
            lengthscale=np.array([trial.lengthscale for trial in trials]),
            per_input=np.array([trial.shape > 0 for trial in trials]),
            hsic=dependence,
            width=widths,
            chosen=chosen,
            p_value=p_value,
        )

    def _folds(self) -> list[_Fold]:
        assert self.template.mean is not None
        folds = []
        for fold in np.unique(self.order % FOLDS):
            train = self.order % FOLDS != fold
            inside, outside = self.template.mean.split(train)
            y = self.template.y[train]
            problem = replace(self.template, y=y, mean=inside, norm_bound=ridge_norm(inside, y, self.noise))
            folds.append(_Fold(train, problem, outside))
        return folds

    def _lengthscale_path(self, folds: list[_Fold], b: float, shape: int, scales: tuple[float, ...]) -> list[Trial]:
        """Go from long lengthscales to short, each solve starting from the last, until the rank budget is spent."""
        trials: list[Trial] = []
        starts: list[Dual | None] = [None] * len(folds)
        for scale in scales:
            band = Features.build(self.z * self.shapes[shape] / scale, FEATURE_TOLERANCE, self.rank)
            errors, half_widths = np.empty((2, len(self.z)))
            for place, (train, fold, outside) in enumerate(folds):
                problem = replace(fold, band=band.rows(train), b=b)
                budget = RANK_BUDGET if trials else np.inf
                primal, dual, _ = solve_newton(problem, TOLERANCE, starts[place], budget)
                starts[place] = dual
                if trials and problem.gap(primal.value, dual.value) > TOLERANCE:
                    return trials
                f = ((band.values @ primal.factor) ** 2).sum(axis=1)
                errors[~train] = np.abs(self.template.y[~train] - outside.values @ primal.weights)
                squares = f + squared_width_offset(f[train].mean()) + self.floor
                half_widths[~train] = np.sqrt(squares[~train] / squares.mean())  # folds differ in scale by chance alone
            trials.append(Trial(b, scale, shape, errors, half_widths))
        return trials
