"""From whatever the user gives as `mean=` to one `Mean` for each output."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.design import Design
from uqbands.data.table import Names
from uqbands.means.gp.process import GaussianProcess
from uqbands.means.user import PROBES, FixedMean, Learner, Surrogate
from uqbands.numerics.arrays import Array, in_blocks
from uqbands.protocols import Mean

from .samples import order_of, seeded, to_sample

_MATERN = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52"}
_FAMILIES = {"SquaredExponential": "gaussian", "ExponentialModel": "matern12"}


def means_of(mean: Any, design: Design, seed: int) -> tuple[tuple[Mean, ...], Array | None]:
    """Return the means and, if known, the runs that a fitted one was trained on."""
    outputs = range(len(design.output_names))
    if isinstance(mean, Mean):
        mean = _with_named_kernel(mean, len(design.input_names)) if isinstance(mean, GaussianProcess) else mean
        return (mean,) * len(outputs), None
    if is_fitted(mean):
        model = UserModel.of(mean, design.input_names, design.output_names)
        surrogate = Surrogate(model.name, model.functions(), design.x[:PROBES])
        if (count := surrogate(surrogate.probes).shape[1]) != len(outputs):
            raise ValueError(f"the metamodel given as mean= has {count} output(s), but Y has {len(outputs)}")
        return tuple(FixedMean(surrogate, output) for output in outputs), model.training_runs()
    trainer = Trainer.of(mean, design.input_names, design.output_names, seed)
    return tuple(Learner(trainer.name, trainer, output) for output in outputs), None


def is_fitted(model: Any) -> bool:
    if isinstance(model, ot.Function | ot.FunctionImplementation) or hasattr(model, "getMetaModel"):
        return not isinstance(model, type)
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "predict")):
        return False
    from sklearn.exceptions import NotFittedError
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.utils.validation import check_is_fitted

    # It claims to need no fit, since it can predict from its prior.
    last = model[-1] if hasattr(model, "steps") else model
    if isinstance(last, GaussianProcessRegressor):
        return hasattr(last, "X_train_")
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


@dataclass(frozen=True, eq=False)
class UserModel:
    """A private copy of a fitted OpenTURNS or scikit-learn model, that takes and gives the design's columns."""

    model: Any
    name: str
    inputs: list[int]
    outputs: list[int] | slice

    @classmethod
    def of(cls, model: Any, input_names: Names, output_names: Names) -> "UserModel":
        if not is_fitted(model):
            raise ValueError(f"expected an ot.Function, a metamodel result or a fitted regressor; got {model!r:.80}")
        name = type(model).__name__
        if hasattr(model, "predict"):
            count = getattr(model, "n_features_in_", len(input_names))
            described = getattr(model, "feature_names_in_", ())
            outputs: list[int] | slice = slice(None)
            model = deepcopy(model)
        else:
            function = ot.Function(model.getMetaModel() if hasattr(model, "getMetaModel") else model)
            count, described = function.getInputDimension(), function.getInputDescription()
            if function.getOutputDimension() != len(output_names):
                raise ValueError(
                    f"the metamodel has {function.getOutputDimension()} output(s), but Y has {len(output_names)}"
                )
            outputs = np.argsort(order_of(list(function.getOutputDescription()), output_names)).tolist()
            model = model if hasattr(model, "getMetaModel") else function
        if count != len(input_names):
            raise ValueError(f"the metamodel takes {count} input(s), but X has {len(input_names)}")
        return cls(model, name, order_of(list(described), input_names), outputs)

    def functions(self) -> dict[str, Callable[[Array], Array]]:
        gives_deviation = isinstance(self.model, ot.GaussianProcessRegressionResult) or (
            hasattr(self.model, "predict") and "return_std" in signature(self.model.predict).parameters
        )
        return {"mean": self.mean} | ({"deviation": self.deviation} if gives_deviation else {})

    def _regressor_points(self, x: Array) -> Any:
        if not hasattr(self.model, "feature_names_in_"):
            return x[:, self.inputs]
        import pandas as pd

        return pd.DataFrame(x[:, self.inputs], columns=self.model.feature_names_in_)

    def mean(self, x: Array) -> Array:
        if hasattr(self.model, "predict"):
            return np.asarray(self.model.predict(self._regressor_points(x)))
        function = self.model.getMetaModel() if hasattr(self.model, "getMetaModel") else self.model
        return np.array(function(np.ascontiguousarray(x[:, self.inputs])))[:, self.outputs]

    def deviation(self, x: Array) -> Array:
        if hasattr(self.model, "predict"):
            return np.asarray(self.model.predict(self._regressor_points(x), return_std=True)[1])
        covariance = ot.GaussianProcessConditionalCovariance(self.model)

        def block_variances(block: Array) -> Array:
            points, count = ot.Sample(np.ascontiguousarray(block)), self.model.getMetaModel().getOutputDimension()
            return np.array([np.ravel(covariance.getConditionalMarginalVariance(points, j)) for j in range(count)])

        return np.sqrt(np.abs(in_blocks(block_variances, x[:, self.inputs], 1000))).T[:, self.outputs]

    def training_runs(self) -> Array | None:
        back = np.argsort(self.inputs)
        if hasattr(self.model, "X_train_"):
            return np.array(self.model.X_train_, float)[:, back]
        if not hasattr(self.model, "getInputSample") or not self.model.getInputSample().getSize():
            return None
        x, y = np.array(self.model.getInputSample()), np.array(self.model.getOutputSample())
        return np.hstack([x[:, back], y[:, self.outputs]])


