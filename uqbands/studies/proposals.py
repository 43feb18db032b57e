"""Where to run the simulator next. No conformity score is used, so a split's calibration runs stay unseen."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from uqbands.conformal.predictor import Predictor
from uqbands.data.design import Design
from uqbands.data.options import check_count, check_finite
from uqbands.data.repeats import first_rows, group_equal_rows, seen_rows
from uqbands.numerics.arrays import Array, Indices, weighted_draw
from uqbands.numerics.imports import imported
from uqbands.numerics.scaling import InputScaling

_MAX_PROPOSALS = 1000
_CANDIDATES = 50_000
_CLUSTERED_PER_RUN = 100
_EXTRA_CRASH_RISK = 0.02  # over the safest points'. It is a cut, not a weight: a band is widest where runs crash
_WIDTH_BUDGET = 1e10  # candidates × runs²: a width costs a triangular solve, where a mean costs a product

Sampler = Callable[[int, int], Array]  # from a size and a seed to points


def _relative_width(predictor: Predictor, x: Array, output: int) -> Array:
    intervals = predictor.intervals(x, output)
    widths = predictor.limited(intervals.upper(1.0), output) - predictor.limited(intervals.lower(1.0), output)
    return widths / (widths.mean() or 1.0) + 1e-6


def _crossing_chance(predictor: Predictor, x: Array, output: int, threshold: float, count: int) -> Array:
    """Return about the chance that each point is on the other side of the threshold than predicted."""
    score = np.abs(predictor.intervals(x, output).uncut().scores(np.full(len(x), threshold)).max(axis=0))
    # Even where the band is sure of every point, there must be enough candidates to spread out.
    return ndtr(-score / max(1.0, np.sort(score)[: 5 * count + 1][-1]))


def _nearest_or_first(distances: Array, size: int) -> Indices:
    """Choose `size` candidates: half are predicted nearest to the threshold, and half are a random sample."""
    return np.union1d(np.argsort(distances)[: size // 2], np.arange(min(size // 2, len(distances))))


def _not_run(design: Design, x: Array) -> Array:
    x = design.canonical(x)
    x = x[first_rows(group_equal_rows(x))]
    return x[~seen_rows(design.table.x[np.isfinite(design.table.x).all(axis=1)], x)]


def _uniform(design: Design, size: int, count: int, generator: np.random.Generator) -> Array:
    """Draw over the runs' ranges. An input that was always whole stays so, unless all such points have been run."""
    low, high = design.x.min(axis=0), design.x.max(axis=0)
    shares = generator.uniform(size=(size, len(low)))
    x = low + (high - low) * shares
    for place in design.categories:
        levels = np.unique(design.x[:, place])
        x[:, place] = levels[(len(levels) * shares[:, place]).astype(int)]
    is_whole = [column.kind == "whole" for column in design.inputs]
    rounded = _not_run(design, np.where(is_whole, np.floor(low + (high - low + 1) * shares), x))
    return rounded if len(rounded) >= count else _not_run(design, x)


def spaced(design: Design, x: Array) -> Array:
    """Return coordinates in which to spread points out. All of an input's categories are equally far apart."""
    features = design.encoding.for_fitting(x)
    return InputScaling.standard(features)(features) if len(x) > 1 else x


def propose(
    predictor: Predictor, count: int, sampler: Sampler | None, threshold: float | None, output: int | None, seed: int
) -> Array:
    """Cluster candidates by k-means, weighted by an acquisition function, and take a good one near each centre."""
    check_count("count", count, 1, _MAX_PROPOSALS)
    design, generator = predictor.design, np.random.default_rng(seed)
    affordable = int(np.clip(_WIDTH_BUDGET / len(design.x) ** 2, 2000 + 20 * count, _CANDIDATES))
    size = affordable if threshold is None else min(8 * affordable, _CANDIDATES)
    if sampler is None:
        x = _uniform(design, size, count, generator)
    else:  # a stream of its own: the runs may have been drawn with this very seed
        x = _not_run(design, sampler(size, int(generator.integers(2**31))))
    if len(x) < count:
        raise ValueError(f"the distribution has only {len(x)} points that were not run yet: ask for fewer")
    if predictor.band.crashes is not None:
        x = x[: 2 * affordable]
        chance = predictor.crash_chance(x)
        x = x[chance <= max(1.5 * np.quantile(chance, 0.2) + _EXTRA_CRASH_RISK, np.sort(chance)[: 5 * count][-1])]

    if threshold is None:
        outputs = range(len(design.output_names)) if output is None else [output]
        acquisition = np.stack([_relative_width(predictor, x, place) for place in outputs]).max(axis=0) ** 2
        if predictor.band.crashes is not None:  # the very widest places are far from any run that succeeded
            acquisition = np.minimum(acquisition, np.quantile(acquisition, 0.8))
    else:
        check_finite("threshold", threshold)
        if len(x) > affordable:
            x = x[_nearest_or_first(np.abs(predictor.mean(x, [output or 0])[:, 0] - threshold), affordable)]
        acquisition = _crossing_chance(predictor, x, output or 0, threshold, count)
    drawn = weighted_draw(acquisition, max(_CLUSTERED_PER_RUN * count, 1000), generator)
    z, acquisition = spaced(design, x)[drawn], acquisition[drawn] + 1e-6 * acquisition.max()
    k_means = imported("sklearn.cluster").KMeans(count, n_init=1, random_state=seed)
    with threadpool_limits(1):
        clusters = k_means.fit(z, sample_weight=acquisition)
    distances = ((z - clusters.cluster_centers_[clusters.labels_]) ** 2).sum(axis=1)
    merit = np.log(acquisition) - distances / (np.average(distances, weights=acquisition) or 1.0)
    return x[drawn[[np.argmax(np.where(clusters.labels_ == label, merit, -np.inf)) for label in range(count)]]]
