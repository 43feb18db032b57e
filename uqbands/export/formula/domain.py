"""Which points have a value, and which of those lie outside the domain."""

from functools import reduce

import numpy as np

from uqbands.conformal.band import Band
from uqbands.data.cloud import Cloud
from uqbands.data.columns import SAME
from uqbands.data.design import Design
from uqbands.data.domain import Domain
from uqbands.export.tracing import Value, routine
from uqbands.means.crashes import MAX_LOG_ODDS, CrashModel

from .methods import scaled
from .process import prediction_of, squared_distances


def _any_of(truths: list[Value]) -> Value:
    return reduce(np.maximum, truths, 0.0) > 0


def canonical(design: Design, x: Value) -> Value:
    """Put each inactive input at the one value that the models know it by."""
    given, places = x, np.arange(len(design.inputs))
    for rule in design.inactive:
        x = np.where((places == rule.input) & (given[rule.switch] == rule.levels).any(), rule.value, x)
    return x


def is_refused(design: Design, x: Value) -> Value:
    """Tell whether an input is not finite, or is the code of no category."""
    levels = {place: np.asarray(column.levels) for place, column in design.categories.items()}
    unknown = [~(abs(x[place] - codes) <= SAME * np.ptp(codes)).any() for place, codes in levels.items()]
    return _any_of([~(abs(x) < np.inf).all(), *unknown])


def features_of(design: Design, x: Value) -> Value:
    encoding = design.encoding
    if not encoding.indicators:
        return x
    codes = x[encoding.sources]
    return np.where(np.isfinite(encoding.lows), (encoding.lows < codes) & (codes < encoding.highs), codes)


def is_outside(band: Band, x: Value, features: Value) -> Value:
    (outside,), crashes = _is_outside_domain(band.design.domain, x), band.crashes
    if not isinstance(crashes, CrashModel):
        return outside
    mean, std = prediction_of(crashes.process, features, with_std=True)
    odds = np.clip(crashes.offset + crashes.slope * mean / std, -MAX_LOG_ODDS, MAX_LOG_ODDS)
    return outside | (crashes.trust / (1 + np.exp(-odds)) + (1 - crashes.trust) * crashes.rate > 0.5)


@routine
def _is_outside_domain(domain: Domain, x: Value) -> tuple[Value]:
    return (_any_of([domain.outside_box_or_axes(x), *_off_the_cloud(domain.cloud, x)]),)


def _off_the_cloud(cloud: Cloud, x: Value) -> list[Value]:
    z = scaled(cloud.scaling, x)
    nearest = squared_distances(z[cloud.continuous], cloud.anchors.T).min()
    singletons = [(x[place] == codes).any() for place, codes in cloud.singletons.items()]
    return [((z @ cloud.thin) ** 2).sum() > 1, nearest > cloud.hole_radius**2, *singletons]
