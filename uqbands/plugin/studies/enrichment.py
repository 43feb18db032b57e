"""Adding well-chosen runs without losing the guarantee."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.plans import Split, make_plan
from uqbands.data.options import check_count
from uqbands.data.table import meant_output, position
from uqbands.numerics.arrays import Array
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.plugin.algorithm import BandAlgorithm
from uqbands.plugin.fitting import fitted_band
from uqbands.plugin.result import BandResult
from uqbands.plugin.samples import LAW_POINTS, draw_inputs
from uqbands.storage.atomic import PathLike
from uqbands.studies.trials import trials_of

from .running import check_save, check_simulator, run_batch


class Enrichment:
    """Propose runs, add them and refit, with calibration runs that are set aside first and never guide a proposal.

    Parameters
    ----------
    X, Y : ot.Sample, array or DataFrame
        The first runs, drawn at random. To go on with a saved study, use `resume`.
    distribution : ot.Distribution, optional
        Where the band matters. By default, uniform over the runs' ranges. Runs that plainly do not follow it give no
        guarantee, unless they follow a `design_distribution` given beside it.
    threshold : float, optional
        Narrow the band where the output may cross this value, not overall.
    output : int or str, optional
        Needed with a threshold, if there are several.
    **options
        Those of `BandAlgorithm`. The calibration must be a `Split`.
    """

    def __init__(
        self,
        X: Any,
        Y: Any,
        distribution: ot.Distribution | None = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        **options: Any,
    ) -> None:
        calibration = options.pop("calibration", None) or Split()
        if not isinstance(calibration, Split) or "train_only" in options:
            raise ValueError("Enrichment sets calibration runs aside itself: it takes a Split, and no train_only=")
        # A weighted band checks its own design_distribution.
        law = None if options.get("service_distribution") else options.pop("design_distribution", None) or distribution
        algorithm = BandAlgorithm(X, Y, calibration=calibration, **options)
        algorithm.run()
        result = algorithm.getResult() if law is None else _checked_against(algorithm.getResult(), law, output)
        kept = {name: options[name] for name in ("drop_failed", "n_jobs", "progress") if name in options}
        self._start(result, distribution, threshold, output, **kept)

    @classmethod
    def resume(
        cls,
        result: BandResult,
        distribution: ot.Distribution | None = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        drop_failed: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Go on from a split's result, such as a loaded one. Each run keeps its role, and the band its settings."""
        if not isinstance(result, BandResult) or not result.predictor.band.plan.calibration.holds_runs_out:
            raise ValueError("Enrichment resumes from a BandResult that was calibrated by a Split")
        study = cls.__new__(cls)
        study._start(result, distribution, threshold, output, drop_failed, n_jobs, progress)
        return study

    def _start(
        self,
        result: BandResult,
        distribution: ot.Distribution | None,
        threshold: float | None,
        output: int | str | None,
        drop_failed: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> None:
        check_jobs(n_jobs)
        if threshold is not None:
            meant_output(output, result.predictor.design.output_names)
        self._result, self._distribution, self._threshold, self._output = result, distribution, threshold, output
        self._unfitted: tuple[Array, Array] | None = None
        self._drop_failed, self._n_jobs, self._progress = drop_failed, n_jobs, progress

    def getResult(self) -> BandResult:
        """Return the band fitted on all the runs so far."""
        return self._result

    def proposeRuns(self, count: int) -> ot.Sample:
        """Return a batch of spread-out points to run next."""
        band = self._result.predictor.band
        seed = (band.recipe.seed + len(band.design.table)) % 2**32
        return self._result.proposeRuns(
            count, self._distribution, threshold=self._threshold, output=self._output, seed=seed
        )

    def addRuns(self, X: Any, Y: Any, groups: Any = None, standard_errors: Any = None) -> BandResult:
        """Train on these runs too, and return the new band. If that fails, nothing changes."""
        band, promise = self._result.predictor.band, self._result.predictor.promise
        added = band.design.added_runs(X, Y, self._drop_failed, groups, standard_errors)
        design = band.design.reserving(band.plan.calibrating).with_adaptive_runs(added)
        plan = make_plan(design, None, promise, band.recipe)
        with workers(self._n_jobs, self._progress):
            self._result = BandResult(fitted_band(design, plan, band.recipe), promise)
        return self._result

    def run(self, simulator: Any, count: int, batch: int = 10, save: PathLike | None = None) -> BandResult:
        """Propose, run and add `count` runs, a `batch` at a time, and write the band to `save` after each batch.

        If the simulator raises or you interrupt, the runs that finished are kept, and the next call starts with them.
        """
        design = self._result.predictor.design
        check_count("count", count, 0)
        check_count("batch", batch)
        check_simulator(simulator, design.input_names, design.output_names)
        if design.has_errors:
            raise ValueError("these runs need their standard errors: use proposeRuns and addRuns")
        if save is not None:
            check_save(save, design.table.x)

        def keep(x: Array, y: Array) -> None:
            self._unfitted = x, y  # the refit itself may fail, or be interrupted
            self.addRuns(x, y)
            self._unfitted = None
            if save is not None:
                self.save(save)

        if self._unfitted is not None:
            keep(*self._unfitted)
        for done in range(0, count, batch):
            points = np.array(self.proposeRuns(min(batch, count - done)))
            run_batch(simulator, points, design.input_names, design.output_names, keep)
        return self._result

    def getUnfittedRuns(self) -> tuple[Array, Array] | None:
        """Return the inputs and outputs of the batch that `run` finished but could not add, if there is one."""
        return self._unfitted

    def save(self, path: PathLike) -> None:
        """Write the band, with each run's role. `resume` goes on from it.

        A file that holds added runs which this study lacks is never replaced.
        """
        check_save(path, self._result.predictor.design.table.x)
        self._result.save(path)


def _checked_against(result: BandResult, law: ot.Distribution, output: int | str | None) -> BandResult:
    predictor, design = result.predictor, result.predictor.design
    points = draw_inputs(design, law, LAW_POINTS, 0)
    if trials_of(predictor, position(output or 0, design.output_names), points).readings:
        return result
    return BandResult(replace(predictor.band, design=design.flawed("law")), predictor.promise)
