"""The covariances that a Gaussian process may choose from: sums of terms, each with its own gradient."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from uqbands.numerics.arrays import CACHE_CELLS, Array, Indices
from uqbands.numerics.kernels import KERNELS, Kernel, gaussian
from uqbands.numerics.warps import Bend
from uqbands.storable import storable

Parameters = dict[str, Array]  # unconstrained: logarithms, logits and inverse hyperbolic tangents
Backward = Callable[[Array], Parameters]  # from W to ½ tr(W ∂K) for each parameter, and for the "points"
Cross = Callable[[Array], Array]


@storable("gp-structure")
@dataclass(frozen=True)
class Structure:
    """What a candidate is made of. `active` lists the inputs that get a kernel of their own."""

    kernel: str = "matern52"
    ridges: int = 0
    additive: bool = False
    product: bool = False
    linear: bool = False
    bends_inputs: bool = False
    warps_output: bool = False
    active: tuple[int, ...] = ()

    @property
    def exists(self) -> bool:
        """A product has no radial part to slant, and already holds the additive terms."""
        return not (self.product and (self.ridges or self.additive))

    def __str__(self) -> str:
        parts = {
            "as an ANOVA product": self.product,
            "with oblique directions": self.ridges,
            "plus additive terms": self.additive,
            "linear trend": self.linear,
            "warped inputs": self.bends_inputs,
            "warped output": self.warps_output,
        }
        return ", ".join([self.kernel, *(text for text, present in parts.items() if present)])


def _gram(kernel: Kernel, z: Array) -> tuple[Array, Array]:
    return kernel.value_and_slope(kernel.distances(z, kernel.anchors(z)))


def _to_points(kernel: Kernel, weighted_slope: Array, z: Array) -> Array:
    """Return ½ tr(W ∂K/∂z) from `W ∘ slope`, for one set of points or a stack of them."""
    lifted = np.ones((*z.shape[:-1], z.shape[-1] + 1))
    lifted[..., :-1] = z
    sums = weighted_slope @ lifted
    return kernel.rate * (sums[..., :-1] - sums[..., -1:] * z)


class Term(ABC):
    @abstractmethod
    def against(self, anchors: Array) -> Cross:
        """Return the function from points to their covariances with `anchors`."""

    @abstractmethod
    def differentiate(self, points: Array) -> tuple[Array, Backward]:
        """Return the Gram matrix, which the caller must leave as it is."""

    def variance(self, points: Array) -> Array | float:
        return 1.0


@dataclass(frozen=True)
class Radial(Term):
    """`k(|Mᵀ(v − v')|)`, where M holds a rate for each input and, beside them, any oblique directions."""

    kernel: Kernel
    rates: Array
    ridges: Array

    @cached_property
    def _metric(self) -> Array:
        return np.hstack([np.diag(self.rates), self.ridges])

    def against(self, anchors: Array) -> Cross:
        prepared = self.kernel.anchors(anchors @ self._metric)
        return lambda points: self.kernel.value(self.kernel.distances(points @ self._metric, prepared))

    def differentiate(self, points: Array) -> tuple[Array, Backward]:
        z = points @ self._metric
        gram, slope = _gram(self.kernel, z)

        def backward(weights: Array) -> Parameters:
            pull = _to_points(self.kernel, np.multiply(slope, weights, out=slope), z)
            metric = points.T @ pull
            oblique = metric[:, len(self.rates) :].ravel()
            return {"rates": metric.diagonal() * self.rates, "ridges": oblique, "points": pull @ self._metric.T}

        return gram, backward


@dataclass(frozen=True)
class _PerInput(Term):
    """Built from one kernel `kᵢ` along each active input, with its weight."""

    kernel: Kernel
    active: Indices
    rates: Array
    weights: Array

    def _axes(self, points: Array) -> Array:
        return (points.take(self.active, axis=1) * self.rates).T[:, :, None]

    @abstractmethod
    def _combine(self, parts: Array) -> Array:
        """Reduce the (inputs, points, anchors) stack of the kᵢ, which it may overwrite."""

    def against(self, anchors: Array) -> Cross:
        prepared = self.kernel.anchors(self._axes(anchors))
        step = max(2 * CACHE_CELLS // (len(anchors) * len(self.active)), 1)

        def cross(points: Array) -> Array:
            axes, total = self._axes(points), np.empty((len(points), len(anchors)))
            for start in range(0, len(points), step):
                parts = self.kernel.value(self.kernel.distances(axes[:, start : start + step], prepared))
                total[start : start + step] = self._combine(parts)
            return total

        return cross

    def _chain(self, points: Array, axes: Array, weighted_slopes: Array, sizes: Array | float) -> tuple[Array, Array]:
        """Return the gradients in the log rates and in the points."""
        pulls = _to_points(self.kernel, weighted_slopes, axes)[:, :, 0] * sizes
        to_points = np.zeros(points.shape)
        to_points[:, self.active] = pulls.T * self.rates
        return np.vecdot(pulls, axes[:, :, 0]), to_points


class Additive(_PerInput):
    """`Σ wᵢ kᵢ`"""

    def _combine(self, parts: Array) -> Array:
        return (self.weights @ parts.reshape(len(parts), -1)).reshape(parts.shape[1:])

    def differentiate(self, points: Array) -> tuple[Array, Backward]:
        axes = self._axes(points)
        parts, slopes = _gram(self.kernel, axes)

        def backward(weights: Array) -> Parameters:
            rates, to_points = self._chain(
                points, axes, np.multiply(slopes, weights, out=slopes), self.weights[:, None]
            )
            sizes = self.weights * (parts.reshape(len(parts), -1) @ weights.ravel()) / 2
            return {"additive rates": rates, "additive weights": sizes, "points": to_points}

        return self._combine(parts), backward

    def variance(self, points: Array) -> float:
        return sum(self.weights.tolist())


class Product(_PerInput):
    """`Π (1 − wᵢ + wᵢ kᵢ)`: every interaction, each weighted by its inputs' shares."""

    @cached_property
    def _offsets(self) -> tuple[Array, float]:
        """Write each factor as `wᵢ (kᵢ + (1 − wᵢ)/wᵢ)`, to spare a pass over the parts."""
        return ((1 - self.weights) / self.weights)[:, None, None], float(self.weights.prod())

    def _combine(self, parts: Array) -> Array:
        parts += self._offsets[0]
        return self._offsets[1] * parts.prod(axis=0)

    def differentiate(self, points: Array) -> tuple[Array, Backward]:
        axes = self._axes(points)
        factors, slopes = _gram(self.kernel, axes)
        gram = self._combine(factors)  # which leaves each factor divided by its weight

        def backward(weights: Array) -> Parameters:
            weighted = weights * gram
            others = np.divide(weighted, factors, out=factors)
            shares = (1 - self.weights) * (weighted.sum() - others.sum(axis=(1, 2)) / self.weights) / 2
            rates, to_points = self._chain(points, axes, np.multiply(slopes, others, out=slopes), 1.0)
            return {"product rates": rates, "shares": shares, "points": to_points}

        return gram, backward


