"""The default mean."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uqbands.data.options import check_choice, check_size
from uqbands.numerics.arrays import Array
from uqbands.numerics.kernels import KERNELS, lengthscale_vector
from uqbands.numerics.scaling import InputScaling, varies
from uqbands.protocols import Mean, Prediction, Runs
from uqbands.storable import storable

from .average import Average, Flat
from .covariance import Parameters, Structure
from .observations import Observations
from .search import choose, refine

_FORMS: dict[str, dict[str, Any]] = {
    "radial": {},
    "oblique": {"ridges": 1},
    "additive": {"additive": True},
    "anova": {"product": True},
}
_WARPS = {False: (False, False), "inputs": (True, False), "output": (False, True), True: (True, True)}


@storable("GaussianProcess")
@dataclass(frozen=True, eq=False)
class GaussianProcess(Mean):
    """A Gaussian process that compares kernels, trends and warps, and averages the best.

    ``GaussianProcess(kernel="matern52", trend="constant", warp=False)`` is the plain one, with nothing to choose.

    Parameters
    ----------
    kernel : {"auto", "gaussian", "matern52", "matern32", "matern12"} or ot.CovarianceModel
        OpenTURNS' `SquaredExponential`, `ExponentialModel` and `MaternModel` (ν = 1/2, 3/2, 5/2) are accepted. Their
        scales are estimated if active, and kept if not.
    trend : {"auto", "constant", "linear"}
    warp : {"auto", False, "inputs", "output", True}
        Shifted logarithms of the inputs, and a shifted Box-Cox transform of the output.
    form : {"auto", "radial", "oblique", "additive", "anova"}, optional
        How the kernel combines the inputs. By default "auto" if the kernel is, and "radial" if it is named. The
        additive terms and the ANOVA product cover the ten most influential inputs.
    lengthscales : float or array_like of shape (d,), optional
        Fixed lengthscales, in the inputs' units. They need ``warp=False`` or ``"output"``, and a named kernel.
    noise : float, optional
        A fixed ratio of the noise's variance to the kernel's. By default it is estimated.
    """

    kernel: Any = "auto"
    trend: str = "auto"
    warp: str | bool = "auto"
    form: str | None = None
    lengthscales: ArrayLike | None = None
    noise: float | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.kernel, "getScale"):
            check_choice("kernel", self.kernel, ["auto", *KERNELS])
        check_choice("trend", self.trend, ["auto", "constant", "linear"])
        check_choice("warp", self.warp, ["auto", *_WARPS])
        check_choice("form", self.form, [None, "auto", *_FORMS])
        if self.noise is not None:
            check_size("noise", self.noise, zero=True)
        if self.lengthscales is not None and (self._form != "radial" or self.warp in ("inputs", True)):
            raise ValueError("fixed lengthscales need a named kernel, the radial form, and inputs that are not warped")

    @property
    def has_deviation(self) -> bool:
        return True

    @property
    def _form(self) -> str:
        return self.form or ("auto" if isinstance(self.kernel, str) and self.kernel == "auto" else "radial")

    @property
    def is_plain(self) -> bool:
        return (self.kernel, self.trend, self.warp, self._form) == ("matern52", "constant", False, "radial")

    def _constrain(self, structure: Structure) -> Structure:
        fixed: dict[str, Any] = {}
        if self.kernel != "auto":
            fixed["kernel"] = self.kernel
        if self.trend != "auto":
            fixed["linear"] = self.trend == "linear"
        if self.warp != "auto":
            fixed["bends_inputs"], fixed["warps_output"] = _WARPS[self.warp]
        if self.lengthscales is not None:
            fixed["bends_inputs"] = False
        if self._form != "auto":
            fixed |= {"ridges": 0, "additive": False, "product": False} | _FORMS[self._form]
        return replace(structure, **fixed)

    def _fixed_parameters(self, scaling: InputScaling, dimension: int) -> Parameters:
        fixed = {}
        if self.lengthscales is not None:
            scales = lengthscale_vector(self.lengthscales, "lengthscales", dimension)
            fixed["rates"] = np.log(scaling.scale / scales[scaling.columns])
        if self.noise is not None:
            fixed["noise"] = np.log([max(self.noise, 1e-30)])
        return fixed

    def fit(self, runs: Runs, seed: int) -> Average | Flat:
        if not np.ptp(runs.y) or not varies(runs.x).any() or runs.group_count < 2:
            return Flat(float(np.median(runs.y)))
        data = Observations.of(runs)
        fixed = self._fixed_parameters(data.scaling, runs.x.shape[1])
        return Average.of(*choose(data, self._constrain, fixed, seed), data, seed)

    def held_out(self, fitted: Average | Flat, runs: Runs, seed: int) -> Prediction:
        if isinstance(fitted, Flat):
            return fitted.with_deviation(runs.x)
        return fitted.in_units(*fitted.left_out[:, runs.groups])

    def reweighted(self, fitted: Average | Flat, runs: Runs, noise: Array, seed: int) -> Average | None:
        if isinstance(fitted, Flat) or self.noise is not None:
            return None
        if fitted.noise_deviation < 0.5 * fitted.scale * np.median(fitted.left_out[1]):
            return None  # the errors come from the gaps between runs
        data = replace(Observations.of(runs), precisions=noise.mean() / noise)
        fixed = self._fixed_parameters(data.scaling, runs.x.shape[1])
        return Average.of(*refine([member.covariance for member in fitted.members], data, fixed, seed), data, seed)


PLAIN = GaussianProcess(kernel="matern52", trend="constant", warp=False)
