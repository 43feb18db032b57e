"""A second process that reads covariates beside the inputs: other outputs, a coarse code, or categories' embeddings.

A jump, a ridge or a latent quantity that shows clearly in one output often drives others, where it is harder to see.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.links import Embedding, Link, mixed
from uqbands.numerics.arrays import Array, Indices, centred_ranks, evenly_spaced
from uqbands.numerics.scaling import snapped, varies
from uqbands.protocols import Prediction, Runs

from .averaging import MIN_WEIGHT, temperature
from .parameters import PROBES
from .rescaling import coarse_slope, first_units, likelier_units
from .robust import Search
from .search import REFINE_SITES

MAX_COVARIATES = 4
_MAX_CORRELATION = 0.9  # a covariate whose residuals follow the output's this closely would only hand them back
# Without a coarse code the evidence is flattered, since the covariates were fitted on the same runs. So it is tempered
# twice as much, and the share is capped.
_MAX_SHARE = 0.8
_EMBEDDING_DIMENSIONS, _MIN_SPREAD = 2, 0.1  # a second coordinate under this share of the first one's spread is noise
_QUICK_ROUNDS, _FULL_ROUNDS = 3, 3


class Covariate(NamedTuple):
    process: Average
    values: Array  # at the runs, where they must err as they will at a new point


def _rank_correlations(rows: list[Array]) -> Array:
    """Return their absolute values, and 0 for a constant row."""
    ranks = np.array([centred_ranks(row) - len(row) / 2 for row in rows])
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-100
    return np.abs(ranks @ ranks.T)


def _closest(outputs: list[Array], residuals: list[Array]) -> list[list[int]]:
    """Return for each output the others that follow it most closely, without any that is like one already taken."""
    is_redundant, chosen = _rank_correlations(residuals) > _MAX_CORRELATION, []
    for output, closeness in enumerate(_rank_correlations(outputs)):
        taken = [output]
        for other in np.argsort(-closeness, kind="stable"):
            if other != output and not is_redundant[other, taken].any():
                taken.append(int(other))
        chosen.append(taken[1 : 1 + MAX_COVARIATES])
    return chosen


def other_outputs(fits: Sequence[Average], outputs: Sequence[Runs]) -> list[list[Covariate]]:
    """Return each output's covariates, among the outputs that have kept the same runs."""
    keys, found = [runs.x.tobytes() for runs in outputs], [list[Covariate]() for _ in fits]
    commonest = Counter(keys).most_common(1)[0][0]
    trained: dict[int, Training] = {
        place: fit.training for place, fit in enumerate(fits) if fit.training is not None and keys[place] == commonest
    }
    if len(trained) < 2 or outputs[keys.index(commonest)].group_count > REFINE_SITES:
        return found
    covariates = [
        Covariate(Average.alone(fits[place].members[0], fits[place].columns), training.leader_left_out)
        for place, training in trained.items()
    ]
    values = [outputs[place].y for place in trained]
    residuals = [y - covariate.values for y, covariate in zip(values, covariates, strict=True)]
    for place, others in zip(trained, _closest(values, residuals), strict=True):
        found[place] = [covariates[other] for other in others]
    return found


def embeddings(fitted: Average, runs: Runs) -> list[Embedding]:
    """Return the principal components of each input's categories' responses, under a process on their indicators."""
    found, probes = [], runs.x[evenly_spaced(len(runs.x), PROBES)]
    for indicators in runs.indicators:
        points = np.tile(probes, (len(indicators), 1, 1))
        points[:, :, indicators] = np.eye(len(indicators))[:, None]
        responses = fitted.predict(points.reshape(-1, probes.shape[1])).reshape(len(indicators), -1)
        components, spreads, _ = np.linalg.svd(responses - responses.mean(axis=0), full_matrices=False)
        for values in components.T[spreads > _MIN_SPREAD * spreads[0]][:_EMBEDDING_DIMENSIONS]:
            found.append(Embedding(indicators, snapped(values / values[np.abs(values).argmax()])))
    return found


class _Second(NamedTuple):
    """A fit of `(y − offset − slope·coarse)/scale`, with minus its log evidence for y."""

    fit: Average
    loss: float
    slope: float = 0.0
    units: tuple[Embedding, ...] = ()


def _fitted(
    search: Search, runs: Runs, slope: float = 0.0, units: tuple[Embedding, ...] = (), cost: float = 0.0
) -> _Second:
    fit = search(runs)
    return _Second(fit, np.inf if fit.training is None else fit.training.loss + cost, slope, units)


