"""The joint kSoS of Allain, Da Veiga and Staber: a mean and a width from one convex problem."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..baselines import ConstantFamily
from ..gp.average import Average
from ..gp.process import PLAIN, GaussianProcess
from ..kernels import lengthscale_vector
from ..metrics.dependence import influence
from ..options import check_choice, check_size
from ..protocols import Facts, Family, Intervals, Mean, Method, Runs
from ..scaling import InputScaling, snapped
from ..storable import storable
from .features import Expansion, Features
from .problem import Problem
from .solution import MEAN_TOLERANCE, check_solver, check_weights, compressed, run_solver
from .tuning import LENGTHSCALES, Search, Tuner, ridge_norm, with_floor

EXACT_ROWS = 1500  # past it, features are low-rank and tuning sees a subsample of this size
MEAN_RANK = 1000
BAND_RANK = 300
TOLERANCE = 1e-4


@storable("joint-ksos")
@dataclass(frozen=True, eq=False)
class JointFamily:
    """`mean` and `band` are in units of `unit`, the typical leave-one-out error of the preliminary `process`."""

    process: Average
    scaling: InputScaling
    mean_rates: Array
    band_rates: Array
    mean: Expansion
    band: Expansion | None
    centre: float
    unit: float
    mean_f: float
    floor: float
    search: Search | None
    facts: Facts

    def predict(self, x: Array) -> Array:
        return self.centre + self.unit * self.mean(self.scaling(x) * self.mean_rates)

    def intervals(self, x: Array) -> Intervals:
        f = self.mean_f if self.band is None else self.band.sum_of_squares(self.scaling(x) * self.band_rates)
        floor = _floor(self.process, self.process.with_deviation(x).deviation, self.floor, self.unit) if self.floor else 0 * x[:, 0]
        mean, width = self.predict(x), self.unit * np.sqrt(with_floor(np.asarray(f), self.mean_f, floor))
        return Intervals(mean, mean, width, width)

    def describe(self) -> Facts:
        return self.facts


def _floor(process: Average, deviation: Array, weight: float, unit: float) -> Array:
    """Return a multiple of the process's variance without its noise: the error that training residuals cannot show."""
    return weight * np.maximum((deviation / unit) ** 2 - (process.noise_deviation / unit) ** 2, 0)


