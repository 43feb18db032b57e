"""The probability of a rare failure, from few runs and with a checked bracket."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.data.crash_codes import CrashCodes
from uqbands.data.options import check_choice, check_count, check_finite
from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.run_log import RunLog, State
from uqbands.data.table import Names, Table, are_generated, as_table, listed, place_of
from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.saving import write_campaign
from uqbands.storage.atomic import PathLike
from uqbands.studies.rare.campaign import Campaign, fewest_runs
from uqbands.studies.rare.law import MixedLaw
from uqbands.studies.rare.statement import event_of, lost_runs
from uqbands.studies.rare.states import Limits

from .laws import law_of, names_in
from .reliability_result import ReliabilityResult
from .study import Study, warn_of

MOST_RUNS, MOST_INPUTS, MOST_STATES = 2000, 100, 50


def _sides_of(fails: Any, names: Names) -> list[Any]:
    if not isinstance(fails, Mapping):
        return list(fails) if np.ndim(fails) else [fails] * len(names)
    sides = {place_of(str(name), names): side for name, side in fails.items()}
    if len(fails) != len(names) or set(sides) != set(range(len(names))):
        raise ValueError(f"as a dict, fails needs the keys of the thresholds, {listed(names)}; got {listed(fails)}")
    return [sides[place] for place in range(len(names))]


def _limits_of(threshold: Any, fails: Any, crashes: str) -> tuple[Limits, Names]:
    """Also return the outputs' names, which are the keys of either dict."""
    is_named = isinstance(threshold, Mapping)
    thresholds = list(threshold.values() if is_named else np.atleast_1d(np.array(threshold, object)))
    check_count("the number of thresholds", len(thresholds), 1, MOST_STATES)
    if isinstance(fails, Mapping) and not is_named and len(thresholds) > 1:
        raise ValueError("with fails as a dict, give threshold as a dict too: a list does not say whose each value is")
    keys = (
        threshold
        if is_named
        else fails
        if isinstance(fails, Mapping)
        else (f"Y{own}" for own in range(len(thresholds)))
    )
    sides = _sides_of(fails, names := tuple(map(str, keys)))
    if len(sides) != len(thresholds):
        raise ValueError(
            f"fails must be 'above' or 'below', or one of these for each of the {len(thresholds)} thresholds"
        )
    for value, side in zip(thresholds, sides, strict=True):
        check_finite("threshold", value)
        check_choice("fails", side, ("above", "below"))
    check_choice("crashes", crashes, ("fail", "safe"))
    return Limits(np.array(thresholds, float), np.where(np.equal(sides, "above"), 1.0, -1.0), crashes == "fail"), names


