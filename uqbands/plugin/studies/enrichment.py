"""Choosing the runs well, without losing the guarantee."""

import sys
from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.band import Band
from uqbands.conformal.plans import Calibration, Split
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.categories import inactive_cells
from uqbands.data.design import Design
from uqbands.data.meshes import Mesh
from uqbands.data.options import check_choice, check_count
from uqbands.data.outputs import Response
from uqbands.data.provenance import Provenance
from uqbands.data.repeats import spans
from uqbands.data.run_log import Purpose, RunLog, State
from uqbands.data.runs import label_numbers
from uqbands.data.table import Names, Table, are_generated, chosen_output, position, with_text
from uqbands.front_end import option
from uqbands.means.choice import check_takes_gradients
from uqbands.means.gp.process import GaussianProcess
from uqbands.numerics.arrays import Array, Indices
from uqbands.numerics.parallel import check_jobs, workers
from uqbands.plugin.algorithm import BandAlgorithm
from uqbands.plugin.base.result import CalibratedBand
from uqbands.plugin.fields.algorithm import FieldBandAlgorithm
from uqbands.plugin.fields.meshes import mesh_of
from uqbands.plugin.fields.reading import further_fields, is_list_of_fields, one_field
from uqbands.plugin.fields.result import FieldBandResult
from uqbands.plugin.result import BandResult
from uqbands.plugin.samples import LAW_POINTS, to_sample
from uqbands.plugin.saving import write_progress
from uqbands.protocols import Method
from uqbands.reporting.summary import study_line
from uqbands.simulator.code import Code
from uqbands.storage.guard import PathLike
from uqbands.studies.counting import trials_of
from uqbands.studies.extreme import Extreme
from uqbands.studies.planning.fidelity import CodeChoice, choose_code, with_coarse_runs
from uqbands.studies.planning.opening import Opening
from uqbands.studies.planning.progress import Progress
from uqbands.studies.planning.proposals import MAX_PROPOSALS, Sampler, Target
from uqbands.studies.planning.schedule import MIN_GUIDING_RUNS

from .budgeting import rescheduled, scheduled, unproven
from .first_state import opening_of, recipe_of, response_of, unique_names
from .population import empty_design, knowing, sampler_of
from .responses import cells_of, expecting, outputs_shown_by
from .runners import InTurn
from .study import MAX_COUNT, Study, warn_of


def result_of(band: Band, promise: Promise) -> Any:
    return (BandResult if band.design.response.mesh is None else FieldBandResult)(band, promise)


