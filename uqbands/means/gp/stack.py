"""The members of several averages of processes, such as a band's folds, as plain arrays for one compiled pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.kernels import KERNELS
from uqbands.numerics.lanes import WIDTH, padded, padded_size
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Prediction

from .covariance import AXIS
from .expansion import Expansion
from .posterior import Posterior, warp_records, warped
from .prediction import MEMBER, Factors, Packed, Workspace, add_gradients, fill_predictions


@dataclass(frozen=True, eq=False)
class Mixture:
    """Its members read the `columns` of the inputs. `weights` average their means, and `variance_weights` their
    variances, to which their disagreement adds.
    """

    columns: Indices
    members: tuple[Posterior, ...]
    weights: Array
    variance_weights: Array


_NO_FACTORS = Factors(np.empty((0, 0, 0)), np.empty((0, 0)))
_ALL = slice(None)


class ProcessStack:
    """Members with fewer support points or inputs than the others are padded with ones that weigh nothing."""

    def __init__(self, mixtures: Sequence[Mixture]) -> None:
        self._count = len(mixtures)
        self._posteriors = [member for mixture in mixtures for member in mixture.members]
        self._has_expansions = any(member.expansion is not None for member in self._posteriors)
        size = padded_size(max(len(member.weights) or 1 for member in self._posteriors))
        count, dimension = len(self._posteriors), max(len(mixture.columns) for mixture in mixtures)

        members, columns = np.zeros(count, MEMBER), np.zeros((count, dimension), np.intp)
        members["model"] = [model for model, mixture in enumerate(mixtures) for _ in mixture.members]
        members["weight"] = np.concatenate([mixture.weights for mixture in mixtures])
        members["variance_weight"] = np.concatenate([mixture.variance_weights for mixture in mixtures])
        members["factor"] = np.cumsum(members["variance_weight"] > 0) - 1
        members["kind"] = [KERNELS.index(member.structure.kernel) for member in self._posteriors]
        members["product"] = [member.structure.product for member in self._posteriors]
        for name in ("trend", "constant", "amplitude", "noise"):
            members[name] = [getattr(member, name) for member in self._posteriors]

        axes = np.zeros(columns.shape, AXIS)
        support = np.zeros((count, dimension + 1, size))
        weights = np.zeros((count, size))
        axes["scale"] = np.inf
        for place, (member, model) in enumerate(zip(self._posteriors, members["model"], strict=True)):
            inputs, used = len(member.support) - 1, len(member.weights)
            columns[place, :inputs], axes[place, :inputs] = mixtures[model].columns, member.axes.records
            support[place, :inputs, :used], support[place, -1, :used] = member.support[:-1], member.support[-1]
            weights[place, :used] = member.weights
        self._starts = [0, *accumulate(len(mixture.members) for mixture in mixtures)]
        warps = warp_records([member.warp for member in self._posteriors])
        slopes = members["trend"][:, None] * np.vecdot(support[:, :-1], weights[:, None])
        self._packed = Packed(members, warps, columns, axes, support, weights, slopes)

    @cached_property
    @one_blas_thread()  # or their rounding would depend on who asks first
    def _factors(self) -> Factors:
        """Built on first use, since a mean needs none."""
        size = self._packed.weights.shape[1]
        kept = [self._posteriors[place] for place in np.flatnonzero(self._packed.members["variance_weight"])]
        ends = range(WIDTH, size + 1, WIDTH)
        triangles, constants = np.zeros((len(kept), sum(ends), WIDTH)), np.zeros((len(kept), size + 1))
        for factor, posterior in enumerate(kept):
            whitening, count = posterior.whitening(), len(posterior.weights)
            for end, top in zip(ends, accumulate(ends, initial=0), strict=False):
                panel = whitening[end - WIDTH : end, :end].T
                triangles[factor, top : top + len(panel), : panel.shape[1]] = panel
            if posterior.sizes is not None:
                ones = whitening.sum(axis=1)
                constants[factor, -1] = (ones @ ones) ** -0.5
                constants[factor, :count] = constants[factor, -1] * ones @ whitening
        return Factors(triangles, constants)

    def _expanded(self, members: slice, x: Array) -> Iterator[tuple[int, Expansion, Array]]:
        """Yield those of the `members` that have an expansion: its place among them, itself, and the warped points."""
        for place, member in enumerate(self._posteriors[members] if self._has_expansions else ()):
            if member.expansion is not None:
                columns = self._packed.columns[members][place, : len(member.sites)]
                yield place, member.expansion, warped(member.axes.records, x[:, columns].T)[:-1]

    def _moments(self, members: slice, factors: Factors, x: Array) -> Array:
        packed, size = self._of(members), padded_size(len(x))
        moments, offsets = np.empty((2, self._count, size)), np.zeros((len(packed.axes) * self._has_expansions, size))
        for place, expansion, points in self._expanded(members, x):
            offsets[place, : len(x)] = expansion(points)
        fill_predictions(packed, factors, padded(x.T), len(x), offsets, moments, Workspace.of(packed, len(x) or 1))
        return moments[:, :, : len(x)]

    def predict(self, x: Array) -> Array:
        """Return (models, points)."""
        return self._moments(_ALL, _NO_FACTORS, x)[0]

    def predict_with_std(self, x: Array) -> Prediction:
        """Return the mean and the standard deviation of a new run, with its noise: each is (models, points)."""
        moments = self._moments(_ALL, self._factors, x)
        return Prediction(moments[0], moments[1])

    def _of(self, members: slice) -> Packed:
        return self._packed if members is _ALL else Packed._make(array[members] for array in self._packed)

    def _gradients(self, members: slice, factors: Factors, point: Array, mean: float) -> Array:
        """Return those of the mean and of the variance."""
        packed = self._of(members)
        (count, inputs), room = packed.axes.shape, Workspace.of(packed, 1, has_spare=True)
        gradients, slopes, offsets = np.zeros((2, len(point))), np.zeros((2, 1, inputs)), np.zeros((count, inputs + 1))
        for place, expansion, v in self._expanded(members, point[None]):
            offsets[place, : len(v)], offsets[place, -1] = expansion.slopes(v[:, 0]), expansion(v)[0]
        # The members' gaps from the mean add up to rounding alone, which is large beside a nearly exact fit's variance.
        gap = add_gradients(packed, factors, padded(point[:, None]), mean, offsets, gradients, slopes, room)
        gradients[1] -= 2 * gap * gradients[0]
        return gradients

    def mean_gradient(self, point: Array, model: int) -> Array:
        return self._gradients(slice(*self._starts[model : model + 2]), _NO_FACTORS, point, 0.0)[0]

    def gradients(self, point: Array, model: int) -> tuple[Array, Array]:
        """Return one model's mean and standard deviation at a point, (2,), and their gradients, (2, d)."""
        members = slice(*self._starts[model : model + 2])
        mean, std = moments = self._moments(members, self._factors, point[None])[:, model, 0]
        gradients = self._gradients(members, self._factors, point, mean)
        gradients[1] /= 2 * std
        return moments, gradients
