"""The entry point: runs in, a calibrated band out."""

from dataclasses import replace
from typing import Any

import numpy as np

from uqbands.conformal.calibrate import calibrate
from uqbands.conformal.plans import TRAINS_ONLY, CVPlus, Plan, Split, checked, make_plan
from uqbands.conformal.promise import Promise
from uqbands.data.design import Design, refuse_seen
from uqbands.data.options import check_count
from uqbands.data.table import as_table
from uqbands.ksos.residual import ResidualKSoS
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.protocols import Method, Recipe

from .adapters import means_of
from .result import BandResult
from .service import ServiceRatio


class BandAlgorithm:
    """Fit a surrogate to simulator runs, and a band that holds new runs at a stated rate.

    Parameters
    ----------
    X, Y : ot.Sample, array or DataFrame, of shapes (n, d) and (n, outputs)
        The runs. They are copied, and their names are carried to every result.
    level : float
        The coverage. Any other can be asked of the result.
    method : ResidualKSoS, KSoS, CaliPSo, ConstantWidth, GPScaled or CQR, optional
        How the band's shape is learned. By default ``ResidualKSoS()``.
    mean : optional
        ``GaussianProcess()`` by default. It may be your fitted metamodel (an `ot.Function`, an OpenTURNS result or a
        scikit-learn regressor), or a learner to refit in each fold (an unfitted regressor, or a callable from two
        Samples to a metamodel).
    calibration : Split or CVPlus, optional
        By default CV+ on a small design and a split on a large one.
    side : {"both", "lower", "upper"}
        Which bounds the level applies to. The other is infinite.
    confidence : float, optional
        Ask that this very band cover `level` with this probability, as in "95/95". It selects a split.
    simultaneous : bool
        Cover all outputs at once, not each on its own.
    design_distribution, service_distribution : ot.Distribution, optional
        The law that the runs were drawn from, and that under which the band must hold. They select a split.
    train_only : sequence of bool or of int, optional
        The runs that were chosen adaptively, and so cannot calibrate.
    drop_failed : bool
        Leave out runs with NaN or infinite values, which are otherwise an error.
    seed : int
    n_jobs : int, optional
        Worker processes, as in joblib. The band does not depend on it.
    progress : bool, optional
        Show a progress bar. By default it shows on a terminal, after a second.
    """

    def __init__(
        self,
        X: Any,
        Y: Any,
        *,
        level: float = 0.9,
        method: Method | None = None,
        mean: Any = None,
        calibration: Split | CVPlus | None = None,
        side: str = "both",
        confidence: float | None = None,
        simultaneous: bool = False,
        design_distribution: Any = None,
        service_distribution: Any = None,
        train_only: Any = None,
        drop_failed: bool = False,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        promise = Promise(level, side, confidence, simultaneous)
        method = ResidualKSoS() if method is None else method
        if not isinstance(method, Method):
            raise ValueError(
                f"method= must be a method such as uqbands.ResidualKSoS(), with its brackets; got {method!r}"
            )
        if not isinstance(calibration, Split | CVPlus | None):
            raise ValueError(f"calibration= must be uqbands.Split() or uqbands.CVPlus(); got {calibration!r}")
        check_count("seed", seed, 0, 2**32 - 1)
        check_jobs(n_jobs)

        inputs, outputs = as_table(X, "X"), as_table(Y, "Y")
        design = Design.build(inputs, outputs, drop_failed, train_only)
        means, mean_runs = ((None,) * design.y.shape[1], None) if mean is None else means_of(mean, design, seed)
        means = tuple(method.resolve_mean(own, GaussianProcess()) for own in means)
        self._recipe = Recipe(method, means, level, seed)
        design, plan = replace(design, mean_runs=mean_runs), None

        if isinstance(calibration, Split) and calibration.inputs is not None:
            separate = design.like(calibration.inputs, calibration.outputs, "calibration")
            held = Design.build(*separate, drop_failed)
            design.refuse_known(*separate, "calibration")
            plan = Plan(np.repeat([TRAINS_ONLY, 0], [len(design.x), len(held.x)]), given=True)
            design = design.extended(held)
        elif mean_runs is not None:
            refuse_seen(mean_runs, inputs, outputs, "given")
        self._promise = replace(
            promise, service=ServiceRatio.of(design, plan, design_distribution, service_distribution)
        )
        plan = plan or make_plan(design, calibration, self._promise, self._recipe)
        self._design, self._plan = design, checked(plan, design, self._promise, self._recipe)
        self._n_jobs, self._progress = n_jobs, progress
        self._result: BandResult | None = None

    def run(self) -> None:
        """Fit and calibrate."""
        with workers(self._n_jobs, self._progress):
            self._result = BandResult(calibrate(self._design, self._plan, self._recipe), self._promise)

    def getResult(self) -> BandResult:
        """Return the band that `run` fitted."""
        if self._result is None:
            raise ValueError("there is no result yet: call run() first")
        return self._result
