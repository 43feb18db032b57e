"""What the outputs of the same runs reveal of each other.

A jump, a ridge or a hidden quantity that shows clearly in one output often drives others, where it is harder to see.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit

from uqbands.means.gp.average import Average, Training
from uqbands.means.gp.links import Link, mixed
from uqbands.numerics.arrays import Array, centred_ranks
from uqbands.numerics.parallel import map_tasks
from uqbands.protocols import Runs

from .search import REFINE_SITES

MOST_COMPANIONS = 4
_ALIKE = 0.9  # a companion whose errors follow the output's own this closely would only hand those errors back
_MOST_SHARE, _LEAST_SHARE = 0.8, 0.25  # its evidence is flattered, since the companions were fitted on the same runs


def _correlations(rows: list[Array]) -> Array:
    """Return the sizes of Spearman's."""
    ranks = np.array([centred_ranks(row) - len(row) / 2 for row in rows])
    ranks /= np.linalg.norm(ranks, axis=1, keepdims=True) + 1e-100
    return np.abs(ranks @ ranks.T)


def _companions(outputs: list[Array], errors: list[Array]) -> list[list[int]]:
    """Return for each output the others that follow it most closely, without any that is like one already taken."""
    is_alike, chosen = _correlations(errors) > _ALIKE, []
    for output, closeness in enumerate(_correlations(outputs)):
        own = [output]
        for other in np.argsort(-closeness, kind="stable"):
            if other != output and not is_alike[other, own].any():
                own.append(int(other))
        chosen.append(own[1 : 1 + MOST_COMPANIONS])
    return chosen


def _with_link(own: Average, second: Average, companions: list[Average]) -> Average:
    """Both are fresh fits. The link's share is about a half when their evidence is equal."""
    assert own.training is not None and second.training is not None
    gain = own.training.candidates[0].loss - second.training.candidates[0].loss
    share = _MOST_SHARE * float(expit(0.5 + gain / (4 + len(own.training.leader_left_out) / 8)))
    if not share > _LEAST_SHARE:
        return own
    leaders = tuple(Average.alone(other.members[0], other.columns) for other in companions)
    link = Link(leaders, second.columns, second.members, second.weights, second.variance_weights, share)
    left_out = mixed(own.training.left_out, second.training.left_out, share)
    return replace(own, link=link, training=own.training._replace(left_out=left_out))


def linked(fits: list[Average], outputs: Sequence[Runs], fit: Callable[[Runs], Average]) -> list[Average]:
    """Fit each output again, with its companions as further inputs, and mix that in as far as the evidence goes.

    At a run, a companion's value is its prediction from the other groups, which errs as it will at a new point.
    """
    rows = max(outputs, key=lambda runs: len(runs.y))
    trained: dict[int, Training] = {
        place: own.training
        for place, own in enumerate(fits)
        if own.training is not None and np.array_equal(outputs[place].x, rows.x)
    }
    if len(trained) < 2 or rows.group_count > REFINE_SITES:
        return fits
    places, values = list(trained), [outputs[place].y for place in trained]
    errors = [y - training.leader_left_out for y, training in zip(values, trained.values(), strict=True)]
    chosen = {
        place: [places[k] for k in own] for place, own in zip(places, _companions(values, errors), strict=True) if own
    }
    tables = [
        replace(outputs[place], x=np.column_stack([*(trained[other].leader_left_out for other in others), rows.x]))
        for place, others in chosen.items()
    ]
    answer = list(fits)
    for (place, others), second in zip(chosen.items(), map_tasks(fit, tables, "Linking outputs"), strict=True):
        answer[place] = _with_link(fits[place], second, [fits[other] for other in others])
    return answer
