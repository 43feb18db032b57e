"""The entry point: runs in, a calibrated band out."""

from dataclasses import replace
from typing import Any

import openturns as ot

from uqbands.conformal.calibrate import announce_duration, check_memory
from uqbands.conformal.plans import Calibration, Split, make_plan
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.design import Design
from uqbands.data.options import check_count
from uqbands.data.table import as_table, position, with_text
from uqbands.ksos.residual import ResidualKSoS
from uqbands.means.choice import as_chosen, resolved_mean
from uqbands.means.fidelity import TwoFidelities
from uqbands.means.gp.process import GaussianProcess
from uqbands.means.user import FixedMean
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.protocols import Method, Recipe
from uqbands.studies.fitting import fitted_band

from .adapters import means_of
from .base.result import CalibratedBand
from .result import BandResult
from .samples import WITH_ADAPTIVE_RUNS
from .service import ServiceRatio


def with_seen_inputs(design: Design, recipe: Recipe, x: Array) -> Design:
    """Ask the user's metamodel about further inputs: a Pipeline may recognise its own, yet be unable to list them."""
    mean = as_chosen(recipe.means[0])
    seen = mean.surrogate.model.trained_on(x) if isinstance(mean, FixedMean) else None
    return design if seen is None else design.knowing(x[seen])


def checked_method(method: Method | None, mean: Any, calibration: Any) -> Method:
    method = ResidualKSoS() if method is None else method
    if not isinstance(method, Method):
        raise ValueError(f"method= must be a method such as uqbands.ResidualKSoS(), with its brackets; got {method!r}")
    if not isinstance(calibration, Calibration | None):
        raise ValueError(f"calibration= must be uqbands.Split() or uqbands.CVPlus(); got {calibration!r}")
    if isinstance(mean, GaussianProcess) and mean.share and not method.is_centred:
        raise ValueError(f"{type(method).__name__} fits each output alone: leave share=True out")
    return method


