"""The mean that a method fits on a design, given the user's choice."""

import numpy as np

from uqbands.data.design import Design
from uqbands.data.gradients import check_run_count
from uqbands.front_end import option
from uqbands.protocols import Mean, Method

from .errors import WithErrors
from .gp.process import GaussianProcess


def as_chosen(mean: Mean) -> Mean:
    """Undo `resolved_mean`."""
    return mean.mean if isinstance(mean, WithErrors) else getattr(mean, "coefficients", mean)


def check_takes_gradients(method: Method, mean: Mean, runs: int) -> None:
    has_own_mean = not (method.uses_mean and method.takes_gradients)
    if (
        culprit := f"{type(method).__name__}, which learns a mean of its own,"
        if has_own_mean
        else mean.why_no_gradients()
    ):
        raise ValueError(
            f"{culprit} cannot read gradients: use the default method and mean, or leave {option('gradients=')} out"
        )
    check_run_count(runs)


def resolved_mean(method: Method, mean: Mean | None, design: Design) -> Mean:
    fixes_scales = getattr(mean, "lengthscales", None) is not None or np.ndim(getattr(method, "band_scale", 0))
    if design.encoding.indicators and fixes_scales:
        raise ValueError(
            "a category has no lengthscale to fix: leave lengthscales= out, or give one band_scale for all"
        )
    mean = method.resolve_mean(mean, GaussianProcess())
    if design.has_gradients:
        check_takes_gradients(method, mean, len(design.x))
    if design.has_errors and not method.takes_errors:
        raise ValueError(
            f"the width of this {type(method).__name__} cannot follow a run's own standard error: use ResidualKSoS(), "
            f"KSoS(), CaliPSo() or GPScaled(), or leave {option('standard_errors=')} out"
        )
    # A field's mean projects the errors on its modes by itself.
    return WithErrors(mean) if design.has_errors and design.response.mesh is None else mean
