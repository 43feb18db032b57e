"""What a reliability study found."""

from typing import Any

import numpy as np
import openturns as ot

from uqbands.plugin.samples import to_sample
from uqbands.reporting import reliability as drawing
from uqbands.reporting.record import About
from uqbands.storage.atomic import PathLike
from uqbands.studies.rare.campaign import Campaign
from uqbands.studies.rare.statement import Statement


class ReliabilityResult:
    """It prints as plain sentences, which say what is proven and what is not.

    Attributes
    ----------
    estimate : float
        From a model of all the runs or, if the check runs rule that out, from those.
    bracket : tuple of float
        At 95% confidence, the sampler's error included, for the failures inside the critical zone.
    limit_state, crashes : tuple of a float and a bracket
        The two parts of that probability: runs that pass a threshold, and runs that crash. `crashes` is None if none
        did, or if they count as safe and lie in a region, whose probability the study then does not measure.
    doubts : list of str
        Reasons to distrust the bracket. The printed result opens with them.
    checked : bool
        Whether the check runs are in, and some gave a result. Before any is drawn, the bracket is only the model's own.
    runs : int
    design_points : ot.Sample
        The likeliest point of each failure region, likeliest first.
    importance : ot.PointWithDescription
        Each input's share in how far the failures lie from usual inputs. For a plane limit state, these are FORM's.
    """

    def __init__(self, campaign: Campaign) -> None:
        assert campaign.findings is not None
        self.statement, law = Statement(campaign), campaign.law
        self.estimate, self.bracket = self.statement.estimate, self.statement.bracket
        self.limit_state, self.crashes = self.statement.limit_state, self.statement.crashes
        self.doubts, self.checked = self.statement.doubts(), self.statement.is_checked
        self.runs = int(campaign.log.finished.sum())
        self.design_points = to_sample(law.physical(campaign.findings.design_points), law.names)
        self.importance = ot.PointWithDescription(ot.Point(campaign.findings.importance))
        self.importance.setDescription(law.names)

    def __repr__(self) -> str:
        return "\n".join([*self.doubts, self.statement.headline(), *self.statement.sentences()])

    def getInputSample(self) -> ot.Sample:
        """Return the inputs of the runs so far."""
        campaign = self.statement.campaign
        return to_sample(campaign.log.x[campaign.log.finished], campaign.law.names)

    def getOutputSample(self) -> ot.Sample:
        """Return their outputs, with NaN for a crash."""
        campaign = self.statement.campaign
        return to_sample(campaign.log.results[campaign.log.finished], campaign.output_names)

    def getRoles(self) -> list[str]:
        """Return why each was run: "first", "near", "exploring", "probe", "check" or "given"."""
        campaign = self.statement.campaign
        return np.take(drawing.ROLES, campaign.log.roles[campaign.log.finished]).tolist()

    def drawConvergence(self) -> ot.Graph:
        """Draw the model's estimate and its own range against the runs, and the checked bracket at the end."""
        return drawing.convergence(self.statement)

    def drawImportance(self) -> ot.Graph:
        """Draw the inputs' importance."""
        return drawing.importance(self.statement)

    def getFigures(self) -> dict[str, Any]:
        """Return all that the report says, as plain data that `json` can write."""
        return drawing.record(self.statement)

    def writeReport(
        self,
        path: PathLike,
        title: str | None = None,
        *,
        study: str | None = None,
        data: Any = None,
        simulator: str | None = None,
    ) -> None:
        """Write one self-contained HTML page. The options are those of `BandValidation.writeReport`."""
        from uqbands.reporting.report import write_reliability_report

        write_reliability_report(path, self.statement, About(title, study, data, simulator))
