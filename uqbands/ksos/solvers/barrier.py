"""Interior-point Newton on the dual, restricted to a few runs and a small subspace of the features.

Barriers of weight μ on the multipliers and on A make it smooth.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from uqbands.numerics.arrays import Array

from .mean_term import MeanState, MeanTerm

_SIDES = np.array([[1.0], [-1.0]])  # how a multiplier's margins, above 0 and below its ceiling, move with it
_MAX_STEPS = 40  # for one μ, where about five are usual


class Iterate(NamedTuple):
    multipliers: Array
    merit: float
    mean: MeanState
    spectrum: Array  # of B, ascending
    amplitudes: Array  # the eigenvalues of A
    directions: Array  # the eigenvectors that they share


def _longest_step(margins: Array, move: Array) -> float:
    """Return the step, 1 at most, that uses up 99% of some margin."""
    return 0.99 / max(0.99, float(np.max(-move / margins)))


def _solve(matrix: Array, right: Array) -> Array:
    """Solve a system that is positive definite but for rounding, whose scales span many decades."""
    scale = np.abs(matrix.diagonal()) ** -0.5
    balanced = matrix * scale * scale[:, None]
    _, answer, failed = lapack.dposv(balanced.T, right * scale)
    if failed:
        values, vectors = np.linalg.eigh(balanced)
        answer = vectors @ (right * scale @ vectors / np.maximum(np.abs(values), 1e-12))
    return answer * scale


@dataclass(frozen=True, eq=False)
class RestrictedDual:
    """`mean(Γ, θ) − |[φ'diag(Γ)φ − offset]₊|² / (4λ₂)`, to maximise over `0 < multipliers < ceiling`."""

    mean: MeanTerm
    phi: Array
    offset: Array
    lambda2: float
    ceiling: Array

    def margins(self, multipliers: Array) -> Array:
        return np.array([multipliers, self.ceiling - multipliers])

    def evaluate(self, multipliers: Array, mu: float) -> Iterate:
        gamma = multipliers[: len(self.phi)]
        spectrum, directions = np.linalg.eigh((self.phi.T * gamma) @ self.phi - self.offset)
        # Each amplitude maximises `eigenvalue·a − λ₂a² + μ log a`; the two forms avoid cancellation.
        spread = np.sqrt(spectrum**2 + 8 * self.lambda2 * mu) + np.abs(spectrum)
        amplitudes = np.where(spectrum > 0, spread / (4 * self.lambda2), 2 * mu / spread)
        mean = self.mean(multipliers)
        barrier = np.log(self.margins(multipliers)).sum() - np.log(amplitudes).sum()
        merit = mean.value - amplitudes @ (spectrum - self.lambda2 * amplitudes) + mu * barrier
        return Iterate(multipliers, merit, mean, spectrum, amplitudes, directions)

    def band_curvature(self, rotated: Array, amplitudes: Array, mu: float) -> Array:
        """Return `Σ_kl P_ik P_il P_jk P_jl / (2λ₂ + μ/(a_k a_l))` to 1%, from a few separable terms.

        `rotated` is P: (runs, directions). With `x = √(μ/2λ₂)/a`, the weight of (k, l) is `1/(2λ₂(1 + x_k x_l))`. Each
        of its terms `c v_k v_l` adds `c (P diag(v) P')²`, squared entry by entry: (runs, runs).
        """
        x = np.sqrt(mu / (2 * self.lambda2)) / amplitudes
        weights, modes = np.linalg.eigh(np.outer(1 + x, 1 + x) / (1 + np.outer(x, x)))  # its entries are ≥ 1
        curvature, product = np.zeros((2, len(rotated), len(rotated)))
        for term in np.flatnonzero(np.abs(weights) > 0.01):
            np.matmul(rotated * (modes[:, term] / (1 + x)), rotated.T, out=product)
            product *= product
            product *= weights[term] / (2 * self.lambda2)
            curvature += product
        return curvature

    def maximise(self, start: Array, gap: float, reduction: float) -> tuple[Iterate, int]:
        """Follow the central path from a duality gap of `gap` to `gap / reduction`. Also return the steps taken."""
        barriers = sum(self.phi.shape)
        mu = gap / barriers
        last_mu = mu / reduction
        point = self.evaluate(start, mu)
        # Newton crawls from multipliers that are too high, or a barrier that is too low.
        while (halved := self.evaluate(point.multipliers / 2, mu)).merit > point.merit:
            mu = max(mu, float((halved.mean.gradient * halved.multipliers)[: len(self.phi)].sum()) / barriers)
            point = self.evaluate(halved.multipliers, mu)
        slack, steps = mu / self.margins(point.multipliers), 0
        while True:
            last = mu < 3 * last_mu
            point, slack, taken = self._to_central_path(point, slack, mu, gap / reduction if last else np.inf)
            steps += taken
            if last:
                return point, steps
            mu = max(mu / 10, last_mu)
            point = self.evaluate(point.multipliers, mu)

    def _to_central_path(self, point: Iterate, slack: Array, mu: float, accuracy: float) -> tuple[Iterate, Array, int]:
        """Take primal-dual Newton steps at one μ. `slack` estimates `μ/margin`: (2 bounds, multipliers)."""
        free = len(self.phi)
        for steps in range(_MAX_STEPS):
            margins = self.margins(point.multipliers)
            barrier_slope = mu / margins
            slack = slack.clip(barrier_slope / 1e3, barrier_slope * 1e3)  # so that it stays near what it estimates
            rotated = self.phi @ point.directions
            gradient = point.mean.gradient + barrier_slope[0] - barrier_slope[1]
            gradient[:free] -= rotated**2 @ point.amplitudes
            curvature = np.diag((slack / margins).sum(axis=0))
            curvature += point.mean.curvature()
            curvature[:free, :free] += self.band_curvature(rotated, point.amplitudes, mu)
            move = _solve(curvature, gradient)
            gain = gradient @ move
            if gain < mu and point.multipliers @ np.abs(gradient) < accuracy:
                return point, slack, steps

            length = _longest_step(margins, _SIDES * move)
            for _ in range(20):
                trial = self.evaluate(point.multipliers + length * move, mu)
                # A leap in A means that B is against its barrier, along which Newton would then crawl.
                clear = trial.amplitudes[-1] < 10 * point.amplitudes[-1]
                if clear and (trial.merit >= point.merit + 0.1 * length * gain or gain < mu / 100):
                    break
                length /= 2
            else:
                break  # rounding hides any further gain
            slack_move = barrier_slope - slack - slack * _SIDES * move / margins
            point, slack = trial, slack + _longest_step(slack, slack_move) * slack_move
        return point, slack, steps + 1
