"""The two protocols that hold uqbands together: a mean, and a method that learns nested intervals around it.

Each comes as the frozen dataclass that the user passes, and as what its `fit` returns. All take inputs in the user's
units. Both need a record in `storage/schema`.

One model predicts one block of a run's response: a single cell for a scalar output, and every cell of a field. Its
values have the shape (points,) in the first case and (cells, points) in the second, written (*cells, points).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from .numerics.arrays import Array, Indices, Mask

Facts = dict[str, Any]  # what a fit chose, for people: plain labels to text, numbers or lists of numbers


@dataclass(frozen=True, eq=False)
class Runs:
    """The runs that one fit may learn from, with the observation model of one block of their response.

    A group's runs are held out together. They may have equal inputs, or be time steps or near-copies of one run.
    `x` has the features of `data.encoding`, and a fit must ignore those that are constant in it.
    """

    x: Array  # (runs, features)
    y: Array  # (runs, *cells)
    groups: Indices  # from 0, with no number left out
    inputs: Array | None = None  # the user's columns, where they are not `x`
    errors: Array | None = None  # the standard errors of `y`, in its shape
    gradients: Array | None = None  # (runs, features), NaN where one is not known
    limits: tuple[Any, Any] = (-np.inf, np.inf)  # of each cell: a run that lies on one is censored
    indicators: tuple[Indices, ...] = ()  # for each input of three categories or more, the columns that mark them
    ids: Indices | None = None  # each run's place among the design's
    head_start: Sequence[Any] = ()  # see `Mean.head_start`
    times: Array | None = None  # of a curve's nodes, if they rise
    has_end: bool = False  # whether a curve's last component is the time at which its run ends

    @property
    def users_x(self) -> Array:
        return self.x if self.inputs is None else self.inputs

    @property
    def group_count(self) -> int:
        return int(self.groups.max(initial=-1)) + 1

    def subset(self, rows: Mask | Indices) -> Self:
        by_run = {name: getattr(self, name) for name in ("x", "y", "inputs", "errors", "gradients", "ids")}
        kept = {name: values[rows] for name, values in by_run.items() if values is not None}
        groups = self.groups[rows]
        return replace(self, groups=np.cumsum(np.bincount(groups) > 0)[groups] - 1, **kept)

    def shuffled_groups(self, seed: int) -> Indices:
        """Return each row's place in a random order of the groups: `% k` makes folds, `< m` a subsample."""
        return np.random.default_rng(seed).permutation(self.group_count)[self.groups]


class Prediction(NamedTuple):
    """The standard deviation is positive, and 1 for a mean that has none."""

    mean: Array
    std: Array

    def with_errors(self, errors: Array | None) -> Prediction:
        """Return the prediction of runs that are observed with these standard errors."""
        return self if errors is None else Prediction(self.mean, np.hypot(self.std, errors))


def coordinates(x: Array, prediction: Prediction) -> Array:
    """What a width may depend on: the inputs, the prediction, and the logarithm of its standard deviation."""
    joined = np.empty((len(x), x.shape[1] + 2))
    joined[:, :-2], joined[:, -2], joined[:, -1] = x, prediction.mean, np.log(prediction.std)
    return joined


class FittedMean(Protocol):
    def predict(self, x: Array) -> Array: ...

    def predict_with_std(self, x: Array) -> Prediction: ...

    def describe(self) -> Facts: ...


@dataclass(frozen=True, eq=False)
class MeanFit:
    """A mean fitted on one fold's runs, with all that a method needs to learn a width around it."""

    runs: Runs  # those that it trained on: without the outliers, and with censored values imputed
    mean: FittedMean
    cross_validate: Callable[[], Prediction]  # predicts each of those runs from the other groups alone
    outliers: Mask | None = None  # among the runs that it was given; None if it does not look for any
    margins: Array | None = None  # a prediction this near the lower limit, or the upper one, stands for that limit
    reweight: Callable[[Array], MeanFit] | None = None  # fits again, given each run's relative noise variance
    doubts: tuple[Any, ...] = ()  # about the runs' gradients


class Mean(ABC):
    @property
    def learns(self) -> bool:
        return True

    @property
    def has_std(self) -> bool:
        return False

    @property
    def shares(self) -> bool:
        """Whether it gains from fitting several outputs together."""
        return False

    @property
    def is_thread_safe(self) -> bool:
        """A user's code may not be."""
        return False

    def why_no_gradients(self) -> str | None:
        """Name what keeps it from reading the runs' gradients, if anything does."""
        return "your own model as mean="

    def before_folds(self, seed: int) -> None:  # noqa: B027  most means have nothing of the kind
        """Learn, once, what depends on none of the runs."""

    def head_start(self, runs: Runs, fits: int, seed: int) -> Sequence[Any]:
        """Spend about so many `fits` on runs that never calibrate. Each fold's runs then bring the answer to `fit`."""
        return ()

    @abstractmethod
    def fit(self, outputs: Sequence[Runs], seed: int) -> list[MeanFit]:
        """Fit one fold's runs. There are several outputs only if the mean `shares`."""


