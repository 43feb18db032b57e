"""A second process, which reads its companions' predictions beside the inputs, and the stack that mixes it in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.protocols import Prediction

from .posterior import Posterior
from .stack import Mixture, ProcessStack


@dataclass(frozen=True, eq=False)
class Link:
    """Its members read the `columns` of: the companions' means, then the inputs.

    Its mean is theirs plus `slope` times the first companion's, and it has this `share` of the whole.
    """

    companions: tuple[Mixture, ...]
    columns: Indices
    members: tuple[Posterior, ...]
    weights: Array
    variance_weights: Array
    share: float
    slope: float

    @property
    def sources(self) -> list[str]:
        """Say what the companions are. Only a coarse code has a slope, and only a category's place a single anchor."""
        kinds = [
            "category likeness" if len(own.members[0].weights) == 1 else "other outputs" for own in self.companions
        ]
        return ["coarse code", *kinds[1:]] if self.slope else kinds


class Linkable(Mixture, Protocol):
    @property
    def link(self) -> Link | None: ...


def mixed(own: Prediction, linked: Prediction, share: Array | float) -> Prediction:
    """Return the mean and the deviation of the mixture of two laws."""
    gap = linked.mean - own.mean
    variance = (1 - share) * (own.std**2 + share * gap**2) + share * linked.std**2
    return Prediction(own.mean + share * gap, np.sqrt(variance))


def _identity(mixture: Mixture) -> tuple[int, ...]:
    """A band file shares equal arrays, and not the objects that hold them."""
    return tuple(id(array) for member in mixture.members for array in (member.weights, member.anchors))


class LinkedStack:
    """`ProcessStack` for averages of which some have a link. Links read one table: every companion's mean, then x."""

    def __init__(self, averages: Sequence[Linkable]) -> None:
        links = {model: own.link for model, own in enumerate(averages) if own.link is not None}
        self._own, self._models = ProcessStack(averages), list(links)
        self._shares = np.array([[link.share] for link in links.values()])
        # Folds that share a coarse code's process evaluate it once.
        distinct = {_identity(own): own for link in links.values() for own in link.companions}
        places = {identity: place for place, identity in enumerate(distinct)}
        self._companions, self._count = ProcessStack(list(distinct.values())), len(distinct)
        self._read = [[places[_identity(own)] for own in link.companions] for link in links.values()]
        self._slopes = np.array([[link.slope] for link in links.values()])
        self._firsts = [read[0] for read in self._read]
        moved = []
        for link, read in zip(links.values(), self._read, strict=True):
            columns = np.append(read, self._count + np.arange(link.columns.max() + 1))
            moved.append(replace(link, columns=columns[link.columns]))
        self._links = ProcessStack(moved)

    def _table(self, x: Array) -> Array:
        return np.hstack([self._companions.predict(x).T, x])

    def predict(self, x: Array) -> Array:
        means, table = self._own.predict(x), self._table(x)
        linked = self._links.predict(table) + self._slopes * table.T[self._firsts]
        means[self._models] += self._shares * (linked - means[self._models])
        return means

    def predict_with_std(self, x: Array) -> Prediction:
        (means, stds), rows = self._own.predict_with_std(x), self._models
        linked = self._links.predict_with_std(table := self._table(x))
        linked = linked._replace(mean=linked.mean + self._slopes * table.T[self._firsts])
        means[rows], stds[rows] = mixed(Prediction(means[rows], stds[rows]), linked, self._shares)
        return Prediction(means, stds)

    def mean_gradient(self, point: Array, model: int) -> Array:
        return self.gradients(point, model)[1][0]

    def gradients(self, point: Array, model: int) -> tuple[Array, Array]:
        own, own_slopes = self._own.gradients(point, model)
        if model not in self._models:
            return own, own_slopes
        place = self._models.index(model)
        linked, by_table = self._links.gradients(table := self._table(point[None])[0], place)
        linked[0] += self._slopes[place, 0] * table[self._firsts[place]]
        by_table[0, self._firsts[place]] += self._slopes[place, 0]
        slopes, share = by_table[:, self._count :], self._shares[place, 0]
        for companion in set(self._read[place]):
            slopes = slopes + by_table[:, [companion]] * self._companions.mean_gradient(point, companion)
        mean, std = mixed(Prediction(*own), Prediction(*linked), share)
        gap, gap_slopes = linked[0] - own[0], slopes[0] - own_slopes[0]
        halved = (1 - share) * (own[1] * own_slopes[1] + share * gap * gap_slopes) + share * linked[1] * slopes[1]
        return np.array([mean, std]), np.array([own_slopes[0] + share * gap_slopes, halved / std])


AnyStack = ProcessStack | LinkedStack


def stacked(averages: Sequence[Linkable]) -> AnyStack:
    return LinkedStack(averages) if any(own.link for own in averages) else ProcessStack(averages)