@dataclass(frozen=True, eq=False)
class Trainer:
    """Fits the user's learner to one output, reproducibly."""

    learner: Any
    name: str
    input_names: Names
    output_names: Names
    seed: int

    @classmethod
    def of(cls, learner: Any, input_names: Names, output_names: Names, seed: int) -> "Trainer":
        if isinstance(learner, type) and (issubclass(learner, Mean) or hasattr(learner, "fit")):
            raise ValueError(f"mean= takes an instance: write {learner.__name__}()")
        if not (hasattr(learner, "fit") or _takes_two_samples(learner)):
            raise ValueError(
                "mean= must be GaussianProcess(), an ot.Function, a metamodel result, a scikit-learn regressor, or a "
                f"callable from two Samples to a metamodel; got {learner!r:.80}. "
                "Wrap a plain function of the inputs in ot.PythonFunction"
            )
        name = getattr(learner, "__name__", type(learner).__name__)
        return cls(deepcopy(learner) if hasattr(learner, "fit") else learner, name, input_names, output_names, seed)

    def __call__(self, output: int, x: Array, y: Array) -> Callable[[Array], Array]:
        names = self.input_names, self.output_names[output : output + 1]
        if hasattr(self.learner, "fit"):
            from sklearn.base import clone

            regressor = clone(self.learner)
            unseeded = [name for name, value in regressor.get_params().items() if value is None]
            regressor.set_params(**{name: self.seed for name in unseeded if name.endswith("random_state")})
            return UserModel.of(regressor.fit(x, y), *names).mean
        with seeded(self.seed):
            model = self.learner(to_sample(x, names[0]), to_sample(y[:, None], names[1]))
        if hasattr(model, "run") and hasattr(model, "getResult"):
            with seeded(self.seed):
                model.run()
            model = model.getResult()
        return UserModel.of(model, *names).mean


def _takes_two_samples(learner: Any) -> bool:
    try:
        signature(learner).bind(None, None)
    except (TypeError, ValueError):
        return False
    return True


def _with_named_kernel(process: GaussianProcess, dimension: int) -> GaussianProcess:
    if isinstance(process.kernel, str):
        return process
    model = ot.CovarianceModel(process.kernel)
    family = model.getImplementation().getClassName()
    parameters = dict(zip(model.getFullParameterDescription(), model.getFullParameter(), strict=True))
    name = _MATERN.get(parameters["nu"]) if family == "MaternModel" else _FAMILIES.get(family)
    if name is None or model.getOutputDimension() != 1:
        raise ValueError(
            f"kernel= cannot be this {family}: use a scalar SquaredExponential, ExponentialModel, or MaternModel with "
            "nu = 0.5, 1.5 or 2.5"
        )
    if model.getInputDimension() != dimension:
        raise ValueError(f"the covariance model has {model.getInputDimension()} input(s), but X has {dimension}")
    active = [index in model.getActiveParameter() for index in range(dimension)]
    if any(active) != all(active) or not (any(active) or process.lengthscales is None):
        raise ValueError("make the covariance model's scales all active or all fixed, and fix them in one place only")
    return replace(process, kernel=name, lengthscales=process.lengthscales if any(active) else list(model.getScale()))
