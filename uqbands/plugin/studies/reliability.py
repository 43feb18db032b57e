"""The probability of a rare failure, from few runs and with a confidence interval."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import openturns as ot

from uqbands.conformal.cautions import SuspectRunsWarning
from uqbands.data.options import check_choice, check_count
from uqbands.data.outputs import LARGEST_VALUE, failing_sign
from uqbands.data.provenance import Provenance
from uqbands.data.repeats import spans
from uqbands.data.run_log import RunLog, State, how_to_withdraw
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Names, are_generated, as_table, listed, place_of, position
from uqbands.numerics.arrays import Array, Indices, Mask
from uqbands.plugin.laws.file import Laws
from uqbands.plugin.laws.transform import law_of, names_in
from uqbands.plugin.laws.wording import laws_in_words, units_under
from uqbands.plugin.samples import to_sample
from uqbands.plugin.saving import write_study
from uqbands.simulator.code import Code
from uqbands.storage.guard import PathLike
from uqbands.studies.rare.assessment import Assessment, event_of
from uqbands.studies.rare.campaign import Campaign
from uqbands.studies.rare.model import LimitStates

from .population import columns_under, labels_under
from .reliability_result import ReliabilityResult
from .study import Study, warn_of

MAX_RUNS, MAX_INPUTS, MAX_LIMIT_STATES = 2000, 100, 50


def _limit_states_of(threshold: Any, fails: Any, system: Any, crashes: str) -> tuple[LimitStates, Names]:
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
    return LimitStates(np.array(thresholds, float), signs, _cut_sets(system, names), crashes == "fail"), names


def _cut_sets(system: Any, names: Names) -> Mask:
    if (
        isinstance(system, str)
        or not np.iterable(system)
        or any(isinstance(part, str) or not np.iterable(part) for part in system)
    ):
        if system not in ("series", "parallel"):
            raise ValueError(
                f'system must be "series", "parallel", or lists such as [["a", "b"], ["c"]]; got {system!r:.60}'
            )
        return np.eye(len(names), dtype=bool) if system == "series" else np.ones((1, len(names)), bool)
    sets = np.array([np.isin(np.arange(len(names)), [position(name, names) for name in part]) for part in system])
    if not (sets.size and sets.any(axis=0).all() and sets.any(axis=1).all()):
        raise ValueError("in system, each list needs an output, and each output must be in some list")
    return sets


class ReliabilityStudy(Study):
    """Estimate a small failure probability by active learning, and check it on runs drawn at random.

    The study makes an initial design that reaches the tails, then batches near the limit state and far from all runs.
    Once the estimate has converged, all its runs explore. With four fifths of the budget spent, it freezes its model,
    and draws the check runs where that model predicts failure or cannot rule it out.

    Parameters
    ----------
    distribution : ot.Distribution or Laws
        The inputs' distribution, dependent or not. In an `ot.JointDistribution`, some may be discrete or constant.
    threshold : float, or a sequence or a dict of floats
        One for each output. A dict's keys name the outputs.
    fails : {"above", "below"}, or a sequence or a dict of these
        On which side of each threshold a run fails.
    budget : int
        How many runs the study asks for: from twice the number of random inputs plus 25, to 2,000.
    seed : int
        The seed of every random choice.
    system : {"series", "parallel"}, or a list of lists of outputs
        In series a run fails if any output passes its threshold, and in parallel if all do. Lists are cut sets: a run
        fails if all the outputs of one of them do.
    categorical : sequence of str or int, or dict, optional
        The inputs whose numbers are categories. A dict gives each the labels of its codes 0, 1 and so on.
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
        distribution: Any,
        threshold: Any,
        fails: Any = "above",
        budget: int = 150,
        seed: int = 0,
        *,
        system: Any = "series",
        categorical: Any = None,
        crashes: str = "fail",
        failed: Any = None,
    ) -> None:
        joint = distribution.getDistribution() if isinstance(distribution, Laws) else distribution
        names, (limit_states, outputs) = names_in(joint), _limit_states_of(threshold, fails, system, crashes)
        check_count("seed", seed, 0, 2**32 - 1)
        check_count("the number of inputs", len(names), 1, MAX_SIZES["inputs"])
        if (law := law_of(joint, names)) is None:
            raise ValueError(
                "a reliability study needs a random input, and any discrete ones in an ot.JointDistribution"
            )
        check_count("the number of random inputs", law.dimension, 1, MAX_INPUTS)
        check_count(f"with {law.dimension} input(s), budget", budget, 2 * law.dimension + 25, MAX_RUNS)
        inputs = columns_under(law, labels_under(distribution, categorical))
        units = units_under(distribution, names, ("",) * (len(names) + len(outputs)))
        told = {"inputs": inputs, "units": units, "provenance": Provenance(*laws_in_words(distribution, names))}
        self._adopt(Campaign.start(law, outputs, failed, limit_states=limit_states, budget=budget, seed=seed, **told))

    @classmethod
    def of(cls, campaign: Campaign) -> Self:
        (study := cls.__new__(cls))._adopt(campaign)
        return study

    def _adopt(self, campaign: Campaign) -> None:
        self.campaign, self.log, self.provenance, law = campaign, campaign.log, campaign.provenance, campaign.law
        self.columns, self.output_names = campaign.inputs, campaign.output_names
        # A constant, or a category that nearly all runs have, has no central interval.
        central = np.ptp(law.marginal_quantiles(-1, 1), axis=1)
        self._spread = np.where(central > 0, central, 0.01 * spans(law.quantiles.T))

    def _set_provenance(self, provenance: Provenance) -> None:
        self._adopt(replace(self.campaign, provenance=provenance))

    def _runs_to_come(self) -> int:
        return max(self.campaign.budget - self.log.asked_for, 0) + int(self.log.among(State.QUEUED).sum())

    def expect_outputs_of(self, code: Code, times: Array | None) -> None:
        self._adopt(replace(self.campaign, units=code.units_among(self.campaign.units, len(self.output_names))))
        self._name_outputs(tuple(code.outputs))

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

    def addRuns(self, X: Any, Y: Any, ids: Any = None, *, gradients: Any = None) -> None:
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
        gradients : array_like of shape (n, d) or (n, d, outputs), optional
            Their derivatives, as in `BandAlgorithm`.
        """
        outputs = as_table(Y, "Y", len(self.output_names)).matched(self.output_names, len(self.output_names))
        outputs = replace(outputs, values=np.where(np.abs(outputs.values) <= LARGEST_VALUE, outputs.values, np.nan))
        refusal = "the model is frozen, and none of its check runs is in {rows}" if self.campaign.domain else None
        inputs, intake = self._intake(X, outputs, ids, gradients, refusal)
        if intake.taken.any() or intake.completed:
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

    def run(
        self, simulator: Any, save: PathLike | None = None, *, count: int | None = None, force: bool = False
    ) -> None:
        """Run the study to its end. If the simulator raises or you interrupt, the runs so far are kept: call it again.

        Parameters
        ----------
        simulator : ExternalCode, ot.Function, or a callable of one point
            A function is called at one point at a time. An external code's workers each get a point as they come free.
        save : str or path, optional
            Write the study here after every run.
        count : int, optional
            The most runs to make now.
        force : bool
            Accept an external code whose files have changed since the earlier runs.
        """

        def choose(most: int) -> Indices:
            usual = MAX_RUNS if self.log.among(State.QUEUED).any() else max(self.campaign.batch_size, runner.idle())
            return self.propose(min(usual, most))

        with self._runner(simulator, force) as runner:
            self._name_outputs(tuple(getattr(simulator, "getOutputDescription", tuple)()))
            self._drive(runner, save, count, choose)

    def _keep(self, row: int, outputs: Array, gradients: Any) -> None:
        self.addRuns(None, outputs, [row], gradients=gradients)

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

        Warns
        -----
        SuspectRunsWarning
            If some of the runs' derivatives disagree with their values, and were left out.
        """
        result = ReliabilityResult(self._concluded())
        warn_of(self.campaign.gradient_lines, SuspectRunsWarning)
        return result

    def save(self, path: PathLike) -> None:
        """Write the study to one file, without pickle. `uqbands.load` resumes it.

        Parameters
        ----------
        path : str or path
            A file that holds finished runs which this study lacks is never replaced.
        """
        write_study(path, self.log, campaign=self._concluded() if self.isFinished() else self.campaign)
