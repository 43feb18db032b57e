"""The probability of a rare failure, from few runs and with a confidence interval."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.data.options import check_choice, check_count
from uqbands.data.outputs import LARGEST_VALUE, failing_sign
from uqbands.data.run_log import Purpose, RunLog, State, how_to_withdraw, names_of
from uqbands.data.table import Names, Table, are_generated, as_table, listed, place_of
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.samples import to_sample
from uqbands.plugin.saving import write_campaign
from uqbands.reporting import reliability as drawing
from uqbands.reporting.record import About
from uqbands.storage.guard import PathLike
from uqbands.studies.rare.assessment import Assessment, Statement, event_of
from uqbands.studies.rare.campaign import Campaign
from uqbands.studies.rare.model import LimitStates

from .laws import law_of, names_in
from .study import Study, warn_of

MAX_RUNS, MAX_INPUTS, MAX_LIMIT_STATES = 2000, 100, 50


def _limit_states_of(threshold: Any, fails: Any, crashes: str) -> tuple[LimitStates, Names]:
    """Also return the outputs' names, which are the keys of either dict."""
    is_named = isinstance(threshold, Mapping)
    thresholds = list(threshold.values() if is_named else np.atleast_1d(np.array(threshold, object)))
    check_count("the number of thresholds", count := len(thresholds), 1, MAX_LIMIT_STATES)
    names = tuple(map(str, threshold)) if is_named else tuple(f"Y{place}" for place in range(count))
    if isinstance(fails, Mapping):
        if not is_named and count > 1:
            raise ValueError("with fails as a dict, give threshold as a dict too: a list does not name its outputs")
        names = names if is_named else tuple(map(str, fails))
        by_place = {place_of(str(name), names): side for name, side in fails.items()}
        if len(fails) != count or set(by_place) != set(range(count)):
            raise ValueError(f"as a dict, fails needs the keys of the thresholds, {listed(names)}; got {listed(fails)}")
        fails = [by_place[place] for place in range(count)]
    if len(sides := list(fails) if np.ndim(fails) else [fails] * count) != count:
        raise ValueError(f"fails must be 'above' or 'below', or one of these for each of the {count} thresholds")
    signs = np.array(list(map(failing_sign, thresholds, sides, strict=True)), float)
    check_choice("crashes", crashes, ("fail", "safe"))
    return LimitStates(np.array(thresholds, float), signs, crashes == "fail"), names


