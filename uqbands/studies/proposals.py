"""Where to run the simulator next. No calibration score is used, so a split's calibration runs stay unseen."""

import numpy as np
import openturns as ot
from scipy.special import ndtr
from threadpoolctl import threadpool_limits

from uqbands.conformal.band import Band
from uqbands.data.design import seen_rows
from uqbands.data.options import check_count, check_finite
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import one_blas_thread
from uqbands.numerics.scaling import InputScaling
from uqbands.plugin.samples import draw_points, input_law
from uqbands.protocols import Model

MOST_PROPOSALS = 1000
_CANDIDATES = 50_000
_POOL_PER_RUN = 100


def _width(family: Model, x: Array) -> Array:
    intervals = family.intervals(x)
    widths = intervals.upper(1.0) - intervals.lower(1.0)
    return widths / widths.mean()


def _doubt(family: Model, x: Array, threshold: float, count: int) -> Array:
    """Return about the chance that each point is on the other side of the threshold than predicted."""
    reach = np.abs(family.intervals(x).scores(np.full(len(x), threshold)).max(axis=0))
    # Even where the band leaves no doubt, there must be enough candidates to spread out.
    return ndtr(-reach / max(1.0, np.partition(reach, 5 * count)[5 * count]))


def propose(
    band: Band, count: int, distribution: ot.Distribution | None, threshold: float | None, output: int | None, seed: int
) -> Array:
    """Cluster the candidates by their need, and take from each cluster a needy point near its centre."""
    from sklearn.cluster import KMeans

    check_count("count", count, 1, MOST_PROPOSALS)
    design, generator = band.design, np.random.default_rng(seed)
    if distribution is None:
        x = generator.uniform(design.x.min(axis=0), design.x.max(axis=0), (_CANDIDATES, design.x.shape[1]))
    else:  # a stream of its own: the runs may have been drawn with this very seed
        law = input_law(distribution, design.input_names, "distribution")
        x = draw_points(law, _CANDIDATES, int(generator.integers(2**31)))
    x = np.unique(x, axis=0)
    x = x[~seen_rows(design.x, x)]
    if len(x) <= 5 * count:
        raise ValueError(f"the distribution has only {len(x)} points that were not run yet: ask for fewer")

    with one_blas_thread():
        if threshold is None:
            outputs = band.outputs if output is None else band.outputs[output : output + 1]
            need = np.max([_width(own.centre, x) for own in outputs], axis=0) ** 2
        else:
            check_finite("threshold", threshold)
            need = _doubt(band.outputs[output or 0].centre, x, threshold, count)
    # A weighted sample without replacement, by exponential clocks.
    pool = np.argsort(generator.exponential(size=len(x)) / (need + 1e-300))[: max(_POOL_PER_RUN * count, 1000)]
    z, need = InputScaling.standard(x)(x[pool]), need[pool] + 1e-6 * need.max()
    with threadpool_limits(1):
        clusters = KMeans(count, n_init=1, random_state=seed).fit(z, sample_weight=need)
    distances = ((z - clusters.cluster_centers_[clusters.labels_]) ** 2).sum(axis=1)
    merit = np.log(need) - distances / (np.average(distances, weights=need) or 1.0)
    return x[pool[[np.argmax(np.where(clusters.labels_ == label, merit, -np.inf)) for label in range(count)]]]
