"""The user's fitted models, from OpenTURNS or scikit-learn, adapted to take and give the design's columns."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.repeats import seen_rows
from uqbands.data.table import Names, order_of
from uqbands.numerics.arrays import Array, Mask, in_blocks

from .settings import Settings

_VARIANCE_ROWS = 1000  # OpenTURNS holds a matrix of points × runs


@dataclass(eq=False)
class Adapter(ABC):
    """`model` is a private copy. Its columns are the design's `inputs`, and the design's are its `outputs`."""

    model: Any
    name: str
    has_std: bool
    inputs: list[int]
    outputs: list[int] | slice
    columns: Names = ()  # if a regressor was fitted on named columns, it gets a DataFrame
    labels: Sequence[Names | None] = ()  # of its columns that hold text
    settings: Settings = field(default_factory=Settings)

    def __call__(self, x: Array, what: str) -> Array:
        """Return the mean if `what` is "mean", and otherwise the standard deviation: (points, outputs)."""
        with self.settings.applied():
            values = (self._mean if what == "mean" else self._std)(np.ascontiguousarray(x[:, self.inputs]))
        return np.array(values, float).reshape(len(x), -1)[:, self.outputs]

    @abstractmethod
    def _mean(self, x: Array) -> Any: ...

    @abstractmethod
    def _std(self, x: Array) -> Any: ...

    @abstractmethod
    def training_inputs(self, x: Array) -> Array | None:
        """Return the training inputs that the model keeps or, if it can only recognise them, those among `x`."""

    def trained_on(self, x: Array) -> Mask | None:
        return None if (known := self.training_inputs(x)) is None else seen_rows(known, x)


class Metamodel(Adapter):
    """An OpenTURNS function, or a result that holds one."""

    def _mean(self, x: Array) -> Any:
        return (self.model if _is_function(self.model) else self.model.getMetaModel())(x)

    def _std(self, x: Array) -> Array:
        is_process = isinstance(self.model, ot.GaussianProcessRegressionResult)
        posterior = ot.GaussianProcessConditionalCovariance(self.model) if is_process else self.model
        variance, outputs = posterior.getConditionalMarginalVariance, self.model.getMetaModel().getOutputDimension()

        def variances(block: Array) -> Array:
            return np.array([np.ravel(variance(ot.Sample(block), output)) for output in range(outputs)])

        return np.sqrt(np.abs(in_blocks(variances, x, _VARIANCE_ROWS))).T

    def training_inputs(self, x: Array) -> Array | None:
        if not (hasattr(self.model, "getInputSample") and self.model.getInputSample().getSize()):
            return None
        return np.array(self.model.getInputSample())[:, np.argsort(self.inputs)]


class Regressor(Adapter):
    """Anything with `predict`."""

    def _mean(self, x: Array) -> Any:
        return self.model.predict(framed(x, self.columns, self.labels))

    def _std(self, x: Array) -> Any:
        return _best_estimator(self.model).predict(framed(x, self.columns, self.labels), return_std=True)[1]

    def _transformed(self, x: Array) -> Array:
        """Return the points as the last estimator sees them."""
        points = framed(x[:, self.inputs], self.columns, self.labels)
        for transformer in _stages(self.model)[:-1]:
            points = transformer.transform(points)
        return np.asarray(points, float)

    def _stored_inputs(self) -> Array | None:
        """Return the last estimator's training inputs, which a process, a kernel ridge and nearest neighbours keep."""
        last = _stages(self.model)[-1]
        kept = next((getattr(last, name) for name in ("X_train_", "X_fit_", "_fit_X") if hasattr(last, name)), None)
        return None if kept is None or hasattr(kept, "toarray") else np.asarray(kept, float)

    def trained_on(self, x: Array) -> Mask | None:
        return None if (kept := self._stored_inputs()) is None else seen_rows(kept, self._transformed(x))

    def _restored(self, points: Any) -> Array:
        with warnings.catch_warnings(action="ignore"):  # of missing column names
            for transformer in reversed(_stages(self.model)[:-1]):
                points = transformer.inverse_transform(points)
        return np.asarray(points, float)[:, np.argsort(self.inputs)]

    def training_inputs(self, x: Array) -> Array | None:
        if (kept := self._stored_inputs()) is None:
            return None
        # An inverse may be there and yet lose something, as that of a truncated PCA does.
        if not any(self.labels) and all(hasattr(stage, "inverse_transform") for stage in _stages(self.model)[:-1]):
            back = self._restored(self._transformed(x))
            if back.shape == x.shape and np.allclose(back, x, rtol=0, atol=1e-12 * np.abs(x).max(axis=0)):
                return self._restored(kept)
        return x[seen] if (seen := seen_rows(kept, self._transformed(x))).any() else None