class BandAlgorithm:
    """Fit a surrogate to simulator runs, and a band that holds new runs at a stated rate.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame of shape (n, d)
        The runs' inputs, which may be text. They are copied, and their names are carried to every result.
    Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs)
        The runs' outputs.
    level : float
        The coverage. Any other can be asked of the result.
    method : ResidualKSoS, KSoS, CaliPSo, ConstantWidth, GPScaled or CQR, optional
        How the band's shape is learned. By default ``ResidualKSoS()``.
    mean : GaussianProcess, MultiFidelity, metamodel or learner, optional
        ``GaussianProcess()`` by default. It may be your fitted metamodel (an `ot.Function`, an OpenTURNS result or a
        scikit-learn regressor), or a learner to refit in each fold (an unfitted regressor, or a callable from two
        Samples to a metamodel). `MultiFidelity` adds the runs of a coarser code.
    calibration : Split or CVPlus, optional
        By default CV+ on a small design and a split on a large one.
    side : {"both", "lower", "upper"}
        Which bounds the level applies to. The other is infinite.
    confidence : float, optional
        Ask that this very band cover `level` with this probability, as in "95/95". It selects a split.
    simultaneous : bool
        Cover all outputs at once, not each separately.
    design_distribution, service_distribution : ot.Distribution, optional
        The law that the runs were drawn from, and that under which the band must hold. The calibration runs are then
        weighted for this covariate shift. They select a split.
    groups : array_like of shape (n,), optional
        A label for each run, a number or text. Runs with equal labels, such as the time steps of one simulation, train
        or calibrate together. By default such groups are found from X.
    categorical : sequence of str or int, optional
        The inputs whose numbers are categories. Text and pandas categories need no mention.
    by : str or int, optional
        A categorical input. The level then holds within each of its categories.
    standard_errors : float or array_like of shape (n,) or (n, outputs), optional
        Each run's known error, in the outputs' units, as a Monte Carlo code reports it.
    gradients : array_like of shape (n, d) or (n, d, outputs), or a dict of the first by output, optional
        The outputs' derivatives at each run, in the runs' units, as an adjoint code gives them. NaN stands for one that
        is not known. Those that disagree with the values are named and left out.
    limits : (low, high), or a dict of these by output, optional
        The outputs' physical limits. Either may be None. A run that lies on one is taken to be censored.
    train_only : sequence of bool or of int, optional
        The runs that were chosen adaptively, and so cannot calibrate.
    design : {"auto", "random", "grid", "adaptive"}
        How the runs were chosen. By default that is found from X. Only random runs give a guarantee.
    failed : float or sequence of float, optional
        The outputs that mark a crashed run, such as ``[-9999]``; ``()`` says that there are none. By default, a value
        that is repeated and lies over ten ranges from all others. Such runs are left out, as by `drop_failed`.
    drop_failed : bool
        Leave out runs with NaN or infinite values, which are otherwise an error, and learn where runs fail.
    seed : int
        Fixes every random choice.
    n_jobs : int, optional
        The number of worker processes, as in joblib. By default threads share the work, within your limit on BLAS's
        threads, and 1 keeps it on yours. The band does not depend on it.
    progress : bool, optional
        Show a progress bar. By default it shows on a terminal, after a second.

    Raises
    ------
    ValueError
        If the runs are malformed or too few for the level, or if two options cannot be combined.

    References
    ----------
    Barber, Candès, Ramdas and Tibshirani (2021), Predictive inference with the jackknife+, Annals of Statistics 49.

    Tibshirani, Barber, Candès and Ramdas (2019), Conformal prediction under covariate shift, NeurIPS 32.

    Examples
    --------
    >>> import numpy as np
    >>> import uqbands
    >>> x = np.random.default_rng(0).uniform(size=40)
    >>> algorithm = uqbands.BandAlgorithm(x, np.sin(5 * x), level=0.9, calibration=uqbands.Split())
    >>> algorithm.run()
    >>> lower, upper = algorithm.getResult().computeBounds([0.3])
    >>> print(f"{lower[0, 0]:.2f} {upper[0, 0]:.2f}")
    1.00 1.00
    """

    _result_type: Any = BandResult

    def __init__(
        self,
        X: Any,
        Y: Any,
        *,
        level: float = 0.9,
        method: Method | None = None,
        mean: Any = None,
        calibration: Calibration | None = None,
        side: str = "both",
        confidence: float | None = None,
        simultaneous: bool = False,
        design_distribution: Any = None,
        service_distribution: Any = None,
        groups: Any = None,
        categorical: Any = None,
        by: int | str | None = None,
        standard_errors: Any = None,
        gradients: Any = None,
        limits: Any = None,
        train_only: Any = None,
        design: str = "auto",
        failed: Any = None,
        drop_failed: bool = False,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        promise = Promise(level, side, confidence, simultaneous)
        method = checked_method(method, mean, calibration)
        check_count("seed", seed, 0, 2**32 - 1)
        check_jobs(n_jobs)

        if isinstance(Y, ot.ProcessSample):
            raise ValueError("Y is a ProcessSample: for curves and fields, use uqbands.FieldBandAlgorithm")
        told = {"drop_failed": drop_failed, "groups": groups, "standard_errors": standard_errors, "declared": design}
        tables = with_text(X, "X"), as_table(Y, "Y")
        runs = Design.build(*tables, categorical, limits, failed, train_only=train_only, **told)
        runs = runs.with_gradients(gradients, tables[0])
        if train_only is None and isinstance(X, ot.Sample) and X.getName() == WITH_ADAPTIVE_RUNS:
            runs = runs.flawed("adaptive")
        given = None
        if isinstance(calibration, Split) and calibration.inputs is not None:
            tables = calibration.inputs, calibration.outputs
            given = runs.further(*tables, "calibration", drop_failed, calibration.groups, calibration.standard_errors)
        means, mean_inputs = means_of(mean, runs, seed, drop_failed, given)
        resolved = tuple(resolved_mean(method, one, runs) for one in means[: len(runs.response.blocks)])
        self._recipe = Recipe(method, resolved, level, seed)
        if given is not None:
            runs = with_seen_inputs(replace(runs, mean_inputs=mean_inputs), self._recipe, given.x)
            runs = runs.with_calibration_runs(given)
        elif mean_inputs is not None:
            runs = runs.around_fitted_mean(mean_inputs)
        if isinstance(means[0], TwoFidelities):  # a test run at a coarse run's inputs would flatter the band
            runs = runs.knowing(means[0].all_inputs)
        promise.require(runs.group_count, runs.why_fewer())

        service = ServiceRatio.of(runs, design_distribution, service_distribution)
        stratifying = None if by is None else position(by, runs.input_names, "input")
        self._promise = replace(promise, service=service, by=stratifying)
        self.design, self._plan = runs, make_plan(runs, calibration, self._promise, self._recipe)
        check_memory(self._plan, self._recipe)
        self._n_jobs, self._progress = n_jobs, progress
        self._result: CalibratedBand | None = None

    def run(self) -> None:
        """Fit and calibrate."""
        with workers(self._n_jobs, self._progress):
            announce_duration(self.design, self._plan, self._recipe)
            self._result = self._result_type(fitted_band(self.design, self._plan, self._recipe), self._promise)

    def getResult(self) -> Any:
        """Return the band that `run` fitted.

        Returns
        -------
        BandResult or FieldBandResult
            The surrogate and its band.
        """
        if self._result is None:
            raise ValueError("there is no result yet: call run() first")
        return self._result