class ReliabilityStudy(Study):
    """Estimate a small failure probability by active learning, and check it on runs drawn at random.

    The study makes an initial design that reaches the tails, then batches near the limit state and far from all runs.
    Once the estimate has converged, all its runs explore. With four fifths of the budget spent, it freezes its model,
    and draws the check runs where that model predicts failure or cannot rule it out.

    Parameters
    ----------
    distribution : ot.Distribution
        The inputs' distribution: continuous, and dependent or not.
    threshold : float, or a sequence or a dict of floats
        One for each output, in series: a run fails if any output passes its threshold. A dict's keys name the outputs.
    fails : {"above", "below"}, or a sequence or a dict of these
        On which side of each threshold a run fails.
    budget : int
        How many runs the study asks for: from twice the number of inputs plus 25, to 2,000.
    seed : int
        The seed of every random choice.
    crashes : {"fail", "safe"}
        What a run counts as if an output is NaN or infinite.
    failed : float or sequence of float, optional
        Further outputs that mark a crashed run, as in `BandAlgorithm`.

    References
    ----------
    Au and Beck (2001), Estimation of small failure probabilities in high dimensions by subset simulation.

    Echard, Gayton and Lemaire (2011), AK-MCS: an active learning reliability method combining Kriging and Monte Carlo
    simulation.

    Examples
    --------
    >>> import openturns as ot
    >>> import uqbands
    >>> study = uqbands.ReliabilityStudy(ot.Normal(1), threshold=3.0, budget=27)
    >>> study.run(lambda point: point[0])
    >>> round(study.getResult().estimate, 3)  # the truth is 0.00135
    0.001
    """

    def __init__(
        self,
        distribution: ot.Distribution,
        threshold: Any,
        fails: Any = "above",
        budget: int = 150,
        seed: int = 0,
        *,
        crashes: str = "fail",
        failed: Any = None,
    ) -> None:
        names, (limit_states, outputs) = names_in(distribution), _limit_states_of(threshold, fails, crashes)
        check_count("the number of inputs", len(names), 1, MAX_INPUTS)
        check_count(f"with {len(names)} input(s), budget", budget, 2 * len(names) + 25, MAX_RUNS)
        check_count("seed", seed, 0, 2**32 - 1)
        if (law := law_of(distribution, names)) is None or law.discrete:
            raise ValueError("a reliability study needs continuous inputs: make one for each value of a discrete input")
        self._adopt(Campaign.start(law, limit_states, outputs, budget, seed, failed))

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        (study := cls.__new__(cls))._adopt(campaign)
        return study

    def _adopt(self, campaign: Campaign) -> None:
        self.campaign, self.log, self.labels = campaign, campaign.log, [None] * campaign.law.dimension
        self.input_names, self.output_names = campaign.law.names, campaign.output_names
        self._spread = np.ptp(campaign.law.marginal_quantiles(-1, 1), axis=1)

    def status(self) -> str:
        stage = "finished" if self.isFinished() else "searching" if self.campaign.domain is None else "checking"
        return (
            f"ReliabilityStudy of P({event_of(self.campaign)}), {stage}: {self.log.finished.sum()} runs done and "
            f"{self.log.among(State.AWAITED).sum()} awaited, of a budget of {self.campaign.budget}."
        )

    def _set_log(self, log: RunLog) -> None:
        self._adopt(self.campaign.with_log(log))

    def _shown_log(self) -> RunLog:
        """Only a frozen model can tell that a lone NaN was a lost job."""
        is_known = self.campaign.domain is not None and self.log.among(State.CRASHED).any()
        return self.log.marking(Assessment(self._concluded()).lost, State.LOST) if is_known else self.log

    def _points(self, X: Any) -> Table:
        return as_table(X, "X", len(self.input_names)).matched(self.input_names, len(self.input_names))

    def isFinished(self) -> bool:
        """Tell whether the study has ended.

        Returns
        -------
        bool
            True once the check runs have been drawn, and none is still awaited.
        """
        return self.campaign.is_finished

    def propose(self, count: int | None) -> Indices:
        if count is not None:
            check_count("count", count)
        campaign, rows = self.campaign.proposing(count)
        self._adopt(campaign)
        return rows

    def proposeRuns(self, count: int | None = None) -> ot.Sample:
        """Return points to run next.

        When the study cannot go on without the runs that are still awaited, it returns those again.

        Parameters
        ----------
        count : int, optional
            The most to return. By default a whole stage, or a fifteenth of the budget.

        Returns
        -------
        ot.Sample of shape (n, d)
            Their inputs. The sample is empty once the study has finished.
        """
        ids = self.propose(count)
        return to_sample(self.log.x[ids], self.input_names)

    def addRuns(self, X: Any, Y: Any, ids: Any = None) -> None:
        """Add some or all of the runs proposed, in any order. If that fails, nothing changes.

        Until the model is frozen you may add runs of your own too. One that was added before is named in a warning.

        Parameters
        ----------
        X : ot.Sample, array or DataFrame of shape (n, d), or None
            The runs' inputs. With `ids`, they may be left out.
        Y : ot.Sample, array or DataFrame of shape (n,) or (n, outputs)
            Their outputs. NaN marks a crash, which a later result replaces.
        ids : sequence of int, optional
            Those of the proposed runs, with None for any of your own. By default a run is found by its inputs.
        """
        outputs = as_table(Y, "Y", len(self.output_names)).matched(self.output_names, len(self.output_names))
        outputs = replace(outputs, values=np.where(np.abs(outputs.values) <= LARGEST_VALUE, outputs.values, np.nan))
        refusal = "the model is frozen, and none of its check runs is in {rows}" if self.campaign.domain else None
        inputs, intake = self._intake(X, outputs, ids, refusal)
        if intake.taken.any():
            self._set_log(intake.log)
        low, high = self.campaign.law.quantiles[:, [0, -1]].T
        foreign = ((inputs.values < low - self._spread) | (inputs.values > high + self._spread)).any(axis=1)
        if foreign.any():
            intake.remarks.append(
                f"The inputs in {inputs.name_rows(foreign)} lie far outside their law. If their units or their order "
                f"are wrong, withdraw those runs {how_to_withdraw()}."
            )
        self._name_outputs(outputs.names or ())
        warn_of(intake.remarks)

    def _name_outputs(self, names: Names) -> None:
        """Take the user's names in place of generated ones."""
        if are_generated(self.output_names) and not are_generated(names) and len(set(names)) == len(names):
            self._adopt(replace(self.campaign, output_names=names))

    def run(self, simulator: Any, save: PathLike | None = None) -> None:
        """Run the study to its end. If the simulator raises or you interrupt, the runs so far are kept: call it again.

        Parameters
        ----------
        simulator : ot.Function, or a callable of one point
            It is called at one point at a time.
        save : str or path, optional
            Write the study here after every run.
        """
        run_each = self._runner(simulator, save)
        self._name_outputs(tuple(getattr(simulator, "getOutputDescription", tuple)()))
        while not self.isFinished():
            awaited = np.flatnonzero(self.log.among(State.AWAITED))
            run_each(awaited if len(awaited) else self.propose(None))

    def _keep(self, row: int, outputs: Array) -> None:
        self.addRuns(None, outputs, [row])

    def _concluded(self) -> Campaign:
        concluded = self.campaign if self.campaign.findings is not None else self.campaign.concluded()
        if concluded.is_finished:
            self._adopt(concluded)
        return concluded

    def getResult(self) -> ReliabilityResult:
        """Return the answer. Before the study has finished it is provisional, and says so.

        Returns
        -------
        ReliabilityResult
            The failure probability, its confidence interval, and the reasons to doubt it.
        """
        return ReliabilityResult(self._concluded())

    def save(self, path: PathLike) -> None:
        """Write the study to one file, without pickle. `uqbands.load` resumes it.

        Parameters
        ----------
        path : str or path
            A file that holds finished runs which this study lacks is never replaced.
        """
        write_campaign(path, self._concluded() if self.isFinished() else self.campaign)


