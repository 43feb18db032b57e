"""Batches that most reduce a Gaussian process's integrated standard deviation (Sacks et al., 1989; Cohn, 1996).

A run at c lowers the variance at t by C(t, c)²/v(c), where v is the variance with the noise. That does not depend on
its output, so a batch is chosen greedily, and each choice conditions the covariance for the next.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.kernels import matern52
from uqbands.numerics.scaling import InputScaling

_PRIOR_LENGTHSCALE = 2.0  # in root mean squared distances from the centre: a simulator is expected to be smooth
_PRIOR_NOISE = 1e-4


class Term(NamedTuple):
    """One process at some points, each of which is both a candidate and a node of the integral."""

    covariance: Array
    noise: float
    importance: Array  # what the criterion would gain if a point's standard deviation vanished

    def variances(self) -> Array:
        return np.maximum(self.covariance.diagonal(), 0) + self.noise


def points_for(count: int) -> int:
    """Return among how many points to choose a batch. Each choice costs their square."""
    return min(max(4 * count, 800), max(3000, count + count // 2))


def most_informative(terms: Sequence[Term], count: int, given: int = 0) -> Indices:
    """Return `count` points, to go with the first `given` ones, which will be run anyway. It overwrites the terms."""
    weights = [term.importance / np.sqrt(term.variances()) for term in terms]
    chosen: list[int] = []
    for step in range(given + count):
        point = step
        if step >= given:
            gains = np.sum(list(map(_gains, terms, weights, strict=True)), axis=0)
            gains[:given] = gains[chosen] = -np.inf
            chosen.append(point := int(gains.argmax()))
        for term in terms:
            explained = term.covariance[point] / np.sqrt(term.variances()[point])
            blas.dger(-1.0, explained, explained, a=term.covariance.T, overwrite_a=1)
    return np.array(chosen, np.intp)


def _gains(term: Term, weights: Array) -> Array:
    variances = term.variances()
    return np.einsum("ct,ct,t->c", term.covariance, term.covariance, weights / np.sqrt(variances)) / variances


def space_filling(candidates: Array, count: int, taken: Array) -> Indices:
    """Choose among a sample of the law with no output to go by: the process is its prior. Both tables are features."""
    candidates = candidates[: points_for(count)]
    taken = taken[-len(candidates) :]
    z = InputScaling.standard(candidates)(np.vstack([taken, candidates]))
    z /= _PRIOR_LENGTHSCALE * np.sqrt(max(z.shape[1], 1))
    term = Term(matern52(z, z), _PRIOR_NOISE, (np.arange(len(z)) >= len(taken)).astype(float))
    return most_informative([term], count, len(taken)) - len(taken)