@dataclass(frozen=True)
class Linear(Term):
    """`s v·v'`: a linear trend whose slopes are shrunk by their estimated variance."""

    size: float

    def against(self, anchors: Array) -> Cross:
        scaled = self.size * anchors.T
        return lambda points: points @ scaled

    def differentiate(self, points: Array) -> tuple[Array, Backward]:
        def backward(weights: Array) -> Parameters:
            pull = self.size * (weights @ points)
            return {"slopes": np.array([np.vdot(pull, points) / 2]), "points": pull}

        return self.against(points)(points), backward

    def variance(self, points: Array) -> Array:
        return self.size * np.vecdot(points, points)


@storable("gp-covariance")
@dataclass(frozen=True, eq=False)
class Covariance:
    """A structure with its parameters, in units of the amplitude, over inputs in [−1, 1]."""

    structure: Structure
    parameters: Parameters

    @cached_property
    def terms(self) -> list[Term]:
        structure, values = self.structure, self.parameters
        kernel, active = KERNELS[structure.kernel], np.array(structure.active, np.intp)
        terms: list[Term] = []
        if structure.product:
            terms.append(Product(kernel, active, np.exp(values["product rates"]), expit(values["shares"])))
        else:
            ridges = values.get("ridges", np.empty(0)).reshape(len(values["rates"]), structure.ridges)
            terms.append(Radial(kernel, np.exp(values["rates"]), ridges))
        if structure.additive:
            weights = np.exp(values["additive weights"])
            terms.append(Additive(gaussian, active, np.exp(values["additive rates"]), weights))
        if structure.linear:
            terms.append(Linear(float(np.exp(values["slopes"][0]))))
        return terms

    @cached_property
    def bend(self) -> Bend | None:
        return Bend(np.tanh(self.parameters["bends"])) if self.structure.bends_inputs else None

    def points(self, u: Array) -> Array:
        """Return the warped inputs that the terms take."""
        return u if self.bend is None else self.bend(u)

    def against(self, anchors: Array) -> Cross:
        first, *others = (term.against(anchors) for term in self.terms)

        def cross(points: Array) -> Array:
            total = first(points)
            for other in others:
                total += other(points)
            return total

        return cross if others else first

    def variance(self, points: Array) -> Array | float:
        return sum([term.variance(points) for term in self.terms])
