"""The probability of a rare failure, from few runs and with a confidence interval."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.data.options import check_choice, check_count, check_finite
from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.run_log import RunLog, State, how_to_withdraw
from uqbands.data.table import Names, Table, are_generated, as_table, listed, place_of
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.samples import to_sample
from uqbands.plugin.saving import write_campaign
from uqbands.storage.atomic import PathLike
from uqbands.studies.rare.assessment import Assessment
from uqbands.studies.rare.campaign import Campaign
from uqbands.studies.rare.model import LimitStates
from uqbands.studies.rare.statement import event_of

from .laws import law_of, names_in
from .reliability_result import ReliabilityResult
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
    for value, side in zip(thresholds, sides, strict=True):
        check_finite("threshold", value)
        check_choice("fails", side, ("above", "below"))
    check_choice("crashes", crashes, ("fail", "safe"))
    signs = np.where(np.equal(sides, "above"), 1.0, -1.0)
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

    def __repr__(self) -> str:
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
