"""A second process that reads companions beside the inputs: other outputs, a coarse code, or categories' places.

A jump, a ridge or a hidden quantity that shows clearly in one output often drives others, where it is harder to see.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.links import Link, mixed
from uqbands.numerics.arrays import Array, centred_ranks
from uqbands.numerics.scaling import varies
from uqbands.protocols import Runs

from .search import REFINE_SITES

MOST_COMPANIONS = 4
_ALIKE = 0.9  # a companion whose errors follow the output's own this closely would only hand those errors back
_MOST_SHARE, _LEAST_SHARE = 0.8, 0.25  # its evidence is flattered, since the companions were fitted on the same runs
_BY_CHANCE = 4.0  # a gain in evidence that a slope and a further input can give on a few fine runs
_DECISIVE = 0.85  # past it the plain fit is so much worse that any share of it would set the error


class Companion(NamedTuple):
    process: Average
    values: Array  # at the runs, where they must err as they will at a new point


def _correlations(rows: list[Array]) -> Array:
    """Return the sizes of Spearman's."""
    ranks = np.array([centred_ranks(row) - len(row) / 2 for row in rows])
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-100
    return np.abs(ranks @ ranks.T)


def _closest(outputs: list[Array], errors: list[Array]) -> list[list[int]]:
    """Return for each output the others that follow it most closely, without any that is like one already taken."""
    is_alike, chosen = _correlations(errors) > _ALIKE, []
    for output, closeness in enumerate(_correlations(outputs)):
        own = [output]
        for other in np.argsort(-closeness, kind="stable"):
            if other != output and not is_alike[other, own].any():
                own.append(int(other))
        chosen.append(own[1 : 1 + MOST_COMPANIONS])
    return chosen


def other_outputs(fits: Sequence[Average], outputs: Sequence[Runs]) -> list[list[Companion]]:
    """Return each output's companions, among the outputs that have kept the same runs."""
    keys, found = [runs.x.tobytes() for runs in outputs], [list[Companion]() for _ in fits]
    usual = Counter(keys).most_common(1)[0][0]
    trained: dict[int, Training] = {
        place: own.training for place, own in enumerate(fits) if own.training is not None and keys[place] == usual
    }
    if len(trained) < 2 or outputs[keys.index(usual)].group_count > REFINE_SITES:
        return found
    companions = [
        Companion(Average.alone(fits[place].members[0], fits[place].columns), training.leader_left_out)
        for place, training in trained.items()
    ]
    values = [outputs[place].y for place in trained]
    errors = [y - own.values for y, own in zip(values, companions, strict=True)]
    for place, others in zip(trained, _closest(values, errors), strict=True):
        found[place] = [companions[other] for other in others]
    return found


def with_link(
    own: Average, runs: Runs, companions: Sequence[Companion], fit: Callable[[Runs], Average], is_coarse: bool
) -> Average:
    """Fit the output again, with the companions' values before the inputs, and mix that in as far as the evidence goes.

    The companions stand for the categories, whose own columns are blanked. If the first `is_coarse`, the fit is of what
    a straight line in it leaves.
    """
    x, first = runs.x.copy(), companions[0].values
    for indicators in runs.indicators:
        x[:, indicators] = 0.0
    slope = float(np.cov(first, runs.y)[0, 1] / first.var(ddof=1)) if is_coarse and varies(first) else 0.0
    slope *= bool(np.ptp(runs.y - slope * first))  # a process needs something to fit
    table = np.column_stack([*(companion.values for companion in companions), x])
    second = fit(replace(runs, x=table, y=runs.y - slope * first, indicators=()))
    if own.training is None or second.training is None:
        return own
    gain = own.training.loss - second.training.loss
    if is_coarse:
        share = min(float(expit((gain - _BY_CHANCE) / 3)) / _DECISIVE, 1.0)
    else:
        share = _MOST_SHARE * float(expit(0.5 + gain / (4 + len(runs.y) / 8)))
    if not share > _LEAST_SHARE:
        return own
    processes = tuple(companion.process for companion in companions)
    link = Link(processes, second.columns, second.members, second.weights, second.variance_weights, share, slope)
    linked = second.training.left_out._replace(mean=second.training.left_out.mean + slope * first)
    return replace(own, link=link, training=own.training._replace(left_out=mixed(own.training.left_out, linked, share)))
