"""The default mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uqbands.data.options import check_choice, check_size
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.kernels import KERNELS, lengthscale_vector
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scaling import varies
from uqbands.protocols import Mean, MeanFit, Runs

from .average import Average
from .fitting.censoring import censored_runs, imputed, limit_margins, limited_error, on_limits
from .fitting.likeness import hidden_axes
from .fitting.linking import Companion, other_outputs, with_link
from .fitting.resisting import resisting
from .fitting.search import choose, refine
from .fitting.views import Views
from .structure import NOISE, RATE, ROWS, Structure

_FORMS: dict[str, dict[str, Any]] = {
    "radial": {},
    "oblique": {"oblique": True},
    "additive": {"additive": True},
    "anova": {"product": True},
}
_FEW_CENSORED = 0.15  # of the runs: so few may matter less than a warp does
_WARPS = {False: (False, False), "inputs": (True, False), "output": (False, True), True: (True, True)}


def _loss(fitted: Average) -> float:
    return np.inf if fitted.training is None else fitted.training.loss


@dataclass(frozen=True, eq=False)
class GaussianProcess(Mean):
    """A Gaussian process that compares kernels, trends and warps, and averages them by their evidence.

    ``GaussianProcess(kernel="matern52", trend="constant", warp=False)`` is the plain one, with nothing to choose.

    Parameters
    ----------
    kernel : {"auto", "gaussian", "matern52", "matern32", "matern12"} or ot.CovarianceModel
        OpenTURNS' `SquaredExponential`, `ExponentialModel` and `MaternModel` (ν = 1/2, 3/2, 5/2) are accepted. Their
        scales are estimated if active, and kept if not.
    trend : {"auto", "constant", "linear"}
    warp : {"auto", False, "inputs", "output", True}
        Shifted logarithms of the inputs, and a shifted Box-Cox transform of the output. Where these are allowed, so are
        true logarithms of the columns that span decades.
    form : {"auto", "radial", "oblique", "additive", "anova"}, optional
        How the kernel combines the inputs. By default "auto" if the kernel is, and "radial" if it is named. The
        additive terms and the ANOVA product cover the 10 to 16 most influential inputs.
    lengthscales : float or array_like of shape (d,), optional
        Fixed lengthscales, in the inputs' units. They need ``warp=False`` or ``"output"``, and a named kernel.
    noise : float, optional
        A fixed ratio of the noise's variance to the kernel's. By default it is estimated. Either way, 1e-11
        is added to it.
    share : bool, optional
        Let each output also read the predictions of up to four others, where that helps. By default it does if the
        kernel is "auto". Without it, an output's band does not depend on which others are fitted, and is quicker.
    robust : bool, optional
        Train without the runs that look bad, and name them. By default it does if the kernel is "auto".
    """

    kernel: Any = "auto"
    trend: str = "auto"
    warp: str | bool = "auto"
    form: str | None = None
    lengthscales: ArrayLike | None = None
    noise: float | None = None
    share: bool | None = None
    robust: bool | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.kernel, "getScale"):
            check_choice("kernel", self.kernel, ["auto", *KERNELS])
        check_choice("trend", self.trend, ["auto", "constant", "linear"])
        check_choice("warp", self.warp, ["auto", *_WARPS])
        check_choice("form", self.form, [None, "auto", *_FORMS])
        if self.noise is not None:
            check_size("noise", self.noise, zero=True)
        for name in ("share", "robust"):
            check_choice(name, getattr(self, name), [None, False, True])
        if self.lengthscales is not None and self.share:
            raise ValueError("fixed lengthscales are those of the inputs alone, so they cannot go with share=True")
        if self.lengthscales is not None and (self._form != "radial" or self.warp in ("inputs", True)):
            raise ValueError("fixed lengthscales need a named kernel, the radial form, and inputs that are not warped")

    @property
    def has_std(self) -> bool:
        return True

    @property
    def _chooses_kernel(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "auto"

    @property
    def _form(self) -> str:
        return self.form or ("auto" if self._chooses_kernel else "radial")

    @property
    def shares(self) -> bool:
        return self._chooses_kernel if self.share is None else self.share

    @property
    def is_plain(self) -> bool:
        choices = self.kernel, self.trend, self.warp, self._form, self.shares
        return choices == ("matern52", "constant", False, "radial", False)

    def _constrain(self, structure: Structure, views: Views, warps_output: bool) -> Structure:
        fixed: dict[str, Any] = {}
        if self.kernel != "auto":
            fixed["kernel"] = self.kernel
        if self.trend != "auto":
            fixed["linear"] = self.trend == "linear"
        if self.warp != "auto":
            fixed["bends_inputs"], fixed["warps_output"] = _WARPS[self.warp]
        elif views.plateau or not warps_output:  # no warp makes a plateau Gaussian, and each fold would find another
            fixed["warps_output"] = False
        if self.lengthscales is not None:
            fixed["bends_inputs"] = False
        for warp, logarithm in (("bends_inputs", "log_inputs"), ("warps_output", "log_output")):
            if fixed.get(warp) is False:
                fixed[logarithm] = False
        if self.warp == "auto" and views.has_lone_run:  # a fitted warp would bend to that run alone
            fixed["warps_output"] = False
        if self._form != "auto":
            fixed |= {"oblique": False, "additive": False, "product": False} | _FORMS[self._form]
        return replace(structure, **fixed)

    def _fixed_parameters(self, x: Array) -> Array:
        used = varies(x)
        fixed = np.full((len(ROWS), np.count_nonzero(used)), np.nan)
        if self.lengthscales is not None:
            scales = lengthscale_vector(self.lengthscales, "lengthscales", x.shape[1])
            fixed[RATE] = np.log(np.ptp(x, axis=0)[used] / 2 / scales[used])
        if self.noise is not None:
            fixed[NOISE, 0] = np.log(max(self.noise, 1e-30))
        return fixed

    def regress(self, runs: Runs, seed: int, warps_output: bool = True) -> Average:
        if not np.ptp(runs.y) or not varies(runs.x).any():
            return Average.constant(float(np.median(runs.y)))
        views = Views(runs, seed)
        fitted = choose(
            views, partial(self._constrain, views=views, warps_output=warps_output), self._fixed_parameters(runs.x)
        )
        if runs.errors is None or fitted.training is None or not np.ptp(runs.errors):
            return fitted
        # Noise beyond the standard errors was taken for a multiple of them. More likely, all runs have it alike.
        if fitted.noise_std < runs.errors.min():
            return fitted
        common = refine(fitted.training.candidates, Views(runs, seed, common_noise=fitted.noise_std))
        return min(fitted, common, key=_loss)

    def refit(self, fitted: Average, runs: Runs, seed: int, members: int | None = None) -> Average:
        """Fit runs that are nearly those of a fresh fit, from its likeliest `members` and with no search."""
        if fitted.training is None or not np.ptp(runs.y) or np.count_nonzero(varies(runs.x)) != len(fitted.columns):
            return self.regress(runs, seed)
        return refine(fitted.training.candidates[:members], Views(runs, seed))

    def _mean_fit(self, runs: Runs, fitted: Average, outliers: Mask | None, seed: int) -> MeanFit:
        held_out = fitted.leave_one_out(runs.x)
        margins = limit_margins(runs, held_out.mean) if on_limits(runs).any() else None
        fit = MeanFit(runs, fitted, lambda: held_out, outliers, margins)
        if (training := fitted.training) is None or fitted.link is not None or self.noise is not None:
            return fit
        if fitted.noise_std < 0.5 * np.median(held_out.std):  # the errors come from the gaps between runs
            return fit

        def reweighted(noise: Array) -> MeanFit:
            refit = refine(training.candidates, Views(runs, seed, noise.mean() / noise))
            return self._mean_fit(runs, refit, outliers, seed)

        return replace(fit, reweight=reweighted)

    def _sound_fit(self, runs: Runs, seed: int, warps_output: bool = True) -> tuple[Runs, Average, Mask]:
        fit = partial(self.regress, seed=seed, warps_output=warps_output)
        if not self._resists:
            return runs, fit(runs), np.zeros(len(runs.y), bool)
        fitted, bad = resisting(
            runs, fit, partial(_SIMPLE.regress, seed=seed), partial(self.refit, seed=seed, members=1)
        )
        return runs.subset(~bad) if bad.any() else runs, fitted, bad

    @property
    def _resists(self) -> bool:
        return self._chooses_kernel if self.robust is None else self.robust

    def robust_regress(self, runs: Runs, seed: int) -> tuple[Runs, Average, Mask]:
        """Return the sound runs with their censored values filled in, the fit on those, and the bad runs."""
        censored = censored_runs(runs)
        if not censored.any():
            return self._sound_fit(runs, seed)
        # A warp of the output could keep the hidden values from ever passing the limit.
        unwarped, bad = partial(self._sound_fit, seed=seed, warps_output=False), np.zeros(len(runs.y), bool)
        _, free_fit, bad[~censored] = unwarped(runs.subset(~censored))
        kept, fitted, bad[~bad] = unwarped(imputed(runs, censored, free_fit).subset(~bad))
        fits = [(kept, fitted, bad), *([self._sound_fit(runs, seed)] if censored.mean() < _FEW_CENSORED else [])]
        return min(fits, key=lambda own: limited_error(own[0], own[1].leave_one_out(own[0].x).mean))

    def _linked(self, task: tuple[Runs, Average, list[Companion], list[Companion]], seed: int) -> Average:
        """With other outputs alone the search is short, since the output's own has found the forms."""
        runs, own, outputs, coarse = task
        if not (companions := [*coarse, *outputs, *hidden_axes(own, runs)]):
            return own
        linear, processes = replace(self, trend=self.trend.replace("auto", "linear")), [self]
        if len(companions) == len(outputs):
            processes = [replace(linear, kernel="matern52" if self._chooses_kernel else self.kernel, form="radial")]
        elif coarse and self.trend == "auto":  # the search tries a trend with warps only
            processes.append(linear)

        def likeliest(table: Runs) -> Average:
            return min((process.regress(table, seed) for process in processes), key=_loss)

        return with_link(own, runs, companions, likeliest, bool(coarse))

    def fit(
        self, outputs: Sequence[Runs], seed: int, coarse: Callable[[Runs], tuple[Average, Array] | None] | None = None
    ) -> list[MeanFit]:
        """`coarse` gives a coarse code's process, and its values at some runs."""
        kept, fits, bad = zip(
            *map_tasks(partial(self.robust_regress, seed=seed), outputs, "Fitting outputs"), strict=True
        )
        coarse_codes = [[Companion(*found)] if coarse and (found := coarse(runs)) else [] for runs in kept]
        tasks = list(zip(kept, fits, other_outputs(fits, kept), coarse_codes, strict=True))
        linked = map_tasks(partial(self._linked, seed=seed), tasks, "Linking outputs")
        return [
            self._mean_fit(runs, fitted, outliers if self._resists else None, seed)
            for runs, fitted, outliers in zip(kept, linked, bad, strict=True)
        ]


PLAIN = GaussianProcess(kernel="matern52", trend="constant", warp=False)
_SIMPLE = replace(PLAIN, trend="linear")
