"""A weighted average of Gaussian processes: the fitted mean."""

from collections import defaultdict
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from uqbands.data.gradients import Doubt
from uqbands.numerics.arrays import Array, Indices
from uqbands.protocols import Facts, Prediction

from .covariance import AXIS, Axes
from .links import AnyStack, Link, stacked
from .posterior import Posterior, Warp
from .stack import Mixture
from .structure import Structure

_MAX_NAMED = 3


class Training(NamedTuple):
    """What a method may ask of a fresh fit. It is not saved."""

    left_out: Prediction  # of each run, from the other groups
    leader_left_out: Array  # the likeliest member's means alone
    candidates: list[Any]  # the members' parameters, from which to fit them again
    loss: float  # minus the likeliest one's log evidence
    plain: Any  # the parameters of the process that the search started from


@dataclass(frozen=True, eq=False)
class GradientUse:
    """What a fit made of the gradients."""

    share: float  # of the mean, that reads them
    given: int
    read: int
    doubts: tuple[Doubt, ...]

    def describe(self) -> Facts:
        if not self.share:
            return {"gradients": "not used by the mean" + ", since the values alone predict better" * bool(self.read)}
        return {"gradients": f"{self.read:,} of {self.given:,} derivatives, with a weight of {self.share:.0%}"}


@dataclass(frozen=True, eq=False)
class Average(Mixture):
    """The likeliest member comes first."""

    noise_std: float  # the likeliest member's, at a typical output
    link: Link | None = None
    training: Training | None = None
    gradient_use: GradientUse | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Leave the stack behind, since it is larger than all the rest."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def constant(cls, value: float) -> Self:
        """What is left of a process when the training outputs, or the inputs, are all equal. Its variance is 1."""
        member = Posterior(
            structure=Structure(),
            axes=Axes.of(np.zeros(0, AXIS)),
            trend=0.0,
            warp=Warp(centre=value),
            sites=np.empty((0, 0)),
            sites_are_warped=False,
            weights=np.empty(0),
            constant=0.0,
            amplitude=1.0,
            noise=0.0,
            sizes=None,
            sparse_whitening=np.empty((0, 0)),
        )
        return cls.alone(member, np.empty(0, np.intp))

    @classmethod
    def alone(cls, member: Posterior, columns: Indices) -> Self:
        return cls(columns, (member,), np.ones(1), np.ones(1), 0.0)

    @property
    def is_constant(self) -> bool:
        return not len(self.columns)

    @cached_property
    def _stack(self) -> AnyStack:
        return stacked([self])

    def predict(self, x: Array) -> Array:
        return self._stack.predict(x)[0]

    def predict_with_std(self, x: Array) -> Prediction:
        mean, std = self._stack.predict_with_std(x)
        return Prediction(mean[0], std[0])

    def leave_one_out(self, x: Array) -> Prediction:
        """Predict each of a fresh fit's runs, whose inputs are `x`, from the other groups alone."""
        return self.predict_with_std(x) if self.training is None else self.training.left_out

    def gradient(self, point: Array) -> Array:
        return self._stack.mean_gradient(point, 0)

    def lengthscales(self) -> Array:
        """Return the likeliest member's, for the inputs that vary: in the user's units, or in their logarithm."""
        return self.members[0].axes.scale / self.members[0].axes.inverse_lengthscale

    def relevance(self, inputs: int) -> Array:
        """Return how quickly the likeliest member varies along each input, relative to its range."""
        axes, relevance = self.members[0].axes, np.zeros(inputs)
        of_terms = axes.term_inverse_lengthscale**2 * np.minimum(axes.term_weight, 1)
        relevance[self.columns] = np.sqrt(axes.inverse_lengthscale**2 + axes.direction**2 + of_terms)
        return relevance

    def describe(self) -> Facts:
        leader = self.members[0]
        if self.is_constant:
            return {"mean": f"the constant {leader.warp.centre:g}"}
        shares: defaultdict[str, float] = defaultdict(float)
        for member, weight in zip(self.members, self.weights, strict=True):
            shares[str(member.structure)] += weight
        models = [f"{name} ({share:.0%})" for name, share in sorted(shares.items(), key=lambda item: -item[1])]
        if len(models) > _MAX_NAMED + 1:
            models[_MAX_NAMED:] = [f"{len(models) - _MAX_NAMED} others"]
        facts: Facts = {"mean": "Gaussian process", "kernels": "; ".join(models)}
        if not leader.structure.product:
            facts["lengthscales"] = self.lengthscales().tolist()
        if self.link is not None:
            facts |= dict.fromkeys(self.link.sources, f"used by a second process, of weight {self.link.share:.0%}")
        if self.gradient_use is not None:
            facts |= self.gradient_use.describe()
        facts["noise standard deviation"] = self.noise_std
        if leader.sizes is None:
            facts["inducing points"] = len(leader.weights)
        return facts
