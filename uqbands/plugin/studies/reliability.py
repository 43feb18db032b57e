"""The probability of a rare failure, from few runs and with a checked bracket."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.data.options import check_choice, check_count, check_finite
from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.table import are_generated, as_table, check_same_order
from uqbands.numerics.arrays import Array
from uqbands.plugin.samples import to_sample
from uqbands.plugin.saving import write_campaign
from uqbands.storage.atomic import PathLike
from uqbands.studies.rare.campaign import Campaign, Progress, fewest_runs
from uqbands.studies.rare.law import MixedLaw
from uqbands.studies.rare.statement import event_of
from uqbands.studies.rare.states import Limits

from .laws import law_of, names_in
from .reliability_result import ReliabilityResult
from .running import check_save, check_simulator, run_batch

MOST_RUNS, MOST_INPUTS, MOST_STATES = 2000, 100, 50


def _limits_of(threshold: Any, fails: Any, crashes: str) -> Limits:
    thresholds = list(threshold.values() if isinstance(threshold, dict) else np.atleast_1d(np.array(threshold, object)))
    check_count("the number of thresholds", len(thresholds), 1, MOST_STATES)
    sides = list(fails) if isinstance(fails, list | tuple) else [fails] * len(thresholds)
    if len(sides) != len(thresholds):
        raise ValueError(
            f"fails must be 'above' or 'below', or one of these for each of the {len(thresholds)} thresholds"
        )
    for value, side in zip(thresholds, sides, strict=True):
        check_finite("threshold", value)
        check_choice("fails", side, ("above", "below"))
    check_choice("crashes", crashes, ("fail", "safe"))
    return Limits(np.array(thresholds, float), np.where(np.equal(sides, "above"), 1.0, -1.0), crashes == "fail")


class ReliabilityStudy:
    """Find where a simulator fails, and check the answer on runs drawn at random there.

    It makes a first design that reaches the tails, then batches near the limit state and far from all runs. When more
    would change little, or four fifths of the budget are spent, it freezes its model and draws the check runs.

    Parameters
    ----------
    distribution : ot.Distribution
        The inputs' law: continuous, and dependent or not.
    threshold : float, or a sequence or a dict of them
        One for each output. A run fails if any output passes its own. A dict's keys name the outputs.
    fails : {"above", "below"}, or a sequence of these
    budget : int
        The most runs that it will ask for.
    seed : int
    crashes : {"fail", "safe"}
        What a run counts as if an output is NaN or infinite.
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
    ) -> None:
        names, limits = names_in(distribution), _limits_of(threshold, fails, crashes)
        check_count("the number of inputs", len(names), 1, MOST_INPUTS)
        check_count(f"with {len(names)} input(s), budget", budget, fewest_runs(len(names)), MOST_RUNS)
        check_count("seed", seed, 0, 2**32 - 1)
        if (law := law_of(distribution, names)) is None or isinstance(law, MixedLaw):
            raise ValueError("a reliability study needs continuous inputs: make one for each value of a discrete input")
        outputs = (
            map(str, threshold) if isinstance(threshold, dict) else (f"Y{own}" for own in range(len(limits.signs)))
        )
        self.campaign = Campaign.start(law, limits, tuple(outputs), budget, seed)

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        study = cls.__new__(cls)
        study.campaign = campaign
        return study

    def __repr__(self) -> str:
        campaign = self.campaign
        stage = "finished" if campaign.is_finished else "searching" if campaign.zone is None else "checking"
        awaited = np.count_nonzero(campaign.progress == Progress.AWAITED)
        return (
            f"ReliabilityStudy of P({event_of(campaign)}), {stage}: {campaign.done.sum()} runs done and {awaited} "
            f"awaited, of a budget of {campaign.budget}."
        )

    def isFinished(self) -> bool:
        """Tell whether every check run has been added."""
        return self.campaign.is_finished

    def proposeRuns(self, count: int | None = None) -> ot.Sample:
        """Return up to `count` points to run next: by default a whole stage, or a fifteenth of the budget.

        When the study cannot go on without the runs that are still awaited, it returns those again. When it has
        finished, it returns none.
        """
        if count is not None:
            check_count("count", count)
        self.campaign, rows = self.campaign.proposing(count)
        return to_sample(self.campaign.x[rows], self.campaign.law.names)

    def getAwaitedRuns(self) -> ot.Sample:
        """Return the points that were proposed and have not been added."""
        return to_sample(self.campaign.x[self.campaign.progress == Progress.AWAITED], self.campaign.law.names)

    def addRuns(self, X: Any, Y: Any) -> None:
        """Add some or all of the runs proposed, in any order, with NaN for a crash. If that fails, nothing changes.

        Until the model is frozen you may add runs of your own too. A run that was added before is skipped.
        """
        campaign, count = self.campaign, len(self.campaign.output_names)
        inputs = as_table(X, "X", campaign.law.dimension).matched(campaign.law.names, campaign.law.dimension).finite()
        outputs = as_table(Y, "Y", count).matched(campaign.output_names, count)
        if len(inputs) != len(outputs):
            raise ValueError(f"{inputs.label} has {len(inputs)} rows but {outputs.label} has {len(outputs)}")
        check_same_order(inputs, outputs.index, outputs.label)
        added = campaign.adding(inputs, np.where(np.abs(outputs.values) <= LARGEST_VALUE, outputs.values, np.nan))
        self.campaign = added if added is campaign else replace(added, findings=None)
        self._name_outputs(outputs.names)

    def _name_outputs(self, names: Any) -> None:
        if (
            names
            and are_generated(self.campaign.output_names)
            and not are_generated(tuple(names))
            and len(set(names)) == len(names)
        ):
            self.campaign = replace(self.campaign, output_names=tuple(names))

    def run(self, simulator: Any, save: PathLike | None = None) -> None:
        """Run the study to its end. If the simulator raises or you interrupt, the runs so far are kept: call it again.

        Parameters
        ----------
        simulator : ot.Function, or a callable of one point
        save : str or path, optional
            Write the study here after every run.
        """
        check_simulator(simulator, self.campaign.law.names, self.campaign.output_names)
        self._name_outputs(list(simulator.getOutputDescription()) if hasattr(simulator, "getOutputDescription") else ())
        if save is not None:
            check_save(save, self.campaign.x[self.campaign.done])

        def keep(x: Array, y: Array) -> None:
            self.addRuns(x, y)
            if save is not None:
                self.save(save)

        while not self.isFinished():
            for point in np.array(self.getAwaitedRuns() or self.proposeRuns()):
                run_batch(simulator, point[None], self.campaign.law.names, self.campaign.output_names, keep)

    def getResult(self) -> ReliabilityResult:
        """Return the answer. Before the study has finished it is provisional, and says so."""
        concluded = self.campaign if self.campaign.findings is not None else self.campaign.concluded()
        if concluded.is_finished:
            self.campaign = concluded
        return ReliabilityResult(concluded)

    def save(self, path: PathLike) -> None:
        """Write the study to one file, with each run's role and without pickle. `uqbands.load` resumes it.

        A file that holds finished runs which this study lacks is never replaced.
        """
        check_save(path, self.campaign.x[self.campaign.done])
        if self.isFinished():
            self.getResult()
        write_campaign(path, self.campaign)
