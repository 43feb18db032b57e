"""Where to run the simulator next. The choice rests on a model that has seen no calibration run."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtr

from uqbands.conformal.plans import TRAINS_ONLY, Split, make_plan
from uqbands.conformal.predictor import Predictor
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.design import Design
from uqbands.data.options import check_count, check_finite
from uqbands.data.repeats import first_rows, group_equal_rows, seen_rows
from uqbands.means.gp.average import Average
from uqbands.means.gp.process import PLAIN
from uqbands.numerics.arrays import Array, Mask, evenly_spaced
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Runs
from uqbands.studies.extreme import Extreme
from uqbands.studies.fitting import band_with_crashes

from .variance import Term, most_informative, points_for, space_filling

MAX_PROPOSALS = 1000
CANDIDATES, CANDIDATES_FOR_A_THRESHOLD = 6000, 50_000  # few of the latter lie near it
_EXTRA_CRASH_RISK = 0.02  # over the safest points'. It is a cut, not a weight: a band is widest where runs crash
_WIDTH_BUDGET = 1e10  # candidates × the cost of a width, which is a triangular solve, or a whole field
_MEMBERS = 3  # of an average, since any one may be too sure of an input that it ignores
_MAX_OUTPUTS, _MAX_MODES = 12, 4  # more would seldom want their runs anywhere else

Sampler = Callable[[int, int], Array]  # from a size and a seed to points


def guide_of(predictor: Predictor, design: Design) -> Predictor:
    """Return a band on this design whose model has seen none of the runs that it sets aside."""
    if predictor.band.plan.calibration.holds_runs_out or not design.has_runs_set_aside:
        return predictor
    recipe, promise = predictor.band.recipe, Promise(predictor.promise.level)
    with one_blas_thread():
        return Predictor(band_with_crashes(design, make_plan(design, Split(), promise, recipe), recipe), promise)


def seen_by(guide: Predictor) -> Mask:
    """Mark the runs that a choice may depend on."""
    plan = guide.band.plan
    return plan.folds == TRAINS_ONLY if plan.calibration.holds_runs_out else np.ones(len(plan.folds), bool)


def is_new(design: Design, x: Array, awaited: Array) -> Mask:
    """Mark the first copy of each point that was neither run nor proposed."""
    known = np.vstack([design.table.x[np.isfinite(design.table.x).all(axis=1)], awaited])
    marked = np.isin(np.arange(len(x)), first_rows(group_equal_rows(x)) if len(x) else ())
    return marked & ~seen_rows(known, x) if len(known) and len(x) else marked


def _uniform(guide: Predictor, size: int, count: int, awaited: Array, generator: np.random.Generator) -> Array:
    """Draw over the runs' ranges. An input that was always whole stays so, unless all such points have been run."""
    design, seen = guide.design, seen_by(guide)
    runs = design.x[seen] if seen.sum() > 1 else design.x  # a band that learns nothing has no training run
    low, high, shares = runs.min(axis=0), runs.max(axis=0), generator.uniform(size=(size, runs.shape[1]))
    x = low + (high - low) * shares
    for place in design.categories:
        levels = np.unique(design.x[:, place])
        x[:, place] = levels[(len(levels) * shares[:, place]).astype(int)]
    is_whole = [column.kind == "whole" for column in design.inputs]
    rounded = design.canonical(np.where(is_whole, np.floor(low + (high - low + 1) * shares), x))
    return rounded if is_new(design, rounded, awaited).sum() >= count else x


@dataclass(frozen=True)
class Target:
    """What the runs are for: one `output` or all, near a `threshold` or everywhere."""

    threshold: float | None = None
    output: int | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None:
            check_finite("threshold", self.threshold)

    def outputs(self, design: Design) -> Sequence[int]:
        every = evenly_spaced(len(design.output_names), _MAX_OUTPUTS).tolist()
        return every if self.output is None else [self.output]

    def importance(self, guide: Predictor, output: int, x: Array, count: int) -> Array:
        """Return the band's squared width or, for a threshold, about the chance of being on its other side."""
        if self.threshold is None:
            return Extreme(guide, output).widths(x, within_limits=True) ** 2
        values = guide.design.response.shaped(guide.design.y[seen_by(guide)])[..., output]
        sign = -1 if values.size and self.threshold < np.median(values) else 1  # a field fails at its extreme node
        scores = np.abs(Extreme(guide, output, sign).flagging_scores(x, sign * self.threshold))
        # Even where the band is sure of every point, there must be enough candidates to spread out.
        return ndtr(-scores / max(1.0, np.sort(scores)[: 5 * count + 1][-1]))


