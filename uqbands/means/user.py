"""The user's own surrogate as a mean: already fitted, or a learner to refit in each fold."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Protocol
from uuid import uuid4
from weakref import WeakValueDictionary

import numpy as np

from uqbands.numerics.arrays import Array, Mask
from uqbands.protocols import Facts, Mean, MeanFit, Prediction, Runs

PROBES = 50  # points at which a band file recognises the user's model
_INNER_FOLDS = 5  # for a learner's out-of-sample residuals; each costs one more fit
_MIN_STD = 1e-3  # of the typical one: a process has none at its own runs, and scores divide by it


class UserModel(Protocol):
    model: Any
    name: str
    columns: tuple[str, ...]

    def __call__(self, x: Array, what: str) -> Array:
        """Return the "mean" or the "standard deviation": (points, outputs)."""

    def trained_on(self, x: Array) -> Mask | None:
        """Mark the points that the model was trained on; None if it cannot tell."""


class UserLearner(Protocol):
    learner: Any
    name: str

    def __call__(self, output: int, x: Array, y: Array) -> UserModel: ...


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The user's model, with `probes` at which to recognise it. `training` is (output, x, y) if a learner made it."""

    model: UserModel
    probes: Array
    has_std: bool = False
    training: tuple[int, Array, Array] | None = None
    identity: int = field(default_factory=lambda: uuid4().int)
    # Every fold and output of a band asks the same model for the same points, in turn.
    _last_call: dict[str, tuple[Array, Array]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        _surrogates[self.identity] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _reunited, ({item.name: getattr(self, item.name) for item in fields(self) if item.init},)

    def __call__(self, x: Array, what: str = "mean") -> Array:
        x = x[:, : self.probes.shape[1]]  # further features are for the method
        points, values = self._last_call.get(what, (None, x))
        if points is None or not np.array_equal(points, x):
            values = self.model(x, what) if len(x) else self.model(self.probes[:1], what)[:0]
            if not np.isfinite(values).all():
                point = x[np.isfinite(values).all(axis=1).argmin()]
                raise ValueError(f"the metamodel given as mean= returns NaN or infinity at the point {point.tolist()}")
            self._last_call[what] = x.copy(), values
        return values


_surrogates: WeakValueDictionary[int, Surrogate] = WeakValueDictionary()


def _reunited(content: dict[str, Any]) -> Surrogate:
    """Let the folds that come back from workers share one model again, and so one evaluation."""
    return _surrogates.get(content["identity"]) or Surrogate(**content)


@dataclass(frozen=True, eq=False)
class UserMean:
    surrogate: Surrogate
    column: int
    least_std: float

    def predict(self, x: Array) -> Array:
        return self.surrogate(x)[:, self.column].copy()

    def predict_with_std(self, x: Array) -> Prediction:
        if not self.least_std:
            return Prediction(self.predict(x), np.ones(len(x)))
        mean, std = self.predict(x), self.surrogate(x, "standard deviation")[:, self.column]
        return Prediction(mean, np.maximum(std, self.least_std))

    def describe(self) -> Facts:
        name = f"your {self.surrogate.model.name}"
        return {"mean": name if self.surrogate.training is None else f"{name}, refitted in each fold"}


@dataclass(frozen=True, eq=False)
class FixedMean(Mean):
    surrogate: Surrogate
    column: int

    learns = False

    @property
    def has_std(self) -> bool:
        return self.surrogate.has_std

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        least_std = 0.0
        if self.has_std:
            typical = float(self.surrogate(self.surrogate.probes, "standard deviation")[:, self.column].mean())
            least_std = _MIN_STD * typical or 1.0
        mean = UserMean(self.surrogate, self.column, least_std)
        return [MeanFit(runs, mean, partial(mean.predict_with_std, runs.users_x)) for runs in outputs]


@dataclass(frozen=True, eq=False)
class Learner(Mean):
    train: UserLearner
    output: int

    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        return [MeanFit(runs, self._trained(runs), partial(self._cross_validated, runs, seed)) for runs in outputs]

    def _trained(self, runs: Runs) -> UserMean:
        x = runs.users_x
        mixed = np.where(np.arange(x.shape[1]) % 2, x[:PROBES], x[::-1][:PROBES])  # a category has no midpoint
        probes = np.vstack([x[:PROBES], mixed])
        training = self.output, x, runs.y
        return UserMean(Surrogate(self.train(*training), probes, training=training), 0, 0.0)

    def _cross_validated(self, runs: Runs, seed: int) -> Prediction:
        folds, means = runs.shuffled_groups(seed) % _INNER_FOLDS, np.empty(len(runs.y))
        for fold in np.unique(folds):
            means[folds == fold] = self._trained(runs.subset(folds != fold)).predict(runs.users_x[folds == fold])
        return Prediction(means, np.ones(len(means)))
