"""A second process that reads covariates beside the inputs: other outputs, a coarse code, or categories' embeddings.

A jump, a ridge or a latent quantity that shows clearly in one output often drives others, where it is harder to see.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.links import Embedding, Link, mixed
from uqbands.numerics.arrays import Array, centred_ranks, evenly_spaced
from uqbands.numerics.scaling import snapped, varies
from uqbands.protocols import Runs

from .averaging import temperature
from .parameters import PROBES
from .search import REFINE_SITES

MAX_COVARIATES = 4
_MAX_CORRELATION = 0.9  # a covariate whose residuals follow the output's this closely would only hand them back
# Without a coarse code the evidence is flattered, since the covariates were fitted on the same runs. So it is tempered
# twice as much, and the share is capped.
_MAX_SHARE = 0.8
_EMBEDDING_DIMENSIONS, _MIN_SPREAD = 2, 0.1  # a second coordinate under this share of the first one's spread is noise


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


def with_link(
    direct: Average,
    runs: Runs,
    covariates: Sequence[Covariate],
    latent: Sequence[Embedding],
    regress: Callable[[Runs], Average],
    is_coarse: bool,
) -> Average:
    """Fit the output again, on the covariates, the embeddings and the inputs, and mix that in by its evidence.

    The embeddings stand for the categories, whose indicators are blanked. If the first covariate `is_coarse`, the fit
    is of what a straight line in it leaves.
    """
    x, read = runs.x.copy(), [*(covariate.values for covariate in covariates), *(at(runs.x) for at in latent)]
    for indicators in runs.indicators:
        x[:, indicators] = 0.0
    slope = float(np.cov(read[0], runs.y)[0, 1] / read[0].var(ddof=1)) if is_coarse and varies(read[0]) else 0.0
    slope *= bool(np.ptp(runs.y - slope * read[0]))  # a process needs something to fit
    x, y = np.column_stack([*read, x]), runs.y - slope * read[0]
    second = regress(replace(runs, x=x, y=y, indicators=(), head_start=()))
    if direct.training is None or second.training is None:
        return direct
    gain = direct.training.loss - second.training.loss
    ceiling, flattery = (1.0, 1) if is_coarse else (_MAX_SHARE, 2)
    if not (share := ceiling * float(expit(gain / (flattery * temperature(len(runs.y)))))) > 1 - _MAX_SHARE:
        return direct
    read_by_it = tuple(covariate.process for covariate in covariates), tuple(latent)
    link = Link(second.columns, second.members, second.weights, second.variance_weights, *read_by_it, share, slope)
    linked = second.training.left_out._replace(mean=second.training.left_out.mean + slope * read[0])
    training = direct.training._replace(left_out=mixed(direct.training.left_out, linked, share))
    return replace(direct, link=link, training=training)
