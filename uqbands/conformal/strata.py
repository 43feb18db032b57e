"""The calibration runs that a point's bounds rest on: all of them or, with `by`, those of its own category."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Self

import numpy as np

from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.protocols import Intervals

from .band import Band, showing_an_error
from .blocks import ALWAYS_HELD, Tile
from .bounds import Active, Bounds, PointwiseBounds
from .ranking.promise import SIDES, Promise
from .ranking.rules import Ranking, ScoredRuns

Sorter = Callable[[Array], Indices]  # from points to their strata
Ladder = tuple[Array, list[Ranking]]  # the runs' scores, and the ranks among them that a bound must reach


def sorter_of(band: Band, promise: Promise) -> Sorter:
    if (by := promise.by) is None:
        return lambda x: np.zeros(len(x), np.intp)
    return lambda x: band.design.inputs[by].level_of(x[:, by])


def parts(numbers: Indices) -> Iterator[tuple[int, Mask]]:
    return ((number, numbers == number) for number in np.unique(numbers).tolist())


@dataclass(frozen=True, eq=False)
class Stratum:
    kept: Mask  # among the band's scored runs
    runs: ScoredRuns
    rankings: list[Ranking]
    bounds: list[Any]  # one for each block

    @classmethod
    def of(cls, band: Band, promise: Promise, kept: Mask) -> Self:
        rule, runs = promise.rule(len(band.outputs)), band.scored if kept.all() else band.scored.among(kept)
        scores = np.array([output.scores[list(SIDES[promise.side])].max(axis=0)[kept] for output in band.outputs])
        rankings = rule.rankings(runs, scores)
        if not (band.blocks[0].is_scalar or promise.simultaneous):
            by_cell = cache(partial(_cell_scores, band, band.plan.scored[kept], runs.folds, list(SIDES[promise.side])))
            return cls(kept, runs, rankings, [PointwiseBounds(runs.folds, by_cell, rankings)])
        lower = None if band.legacy else rule.nested_in_it(runs)
        floor = [] if lower is None else lower.rankings(runs, scores)
        bounds = []
        for output, (stack, ranked) in enumerate(zip(band.stacks, rule.ranked(runs, scores), strict=True)):
            shown = showing_an_error(band.outputs[output].scores)[kept]
            ladders = [(ranked, _also_among(rankings, shown)), (scores[output], _also_among(floor, shown))]
            if not band.legacy:
                ladders.append(_uncensored_alone(promise, runs, scores[output], uncensored(band, output)[kept]))
            bounds.append(band.plan.calibration.bounds(stack, *_joined(runs.folds, ladders)))
        return cls(kept, runs, rankings, bounds)


def _cell_scores(band: Band, runs: Indices, folds: Indices, sides: list[int]) -> Array:
    """Return (cells, runs), for a pointwise band on a field."""
    (block,), (output,) = band.blocks, band.outputs
    scores = np.empty((len(block.y), len(runs)))
    for fold, held in parts(folds):
        for (cells, points), intervals, y in block.scored_tiles(output.models[fold], runs[held]):
            scores[cells, np.flatnonzero(held)[points]] = intervals.scores(y)[sides].max(axis=0)
    return scores


def uncensored(band: Band, output: int) -> Mask:
    """Mark the scored runs that are not censored."""
    return band.outputs[output].scores.min(axis=0) != ALWAYS_HELD


def _also_among(rankings: list[Ranking], kept: Mask) -> list[Ranking]:
    """Runs that show no error are always covered, and would leave all the misses to the others: rank those too."""
    alone = [(weights * kept, mass / weights.sum()) for weights, mass, service in rankings if service is None]
    return rankings + [Ranking(some, share * some.sum()) for some, share in alone if some.any() and not kept.all()]


def _uncensored_alone(promise: Promise, runs: ScoredRuns, scores: Array, free: Mask) -> Ladder:
    """Keep the level among the uncensored runs, by the rank that their number calls for.

    If they are too few for any rank, go past their largest score as far as an exponential tail would.
    """
    if free.all() or promise.service is not None or not runs.shares[free].any():
        return scores, []
    among, rankings, scores = runs.among(free), [], scores.copy()
    for ranking in promise.rule(1).rankings(among, scores[None, free]):
        weights = np.zeros(len(free))
        weights[free] = ranking.weights
        rankings.append(Ranking(weights, min(ranking.mass, weights.sum())))
    shortfall = np.log(max((promise.fewest_runs() + 1) / (among.group_count + 1), 1))
    scores[free] += shortfall * np.abs(scores[free]).mean()
    return scores, rankings


def _joined(folds: Indices, ladders: Sequence[Ladder]) -> tuple[Indices, Array, list[Ranking]]:
    """List each run once for each ladder. A ranking gives no weight to the others' scores."""
    ladders, count = [ladder for ladder in ladders if ladder[1]], len(folds)
    rankings = [
        ranking._replace(weights=np.pad(ranking.weights, (place * count, (len(ladders) - place - 1) * count)))
        for place, (_, ranks) in enumerate(ladders)
        for ranking in ranks
    ]
    return np.tile(folds, len(ladders)), np.concatenate([scores for scores, _ in ladders]), rankings


@dataclass(frozen=True, eq=False)
class StratifiedBounds:
    sorter: Sorter
    bounds: Sequence[Bounds]  # one for each stratum

    def edges(self, x: Array, intervals: Intervals, sides: tuple[int, ...], cells: Tile = ()) -> list[Array]:
        edges = np.empty((len(sides), *intervals.low.shape[1:]))
        for number, inside in parts(self.sorter(x)):
            some = Intervals._make(np.ascontiguousarray(member[..., inside]) for member in intervals)
            edges[..., inside] = self.bounds[number].edges(x[inside], some, sides, cells)
        return list(edges)

    def active(self, x: Array, side: int) -> Active:
        return self.bounds[self.sorter(x)[0]].active(x, side)

    def smooth_edge(self, x: Array, side: int) -> Array:
        edge = np.empty(len(x))
        for number, inside in parts(self.sorter(x)):
            edge[inside] = self.bounds[number].smooth_edge(x[inside], side)
        return edge
