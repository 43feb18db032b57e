"""Sobol' indices of groups of inputs, by products of differences (Azzini, Mara and Rosati, 2021).

With A and B two independent points, let Δᵢ be the change from A when group i is taken from B, and Δᵢ' the reverse. Then
E[Δᵢ²]/2 is the total part of the variance, −E[Δᵢ Δᵢ']/2 the first-order part, and E[Δᵢ Δⱼ'] the second-order part.
SciPy's estimators have no second order and take no weights.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from uqbands.numerics.arrays import Array, Mask
from uqbands.studies.rare.law import Law

from .intervals import Output, Parts, Shares, shares_of
from .sampling import REPLICATES, Pairs, power_of_two, replicates, weighted_sample

_BINS, _MAX_REDRAWS = 24, 20
_CRASH_CHANCES = 0.5, 0.1, 0.9  # the edge of a crash region, then the ends of its uncertainty


def _parts(output: Output, pairs: Pairs, groups: Mask, second_order: bool) -> Parts:
    """Return the first-order parts, then the total ones, then any second-order ones in the order of `triu_indices`."""
    taken, parts, whole = np.vstack([np.zeros_like(groups[0]), groups])[:, None], 0.0, 0.0
    for a, b, weights in pairs.split(output.rows_at_once(2 * len(taken))):
        from_a, from_b = output.mean(np.array([np.where(taken, b, a), np.where(taken, a, b)]))
        there, back = from_a[1:] - from_a[0], from_b[1:] - from_b[0]
        found = [-weights @ (there * back) / 2, weights @ (there**2 + back**2) / 4]
        for i in range(len(groups) if second_order else 0):
            found.append(weights @ (there[i] * back[i + 1 :] + back[i] * there[i + 1 :]) / 2)
        parts, whole = parts + np.vstack(found), whole + (weights @ (from_a - from_b) ** 2).mean(axis=0) / 2
    return Parts(np.asarray(parts), np.asarray(whole))


def _among_successes(output: Output, succeeds: Callable[[Array], Mask], pairs: Pairs, everywhere: Parts) -> Parts:
    """Return a scalar's parts where runs succeed. The inputs are dependent there, so the differences do not apply.

    A first-order part is the variance of the means in bins of one input. For a total part, that input is drawn again
    until the run succeeds. Second-order shares stay as they are `everywhere`.
    """
    x, weights = weighted_sample([pairs])
    if np.count_nonzero(kept := succeeds(x)) < _BINS:
        return everywhere
    a, shares, parts = x[kept], weights[kept] / weights[kept].sum(), np.empty((2, x.shape[1]))
    centred = (values := output.mean(a)[:, 0]) - values @ shares
    for place, column in enumerate(a.T):
        bins = np.searchsorted(np.quantile(column, np.arange(1, _BINS) / _BINS), column)
        parts[0, place] = np.sum(np.bincount(bins, shares * centred) ** 2 / (np.bincount(bins, shares) + 1e-300))
        moved, left, generator = a.copy(), np.arange(len(a)), np.random.default_rng(0)
        for _ in range(_MAX_REDRAWS):
            tried = a[left]
            tried[:, place] = generator.choice(x[:, place], len(left), p=weights)
            found = succeeds(tried)
            moved[left[found]] = tried[found]
            if not len(left := left[~found]):
                break
        parts[1, place] = (output.mean(moved)[:, 0] - values) ** 2 @ shares / 2
    whole = np.array([centred**2 @ shares])
    return Parts(
        np.vstack([parts.reshape(-1, 1), everywhere.parts[parts.size :] * whole / (everywhere.whole + 1e-300)]), whole
    )


def sobol_indices(
    output: Output,
    law: Law,
    is_unbounded: Mask,
    groups: Mask,
    second_order: bool,
    size: int,
    confidence: float,
    seed: int,
) -> list[Shares]:
    """`groups` is (groups, inputs). If runs crash in a region, single inputs of a scalar also get shares outside it."""
    predictor, drawn = output.predictor, replicates(law, is_unbounded, power_of_two(size / REPLICATES / 2), seed)

    def succeeds(max_chance: float, x: Array) -> Mask:
        return predictor.crash_chance(x) <= max_chance

    points = [Pairs(law.physical(a), law.physical(b), weights) for a, b, weights in drawn]
    cases = [[_parts(output, pairs, groups, second_order) for pairs in points]]
    has_region = predictor.band.crashes is not None and predictor.band.crashes.has_region
    if has_region and predictor.design.response.mesh is None and np.array_equal(groups, np.eye(groups.shape[1])):
        for chance in _CRASH_CHANCES:
            among = partial(_among_successes, output, partial(succeeds, chance))
            cases.append(list(map(among, points, cases[0], strict=True)))
    return shares_of(output, cases, weighted_sample(points), confidence)