def _beside_coarse_code(table: Runs, searches: Sequence[Search], in_logarithms: Search | None) -> Iterator[_Second]:
    """Fit what a multiple of the table's first column leaves. The first search must not warp the output."""

    def fitted(search: Search, slope: float) -> _Second:
        slope *= bool(np.ptp(table.y - slope * coarse))  # a process needs something to fit
        return _fitted(search, replace(table, y=table.y - slope * coarse), slope)

    coarse = table.x[:, 0]
    slope = float(np.cov(coarse, table.y)[0, 1] / coarse.var(ddof=1)) if varies(coarse) else 0.0
    yield from (found := [fitted(search, slope) for search in searches])
    if found[0].slope and found[0].loss < np.inf and not found[0].fit.members[0].structure.is_warped:
        yield fitted(searches[0], coarse_slope(found[0].fit, table, coarse))
    if in_logarithms is not None:  # a difference has none, so nothing is taken out
        yield fitted(in_logarithms, 0.0)


def _in_categories_units(
    runs: Runs, table: Runs, indicators: Indices, searches: tuple[Search, Search], to_beat: float
) -> Iterator[_Second]:
    """Fit one shape that an input's categories only scale and shift: quickly first, and fully if it may count."""
    marks, shared = runs.x[:, indicators], runs.x.copy()
    shared[:, indicators] = 0.0
    if (units := first_units(runs.y, marks, indicators)) is None:
        return

    def rescaled(x: Array, units: tuple[Embedding, Embedding]) -> tuple[Runs, float]:
        offsets, scales = (unit(runs.x) for unit in units)
        errors = None if runs.errors is None else runs.errors / np.abs(scales)
        cost = float(np.log(np.abs(scales)).sum()) * (1 - 1 / len(x)) + (len(indicators) - 1) * np.log(len(x))
        return replace(table, x=x, y=(runs.y - offsets) / scales, errors=errors), cost

    quick, full = searches
    for search in [quick] * _QUICK_ROUNDS + [full] * _FULL_ROUNDS:
        scaled, cost = rescaled(shared if search is quick else table.x, units)
        second = _fitted(search, scaled, 0.0, units, cost)
        if search is full:
            yield second
        if second.loss == np.inf or (search is full and second.loss > to_beat):
            return
        units = likelier_units(second.fit, scaled, marks, units)


class Searches(NamedTuple):
    linked: Sequence[Search]  # of the second process
    unwarped: tuple[Search, Search] | None  # a quick and a full one, where categories may have units of their own
    in_logarithms: Search | None  # if the output spans decades


def with_link(
    direct: Average,
    runs: Runs,
    covariates: Sequence[Covariate],
    latent: Sequence[Embedding],
    searches: Searches,
    is_coarse: bool,
) -> Average:
    """Fit the output again, on the covariates, the embeddings and the inputs, and mix that in by its evidence.

    The embeddings stand for the categories, whose indicators are blanked. If the first covariate `is_coarse`, the fit
    is of what a multiple of it leaves.
    """
    if direct.training is None:
        return direct
    x, read = runs.x.copy(), [*(covariate.values for covariate in covariates), *(at(runs.x) for at in latent)]
    for indicators in runs.indicators:
        x[:, indicators] = 0.0
    table = replace(runs, x=np.column_stack([*read, x]), indicators=(), head_start=(), gradients=None)
    if is_coarse:
        seconds = list(_beside_coarse_code(table, searches.linked, searches.in_logarithms))
    else:
        seconds = [_fitted(search, table) for search in searches.linked]
        for indicators in runs.indicators if searches.unwarped else ():
            assert searches.unwarped is not None
            to_beat = min(direct.training.loss, *(second.loss for second in seconds)) + len(runs.y) / 4
            seconds += _in_categories_units(runs, table, indicators, searches.unwarped, to_beat)
    fit, loss, slope, units = min(seconds, key=attrgetter("loss"))
    ceiling, flattery = (1.0, 1) if is_coarse or (units and not covariates) else (_MAX_SHARE, 2)
    share = ceiling * float(expit((direct.training.loss - loss) / (flattery * temperature(len(runs.y)))))
    if fit.training is None or not share > 1 - _MAX_SHARE:
        return direct
    share = 1.0 if share > 1 - MIN_WEIGHT else share  # the direct fit's disagreement would swamp the variance
    read_by_it = tuple(covariate.process for covariate in covariates), tuple(latent)
    link = Link(
        fit.columns, fit.members, fit.weights, fit.variance_weights, *read_by_it, share, slope, units, is_coarse
    )
    offset, scale = (unit(runs.x) for unit in units) if units else (0.0, 1.0)
    mean, std = fit.training.left_out
    linked = Prediction(offset + slope * read[0] + scale * mean, np.abs(scale) * std)
    training = direct.training._replace(left_out=mixed(direct.training.left_out, linked, share))
    return replace(direct, link=link, training=training)
