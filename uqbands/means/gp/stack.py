"""The members of several averages of processes, such as a band's folds, as plain arrays for one compiled pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import ceil

import numpy as np

from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.kernels import KERNELS
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Prediction

from .covariance import AXIS
from .posterior import Posterior, warp_records
from .prediction import MEMBER, Factors, Packed, add_gradients, fill_predictions


@dataclass(frozen=True, eq=False)
class Mixture:
    """Its members read the `columns` of the inputs. `weights` average their means, and `variance_weights` their
    variances, to which their disagreement adds.
    """

    columns: Indices
    members: tuple[Posterior, ...]
    weights: Array
    variance_weights: Array


_HEIGHTS = (48, 8), (200, 16), (1000, 32), (np.inf, 128)  # of the quickest panels, by the number of points
_NO_FACTORS = Factors(np.empty((0, 0)), np.empty((0, 0)), 1)


class ProcessStack:
    """Members with fewer support points or inputs than the others are padded with ones that weigh nothing."""

    def __init__(self, mixtures: Sequence[Mixture]) -> None:
        self._count = len(mixtures)
        self._posteriors = [member for mixture in mixtures for member in mixture.members]
        most = max(len(member.weights) for member in self._posteriors)
        self._height = next(height for limit, height in _HEIGHTS if most <= limit)
        size = max(ceil(most / self._height), 1) * self._height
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
            columns[place, :inputs], axes[place, :inputs] = mixtures[model].columns, member.axes.records()
            support[place, :inputs, :used], support[place, -1, :used] = member.support[:-1], member.support[-1]
            weights[place, :used] = member.weights
        self._size = size
        self._starts = [0, *accumulate(len(mixture.members) for mixture in mixtures)]
        warps = warp_records([member.warp for member in self._posteriors])
        self._packed = Packed(members, warps, columns, axes, support, weights)

    @cached_property
    @one_blas_thread()  # or their rounding would depend on who asks first
    def _factors(self) -> Factors:
        """Built on first use, since a mean needs none."""
        size, height = self._size, self._height
        kept = [self._posteriors[place] for place in np.flatnonzero(self._packed.members["variance_weight"])]
        in_panels = np.arange(size) < (np.arange(size)[:, None] // height + 1) * height
        factors = Factors(np.empty((len(kept), np.count_nonzero(in_panels))), np.zeros((len(kept), size + 1)), height)
        for posterior, triangle, constants in zip(kept, *factors[:2], strict=True):
            count, padded = len(posterior.weights), np.zeros((size, size))
            padded[:count, :count] = whitening = posterior.whitening()
            triangle[:] = padded[in_panels]
            if posterior.sizes is not None:
                ones = whitening.sum(axis=1)
                constants[-1] = (ones @ ones) ** -0.5
                constants[:count] = constants[-1] * ones @ whitening
        return factors

    def _moments(self, x: Array, factors: Factors) -> Array:
        moments = np.empty((2, self._count, len(x)))
        fill_predictions(self._packed, factors, np.array(x, float, order="C"), moments)
        return moments

    def predict(self, x: Array) -> Array:
        """Return (models, points)."""
        return self._moments(x, _NO_FACTORS)[0]

    def predict_with_std(self, x: Array) -> Prediction:
        """Return the mean and the standard deviation of a new run, with its noise: each is (models, points)."""
        moments = self._moments(x, self._factors)
        return Prediction(moments[0], moments[1])

    def _of(self, model: int) -> Packed:
        start, end = self._starts[model : model + 2]
        return Packed._make(array[start:end] for array in self._packed)

    def mean_gradient(self, point: Array, model: int) -> Array:
        gradients = np.zeros((2, len(point)))
        add_gradients(self._of(model), _NO_FACTORS, np.array(point, float), 0.0, gradients)
        return gradients[0]

    def gradients(self, point: Array, model: int) -> tuple[Array, Array]:
        """Return one model's mean and standard deviation at a point, (2,), and their gradients, (2, d)."""
        arrays, x = (self._of(model), self._factors), np.array([point], float)
        moments, gradients = np.empty((2, self._count, 1)), np.zeros((2, len(point)))
        fill_predictions(*arrays, x, moments)
        add_gradients(*arrays, x[0], moments[0, model, 0], gradients)
        gradients[1] /= 2 * moments[1, model, 0]
        return moments[:, model, 0], gradients
