"""The user's own surrogate as a mean: already fitted, or a learner to refit in each fold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar
from uuid import uuid4

import numpy as np

from uqbands.numerics.arrays import Array
from uqbands.protocols import Facts, Mean, Prediction, Runs
from uqbands.storable import External, storable

PROBES = 50
_INNER_FOLDS = 5
_last_call: dict[str, tuple[int, Array, Array]] = {}


@dataclass(frozen=True, eq=False)
class Surrogate(External):
    """`functions` map points to (points, outputs): the "mean" and, if there is one, the "deviation".

    `probes` are points at which to recognise it; `training` is (output, x, y) if a learner made it.
    """

    name: str
    functions: dict[str, Callable[[Array], Array]]
    probes: Array
    training: tuple[int, Array, Array] | None = None
    identity: int = field(default_factory=lambda: uuid4().int)

    role: ClassVar[str] = "mean"

    def __call__(self, x: Array, what: str = "mean") -> Array:
        # Every fold and output of a band asks the same model for the same points, in turn.
        identity, points, values = _last_call.get(what, (0, x, x))
        if identity != self.identity or not np.array_equal(points, x):
            values = np.array(self.functions[what](x.copy()), float).reshape(len(x), -1) if len(x) else np.empty((0, 1))
            if not np.isfinite(values).all():
                point = x[np.isfinite(values).all(axis=1).argmin()]
                raise ValueError(f"the metamodel given as mean= returns NaN or infinity at the point {point.tolist()}")
            _last_call[what] = self.identity, x.copy(), values
        return values

    def evidence(self) -> dict[str, Any]:
        values = {what: self(self.probes, what) for what in self.functions}
        return {"name": self.name, "probes": self.probes, "values": values, "training": self.training}


@storable("user-mean")
@dataclass(frozen=True, eq=False)
class UserMean:
    surrogate: Surrogate
    column: int
    least_deviation: float

    def predict(self, x: Array) -> Array:
        return self.surrogate(x)[:, self.column].copy()

    def with_deviation(self, x: Array) -> Prediction:
        if not self.least_deviation:
            return Prediction(self.predict(x), np.ones(len(x)))
        return Prediction(
            self.predict(x), np.maximum(self.surrogate(x, "deviation")[:, self.column], self.least_deviation)
        )

    def describe(self) -> Facts:
        return {"mean": f"your {self.surrogate.name}" + (", refitted in each fold" if self.surrogate.training else "")}


@storable("fixed-mean")
@dataclass(frozen=True, eq=False)
class FixedMean(Mean):
    surrogate: Surrogate
    column: int

    learns: ClassVar[bool] = False

    @property
    def has_deviation(self) -> bool:
        return "deviation" in self.surrogate.functions

    def fit(self, runs: Runs, seed: int) -> UserMean:
        if not self.has_deviation:
            return UserMean(self.surrogate, self.column, 0.0)
        typical = float(self.surrogate(self.surrogate.probes, "deviation")[:, self.column].mean())
        return UserMean(self.surrogate, self.column, 1e-3 * typical or 1.0)

    def held_out(self, fitted: UserMean, runs: Runs, seed: int) -> Prediction:
        return fitted.with_deviation(runs.x)


@dataclass(frozen=True, eq=False)
class Learner(Mean, External):
    """`train` takes an output's number, x and y, and returns the function from points to predictions."""

    name: str
    train: Callable[[int, Array, Array], Callable[[Array], Array]]
    output: int

    role: ClassVar[str] = "learner"

    def evidence(self) -> dict[str, Any]:
        return {"name": self.name, "output": self.output}

    def fit(self, runs: Runs, seed: int) -> UserMean:
        functions = {"mean": self.train(self.output, runs.x.copy(), runs.y.copy())}
        probes = np.vstack([runs.x[:PROBES], (runs.x[:PROBES] + runs.x[::-1][:PROBES]) / 2])
        return UserMean(Surrogate(self.name, functions, probes, (self.output, runs.x, runs.y)), 0, 0.0)

    def held_out(self, fitted: UserMean, runs: Runs, seed: int) -> Prediction:
        folds, means = runs.shuffled_groups(seed) % _INNER_FOLDS, np.empty(len(runs.y))
        for fold in np.unique(folds):
            means[folds == fold] = self.fit(runs.subset(folds != fold), seed).predict(runs.x[folds == fold])
        return Prediction(means, np.ones(len(means)))
