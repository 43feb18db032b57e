"""The band's mean under CV+: a few of all the folds' processes, whose average follows the folds' median.

Each fold's search ends at other parameters, so their median errs less than one fit on all runs does. The median itself
has kinks, and would cost every fold at every prediction.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uqbands.numerics.arrays import Array, clamp

from .average import Average
from .stack import ProcessStack
from .thinning import thinned

_PROBES = 400
_BUDGET = 20.0  # of `thinned`: a bound costs far more, since it asks every fold


def _probes(x: Array) -> Array:
    """Return points on the lines through pairs of runs, between and beyond them. At a run, every process is right."""
    generator = np.random.default_rng(0)
    first, second = x[generator.integers(len(x), size=(2, _PROBES))]
    return clamp(first + generator.choice([-1, 1], (_PROBES, 1)) * (second - first) / 2, x.min(axis=0), x.max(axis=0))


def pooled(final: Average, folds: Sequence[Average], x: Array) -> Average:
    """`final` was fitted on all the runs `x`. It is kept as it is if one process carries it, as an exact law does.

    If it has refused the gradients, so does the pool.
    """
    use = final.gradient_use
    folds = [fold for fold in folds if use is None or use.share or not (fold.gradient_use and fold.gradient_use.share)]
    alike = [final, *(fold for fold in folds if np.array_equal(fold.columns, final.columns))]
    if len(final.members) == 1 or len(alike) <= 2:
        return final
    members, probes = [member for average in alike for member in average.members], _probes(x)
    each = ProcessStack([Average.alone(member, final.columns) for member in members]).predict(probes)
    parts = np.split(each, np.cumsum([len(average.members) for average in alike])[:-1])
    gaps = each - np.median([average.weights @ part for average, part in zip(alike, parts, strict=True)], axis=0)
    spread = np.median(np.abs(gaps), axis=0)
    costs = np.array([member.structure.cost for member in members])
    kept, weights = thinned(gaps / (spread + spread.mean() + 1e-300), costs, _BUDGET)
    members = [members[place] for place in kept]
    if use is not None:
        share = sum(weight for member, weight in zip(members, weights, strict=True) if member.expansion)
        final = replace(final, gradient_use=replace(use, share=float(share)))
    return replace(final, members=tuple(members), weights=weights, variance_weights=np.eye(len(kept))[0], training=None)