class Intervals(NamedTuple):
    """Nested intervals at some points: `[low − t·below, high + t·above]`, cut to `[floor − t·leak, ceiling + t·leak]`.

    `below`, `above` and `leak` are positive. A small leak keeps the band near the floor and the ceiling, yet lets a
    run beyond them have its score. `t` broadcasts against the points, which lie along the last axis.
    """

    low: Array
    high: Array
    below: Array
    above: Array
    floor: Any = -np.inf
    ceiling: Any = np.inf
    leak: Any = 1.0

    @classmethod
    def unlimited(cls, centre: Array, slope: Array) -> Self:
        """Return `centre ± t·slope`, in which every member is an array."""
        endless = np.full(centre.shape, np.inf)
        return cls(centre, centre, slope, slope, -endless, endless, slope)

    def uncut(self) -> Intervals:
        """Return them without floor or ceiling, beyond which all values would score alike."""
        return Intervals(*self[:4])

    def table(self) -> Array:
        """Return the members as the rows of one array."""
        return np.array(np.broadcast_arrays(*self))

    def lower(self, t: Array | float) -> Array:
        return np.maximum(self.low - t * self.below, self.floor - t * self.leak)

    def upper(self, t: Array | float) -> Array:
        return np.minimum(self.high + t * self.above, self.ceiling + t * self.leak)

    def scores(self, y: Array) -> Array:
        """Return the conformity scores: the smallest `t` at which each side's bound holds `y`, as (2, *y.shape)."""
        uncut = np.array([(self.low - y) / self.below, (y - self.high) / self.above])
        return np.maximum(uncut, np.array([self.floor - y, y - self.ceiling]) / self.leak)


class Model(Protocol):
    """A fitted method. Calibration sees nothing but its `intervals`.

    It may also have `mean_gradient(point)`. Without that, or if it gives None, derivatives are differences. And the
    fit on all runs may have `pooled(folds, x)`, to return a better mean from the folds' models and the runs' inputs.
    """

    def predict(self, x: Array) -> Array: ...

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        """`errors` are the new runs' standard errors. Only a method that `takes_errors` is given any."""

    def describe(self) -> Facts: ...


class Stack(Protocol):
    """Several models of one method, such as a band's folds, evaluated in one pass.

    A stack of many cells also has `tiles(x, errors)`, which yields the same intervals in parts that fit in memory.
    """

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        """Each array is (models, *cells, points)."""

    def gradients(self, point: Array, model: int) -> Intervals | None:
        """Return the gradient of each member of one model's intervals at a point, or None if there is no formula."""


@dataclass(frozen=True, eq=False)
class OneByOne:
    """The stack of a method that has no quicker way."""

    models: Sequence[Model]

    def intervals(self, x: Array, errors: Array | None = None) -> Intervals:
        return Intervals(*np.array([model.intervals(x, errors).table() for model in self.models]).swapaxes(0, 1))

    def gradients(self, point: Array, model: int) -> None:
        return None


class Method(ABC):
    differentiable: ClassVar[bool] = True
    is_centred: ClassVar[bool] = False  # it fits the mean once, on all its runs, and that is its `low` and `high`
    cross_validates_up_to: ClassVar[int] = 1200  # distinct runs; past it the default calibration is a split
    takes_errors: ClassVar[bool] = False  # its widths follow each new run's standard error
    takes_gradients: ClassVar[bool] = True  # if it uses a mean that does
    scores_have_units: ClassVar[bool] = False  # the output's, so that two outputs' scores cannot be compared
    is_thread_safe: ClassVar[bool] = False

    @property
    def uses_mean(self) -> bool:
        return True

    def resolve_mean(self, mean: Mean | None, default: Mean) -> Mean:
        """Return the mean to fit with, given the user's choice or None; raise ValueError if it makes no sense here."""
        return default if mean is None else mean

    def check_fit(self, rows: int) -> None:  # noqa: B027  most methods take any size that a design may have
        """Raise at once if a fit on this many training runs cannot run."""

    def fewest_runs(self, mean: Mean) -> int:
        """Return how many distinct training runs a fit needs; 0 if nothing is learned."""
        return 3

    @abstractmethod
    def fit(self, runs: Runs, base: Any, level: float, seed: int) -> Model:
        """Learn from `runs` alone, around their `MeanFit` if the method `uses_mean`; `base` is else None.

        The level is only a hint: calibration may ask for any other.
        """

    def stack(self, models: Sequence[Any]) -> Stack:
        return OneByOne(models)

    def attached(self, model: Any, y: Array, errors: Array | None, cells: Any) -> Model:
        """Give a model of some `cells` the design's whole responses, if it refers to its runs by id and has no copy."""
        return model


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that a fit depends on, beside the runs: `means` has one entry for each block of the response."""

    method: Method
    means: tuple[Mean, ...]
    level: float
    seed: int