class ReliabilityStudy(Study):
    """Find where a simulator fails, and check the answer on runs drawn at random there.

    It makes a first design that reaches the tails, then batches near the limit state and far from all runs. Once the
    known failures are settled, all its runs explore. With four fifths of the budget spent, it freezes its model and
    draws the check runs.

    Parameters
    ----------
    distribution : ot.Distribution
        The inputs' law: continuous, and dependent or not.
    threshold : float, or a sequence or a dict of them
        One for each output. A run fails if any output passes its own. A dict's keys name the outputs.
    fails : {"above", "below"}, or a sequence or a dict of these
    budget : int
        The most runs that it will ask for.
    seed : int
    crashes : {"fail", "safe"}
        What a run counts as if an output is NaN or infinite.
    failed : float or sequence of float, optional
        The outputs that mark a crashed run too, as in `BandAlgorithm`.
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
        names, (limits, outputs) = names_in(distribution), _limits_of(threshold, fails, crashes)
        check_count("the number of inputs", len(names), 1, MOST_INPUTS)
        check_count(f"with {len(names)} input(s), budget", budget, fewest_runs(len(names)), MOST_RUNS)
        check_count("seed", seed, 0, 2**32 - 1)
        if (law := law_of(distribution, names)) is None or isinstance(law, MixedLaw):
            raise ValueError("a reliability study needs continuous inputs: make one for each value of a discrete input")
        self.campaign = Campaign.start(law, limits, outputs, budget, seed, CrashCodes.stated(failed, len(outputs)))

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        study = cls.__new__(cls)
        study.campaign = campaign
        return study

    def __repr__(self) -> str:
        campaign = self.campaign
        stage = "finished" if campaign.is_finished else "searching" if campaign.zone is None else "checking"
        return (
            f"ReliabilityStudy of P({event_of(campaign)}), {stage}: {self.log.finished.sum()} runs done and "
            f"{self.log.among(State.AWAITED).sum()} awaited, of a budget of {campaign.budget}."
        )

    @property
    def log(self) -> RunLog:
        return self.campaign.log

    def _set_log(self, log: RunLog) -> None:
        self.campaign = self.campaign.with_log(log)

    def _states(self) -> Indices:
        is_known = self.campaign.zone is not None and self.log.among(State.CRASHED).any()
        return self.log.marking(lost_runs(self._concluded()), State.LOST).states if is_known else self.log.states

    @property
    def input_names(self) -> Names:
        return self.campaign.law.names

    @property
    def output_names(self) -> Names:
        return self.campaign.output_names

    @property
    def _spread(self) -> Array:
        return self.campaign.law.spread

    def _points(self, X: Any) -> Table:
        return as_table(X, "X", len(self.input_names)).matched(self.input_names, len(self.input_names))

    def isFinished(self) -> bool:
        """Tell whether no check run is still awaited.

        Returns
        -------
        bool
        """
        return self.campaign.is_finished

    def propose(self, count: int | None) -> Indices:
        if count is not None:
            check_count("count", count)
        self.campaign, rows = self.campaign.proposing(count)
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
            It is empty once the study has finished.
        """
        return self._sample(self.propose(count))

    def addRuns(self, X: Any, Y: Any, ids: Any = None) -> None:
        """Add some or all of the runs proposed, in any order. If that fails, nothing changes.

        Until the model is frozen you may add runs of your own too. One that was added before is named in a warning.

        Parameters
        ----------
        X, Y : ot.Sample, array or DataFrame, of shapes (n, d) and (n, outputs)
            Y is NaN for a crash, and a later result replaces that. With `ids`, X may be None.
        ids : sequence of int, optional
            Those of the proposed runs, with None for any of your own. By default a run is found by its inputs.
        """
        outputs = as_table(Y, "Y", len(self.output_names)).matched(self.output_names, len(self.output_names))
        outputs = replace(outputs, values=np.where(np.abs(outputs.values) <= LARGEST_VALUE, outputs.values, np.nan))
        refusal = None if self.campaign.zone is None else "the model is frozen, and none of its check runs is in {rows}"
        inputs, intake = self._intake(X, outputs, ids, refusal)
        if intake.taken.any():
            self._set_log(intake.log)
        low, high = self.campaign.law.quantiles[:, [0, -1]].T
        if (
            foreign := ((inputs.values < low - self._spread) | (inputs.values > high + self._spread)).any(axis=1)
        ).any():
            intake.remarks.append(
                f"The inputs in {inputs.name_rows(foreign)} lie far outside their law. If their units or their order "
                f"are wrong, withdraw those runs with {option('markLost')} and {option('force=True')}."
            )
        self._name_outputs(outputs.names)
        warn_of(intake.remarks)

    def _name_outputs(self, names: Any) -> None:
        if (
            names
            and are_generated(self.output_names)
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
        outputs_of = self._runner(simulator, save)
        self._name_outputs(list(simulator.getOutputDescription()) if hasattr(simulator, "getOutputDescription") else ())
        while not self.isFinished():
            awaited = np.flatnonzero(self.log.among(State.AWAITED))
            for row in awaited if len(awaited) else self.propose(None):
                self.addRuns(None, outputs_of(row), [row])
                if save is not None:
                    self.save(save)

    def _concluded(self) -> Campaign:
        concluded = self.campaign if self.campaign.findings is not None else self.campaign.concluded()
        if concluded.is_finished:
            self.campaign = concluded
        return concluded

    def getResult(self) -> ReliabilityResult:
        """Return the answer. Before the study has finished it is provisional, and says so.

        Returns
        -------
        ReliabilityResult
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