class Enrichment(Study):
    """Choose the runs that most narrow a band, and keep its proof on random runs that no choice has seen.

    `start` begins with no run, and `resume` goes on from any band or saved study.

    Parameters
    ----------
    X : ot.Sample, array or DataFrame of shape (n, d)
        The inputs of the first runs, drawn at random.
    Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs), or fields
        Their outputs. Fields are an `ot.ProcessSample`, or come with ``mesh=``.
    distribution : ot.Distribution or Laws, or a table of shape (candidates, d), optional
        Where the band matters. By default, uniform over the runs' ranges. Runs that plainly do not follow it give no
        guarantee, unless they follow a `design_distribution` given beside it, or there is a `budget`.
    threshold : float, optional
        Narrow the band where the output may cross this value, not overall. The default calibration is then a split,
        which gives a failure probability its rigorous bound.
    output : int or str, optional
        The output whose band to narrow. It is needed with a threshold, if there are several.
    budget : int, optional
        The most runs in all, these included.
    width : float or sequence of float, optional
        With a budget, stop choosing at this typical width: one for all outputs, or one for each.
    proof : bool
        False lets every run guide the choice and calibrate. The band then says that nothing is proven.
    **options
        Those of `BandAlgorithm` or `FieldBandAlgorithm`.

    References
    ----------
    Sacks, Welch, Mitchell and Wynn (1989), Design and analysis of computer experiments, Statistical Science 4.

    Examples
    --------
    >>> import openturns as ot
    >>> import uqbands
    >>> study = uqbands.Enrichment.start(ot.Uniform(0.0, 1.0), budget=24)
    >>> result = study.run(ot.SymbolicFunction(["x"], ["sin(6 * x)"]))
    >>> result.getInputSample().getSize(), result.getGuarantee().lost
    (24, False)
    """

    _progress: Progress
    _sampler: Sampler | None = None
    _target = Target()
    _drop_failed = False
    _workers: tuple[int | None, bool | None] = None, None

    def __init__(
        self,
        X: Any,
        Y: Any,
        distribution: Any = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        budget: int | None = None,
        width: Any = None,
        proof: bool = True,
        **options: Any,
    ) -> None:
        if "train_only" in options:
            raise ValueError("Enrichment sets calibration runs aside itself: it takes no train_only=")
        if threshold is not None and proof:
            options["calibration"] = options.get("calibration") or Split()
        law = None  # a weighted band checks its own design_distribution
        if not options.get("service_distribution"):
            drawn = options.pop("design_distribution", None)
            law = distribution if drawn is None else drawn
        is_field = isinstance(Y, ot.ProcessSample) or "mesh" in options or is_list_of_fields(Y)
        algorithm = (FieldBandAlgorithm if is_field else BandAlgorithm)(X, Y, **options)
        algorithm.run()
        result = algorithm.getResult() if law is None else _checked_against(algorithm.getResult(), law, output)
        kept = {name: options[name] for name in ("drop_failed", "n_jobs", "progress") if name in options}
        aims = {"threshold": threshold, "output": output, "budget": budget, "width": width, "proof": proof}
        vars(self).update(vars(self.resume(result, distribution, **aims, **kept)))

    @classmethod
    def of(cls, progress: Progress) -> Self:
        study, schedule = cls.__new__(cls), progress.schedule
        if schedule is not None:
            study._target, study._drop_failed = Target(schedule.threshold, schedule.output), schedule.drop_failed
        study._adopt(progress)
        return study

    @classmethod
    def start(
        cls,
        distribution: Any,
        budget: int = 80,
        seed: int = 0,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        width: Any = None,
        proof: bool = True,
        outputs: Any = None,
        mesh: Any = None,
        categorical: Any = None,
        level: float = 0.9,
        side: str = "both",
        confidence: float | None = None,
        simultaneous: bool | None = None,
        by: int | str | None = None,
        method: Method | None = None,
        mean: GaussianProcess | None = None,
        calibration: Calibration | None = None,
        limits: Any = None,
        failed: Any = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Begin with no run: a space-filling design, then chosen batches, then random runs that carry the proof.

        Parameters
        ----------
        distribution : ot.Distribution or Laws, or ot.Sample, array or DataFrame of shape (candidates, d)
            The inputs' law, which may be dependent or discrete, or a list of candidates that is a sample of it.
        budget : int
            The most runs to make, up to 5,000. A crash counts, and a lost job does not.
        seed : int
            Fixes every random choice.
        threshold : float, optional
            Narrow the band where the output may cross this value, not overall.
        output : int or str, optional
            The one of `outputs` whose band to narrow. It is needed with a threshold, if there are several.
        width : float or sequence of float, optional
            Stop choosing at this typical width: one for all outputs, or one for each of `outputs`.
        proof : bool
            False chooses every run. The band then says that nothing is proven, and it is not always narrower.
        outputs : sequence of str, optional
            The names of the outputs, or of a field's components. By default, the first results give them.
        mesh : ot.Mesh or array of shape (nodes,), optional
            That of a field, unless the results bring their own.
        categorical : sequence of str or int, or dict, optional
            The inputs whose numbers are categories. A dict gives each the labels of its codes 0, 1 and so on.
        level, side, confidence, simultaneous, by : optional
            What the band promises, as in `BandAlgorithm`. A field's band is simultaneous by default.
        method, mean, calibration : optional
            How it is fitted, as in `BandAlgorithm`. The mean must be a `GaussianProcess`.
        limits, failed : optional
            The outputs' physical limits, and the values that mark a crash, as in `BandAlgorithm`. NaN always does.
        n_jobs : int, optional
            The number of worker processes for each fit, or -1 for all cores. By default, threads share the work.
        progress : bool, optional
            Whether to show a progress bar. By default, on a terminal only.

        Returns
        -------
        Enrichment
            A study that has no run yet.
        """
        check_count("seed", seed, 0, 2**32 - 1)
        check_choice("proof", proof, (False, True))
        check_jobs(n_jobs)
        if outputs is None and (output is not None or isinstance(limits, dict) or np.size(width) > 1):
            raise ValueError("to say something of one output before any result, first name them all in outputs=")
        design, response = empty_design(distribution, categorical), response_of(outputs, limits, mesh)
        opening = opening_of(design, response, failed, recipe_of(method, mean, calibration, level, seed, mesh))
        stratifying = None if by is None else position(by, design.input_names, "input")
        is_joint = mesh is not None if simultaneous is None else simultaneous
        first = Progress(opening, Promise(level, side, confidence, is_joint, by=stratifying))
        first.promise.check_by(design)
        target = Target(threshold, None if output is None else position(output, response.names))
        first = knowing(first, distribution)
        study = cls.of(scheduled(first, distribution, budget, width, proof, target, calibration=calibration))
        study._workers = n_jobs, progress
        return study

    @classmethod
    def resume(
        cls,
        result: Any,
        distribution: Any = None,
        *,
        threshold: float | None = None,
        output: int | str | None = None,
        budget: int | None = None,
        width: Any = None,
        proof: bool = True,
        drop_failed: bool = False,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> Self:
        """Go on from any band, or from a study. Each run keeps its role, and the band its settings.

        Under CV+, some of the random runs are hidden from every choice, and they carry the proof. Every run trains.

        Parameters
        ----------
        result : BandResult, FieldBandResult or Enrichment
            What to go on from, such as a loaded file. A study keeps whatever is not given again.
        distribution : ot.Distribution or Laws, or a table of shape (candidates, d), optional
            Where the band matters. By default, uniform over the runs' ranges.
        threshold : float, optional
            Narrow the band where the output may cross this value, not overall.
        output : int or str, optional
            The output whose band to narrow.
        budget : int, optional
            The most runs in all. If the runs so far cannot carry the proof, as on a grid, the last are drawn at random.
        width : float or sequence of float, optional
            With a budget, stop choosing at this typical width: one for all outputs, or one for each.
        proof : bool
            False gives the proof up, and lets every run guide the choice.
        drop_failed : bool
            Take added runs whose output is NaN as crashes, and do not refuse them.
        n_jobs : int, optional
            The number of worker processes for each fit, or -1 for all cores. By default, threads share the work.
        progress : bool, optional
            Whether to show a progress bar. By default, on a terminal only.

        Returns
        -------
        Enrichment
            The study, with the runs that it had awaited or lost.
        """
        check_jobs(n_jobs)
        check_choice("proof", proof, (False, True))
        if isinstance(result, CalibratedBand):
            study = cls.of(Progress.of(result.predictor.band, result.predictor.promise))
        elif isinstance(result, Enrichment):
            vars(study := cls.__new__(cls)).update(vars(result))
        else:
            raise ValueError(
                f"Enrichment resumes from a band or from another Enrichment; got a {type(result).__name__}"
            )
        state, names = knowing(study._progress, distribution), study._progress.design.output_names
        threshold = study._target.threshold if threshold is None else threshold
        output = study._target.output if output is None else output
        is_one = output is not None or threshold is not None
        study._target = Target(threshold, chosen_output(output, names) if is_one else None)
        study._sampler = study._sampler if distribution is None else sampler_of(state.design, distribution)
        study._drop_failed, study._workers = drop_failed or study._drop_failed, (n_jobs, progress)
        with workers(n_jobs, progress):
            if state.schedule is not None:
                state = rescheduled(state, distribution, budget, width, proof, study._target, study._drop_failed)
            elif budget is not None:
                state = scheduled(state, distribution, budget, width, proof, study._target, drop_failed=drop_failed)
            elif width is not None:
                raise ValueError("a study that stops at a width also needs a budget, in case that is out of reach")
            elif not proof and state.design.pattern.flaw != "waived":
                state = unproven(state, "waived")
        study._adopt(state)
        return study

    def _adopt(self, progress: Progress) -> None:
        design, previous = progress.fit.design, getattr(self, "_progress", None)
        if previous is None or previous.fit.design is not design or previous.additions is not progress.additions:
            self._result = None
        self._progress, self.log, self.provenance = progress, progress.log, design.provenance
        self.columns, self.output_names = design.inputs, design.response.cell_names
        x = design.x if progress.schedule is None else progress.schedule.candidates
        self._spread = np.maximum(2 * x.std(axis=0), 1e-6 * spans(x))

    def __repr__(self) -> str:
        return f"{self.status()}\n{self.getResult()}" if self.has_band else self.status()

    def status(self) -> str:
        return study_line(self._progress)

    @property
    def has_band(self) -> bool:
        return isinstance(self._progress.fit, Band)

    @property
    def design(self) -> Design:
        return self._progress.fit.design

    def _set_log(self, log: RunLog) -> None:
        with workers(*self._workers):
            self._adopt(self._progress.with_log(log))

    def _set_provenance(self, provenance: Provenance) -> None:
        self._adopt(self._progress.describing(replace(self.design, provenance=provenance)))

    def _runs_to_come(self) -> int:
        return MAX_COUNT if self._progress.schedule is None else self._progress.schedule.room(self.log)

    def prepare_for(self, code: Code, force: bool) -> tuple[Code, Array | None]:
        code, mesh = (
            code.giving(None if are_generated(self.response.names) else self.response.names),
            self.response.mesh,
        )
        self.expect_outputs_of(code, None)
        if code.has_curves != (mesh is not None) and (mesh is not None or self.log.finished.any()):
            theirs, ours = ("curves", "single values")[:: 1 if code.has_curves else -1]
            raise ValueError(f"{code.path} gives {theirs}, but the study's outputs are {ours}")
        self.note_simulators((code.identity,), force)
        self._drop_failed = True  # the runner says which runs failed, and why
        return code, None if mesh is None else mesh.vertices.ravel()

    def expect_outputs_of(self, code: Code, times: Array | None) -> None:
        self.expect(tuple(code.outputs), None if times is None else mesh_of(times))
        units = code.units_among(self.design.units, len(self.response.names))
        self._adopt(self._progress.describing(replace(self.design, units=units)))

    def _points(self, X: Any) -> Table:
        design = self._progress.fit.design
        points = design.matched(with_text(X, "the new inputs", len(self.input_names)))
        return replace(points, values=design.canonical(points.values))

    def _shown_log(self) -> RunLog:
        inactive = inactive_cells(self._progress.fit.design.inactive, self.log.x)
        return replace(self.log, x=np.where(inactive, np.nan, self.log.x))

    @property
    def response(self) -> Response:
        return self._progress.fit.design.response

    @property
    def knows_its_outputs(self) -> bool:
        return not (isinstance(self._progress.fit, Opening) and self._progress.fit.is_blank)

    def expect(self, names: Names, mesh: Mesh | None) -> None:
        self._adopt(expecting(self._progress, names, mesh))

    def cells_of(self, answer: Any) -> Array:
        if (mesh := self.response.mesh) is not None and not mesh.is_plain:
            return one_field(answer, self.response)
        values = np.ravel(answer.getValues() if isinstance(answer, ot.Field) else answer).astype(float)
        count = max(len(values) // self.response.nodes, 1)
        if count != len(self.response.names):
            self.expect(tuple(f"Y{place}" for place in range(count)), None)
        return values

    def getResult(self) -> Any:
        """Return the band fitted on all the runs so far.

        Returns
        -------
        BandResult or FieldBandResult
            The current band. Its guarantee says if its proof awaits the last runs.

        Raises
        ------
        ValueError
            If the runs so far are too few for any band.
        """
        if (predictor := self._progress.predictor) is None:
            raise ValueError(f"there is no band yet. {study_line(self._progress)}")
        if self._result is None:
            self._result = result_of(predictor.band, predictor.promise)
        return self._result

    def isFinished(self) -> bool:
        """Tell whether no run is awaited, and none is left to propose. A study with no budget can always go on.

        Returns
        -------
        bool
            True if the study has ended.
        """
        return self._progress.is_finished

    def propose(self, count: int | None) -> Indices:
        if count is not None:
            check_count("count", count, 1, MAX_PROPOSALS)
        if self._target.threshold is not None:
            chosen_output(self._target.output, self.response.names)
        progress, ids = self._progress.proposing(count, self._sampler, self._target)
        self._adopt(progress)
        return ids if len(ids) else np.flatnonzero(self.log.outstanding)[:count]

    def proposeRuns(self, count: int | None = None) -> ot.Sample:
        """Return a batch of points to run next, which allows for the runs still awaited. They are awaited from then on.

        Parameters
        ----------
        count : int, optional
            How many, up to 1,000. By default, the study's next batch, or 10 if it has no budget.

        Returns
        -------
        ot.Sample of shape (points, d)
            Their inputs. A batch ends with its stage. If no new run can be proposed, those awaited come again.
        """
        ids = self.propose(count)
        return to_sample(self.log.x[ids], self.input_names)

    def addRuns(
        self,
        X: Any,
        Y: Any,
        groups: Any = None,
        standard_errors: Any = None,
        *,
        ids: Any = None,
        gradients: Any = None,
        force: bool = False,
    ) -> Any:
        """Train on these runs too, be they proposed ones or your own. If that fails, nothing changes.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (n, d), or None
            The runs' inputs. With `ids`, they may be left out.
        Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs), or fields
            Their outputs. A result replaces a crash at the same inputs.
        groups : sequence of length n, optional
            Their groups, as in `BandAlgorithm`.
        standard_errors : float or array of the shape of Y, optional
            Their standard errors, which are needed if the first runs had any.
        ids : sequence of int, optional
            Those of the proposed runs, with None for any of your own. By default a run is found by its inputs.
        gradients : array_like of shape (n, d) or (n, d, outputs), optional
            Their derivatives, as in `BandAlgorithm`.
        force : bool
            Add them even if the simulator seems to have changed, or their inputs lie ten ranges from the study's.

        Returns
        -------
        BandResult, FieldBandResult or None
            The new band, or None while the runs are too few for one.

        Raises
        ------
        ValueError
            If the simulator seems to have changed, an input is that far, or an id belongs to other inputs.
        """
        self._fit_finished(force)
        if not self.knows_its_outputs:
            self.expect(*outputs_shown_by(Y, self.response))
        outputs = cells_of(Y, self.response)
        inputs, intake = self._intake(X, outputs, ids, gradients)
        progress = self._progress
        if isinstance(progress.fit, Opening) and not self.log.finished.any():
            progress = replace(progress, fit=progress.fit.expecting(self.response, standard_errors is not None))
        progress.design.check_errors_given(standard_errors, "new")
        if intake.completed:
            with workers(*self._workers):
                progress = progress.with_late_gradients(intake.log, refit=not intake.taken.any())
        if (taken := intake.taken).any():
            labels = label_numbers(groups, inputs)
            errors = self.response.errors_of(standard_errors, inputs, ~outputs.failed())[taken]
            errors = errors if self.response.mesh is None or not errors.size else self.response.shaped(errors)
            inputs = replace(inputs, values=intake.log.x[intake.ids])
            tables = (inputs, outputs) if taken.all() else (inputs.rows(taken), outputs.rows(taken))
            beside = None if labels is None else labels[taken], errors if errors.size else None
            added = progress.design.added_runs(*tables, self._drop_failed, *beside)
            with workers(*self._workers):
                progress = progress.adding(added, intake.log, intake.ids[taken], force)
        if taken.any() or intake.completed:
            self._adopt(progress)
        warn_of(intake.remarks)
        return self._progress.predictor and self.getResult()

    def _gradients_of(self, given: Any, runs: Table) -> Array:
        found, recipe = super()._gradients_of(given, runs), self._progress.fit.recipe
        if np.isfinite(found).any():
            check_takes_gradients(recipe.method, recipe.means[0], len(self.design.x) + len(runs))
        return found

    def _fit_finished(self, force: bool, save: PathLike | None = None) -> None:
        if len(rows := self._progress.additions.unfitted):
            added = self._progress.design.added_runs(self.log.x[rows], self.log.y[rows], self._drop_failed, None, None)
            with workers(*self._workers):
                self._adopt(self._progress.adding(added, self.log, rows, force))
            if save is not None:
                self.save(save)

    def run(
        self,
        simulator: Any,
        count: int | None = None,
        batch: int | None = None,
        save: PathLike | None = None,
        *,
        force: bool = False,
    ) -> Any:
        """Propose, run and add runs, starting with any that are awaited.

        If the simulator raises or you interrupt, the runs that finished are kept, and the next call goes on from them.

        Parameters
        ----------
        simulator : ExternalCode, ot.Function, or a callable of one point
            A function is called at one point at a time. An external code's workers each get a point as they come free.
        count : int, optional
            The most runs to make. By default, the rest of the budget.
        batch : int, optional
            How many to make between two fits. By default, as in `proposeRuns`.
        save : str or path, optional
            Write the study here after every run.
        force : bool
            As in `addRuns`. It also accepts an external code whose files have changed since the earlier runs.

        Returns
        -------
        BandResult, FieldBandResult or None
            The band fitted on all the runs, or None while they are too few for one.
        """
        if count is None and self._progress.schedule is None:
            raise ValueError(
                f"this study has no budget: say how many runs to make in {option('count=')}, or give "
                f"{option('uqbands.Enrichment.resume')} a {option('budget=')}"
            )
        check_count("batch", 1 if batch is None else batch, 1, MAX_PROPOSALS)
        if hasattr(simulator, "getOutputDescription"):
            names = unique_names(simulator.getOutputDescription(), "the simulator")
            self.expect(names, mesh_of(simulator.getOutputMesh()) if hasattr(simulator, "getOutputMesh") else None)
        if self._progress.design.has_errors:
            raise ValueError("these runs need their standard errors: use proposeRuns and addRuns")

        def choose(most: int) -> Indices:
            if not runner.under_way or self._progress.stage()[0] != Purpose.CHECK:  # no fit guides the last runs
                self._fit_finished(force)
            if (
                len(self.log) > known
                and not self.log.among(State.DONE).any()
                and self.log.finished.sum() >= MIN_GUIDING_RUNS
            ):
                raise ValueError(
                    f"all {self.log.finished.sum()} runs so far gave NaN, None or a crash's code: check the simulator. "
                    "They are kept, and another call goes on"
                )
            size = min(batch or max(self._progress.stage()[2], runner.idle()), most, MAX_PROPOSALS)
            return self.propose(size) if size else np.empty(0, np.intp)

        known = len(self.log)
        with self._runner(simulator, force) as runner:
            try:
                self._drive(runner, save, count, choose)
            finally:
                if isinstance(runner, InTurn) or sys.exception() is None:  # runs under way must not wait for a fit
                    self._fit_finished(force, save)
        return self._progress.predictor and self.getResult()

    def _keep(self, row: int, outputs: Array, gradients: Any) -> None:
        log = self._intake(None, Table(outputs, None, "Y"), [row], gradients)[1].log
        self._adopt(self._progress.noting(log=log, unfitted=np.append(self._progress.additions.unfitted, row)))

    def getUnfittedRuns(self) -> tuple[Array, Array] | None:
        """Return the runs that `run` finished but could not fit, if there are any. They are saved with the study.

        Returns
        -------
        tuple of two arrays of shapes (n, d) and (n, outputs), or None
            Their inputs and their outputs.
        """
        rows = self._progress.additions.unfitted
        return (self.log.x[rows], self.log.y[rows]) if len(rows) else None

    def chooseCode(self, fine_cost: float, coarse_cost: float, count: int = 10) -> CodeChoice:
        """Say whether the fine code or the coarse one narrows the band more, for the same cost.

        Parameters
        ----------
        fine_cost, coarse_cost : float
            The cost of one run of each, in the same unit.
        count : int
            How many coarse runs to propose, if that code is the one to run.

        Returns
        -------
        CodeChoice
            It prints as plain sentences.
        """
        check_count("count", count, 1, MAX_PROPOSALS)
        self.getResult()
        with workers(*self._workers):
            return choose_code(self._progress, (fine_cost, coarse_cost), count, self._sampler, self._target)

    def setCoarseRuns(self, X: Any, Y: Any) -> Any:
        """Fit again, on a new table of the coarse code's runs.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (n, d)
            The inputs of all its runs, the earlier ones included.
        Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs), or fields
            Their outputs.

        Returns
        -------
        BandResult or FieldBandResult
            The new band.
        """
        self.getResult()
        if self.response.mesh is not None:
            Y = further_fields(X, Y, self.response, "coarse")
        with workers(*self._workers):
            self._adopt(with_coarse_runs(self._progress, X, Y, self._drop_failed))
        return self.getResult()

    def save(self, path: PathLike) -> None:
        """Write the study to one file. `uqbands.load` gives it back or, if it has no budget, its band, for `resume`.

        Parameters
        ----------
        path : str or path
            A file that holds added runs which this study lacks is never replaced.
        """
        write_progress(path, self._progress)


def _checked_against(result: Any, law: Any, output: int | str | None) -> Any:
    predictor, design = result.predictor, result.predictor.design
    points = sampler_of(design, law)(LAW_POINTS, 0)
    if trials_of(Extreme(predictor, position(output or 0, design.output_names)), points).readings:
        return result
    return result_of(replace(predictor.band, design=design.flawed("law")), predictor.promise)
