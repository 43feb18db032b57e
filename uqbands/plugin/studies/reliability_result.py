"""What a reliability study found: its figures, its graphs and its report."""

from typing import Any

import openturns as ot

from uqbands.data.run_log import Purpose, names_of
from uqbands.plugin.samples import to_sample
from uqbands.reporting import reliability as drawing
from uqbands.reporting.record import About
from uqbands.storage.guard import PathLike
from uqbands.studies.rare.assessment import Statement
from uqbands.studies.rare.campaign import Campaign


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
        simulator: Any = None,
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
        simulator : str or ExternalCode, optional
            The simulator's name and version. By default, those that the study recorded.
        """
        from uqbands.reporting.report import write_reliability_report

        write_reliability_report(path, self._statement, About(title, study, data, simulator))
