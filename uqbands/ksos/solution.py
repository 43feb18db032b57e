"""The kSoS problem on plain arrays, for those who study the method itself."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from uqbands.data.options import check_choice, check_count, check_size
from uqbands.data.table import as_table
from uqbands.numerics.arrays import Array
from uqbands.numerics.kernels import lengthscale_vector
from uqbands.numerics.parallel import one_blas_thread

from .features import Expansion, Features
from .solvers.agd import solve_agd
from .solvers.newton import solve_newton
from .solvers.problem import Problem, SolverResult
from .solvers.sdp import solve_sdp

MAX_RUNS = {"newton": 10_000, "agd": 5000, "sdp": 200}  # with exact features
MAX_RANK = 2000
MEAN_TOLERANCE = 1e-11  # of the mean's kernel: a noise-free fit needs all that rounding leaves of it


@dataclass(frozen=True, eq=False)
class Solution:
    """A solved kSoS problem.

    Attributes
    ----------
    objective : float
        The objective at the solution, which meets every constraint.
    lower_bound : float
        A lower bound on the optimal objective, from the dual problem.
    gap : float
        The relative difference between the two.
    converged : bool
        Whether the gap is within the tolerance.
    rank : int
        The number of squares in f.
    steps : int
        The solver's iterations.
    """

    objective: float
    lower_bound: float
    gap: float
    converged: bool
    rank: int
    steps: int
    _mean: Expansion | None
    _band: Expansion
    _mean_scale: Array
    _band_scale: Array

    def __repr__(self) -> str:
        return f"Solution(objective={self.objective:.8g}, gap={self.gap:.2g}, rank={self.rank}, steps={self.steps})"

    def mean(self, X: ArrayLike) -> Array:
        """Evaluate the mean m, which is zero if the residuals were fixed.

        Parameters
        ----------
        X : array_like of shape (points, d)
            The inputs.

        Returns
        -------
        ndarray of shape (points,)
            The values of m.
        """
        x = self._points(X)
        return np.zeros(len(x)) if self._mean is None else self._mean(x / self._mean_scale)

    def squared_width(self, X: ArrayLike) -> Array:
        """Evaluate the squared half-width f.

        Parameters
        ----------
        X : array_like of shape (points, d)
            The inputs.

        Returns
        -------
        ndarray of shape (points,)
            The values of f, which are never negative.
        """
        return self._band.sum_of_squares(self._points(X) / self._band_scale)

    def _points(self, X: ArrayLike) -> Array:
        return as_table(X, "X").matched(None, self._band.landmarks.shape[1]).finite().values


def compressed(factor: Array, share: float = 1e-7) -> Array:
    """Rewrite `A = factor factor'` with orthogonal columns, without those under `share` of the largest eigenvalue."""
    vectors, lengths, _ = np.linalg.svd(factor, full_matrices=False)
    kept = lengths**2 > share * lengths.max(initial=0.0) ** 2
    return vectors[:, kept] * lengths[kept]


def run_solver(problem: Problem, solver: str, tol: float, max_steps: int = 10_000) -> SolverResult:
    if solver == "agd":
        return solve_agd(problem, tol, max_steps)
    return solve_sdp(problem, tol) if solver == "sdp" else solve_newton(problem, tol)


def check_solver(solver: str, runs: int = 0, rank: int | None = None) -> None:
    check_choice("solver", solver, MAX_RUNS)
    if rank is not None:
        check_count("rank", rank, 1, MAX_RANK)
    if runs > MAX_RUNS[solver] and not (solver == "newton" and rank):
        remedy = "rank=500 for low-rank features" if solver == "newton" else "solver='newton'"
        raise ValueError(f"solver={solver!r} holds at most {MAX_RUNS[solver]:,} runs, and got {runs:,}: use {remedy}")


def check_weights(a: float, b: float, lambda1: float, lambda2: float) -> None:
    for name, value in {"a": a, "b": b, "lambda1": lambda1, "lambda2": lambda2}.items():
        check_size(name, value, zero=name != "lambda2")


def solve(
    X: ArrayLike,
    y: ArrayLike,
    *,
    band_scale: ArrayLike,
    mean_scale: ArrayLike | None = None,
    norm_bound: float | None = None,
    a: float = 0.0,
    b: float = 10.0,
    lambda1: float = 1.0,
    lambda2: float = 1.0,
    cap: float = np.inf,
    rank: int | None = None,
    solver: str = "newton",
    tol: float = 1e-4,
    max_steps: int | None = None,
) -> Solution:
    """Learn a mean m and a squared half-width f together, with unit-variance Matérn 5/2 kernels and no scaling.

    It minimises ``a/n Σ (yᵢ − m(xᵢ))² + b/n Σ f(xᵢ) + λ₁ |A|_* + λ₂ |A|²_F`` subject to ``f(xᵢ) ≥ (yᵢ − m(xᵢ))²`` and
    ``|m|² ≤ norm_bound``, where ``f(x) = φ(x)' A φ(x)`` for the kernel's features φ and a positive semi-definite A.

    Parameters
    ----------
    X : array_like of shape (n, d)
        The inputs.
    y : array_like of shape (n,)
        The outputs or, without `mean_scale` and `norm_bound`, fixed residuals around a mean of zero.
    band_scale : float or array_like of shape (d,)
        The lengthscales of f.
    mean_scale : float or array_like of shape (d,), optional
        The lengthscales of m. Give it together with `norm_bound`.
    norm_bound : float, optional
        The bound on the squared norm of m in its reproducing kernel Hilbert space.
    a : float, default 0
        The weight of the mean squared residual.
    b : float, default 10
        The weight of the mean squared half-width.
    lambda1 : float, default 1
        The weight of the nuclear norm of A.
    lambda2 : float, default 1
        The weight of the squared Frobenius norm of A. It must be positive.
    cap : float, default inf
        A finite value softens the constraints into the penalty ``cap · Σ ((yᵢ − m(xᵢ))² − f(xᵢ))₊``.
    rank : int, optional
        Use at most this many Nyström features in place of the exact kernels.
    solver : {"newton", "agd", "sdp"}, default "newton"
        Newton's method on a working set, accelerated gradient ascent on the dual, or the primal problem in cvxpy.
    tol : float, default 1e-4
        The relative duality gap to reach.
    max_steps : int, optional
        The most iterations of "agd", which alone takes it. By default 10,000.

    Returns
    -------
    Solution
        The functions m and f, with the objective and the duality gap that was reached.

    Raises
    ------
    ValueError
        If an argument is invalid, or if the runs are more than the solver holds: 10,000 for "newton" without `rank`,
        5,000 for "agd" and 200 for "sdp".

    Warns
    -----
    UserWarning
        If the solver stops above `tol`.

    References
    ----------
    Allain, Da Veiga and Staber (2025), Scalable and adaptive prediction bands with kernel sum-of-squares, ETICS.

    Examples
    --------
    >>> import numpy as np
    >>> from uqbands import ksos
    >>> x = np.linspace(0, 1, 30)
    >>> residuals = x * np.cos(40 * x)
    >>> solution = ksos.solve(x, residuals, band_scale=1.0)
    >>> solution.converged
    True
    >>> bool((solution.squared_width(x) >= residuals**2 - 1e-9).all())
    True
    """
    x, targets = as_table(X, "X").finite().values, as_table(y, "y").matched(None, 1).finite().values[:, 0]
    if len(x) != len(targets) or not len(x):
        raise ValueError(f"X and y must have the same number of rows, one at least; got {len(x)} and {len(targets)}")
    check_solver(solver, len(x), rank)
    check_weights(a, b, lambda1, lambda2)
    check_size("norm_bound", norm_bound or 0.0, zero=True)
    if not (cap > 0 and tol > 0):
        raise ValueError(f"cap and tol must be positive; got {cap!r} and {tol!r}")
    if (mean_scale is None) != (norm_bound is None):
        raise ValueError("give both mean_scale and norm_bound for the joint problem, or neither for fixed residuals")
    if max_steps is not None and (solver != "agd" or max_steps < 1):
        raise ValueError("max_steps must be positive, and applies to solver='agd' only")
    band_scale = lengthscale_vector(band_scale, "band_scale", x.shape[1])
    scale = band_scale if mean_scale is None else lengthscale_vector(mean_scale, "mean_scale", x.shape[1])

    with one_blas_thread():
        band = Features.build(x / band_scale, rank=rank)
        mean = None if mean_scale is None else Features.build(x / scale, MEAN_TOLERANCE, rank, orthogonal=a > 0)
        problem = Problem(band, targets, b, lambda1, lambda2, cap, mean, norm_bound or 0.0, a)
        primal, dual, steps = run_solver(problem, solver, tol, max_steps or 10_000)
        factor = compressed(primal.factor, 1e-12)
    gap = problem.gap(primal.value, dual.value)
    if gap > tol:
        warnings.warn(f"solver={solver!r} stopped at a gap of {gap:.2g}, above tol={tol:g}", stacklevel=2)
    functions = None if mean is None else mean.expansion(primal.weights), band.expansion(factor), scale, band_scale
    return Solution(primal.value, dual.value, gap, gap <= tol, factor.shape[1], steps, *functions)
