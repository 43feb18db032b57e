"""From whatever the user gives as `mean=` to one `Mean` for each output."""

from dataclasses import replace
from typing import Any

import openturns as ot

from uqbands.data.design import Design
from uqbands.means.fidelity import MultiFidelity
from uqbands.means.gp.process import GaussianProcess
from uqbands.means.user import PROBES, FixedMean, Learner, Surrogate
from uqbands.numerics.arrays import Array
from uqbands.protocols import Mean

from .fitted import adapted, is_fitted
from .learners import Refitter

_MATERN = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52"}
_FAMILIES = {"SquaredExponential": "gaussian", "ExponentialModel": "matern12"}
_UNSET_NUGGET = 1e-12  # what OpenTURNS gives every covariance model


def means_of(
    mean: Any, design: Design, seed: int, drop_failed: bool, calibration: Design | None
) -> tuple[tuple[Mean | None, ...], Array | None]:
    """Return the means and, if known, the inputs that a fitted one was trained on.

    A Pipeline may keep those only in a form that cannot be undone. Then these are the design's inputs among them, and
    `Adapter.trained_on` tells of any others.
    """
    outputs, probes = range(len(design.output_names)), design.x[:PROBES]
    if isinstance(mean, MultiFidelity):
        process = _with_named_kernel(mean.process or GaussianProcess(), len(design.input_names))
        return mean.means(design, calibration, process, drop_failed), None
    if isinstance(mean, Mean | None):
        mean = _with_named_kernel(mean, len(design.input_names)) if isinstance(mean, GaussianProcess) else mean
        return (mean,) * len(outputs), None
    if not is_fitted(mean, probes):
        refitter = Refitter.of(mean, design.input_names, design.output_names, seed)
        return tuple(Learner(refitter, output) for output in outputs), None
    model = adapted(mean, design.input_names, design.output_names, labels=[column.labels for column in design.inputs])
    surrogate = Surrogate(model, probes, model.has_std)
    if (count := surrogate(probes).shape[1]) != len(outputs):
        raise ValueError(f"the metamodel given as mean= has {count} output(s), but Y has {len(outputs)}")
    return tuple(FixedMean(surrogate, output) for output in outputs), model.training_inputs(design.x)


def _with_named_kernel(process: GaussianProcess, dimension: int) -> GaussianProcess:
    """Turn an OpenTURNS covariance model into the options that say the same."""
    if isinstance(process.kernel, str):
        return process
    model = ot.CovarianceModel(process.kernel)
    family = type(model.getImplementation()).__name__
    parameters = dict(zip(model.getFullParameterDescription(), model.getFullParameter(), strict=True))
    name = _MATERN.get(parameters["nu"]) if family == "MaternModel" else _FAMILIES.get(family)
    if name is None or model.getOutputDimension() != 1:
        raise ValueError(
            f"kernel= cannot be this {family}: use a scalar SquaredExponential, ExponentialModel, or MaternModel with "
            "nu = 0.5, 1.5 or 2.5"
        )
    if model.getInputDimension() != dimension:
        raise ValueError(f"the covariance model has {model.getInputDimension()} input(s), but X has {dimension}")
    fixed: dict[str, Any] = {}
    active = [index in model.getActiveParameter() for index in range(dimension)]
    if any(active) != all(active):
        raise ValueError("make the covariance model's scales all active or all fixed")
    if not any(active):
        fixed["lengthscales"] = list(model.getScale())
    if "nuggetFactor" not in list(model.getParameterDescription()) and model.getNuggetFactor() != _UNSET_NUGGET:
        fixed["noise"] = model.getNuggetFactor()
    for option in fixed:
        if getattr(process, option) is not None:
            raise ValueError(f"the covariance model fixes the {option} already: fix it in one place only")
    return replace(process, kernel=name, **fixed)
