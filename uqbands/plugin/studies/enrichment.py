"""Adding well-chosen runs without losing the guarantee."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.band import Band
from uqbands.conformal.plans import Split, make_plan
from uqbands.data.categories import inactive_cells
from uqbands.data.design import Design
from uqbands.data.options import check_count
from uqbands.data.repeats import spans
from uqbands.data.run_log import Additions, Purpose, RunLog, State, how_to_withdraw
from uqbands.data.runs import Outcome, Role, RunTable, label_numbers
from uqbands.data.table import Table, as_table, chosen_output, listed, position, with_text
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.plugin.algorithm import BandAlgorithm, fitted_band
from uqbands.plugin.result import BandResult
from uqbands.plugin.samples import LAW_POINTS, draw_inputs, to_sample
from uqbands.plugin.saving import write_band
from uqbands.storage.guard import PathLike
from uqbands.studies.counting import trials_of
from uqbands.studies.drift import changed_output, covered_runs, is_one_function
from uqbands.studies.extreme import Extreme

from .study import Study, warn_of


class Enrichment(Study):
    """Propose runs, add them and refit, with calibration runs that are set aside first and never guide a proposal.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame of shape (n, d)
        The inputs of the first runs, drawn at random. To go on with a saved study, use `resume`.
    Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs)
        Their outputs.
    distribution : ot.Distribution, optional
        Where the band matters. By default, uniform over the runs' ranges. Runs that plainly do not follow it give no
        guarantee, unless they follow a `design_distribution` given beside it.
    threshold : float, optional
        Narrow the band where the output may cross this value, not overall.
    output : int or str, optional
        The output whose band to narrow. It is needed with a threshold, if there are several.
    **options
        Those of `BandAlgorithm`. The calibration must be a `Split`.

    Examples
    --------
    >>> import numpy as np
    >>> import uqbands
    >>> X = np.random.default_rng(0).uniform(size=(30, 1))
    >>> study = uqbands.Enrichment(X, np.sin(6 * X))
    >>> points = study.proposeRuns(5)
    >>> result = study.addRuns(points, np.sin(6 * np.array(points)))
    >>> result.getInputSample().getSize()
    35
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
        self._start(result, {"distribution": distribution, "threshold": threshold, "output": output}, **kept)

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
        """Go on from a split's result, such as a loaded one. Each run keeps its role, and the band its settings.

        Parameters
        ----------
        result : BandResult
            A band that was calibrated by a `Split`.
        distribution : ot.Distribution, optional
            Where the band matters. By default, uniform over the runs' ranges.
        threshold : float, optional
            Narrow the band where the output may cross this value, not overall.
        output : int or str, optional
            The output whose band to narrow.
        drop_failed : bool
            Take added runs whose output is NaN as crashes, and do not refuse them.
        n_jobs : int, optional
            The number of workers for each fit, or -1 for all cores.
        progress : bool, optional
            Whether to show a progress bar. By default, on a terminal only.

        Returns
        -------
        Enrichment
            The study, with the runs that it had awaited or lost.
        """
        if not isinstance(result, BandResult) or not result.predictor.band.plan.calibration.holds_runs_out:
            raise ValueError("Enrichment resumes from a BandResult that was calibrated by a Split")
        study, target = cls.__new__(cls), {"distribution": distribution, "threshold": threshold, "output": output}
        study._start(result, target, drop_failed=drop_failed, n_jobs=n_jobs, progress=progress)
        return study

    def _start(self, result: BandResult, target: dict[str, Any], **fitting: Any) -> None:
        """`target` holds the arguments of `BandResult.proposeRuns`, and `fitting` the options of each refit."""
        self._target, self._drop_failed = target, fitting.get("drop_failed", False)
        self._n_jobs, self._progress = fitting.get("n_jobs"), fitting.get("progress")
        self._adopt(result, result.predictor.band.additions or Additions(_log_of(result.predictor.band)))
        check_jobs(self._n_jobs)
        if target["threshold"] is not None:
            chosen_output(target["output"], self.output_names)

    def _adopt(self, result: BandResult, additions: Additions) -> None:
        design = result.predictor.design
        self._result, self._design, self._additions, self.log = result, design, additions, additions.log
        self.input_names, self.output_names = design.input_names, design.output_names
        self.labels = [column.labels for column in design.inputs]
        self._spread = np.maximum(2 * design.x.std(axis=0), 1e-6 * spans(design.x))

    def _design_without(self, rows: Indices) -> Design:
        """Return the design to refit on: its calibration runs stay set aside, and these runs are left out."""
        reserved = self._design.reserving(self._result.predictor.band.plan.calibrating)
        return reserved.without(self.log.x[rows], self.log.y[rows])

    def _set_log(self, log: RunLog) -> None:
        """A lost job no longer teaches the band where runs crash, and a withdrawn result no longer trains it."""
        lost = np.flatnonzero(log.among(State.LOST)[: len(self.log)] & self.log.finished)
        withdrawn = lost[self.log.states[lost] == State.DONE]
        if len(first := withdrawn[np.isin(self.log.roles[withdrawn], (Purpose.FIRST, Purpose.CALIBRATION))]):
            raise ValueError(
                f"the run(s) {listed(first)} are of the first design, which the guarantee rests on: mend them in their "
                "table, and start a study from that"
            )
        covered = None if len(withdrawn) else self._additions.covered
        unfitted = np.setdiff1d(self._additions.unfitted, lost)
        additions = replace(self._additions, log=log, unfitted=unfitted, covered=covered)
        if len(fitted := np.setdiff1d(lost, self._additions.unfitted)):
            self._refit(self._design_without(fitted), additions)
        self._adopt(self._result, additions)

    def _points(self, X: Any) -> Table:
        points = self._design.matched(with_text(X, "the new inputs", len(self.input_names)))
        return replace(points, values=self._design.canonical(points.values))

    def _shown_log(self) -> RunLog:
        return replace(self.log, x=np.where(inactive_cells(self._design.inactive, self.log.x), np.nan, self.log.x))

    def getResult(self) -> BandResult:
        """Return the band fitted on all the runs so far.

        Returns
        -------
        BandResult
            The current band.
        """
        return self._result

    def isFinished(self) -> bool:
        """Tell whether no run is awaited. The study has no budget, so it can always go on.

        Returns
        -------
        bool
            True if every proposed run was added or marked as lost.
        """
        return not (self.log.outstanding.any() or len(self._additions.unfitted))

    def propose(self, count: int) -> Indices:
        seed = (self._result.predictor.band.recipe.seed + len(self.log)) % 2**32
        points = np.array(self._result.proposeRuns(count, seed=seed, **self._target))
        self._set_log(self.log.appending(points, Purpose.PROPOSED, State.AWAITED))
        return np.arange(len(self.log) - len(points), len(self.log))

    def proposeRuns(self, count: int) -> ot.Sample:
        """Return a batch of spread-out points to run next. They are awaited from then on.

        Parameters
        ----------
        count : int
            How many points to propose, up to 1,000.

        Returns
        -------
        ot.Sample of shape (count, d)
            Their inputs.
        """
        ids = self.propose(count)
        return to_sample(self.log.x[ids], self.input_names)

    def addRuns(
        self, X: Any, Y: Any, groups: Any = None, standard_errors: Any = None, *, ids: Any = None, force: bool = False
    ) -> BandResult:
        """Train on these runs too, be they proposed ones or your own. If that fails, nothing changes.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (n, d), or None
            The runs' inputs. With `ids`, they may be left out.
        Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs)
            Their outputs. A result replaces a crash at the same inputs.
        groups : sequence of length n, optional
            Their groups, as in `BandAlgorithm`.
        standard_errors : float or array of the shape of Y, optional
            Their standard errors, which are needed if the first runs had any.
        ids : sequence of int, optional
            Those of the proposed runs, with None for any of your own. By default a run is found by its inputs.
        force : bool
            Add them even if so few lie inside the band that the simulator seems to have changed.

        Returns
        -------
        BandResult
            The new band.

        Raises
        ------
        ValueError
            If the simulator seems to have changed, or an id belongs to other inputs.
        """
        self._fit_finished(force)
        count = len(self.output_names)
        outputs = as_table(Y, "the new outputs", count).matched(self.output_names, count)
        inputs, intake = self._intake(X, outputs, ids)
        self._design.check_errors_given(standard_errors, "new")
        if (taken := intake.taken).any():
            labels = label_numbers(groups, inputs)
            errors = self._design.response.errors_of(standard_errors, inputs, ~outputs.failed())[taken]
            inputs = replace(inputs, values=intake.log.x[intake.ids])
            tables = (inputs, outputs) if taken.all() else (inputs.rows(taken), outputs.rows(taken))
            beside = None if labels is None else labels[taken], errors if errors.size else None
            added = self._design.added_runs(*tables, self._drop_failed, *beside)
            self._add(added, intake.log, intake.ids[taken], force)
        warn_of(intake.remarks)
        return self._result

    def _fit_finished(self, force: bool, save: PathLike | None = None) -> None:
        if len(rows := self._additions.unfitted):
            added = self._design.added_runs(self.log.x[rows], self.log.y[rows], self._drop_failed, None, None)
            self._add(added, self.log, rows, force)
            if save is not None:
                self.save(save)

    def _add(self, added: RunTable, log: RunLog, ids: Indices, force: bool) -> None:
        batch, earlier = covered_runs(self._result.predictor, added), self._additions.covered
        earlier = batch[:0] if earlier is None else earlier
        additions = Additions(log, covered=np.vstack([earlier, batch]), forced=self._additions.forced)
        proposed = bool((log.roles[ids] != Purpose.GIVEN).all())
        change = changed_output(
            earlier, batch, lambda output: proposed and is_one_function(self._design, added, output)
        )
        if change is not None:
            if not force:
                raise ValueError(self._refusal(*change))
            additions = Additions(log, forced=additions.forced + max(change[2], len(added)))
        replaced = np.intersect1d(ids, np.flatnonzero(self.log.among(State.CRASHED)))
        design = self._design_without(replaced).with_adaptive_runs(added)
        self._refit(design, replace(additions, log=log.with_crashes(design.crash_codes.marking(log.y))))

    def _refusal(self, output: int, inside: int, count: int) -> str:
        kept = self._additions.unfitted
        withdrawal = f". If the runs {listed(kept, len(kept))} are wrong, withdraw them {how_to_withdraw()}"
        return (
            f"of the last {count} runs that lie apart from each other, only {inside} have {self.output_names[output]} "
            "inside the band, so the simulator seems to have changed, and the band was not refitted. If it has, fit a "
            f"new band on its runs, with the old ones as a coarse code ({option('uqbands.MultiFidelity')}). If not, "
            f"insist with {option('force=True')}{withdrawal if len(kept) else ''}"
        )

    def _refit(self, design: Design, additions: Additions) -> None:
        recipe, promise = self._result.predictor.band.recipe, self._result.predictor.promise
        with workers(self._n_jobs, self._progress):
            band = fitted_band(design, make_plan(design, None, promise, recipe), recipe)
        self._adopt(BandResult(replace(band, additions=additions), promise), additions)

    def run(
        self, simulator: Any, count: int, batch: int = 10, save: PathLike | None = None, *, force: bool = False
    ) -> BandResult:
        """Propose, run and add runs, starting with any that are awaited.

        If the simulator raises or you interrupt, the runs that finished are kept, and the next call goes on from them.

        Parameters
        ----------
        simulator : ot.Function, or a callable of one point
            It is called at one point at a time.
        count : int
            How many runs to make.
        batch : int
            How many to make between two fits.
        save : str or path, optional
            Write the study here after every run.
        force : bool
            As in `addRuns`.

        Returns
        -------
        BandResult
            The band fitted on all the runs.
        """
        check_count("count", count, 0)
        check_count("batch", batch)
        run_each = self._runner(simulator, save)
        if self._design.has_errors:
            raise ValueError("these runs need their standard errors: use proposeRuns and addRuns")
        self._fit_finished(force, save)
        while size := min(batch, count):
            awaited = np.flatnonzero(self.log.outstanding)[:size]
            try:
                run_each(ids := awaited if len(awaited) else self.propose(size))
            finally:
                self._fit_finished(force, save)
            count -= len(ids)
        return self._result

    def _keep(self, row: int, outputs: Array) -> None:
        log = self._intake(None, Table(outputs, None, "Y"), [row])[1].log
        self._adopt(self._result, replace(self._additions, log=log, unfitted=np.append(self._additions.unfitted, row)))

    def getUnfittedRuns(self) -> tuple[Array, Array] | None:
        """Return the runs that `run` finished but could not fit, if there are any. They are saved with the study.

        Returns
        -------
        tuple of two arrays of shapes (n, d) and (n, outputs), or None
            Their inputs and their outputs.
        """
        rows = self._additions.unfitted
        return (self.log.x[rows], self.log.y[rows]) if len(rows) else None

    def save(self, path: PathLike) -> None:
        """Write the band and the table of runs to one file. `resume` goes on from it.

        Parameters
        ----------
        path : str or path
            A file that holds added runs which this study lacks is never replaced.
        """
        predictor = self._result.predictor
        write_band(path, replace(predictor.band, additions=self._additions), predictor.promise)


def _log_of(band: Band) -> RunLog:
    """Start a study's table from a band's rows. One whose inputs are missing cannot be told from any other."""
    table = band.design.table[np.isfinite(band.design.table.x.sum(axis=1))]
    calibrates = np.isin(table.groups, band.design.runs.groups[band.plan.calibrating])
    roles = np.select([table.roles == Role.ADAPTIVE, calibrates], [Purpose.GIVEN, Purpose.CALIBRATION], Purpose.FIRST)
    return RunLog(table.x, table.y, roles, np.where(table.outcomes == Outcome.FAILED, State.CRASHED, State.DONE))


def _checked_against(result: BandResult, law: ot.Distribution, output: int | str | None) -> BandResult:
    predictor, design = result.predictor, result.predictor.design
    points = draw_inputs(design, law, LAW_POINTS, 0)
    if trials_of(Extreme(predictor, position(output or 0, design.output_names)), points).readings:
        return result
    return BandResult(replace(predictor.band, design=design.flawed("law")), predictor.promise)