class ReliabilityResult:
    """What a reliability study found. It prints as plain sentences, which say what is proven and what is not.

    Attributes
    ----------
    estimate : float
        The failure probability, from a model of all the runs or, if the check runs contradict that model, from them.
    bracket : tuple of two floats
        A 95% confidence interval, sampling error included, for the probability of the failures inside the enlarged
        failure domain. Before any check run is drawn, it is only the model's own range.
    limit_state : tuple of a float and a pair of floats
        The estimate and the bracket for the runs that pass a threshold.
    crashes : tuple of a float and a pair of floats, or None
        The same for the runs that crash. It is None if none did, or if they count as safe and lie in a region, whose
        probability the study then does not estimate.
    doubts : list of str
        Reasons to distrust the bracket. The printed result opens with them.
    checked : bool
        Whether the check runs are in, and some gave a result.
    runs : int
        How many runs have finished, crashes included.
    design_points : ot.Sample of shape (regions, d)
        The most probable point of each failure region, starting with the most probable.
    importance : ot.PointWithDescription of size d
        Each input's importance factor. They add up to 1, and for a linear limit state they are FORM's.
    """

    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._statement = campaign, (statement := Statement(campaign))
        self.estimate, self.bracket = statement.estimate, statement.bracket
        self.limit_state, self.crashes = statement.limit_state, statement.crashes
        self.doubts, self.checked = list(statement.cautions()), statement.is_checked
        self.runs = int(campaign.log.finished.sum())
        self.design_points = to_sample(campaign.law.physical(statement.findings.design_points), campaign.law.names)
        self.importance = ot.PointWithDescription(ot.Point(statement.findings.importance))
        self.importance.setDescription(campaign.law.names)

    def __repr__(self) -> str:
        return "\n".join([*self.doubts, self._statement.headline(), *self._statement.explanations()])

    def getInputSample(self) -> ot.Sample:
        """Return the inputs of the runs so far.

        Returns
        -------
        ot.Sample of shape (runs, d)
            One row for each finished run, in the order of their ids.
        """
        return to_sample(self._campaign.log.x[self._campaign.log.finished], self._campaign.law.names)

    def getOutputSample(self) -> ot.Sample:
        """Return the outputs of the runs so far.

        Returns
        -------
        ot.Sample of shape (runs, outputs)
            One row for each finished run, with NaN for a crash.
        """
        return to_sample(self._campaign.log.results[self._campaign.log.finished], self._campaign.output_names)

    def getRoles(self) -> list[str]:
        """Return why each run was made.

        Returns
        -------
        list of str
            For each finished run: "first" (the initial design), "near" (the limit state), "exploring", "probe" (beside
            a crash), "check" or "given" (by you).
        """
        return names_of(Purpose, self._campaign.log.roles[self._campaign.log.finished])

    def drawConvergence(self) -> ot.Graph:
        """Draw the failure probability against the number of runs.

        Returns
        -------
        ot.Graph
            The model's estimate and range at each fit, and the confidence interval at the end.
        """
        return drawing.convergence(self._statement)

    def drawImportance(self) -> ot.Graph:
        """Draw the inputs' importance factors.

        Returns
        -------
        ot.Graph
            A bar for each input.
        """
        return drawing.importance(self._statement)

    def getFigures(self) -> dict[str, Any]:
        """Return all that the report says.

        Returns
        -------
        dict
            Plain data that `json` can write. Its ``"zone"`` is the enlarged failure domain.
        """
        return drawing.record(self._statement)

    def writeReport(
        self,
        path: PathLike,
        title: str | None = None,
        *,
        study: str | None = None,
        data: Any = None,
        simulator: str | None = None,
    ) -> None:
        """Write one self-contained HTML page.

        Parameters
        ----------
        path : str or path
            The file to write. One that may hold runs is never replaced.
        title : str, optional
            The page's heading. By default it names the failure.
        study : str, optional
            The study's name, for the page's header.
        data : str, optional
            Where the runs come from.
        simulator : str, optional
            The simulator's name and version.
        """
        from uqbands.reporting.report import write_reliability_report

        write_reliability_report(path, self._statement, About(title, study, data, simulator))