def processes_of(guide: Predictor, output: int, features: Array) -> list[tuple[Average, float]]:
    """Return the processes whose errors make up an output's, with their shares. Any other mean gets a stand-in."""
    design, seen = guide.design, seen_by(guide)
    model: Any = guide.band.outputs[design.response.block_of(output)].final
    if design.response.mesh is not None:
        stds = np.array([process.predict_with_std(features[:100]).std for process in model.processes])
        shares = model.gains**2 * np.mean(stds**2, axis=1) + 1e-300
        return [(model.processes[mode], shares[mode] / shares.sum()) for mode in np.argsort(-shares)[:_MAX_MODES]]
    if (process := getattr(model, "process", None)) is not None:
        return [(process, 1.0)]
    runs = Runs(design.encoding.for_fitting(design.x), design.y[:, output], design.groups).subset(seen)
    return [(PLAIN.regress(runs, guide.band.recipe.seed), 1.0)] if seen.any() else []


def _terms(guide: Predictor, importances: dict[int, Array], features: Array, coarse: bool) -> Iterator[Term]:
    for output, importance in importances.items():
        for process, share in processes_of(guide, output, features):
            mixture = process.link.covariates[0] if coarse and process.link and process.link.is_coarse else process
            heaviest = np.argsort(-mixture.weights)[: max(int(_MEMBERS * share) // len(importances), 1)]
            for place in heaviest if len(mixture.columns) else ():
                member, weight = (
                    mixture.members[place],
                    share * mixture.weights[place] / mixture.weights[heaviest].sum(),
                )
                yield Term(member.covariance(features[:, mixture.columns]), member.noise, weight * importance)


def _candidates(guide: Predictor, x: Array, awaited: Array, count: int) -> tuple[Array, Array]:
    """Return the points that are new and unlikely to crash, and how often each was drawn."""
    x = guide.design.canonical(x)
    groups, new = group_equal_rows(x), is_new(guide.design, x, awaited)
    x, frequencies = x[new], np.bincount(groups)[groups[new]].astype(float)
    if len(x) < count:
        raise ValueError(f"the distribution has only {len(x)} points that were not run yet: ask for fewer")
    if guide.band.crashes is None:
        return x, frequencies
    chance = guide.crash_chance(x)
    is_safe = chance <= max(1.5 * np.quantile(chance, 0.2) + _EXTRA_CRASH_RISK, np.sort(chance)[: 5 * count][-1])
    return x[is_safe], frequencies[is_safe]


@one_blas_thread()
def propose(
    guide: Predictor,
    count: int,
    sampler: Sampler | None,
    target: Target,
    seed: int,
    awaited: Array,
    coarse: bool = False,
) -> Array:
    """Return the batch that most narrows the band, once the `awaited` runs are in. It may be for the `coarse` code."""
    check_count("count", count, 1, MAX_PROPOSALS)
    design, generator = guide.design, np.random.default_rng(seed)
    affordable = _WIDTH_BUDGET / (len(design.x) * max(len(design.x), design.response.nodes))
    size = int(min(affordable, CANDIDATES if target.threshold is None else CANDIDATES_FOR_A_THRESHOLD))
    size = max(size, 2 * points_for(count))
    # A stream of its own: the runs may have been drawn with this very seed.
    x = sampler(size, int(generator.integers(2**31))) if sampler else _uniform(guide, size, count, awaited, generator)
    x, frequencies = _candidates(guide, x, awaited, count)

    outputs = target.outputs(design)
    shares = np.array([frequencies * target.importance(guide, output, x, count) for output in outputs])
    if guide.band.crashes is not None and target.threshold is None:  # the widest places are far from any success
        shares = np.minimum(shares, np.quantile(shares, 0.8, axis=1, keepdims=True))
    shares = shares / (shares.sum(axis=1, keepdims=True) + 1e-300) + 1e-12

    # Priority sampling (Duffield, Lund and Thorup, 2007) keeps the points that matter, and the integral unbiased.
    priorities = shares.sum(axis=0) / generator.uniform(size=len(x))
    kept, rest = np.split(np.argsort(-priorities), [points_for(count)])
    shares = shares[:, kept] * np.maximum(priorities[rest].max(initial=0) / shares[:, kept].sum(axis=0), 1)

    x, awaited = x[kept], awaited[-MAX_PROPOSALS:]
    importances = dict(zip(outputs, np.pad(shares, [(0, 0), (len(awaited), 0)]), strict=True))
    if terms := list(_terms(guide, importances, design.features(np.vstack([awaited, x])), coarse)):
        return x[most_informative(terms, count, len(awaited)) - len(awaited)]
    taken = np.vstack([design.x[seen_by(guide)], awaited])
    return x[space_filling(design.encoding.for_fitting(x), count, design.encoding.for_fitting(taken))]
