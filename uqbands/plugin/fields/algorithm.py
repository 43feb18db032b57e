"""Runs whose output is a curve or a field in, a calibrated band out."""

import warnings
from dataclasses import replace
from typing import Any

from uqbands.conformal.plans import Calibration, Split, make_plan
from uqbands.conformal.promise import Promise
from uqbands.conformal.suspects import SuspectRunsWarning
from uqbands.data.design import Design
from uqbands.data.options import check_choice, check_count
from uqbands.data.table import with_text
from uqbands.fields.curves import CRASHED
from uqbands.fields.method import Modes
from uqbands.fields.predictor import FieldPredictor
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.plugin.fitting import fitted_band
from uqbands.protocols import Recipe
from uqbands.reporting.fields import suspect_fields

from .meshes import curves_of
from .result import FieldBandResult


class FieldBandAlgorithm:
    """Fit a surrogate to runs whose output is a curve or a field, and a band that holds whole new fields.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame, of shape (n, d)
    Y : ot.ProcessSample, or array of shape (n, nodes) or (n, nodes, components)
    mesh : ot.Mesh, or the nodes' times or coordinates, optional
        For an array. By default they are a DataFrame's column labels, if those are numbers, and else 0, 1, 2...
    level : float
        The chance that a new field lies inside the band at every node at once.
    pointwise : bool
        Hold each node at the level on its own, which is narrower.
    names : str or sequence of str, optional
        Those of the components.
    limits : (low, high), or a dict of these by component, optional
        What the field can never pass.
    calibration : Split or CVPlus, optional
        By default CV+ up to 400 runs.
    side, confidence, groups, categorical, design, failed, drop_failed, seed, n_jobs, progress
        As in `BandAlgorithm`. A run has failed if any of its values is missing, or marks a crash.
    """

    def __init__(
        self,
        X: Any,
        Y: Any,
        mesh: Any = None,
        level: float = 0.9,
        *,
        pointwise: bool = False,
        names: Any = None,
        limits: Any = None,
        calibration: Calibration | None = None,
        side: str = "both",
        confidence: float | None = None,
        groups: Any = None,
        categorical: Any = None,
        design: str = "auto",
        failed: Any = None,
        drop_failed: bool = False,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        check_choice("pointwise", pointwise, (False, True))
        self._promise = Promise(level, side, confidence, simultaneous=not pointwise)
        if not isinstance(calibration, Calibration | None) or (
            isinstance(calibration, Split) and calibration.inputs is not None
        ):
            raise ValueError("for a field, calibration= must be uqbands.CVPlus(), or uqbands.Split() with no inputs=")
        check_count("seed", seed, 0, 2**32 - 1)
        check_jobs(n_jobs)
        inputs = with_text(X, "X")
        curves, numbers = curves_of(Y, mesh, names, limits, inputs, failed, drop_failed)
        runs = Design.build(
            inputs, numbers, drop_failed, groups=groups, categorical=categorical, failed=CRASHED, declared=design
        )
        self.design = replace(runs, pattern=replace(runs.pattern, gridded=()))
        self._recipe = Recipe(Modes(curves), (GaussianProcess(),), level, seed)
        self._plan = make_plan(self.design, calibration, self._promise, self._recipe)
        self._n_jobs, self._progress = n_jobs, progress
        self._result: FieldBandResult | None = None

    def run(self) -> None:
        """Fit and calibrate."""
        with workers(self._n_jobs, self._progress):
            predictor = FieldPredictor(fitted_band(self.design, self._plan, self._recipe), self._promise)
        self._result = FieldBandResult(predictor)
        for line in suspect_fields(predictor):
            warnings.warn(line, SuspectRunsWarning, stacklevel=2)

    def getResult(self) -> FieldBandResult:
        """Return the band that `run` fitted."""
        if self._result is None:
            raise ValueError("there is no result yet: call run() first")
        return self._result