@storable("KSoS")
@dataclass(frozen=True, eq=False)
class KSoS(Method):
    """A mean m and a squared half-width f, learned together so that f holds every training residual.

    A plain Matérn 5/2 Gaussian process fixes m's lengthscales and the bound on its norm. The output is divided by that
    process's typical error, so the weights do not depend on its units.

    Parameters
    ----------
    band_scale : float or array_like of shape (d,), optional
        The lengthscales of f, in standard deviations of each input. By default they are searched.
    criterion : {"hsic", "width"}
        What the search optimises: the dependence of the errors on the width, or the mean width.
    a : float
        The weight of the mean's squared error.
    b : float or sequence of float
        The weight of the mean width. Several values are searched.
    lambda1, lambda2 : float
        The weights of the nuclear and the squared Frobenius norm.
    floor : float
        How many times the process's interpolation variance is added to f, which collapses on a noise-free simulator.
    solver : {"newton", "agd", "sdp"}
        For the final solve; the search always uses Newton.
    """

    band_scale: ArrayLike | None = None
    criterion: str = "hsic"
    a: float = 1000.0
    b: float | Sequence[float] = 10.0
    lambda1: float = 1.0
    lambda2: float = 1.0
    floor: float = 4.0
    solver: str = "newton"

    cross_validates_up_to: ClassVar[int] = 100

    def __post_init__(self) -> None:
        check_choice("criterion", self.criterion, ("hsic", "width"))
        check_solver(self.solver)
        check_size("floor", self.floor, zero=True)
        for b in self._weights or (np.nan,):
            check_weights(self.a, b, self.lambda1, self.lambda2)

    @property
    def _weights(self) -> tuple[float, ...]:
        return tuple(np.atleast_1d(self.b).tolist())

    def resolve_mean(self, mean: Mean | None, default: Mean) -> Mean:
        if mean is not None and not (isinstance(mean, GaussianProcess) and mean.is_plain):
            raise ValueError(
                "KSoS learns its own mean from a plain Matérn 5/2 process: leave mean= out, or use ResidualKSoS()"
            )
        return mean or PLAIN

    def check_fit(self, rows: int) -> None:
        check_solver(self.solver, rows, MEAN_RANK)

    def fewest_runs(self, mean: Mean) -> int:
        return 5

    def fit(self, runs: Runs, mean: Mean, level: float, seed: int) -> Family:
        process = mean.fit(runs, seed)
        if not isinstance(process, Average):
            return ConstantFamily(process)
        member, held_out = process.members[0], mean.held_out(process, runs, seed)
        scaled = snapped((runs.y - process.centre) / process.scale)
        errors = scaled - process.left_out[0, runs.groups]
        error = float(np.sqrt(np.mean(errors**2))) or 1.0
        centre, unit = process.centre + process.scale * member.constant, process.scale * error
        y = (scaled - member.constant) / error
        scaling = InputScaling.standard(runs.x)
        z, mean_rates = snapped(scaling(runs.x)), scaling.scale / process.lengthscales()
        large = len(y) > EXACT_ROWS

        def problem(rows: Any, rank: int | None) -> Problem:
            features = Features.build(z[rows] * mean_rates, MEAN_TOLERANCE, rank, orthogonal=True)
            bound = ridge_norm(features, y[rows], member.noise)
            return Problem(features, y[rows], self._weights[0], self.lambda1, self.lambda2, np.inf, features, bound, self.a)

        whole, search = problem(slice(None), MEAN_RANK if large else None), None
        shapes, scales = self._band_candidates(z, np.abs(errors), scaling, runs.x.shape[1])
        band_rates = shapes[0]
        if len(scales) * len(self._weights) > 1:
            order = runs.shuffled_groups(seed)
            rows = np.argsort(order, kind="stable")[:EXACT_ROWS] if large else slice(None)
            floor = _floor(process, held_out.deviation[rows], self.floor, unit)
            template = problem(rows, MEAN_RANK // 2) if large else whole
            tuner = Tuner(template, z[rows], member.noise, floor, order[rows], shapes, BAND_RANK)
            search = tuner.search(self._weights, scales, self.criterion, level)
            search = replace(search, width=search.width * unit)
            scale = scales[0] if search.constant else search.lengthscale[search.chosen]
            band_rates = shapes[int(search.per_input[search.chosen])] / scale
            whole = replace(whole, b=float(search.b[search.chosen]))

        whole = replace(whole, band=Features.build(z * band_rates, rank=BAND_RANK if large else None))
        primal, dual, _ = run_solver(whole, self.solver, TOLERANCE)
        constant, gap = search is not None and search.constant, whole.gap(primal.value, dual.value)
        with np.errstate(divide="ignore"):
            band_scales = (scaling.scale / band_rates).tolist()
        facts = {
            "mean": "joint kSoS",
            "mean lengthscales": process.lengthscales().tolist(),
            "norm bound": whole.norm_bound * unit**2,
            "width": "constant: the errors show no dependence on any width tried" if constant else "joint kSoS",
            **({} if constant else {"band lengthscales": band_scales}),
            "b": whole.b,
            "duality gap": gap if gap <= TOLERANCE else f"{gap:.2g}, above the tolerance; the calibration still holds",
        }
        assert whole.mean is not None
        functions = whole.mean.expansion(primal.weights), None if constant else whole.band.expansion(compressed(primal.factor))
        mean_f = float(whole.squares(primal.factor, primal.weights)[0].mean())
        return JointFamily(process, scaling, mean_rates, band_rates, *functions, centre, unit, mean_f, self.floor, search, facts)

    def _band_candidates(
        self, z: Array, errors: Array, scaling: InputScaling, dimension: int
    ) -> tuple[list[Array], tuple[float, ...]]:
        """Return vectors of rates, and the lengthscales to divide them by."""
        if self.band_scale is not None:
            return [1 / lengthscale_vector(self.band_scale, "band_scale", dimension)[scaling.columns]], (1.0,)
        shapes, weights = [np.full(z.shape[1], z.shape[1] ** -0.5)], influence(z, errors)
        if weights.any() and z.shape[1] > 1:
            shapes.append(weights / np.linalg.norm(weights))
        return shapes, LENGTHSCALES
