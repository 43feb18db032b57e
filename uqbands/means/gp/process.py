"""The default mean."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from uqbands.data.options import check_choice, check_size
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.kernels import KERNELS, lengthscale_vector
from uqbands.numerics.parallel import map_tasks
from uqbands.numerics.scaling import varies
from uqbands.protocols import Mean, MeanFit, Runs

from .average import Average
from .fitting.censoring import censored_runs, imputed, limit_margins, limited_error
from .fitting.gradients.enhancement import enhanced
from .fitting.linking import Covariate, Searches, embeddings, other_outputs, with_link
from .fitting.logarithms import TrainingData
from .fitting.parameters import ROW, Candidate
from .fitting.robust import Search, robust_search
from .fitting.search import refine, search
from .structure import Structure

_FORMS: dict[str, dict[str, Any]] = {
    "radial": {},
    "oblique": {"oblique": True},
    "additive": {"additive": True},
    "anova": {"product": True},
}
_WARPS = {False: (False, False), "inputs": (True, False), "output": (False, True), True: (True, True)}


def _loss(fitted: Average) -> float:
    return np.inf if fitted.training is None else fitted.training.loss


class RobustFit(NamedTuple):
    runs: Runs  # without the outliers, and with censored values imputed
    average: Average
    outliers: Mask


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
        The prior mean. A linear one has slopes that are shrunk toward zero.
    warp : {"auto", False, "inputs", "output", True}
        Shifted logarithms of the inputs, and a shifted Box-Cox transform of the output. Where these are allowed, so are
        true logarithms of the columns that span decades.
    form : {"auto", "radial", "oblique", "additive", "anova"}, optional
        How the kernel combines the inputs. By default "auto" if the kernel is, and "radial" if it is named. The
        additive terms and the ANOVA product cover the 12 most influential inputs.
    lengthscales : float or array_like of shape (d,), optional
        Fixed lengthscales, in the inputs' units. They need ``warp=False`` or ``"output"``, and a named kernel.
    noise : float, optional
        A fixed ratio of the noise's variance to the kernel's. By default it is estimated. Either way, 1e-11
        is added to it.
    share : bool, optional
        Let each output also read the predictions of up to four others, where that helps. By default it does if the
        kernel is "auto". Without it, an output's band does not depend on which others are fitted, and is quicker.
    robust : bool, optional
        Train without the runs that look like outliers, and name them. By default it does if the kernel is "auto".

    References
    ----------
    Rasmussen and Williams (2006), Gaussian processes for machine learning, MIT Press.

    Examples
    --------
    >>> import numpy as np
    >>> import uqbands
    >>> x = np.linspace(0, 1, 20) ** 2
    >>> plain = uqbands.GaussianProcess(kernel="matern52", trend="constant", warp=False)
    >>> algorithm = uqbands.BandAlgorithm(x, np.sin(3 * x), mean=plain)
    >>> algorithm.run()
    >>> algorithm.getResult().getChoices()["kernels"]
    'matern52 (100%)'
    """

    kernel: Any = "auto"
    trend: str = "auto"
    warp: str | bool = "auto"
    form: str | None = None
    lengthscales: ArrayLike | None = None
    noise: float | None = None
    share: bool | None = None
    robust: bool | None = None

    has_std = is_thread_safe = True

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

    @property
    def _is_robust(self) -> bool:
        return self._chooses_kernel if self.robust is None else self.robust

    def _constrain(self, structure: Structure, warps_output: bool) -> Structure:
        fixed: dict[str, Any] = {}
        if self.kernel != "auto":
            fixed["kernel"] = self.kernel
        if self.trend != "auto":
            fixed["linear"] = self.trend == "linear"
        if self.warp != "auto":
            fixed["warps_inputs"], fixed["warps_output"] = _WARPS[self.warp]
        elif not warps_output:
            fixed["warps_output"] = False
        if self.lengthscales is not None:
            fixed["warps_inputs"] = False
        for warp, logarithm in (("warps_inputs", "log_inputs"), ("warps_output", "log_output")):
            if fixed.get(warp) is False:
                fixed[logarithm] = False
        if self._form != "auto":
            fixed |= {"oblique": False, "additive": False, "product": False} | _FORMS[self._form]
        return replace(structure, **fixed)

    def _fixed_parameters(self, x: Array) -> Array:
        used = varies(x)
        fixed = np.full((len(ROW), np.count_nonzero(used)), np.nan)
        if self.lengthscales is not None:
            scales = lengthscale_vector(self.lengthscales, "lengthscales", x.shape[1])
            fixed[ROW.inverse_lengthscale] = np.log(np.ptp(x, axis=0)[used] / 2 / scales[used])
        if self.noise is not None:
            fixed[ROW.noise, 0] = np.log(max(self.noise, 1e-30))
        return fixed

    def regress(self, runs: Runs, seed: int, warps_output: bool = True) -> Average:
        """Search the structures on the runs as they are, with no regard to outliers, censoring or other outputs."""
        if not np.ptp(runs.y) or not varies(runs.x).any():
            return Average.constant(float(np.median(runs.y)))
        data = TrainingData(runs, seed)
        # No warp makes a plateau Gaussian, and each fold would find another.
        constrain = partial(self._constrain, warps_output=warps_output and not data.plateau)
        fitted = search(data, constrain, self._fixed_parameters(runs.x))
        if runs.errors is None or fitted.training is None or not np.ptp(runs.errors):
            return fitted
        # Noise beyond the standard errors was taken for a multiple of them. More likely, all runs have it alike.
        if fitted.noise_std < runs.errors.min():
            return fitted
        common = refine(fitted.training, TrainingData(runs, seed, common_noise=fitted.noise_std))
        return min(fitted, common, key=_loss)

    def refit(self, fitted: Average, runs: Runs, seed: int, members: int | None = None) -> Average:
        """Fit runs that are nearly those of a fresh fit, from its likeliest `members` and with no search."""
        if fitted.training is None or not np.ptp(runs.y) or np.count_nonzero(varies(runs.x)) != len(fitted.columns):
            return self.regress(runs, seed)
        return refine(
            fitted.training._replace(candidates=fitted.training.candidates[:members]), TrainingData(runs, seed)
        )

    def _without_outliers(self, runs: Runs, seed: int, warps_output: bool = True) -> RobustFit:
        regress = partial(self.regress, seed=seed, warps_output=warps_output)
        if not self._is_robust:
            return RobustFit(runs, regress(runs), np.zeros(len(runs.y), bool))
        fitted, outliers = robust_search(runs, regress, partial(self.refit, seed=seed, members=1))
        return RobustFit(runs.subset(~outliers), fitted, outliers)

    def robust_regress(self, runs: Runs, seed: int) -> RobustFit:
        """Fit without the outliers. Censored values are imputed, unless the runs are better predicted as they are."""
        as_they_are = self._without_outliers(runs, seed)
        if not (censored := censored_runs(runs)).any():
            return as_they_are
        # A warp of the output could keep the latent values from ever passing the limit.
        unwarped, outliers = partial(self._without_outliers, seed=seed, warps_output=False), np.zeros_like(censored)
        _, uncensored, outliers[~censored] = unwarped(runs.subset(~censored))
        kept, fitted, outliers[~outliers] = unwarped(imputed(runs, censored, uncensored).subset(~outliers))
        fits = RobustFit(kept, fitted, outliers), as_they_are
        return min(fits, key=lambda fit: limited_error(fit.runs, fit.average.leave_one_out(fit.runs.x).mean))

    def head_start(self, runs: Runs, fits: int, seed: int) -> Sequence[Candidate]:
        """A greedy search often misses the best structure, and then the unluckiest folds set the band.

        So search many times, each without another tenth of the runs, and keep the likeliest candidates of all.
        """
        if not self._chooses_kernel:
            return ()
        runs, first, _ = self.robust_regress(runs, seed)
        if first.training is None:
            return ()
        subsets = [runs.subset(runs.shuffled_groups(seed + fit) >= runs.group_count // 10) for fit in range(1, fits)]
        candidates = [
            candidate
            for fit in (first, *map_tasks(partial(self.regress, seed=seed), subsets, "Searching kernels"))
            if fit.training is not None and np.array_equal(fit.columns, first.columns)
            for candidate in fit.training.candidates
        ]
        best = refine(first.training._replace(candidates=candidates), TrainingData(runs, seed)).training
        return () if best is None else best.candidates

    def _linked(self, task: tuple[RobustFit, list[Covariate], list[Covariate]], seed: int) -> RobustFit:
        (runs, direct, outliers), coarse, outputs = task
        if not ((latent := embeddings(direct, runs)) or coarse or outputs):
            return task[0]
        searches = self._searches(runs, seed, bool(coarse), bool(latent))
        return RobustFit(runs, with_link(direct, runs, [*coarse, *outputs], latent, searches, bool(coarse)), outliers)

    def _searches(self, runs: Runs, seed: int, has_coarse_code: bool, has_embeddings: bool) -> Searches:
        def search(process: GaussianProcess, warps_output: bool = True) -> Search:
            return partial(process.regress, seed=seed, warps_output=warps_output)

        trend, kernel = self.trend.replace("auto", "linear"), "matern52" if self._chooses_kernel else self.kernel
        unwarped, linked = replace(self, warp=False) if self.warp == "auto" else self, [self]
        if has_coarse_code:  # it has the bends already, and the fine runs are too few to find warps as well
            linked = [unwarped, replace(unwarped, trend=trend)][: 1 + (self.trend == "auto")]
        elif not has_embeddings:  # a short search will do, since the first has found the forms
            linked = [replace(self, trend=trend, kernel=kernel, form="radial")]
        quick = replace(unwarped, trend="constant", kernel=kernel, form="radial")
        return Searches(
            linked=list(map(search, linked)),
            unwarped=None if self.warp in ("output", True) else (search(quick), search(self, False)),
            in_logarithms=search(self) if TrainingData(runs, seed).spans_decades[1] else None,
        )

    def beside(self, coarse: tuple[Average, Array], fitted: Average, runs: Runs, seed: int) -> Average:
        """Let a fresh fit read a coarser code's process, given its values at the runs."""
        return self._linked((RobustFit(runs, fitted, np.zeros(0, bool)), [Covariate(*coarse)], []), seed).average

    def why_no_gradients(self) -> str | None:
        fixed = {
            "kernel='matern12'": self.kernel == "matern12",
            "form='anova'": self.form == "anova",
            "lengthscales=": self.lengthscales is not None,
            "noise=": self.noise is not None,
        }
        return next((f"a GaussianProcess with {name}" for name, is_given in fixed.items() if is_given), None)

    def with_gradients(self, fitted: Average, runs: Runs, seed: int) -> Average:
        """Let a fresh fit of the runs' values read their gradients too, if they have any."""
        return enhanced(fitted, runs, seed, partial(self.regress, seed=seed), self._constrain)

    def _enhanced(self, fit: RobustFit, seed: int) -> RobustFit:
        return fit._replace(average=self.with_gradients(fit.average, fit.runs, seed))

    def _mean_fit(self, fit: RobustFit, seed: int) -> MeanFit:
        runs, fitted, outliers = fit
        held_out, training = fitted.leave_one_out(runs.x), fitted.training
        margins = limit_margins(runs, held_out.mean)
        doubts = () if fitted.gradient_use is None else fitted.gradient_use.doubts
        found = MeanFit(runs, fitted, lambda: held_out, outliers if self._is_robust else None, margins, doubts=doubts)
        is_noisy = fitted.noise_std > np.median(held_out.std) / 2  # or the errors come from the gaps between runs
        is_mixed = fitted.link is not None or runs.gradients is not None
        if training is None or is_mixed or self.noise is not None or not is_noisy:
            return found

        def reweighted(noise: Array) -> MeanFit:
            refined = refine(training, TrainingData(runs, seed, noise.mean() / noise))
            return self._mean_fit(fit._replace(average=refined), seed)

        return replace(found, reweight=reweighted)

    def fit(
        self, outputs: Sequence[Runs], seed: int, coarse: Callable[[Runs], tuple[Average, Array] | None] | None = None
    ) -> list[MeanFit]:
        """`coarse` gives a coarse code's process, and its values at some runs."""
        fits = map_tasks(partial(self.robust_regress, seed=seed), outputs, "Fitting outputs")
        coarse_codes = [[Covariate(*found)] if coarse and (found := coarse(fit.runs)) else [] for fit in fits]
        others = other_outputs([fit.average for fit in fits], [fit.runs for fit in fits])
        tasks = list(zip(fits, coarse_codes, others, strict=True))
        linked = map_tasks(partial(self._linked, seed=seed), tasks, "Linking outputs")
        return [
            self._mean_fit(fit, seed)
            for fit in map_tasks(partial(self._enhanced, seed=seed), linked, "Reading gradients")
        ]


PLAIN = GaussianProcess(kernel="matern52", trend="constant", warp=False)