def framed(x: Array, columns: Names, labels: Sequence[Names | None] = ()) -> Any:
    """Return the points as a DataFrame with text for its categories, if there are `columns` to name."""
    if not columns:
        return x
    import pandas as pd

    texts = {place: np.take(names, np.rint(x[:, place]).astype(int)) for place, names in enumerate(labels) if names}
    return pd.DataFrame({name: texts.get(place, x[:, place]) for place, name in enumerate(columns)})


def _best_estimator(model: Any) -> Any:
    return getattr(model, "best_estimator_", model)


def _stages(model: Any, through_target: bool = True) -> list[Any]:
    """Return the transformers that a point passes through, then the estimator that predicts."""
    model = _best_estimator(model)
    if through_target and hasattr(model, "regressor_"):
        return _stages(model.regressor_)
    if not hasattr(model, "steps"):
        return [model]
    *transformers, last = (step for _, step in model.steps if step not in (None, "passthrough"))
    return [*transformers, *_stages(last, through_target)]


def _is_function(model: Any) -> bool:
    return isinstance(model, ot.Function | ot.FunctionImplementation)


def is_regressor(model: Any) -> bool:
    return hasattr(model, "fit") and hasattr(model, "predict")


def is_fitted(model: Any, probes: Array) -> bool:
    """Tell a fitted model from a learner."""
    if isinstance(model, type):
        return False
    if not is_regressor(model):
        return _is_function(model) or hasattr(model, "getMetaModel") or hasattr(model, "predict")
    if not hasattr(model, "__sklearn_tags__"):  # a plain object follows no convention, so ask it to predict
        try:
            return bool(np.ptp(deepcopy(model).predict(probes.copy()), axis=0).max() > 0)
        except Exception:  # its way of saying that it is not fitted
            return False
    from sklearn.exceptions import NotFittedError
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.utils.validation import check_is_fitted

    if isinstance(last := _stages(model)[-1], GaussianProcessRegressor):  # it claims to need no fit: it has a prior
        return hasattr(last, "X_train_")
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def adapted(
    model: Any, input_names: Names, output_names: Names, columns: Names = (), labels: Sequence[Names | None] = ()
) -> Adapter:
    """Find a fitted model's kind, and match its columns to the design's."""
    name = type(model).__name__
    if hasattr(model, "predict"):
        columns = tuple(getattr(model, "feature_names_in_", columns))
        inputs = _places(getattr(model, "n_features_in_", len(input_names)), columns, input_names)
        has_std = "return_std" in signature(_stages(model, through_target=False)[-1].predict).parameters
        labels = [labels[place] for place in inputs] if labels else ()
        return Regressor(deepcopy(model), name, has_std, inputs, slice(None), columns, labels)
    if not (_is_function(model) or hasattr(model, "getMetaModel")):
        raise ValueError(f"expected an ot.Function, a metamodel result or a fitted regressor; got {model!r:.80}")
    function = ot.Function(model if _is_function(model) else model.getMetaModel())
    if (count := function.getOutputDimension()) != len(output_names):
        raise ValueError(f"the metamodel has {count} output(s), but Y has {len(output_names)}")
    inputs = _places(function.getInputDimension(), tuple(function.getInputDescription()), input_names)
    outputs = np.argsort(order_of(function.getOutputDescription(), output_names, "the metamodel")).tolist()
    has_std = isinstance(model, ot.GaussianProcessRegressionResult) or hasattr(model, "getConditionalMarginalVariance")
    return Metamodel(function if _is_function(model) else model, name, has_std, inputs, outputs)


def _places(count: int, described: Names, input_names: Names) -> list[int]:
    if count != len(input_names):
        raise ValueError(f"the metamodel takes {count} input(s), but X has {len(input_names)}")
    return order_of(described, input_names, "the metamodel")
