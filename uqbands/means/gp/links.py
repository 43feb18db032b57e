"""A second process that reads covariates beside the inputs, and the stack that mixes it with the first.

The covariates are the predictions of other processes (of other outputs, or of a coarse code), and embeddings of the
categorical inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.protocols import Prediction

from .stack import Mixture, ProcessStack

if TYPE_CHECKING:
    from .average import Average


@dataclass(frozen=True, eq=False)
class Embedding:
    """One latent coordinate of a categorical input: a value for each of its `indicators`."""

    indicators: Indices
    values: Array

    def __call__(self, x: Array) -> Array:
        return x[:, self.indicators] @ self.values


@dataclass(frozen=True, eq=False)
class Link(Mixture):
    """Its members read the `columns` of a table: the `covariates`' means, then the `embeddings`, then the inputs.

    Its mean is theirs plus `slope` times the first covariate's, and it has this `share` of the mixture. If there
    are `units`, an offset and a scale for each category, the members' values are in those.
    """

    covariates: tuple[Mixture, ...]  # each is an `Average`, and may have a link of its own
    embeddings: tuple[Embedding, ...]
    share: float
    slope: float
    units: tuple[Embedding, ...]
    is_coarse: bool  # whether the first covariate is a coarse code

    @property
    def sources(self) -> list[str]:
        """Name what it reads."""
        processes = ["coarse code"] * self.is_coarse + ["other outputs"] * (len(self.covariates) > self.is_coarse)
        return processes + ["category embedding"] * bool(self.embeddings) + ["category scales"] * bool(self.units)


def mixed(direct: Prediction, linked: Prediction, share: Array | float) -> Prediction:
    """Return the mean and the standard deviation of the mixture of two laws."""
    gap = linked.mean - direct.mean
    variance = (1 - share) * (direct.std**2 + share * gap**2) + share * linked.std**2
    return Prediction(direct.mean + share * gap, np.sqrt(variance))


def _identity(mixture: Mixture) -> tuple[int, ...]:
    """A band file shares equal arrays, and not the objects that hold them."""
    return tuple(id(array) for member in mixture.members for array in (member.weights, member.sites))


class LinkedStack:
    """`ProcessStack` for averages of which some have a link. All links read one table, which ends with the inputs."""

    def __init__(self, averages: Sequence[Average]) -> None:
        links = {model: average.link for model, average in enumerate(averages) if average.link is not None}
        self._direct, self._models = ProcessStack(averages), list(links)
        self._shares, self._slopes = np.array([[[link.share], [link.slope]] for link in links.values()]).swapaxes(0, 1)
        # Folds that share a coarse code's process evaluate it once.
        distinct = {_identity(covariate): covariate for link in links.values() for covariate in link.covariates}
        self._covariates = stacked(cast("list[Average]", list(distinct.values()))) if distinct else None
        self._units = {place: link.units for place, link in enumerate(links.values()) if link.units}
        self._embeddings = [embedding for link in links.values() for embedding in link.embeddings]
        places = {key: place for place, key in enumerate([*distinct, *self._embeddings])}
        self._read = [[places[_identity(covariate)] for covariate in link.covariates] for link in links.values()]
        self._first_input, self._firsts, moved = len(places), [read[0] if read else 0 for read in self._read], []
        for link, read in zip(links.values(), self._read, strict=True):
            inputs = range(len(places), len(places) + link.columns.max() + 1)
            columns = np.array([*read, *(places[embedding] for embedding in link.embeddings), *inputs])
            moved.append(replace(link, columns=columns[link.columns]))
        self._links = ProcessStack(moved)

    def _table(self, x: Array) -> Array:
        means = self._covariates.predict(x) if self._covariates else np.empty(0)
        return np.column_stack([*means, *(embedding(x) for embedding in self._embeddings), x])

    def _lines(self, table: Array) -> tuple[Array, Array]:
        """Return the offsets and the scales that turn the links' members into outputs: each is (links, points)."""
        offsets, x = self._slopes * table.T[self._firsts], table[:, self._first_input :]
        scales = np.ones(offsets.shape)
        for place, (offset, scale) in self._units.items():
            offsets[place], scales[place] = offset(x), scale(x)
        return offsets, scales

    def predict(self, x: Array) -> Array:
        means, table = self._direct.predict(x), self._table(x)
        offsets, scales = self._lines(table)
        linked = offsets + scales * self._links.predict(table)
        means[self._models] += self._shares * (linked - means[self._models])
        return means

    def predict_with_std(self, x: Array) -> Prediction:
        (means, stds), rows = self._direct.predict_with_std(x), self._models
        linked = self._links.predict_with_std(table := self._table(x))
        offsets, scales = self._lines(table)
        linked = Prediction(offsets + scales * linked.mean, np.abs(scales) * linked.std)
        means[rows], stds[rows] = mixed(Prediction(means[rows], stds[rows]), linked, self._shares)
        return Prediction(means, stds)

    def mean_gradient(self, point: Array, model: int) -> Array:
        return self.gradients(point, model)[1][0]

    def gradients(self, point: Array, model: int) -> tuple[Array, Array]:
        """An embedding adds nothing to them, since a category has no derivative."""
        direct, direct_slopes = self._direct.gradients(point, model)
        if model not in self._models:
            return direct, direct_slopes
        place = self._models.index(model)
        linked, by_table = self._links.gradients(table := self._table(point[None])[0], place)
        offset, scale = (line[place, 0] for line in self._lines(table[None]))
        linked, by_table = linked * [scale, abs(scale)] + [offset, 0], by_table * [[scale], [abs(scale)]]
        by_table[0, self._firsts[place]] += self._slopes[place, 0]
        slopes, share = by_table[:, self._first_input :], self._shares[place, 0]
        for covariate in set(self._read[place]):
            assert self._covariates is not None
            slopes = slopes + by_table[:, [covariate]] * self._covariates.mean_gradient(point, covariate)
        mean, std = mixed(Prediction(*direct), Prediction(*linked), share)
        gap, gap_slopes = linked[0] - direct[0], slopes[0] - direct_slopes[0]
        halved = (1 - share) * (direct[1] * direct_slopes[1] + share * gap * gap_slopes) + share * linked[1] * slopes[1]
        return np.array([mean, std]), np.array([direct_slopes[0] + share * gap_slopes, halved / std])


AnyStack = ProcessStack | LinkedStack


def stacked(averages: Sequence[Average]) -> AnyStack:
    return LinkedStack(averages) if any(average.link for average in averages) else ProcessStack(averages)
