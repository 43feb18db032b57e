"""The user's learners, refitted to one output at a time."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from inspect import signature
from threading import RLock
from typing import Any, Self

import numpy as np

from uqbands.data.table import Names
from uqbands.numerics.arrays import Array
from uqbands.numerics.imports import imported
from uqbands.plugin.samples import seeded, to_sample
from uqbands.protocols import Mean

from .fitted import Adapter, adapted, framed, is_regressor
from .settings import Settings

_generators = RLock()  # they belong to the process, so its threads take turns


@contextmanager
def _all_seeded(seed: int) -> Iterator[None]:
    """Seed every global generator that a learner may draw from, and leave each as it was found."""
    with _generators, seeded(seed):
        python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(int(seed))
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002


@dataclass(eq=False)
class Refitter:
    """Fits the user's learner, to the same model in any process."""

    learner: Any
    name: str
    input_names: Names
    output_names: Names
    seed: int
    settings: Settings = field(default_factory=Settings)

    @classmethod
    def of(cls, learner: Any, input_names: Names, output_names: Names, seed: int) -> Self:
        if isinstance(learner, type) and (issubclass(learner, Mean) or hasattr(learner, "fit")):
            raise ValueError(f"mean= takes an instance: write {learner.__name__}()")
        name = getattr(learner, "__name__", type(learner).__name__)
        if is_regressor(learner):
            return cls(deepcopy(learner), name, input_names, output_names, seed)
        try:
            signature(learner).bind(None, None)
        except TypeError, ValueError:
            raise ValueError(
                "mean= must be GaussianProcess(), an ot.Function, a metamodel result, a regressor with fit and "
                f"predict, or a callable from two Samples to a metamodel; got {learner!r:.80}. "
                "Wrap a plain function of the inputs in ot.PythonFunction"
            ) from None
        return cls(learner, name, input_names, output_names, seed)

    def __call__(self, output: int, x: Array, y: Array) -> Adapter:
        with self.settings.applied(), _all_seeded(self.seed):
            if not is_regressor(self.learner):
                return self.adapted(self._metamodel(x, y, self.output_names[output]), (), output)
            # Some Pipelines pick columns by name and others by position, and only their code knows which.
            try:
                model = self._regressor(x.copy(), y)
            except ValueError, LookupError, TypeError, AttributeError:
                return self.adapted(self._regressor(framed(x, self.input_names), y), self.input_names, output)
            return self.adapted(model, (), output)

    def adapted(self, model: Any, columns: Names, output: int) -> Adapter:
        """`columns` are those of the DataFrame that the model takes, if it takes one."""
        adapter = adapted(model, self.input_names, self.output_names[output : output + 1], columns)
        return replace(adapter, name=self.name, settings=self.settings)

    def _metamodel(self, x: Array, y: Array, output_name: str) -> Any:
        model = self.learner(to_sample(x, self.input_names), to_sample(y[:, None], [output_name]))
        if not (hasattr(model, "run") and hasattr(model, "getResult")):
            return model
        with seeded(self.seed):
            model.run()
        return model.getResult()

    def _regressor(self, x: Any, y: Array) -> Any:
        if hasattr(self.learner, "get_params"):
            regressor = imported("sklearn.base").clone(self.learner)
            unset = [name for name, value in regressor.get_params().items() if value is None]
            if seeds := {name: self.seed for name in unset if name.endswith("random_state")}:
                regressor.set_params(**seeds)
        else:
            regressor = deepcopy(self.learner)
        regressor.fit(x, y.copy())
        return regressor
