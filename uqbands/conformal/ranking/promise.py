"""What the user asks of a band."""

from dataclasses import dataclass

import numpy as np

from uqbands.data.design import Design
from uqbands.data.options import check_choice, check_probability
from uqbands.data.table import listed
from uqbands.front_end import option
from uqbands.numerics.arrays import Indices

from .ranks import exact
from .rules import DensityRatio, Marginal, Rule, Simultaneous, Weighted, WithConfidence

LOWER, UPPER = 0, 1
SIDES = {"both": (LOWER, UPPER), "lower": (LOWER,), "upper": (UPPER,)}
OUTWARD, OUTERMOST = (-1, 1), (np.minimum, np.maximum)  # by side


@dataclass(frozen=True)
class Promise:
    level: float = 0.9
    side: str = "both"
    confidence: float | None = None
    simultaneous: bool = False
    service: DensityRatio | None = None
    by: int | None = None  # the input within each of whose categories the level holds

    def __post_init__(self) -> None:
        check_probability("level", self.level)
        check_choice("side", self.side, SIDES)
        if self.simultaneous not in (False, True):
            raise ValueError(f"simultaneous must be True or False; got {self.simultaneous!r}")
        if self.confidence is not None:
            check_probability("confidence", self.confidence)
            if self.service is not None:
                raise ValueError(
                    f"{option('confidence=')} and {option('service_distribution=')} cannot be combined: no exact "
                    "bound has both"
                )

    def rule(self, outputs: int) -> Rule:
        level = exact(self.level)
        rule: Rule = Marginal(level)
        if self.confidence is not None:
            rule = WithConfidence(level, exact(self.confidence))
        elif self.service is not None:
            rule = Weighted(level, self.service)
        return Simultaneous(level, rule, outputs) if self.simultaneous and outputs > 1 else rule

    @property
    def needs_split(self) -> str | None:
        """Name the option that is exact for a split only."""
        if self.confidence is not None:
            return option("confidence=")
        return None if self.service is None else option("service_distribution=")

    def fewest_runs(self) -> int:
        return self.rule(1).fewest_runs()

    def require(self, runs: int, explanation: str = "") -> None:
        if runs < (needed := self.fewest_runs()):
            raise ValueError(
                f"{self.name} needs at least {needed} calibration runs with distinct inputs, and there are "
                f"{runs}: add runs or lower the level{explanation}"
            )

    def check_by(self, design: Design) -> None:
        if self.by is not None and not design.inputs[self.by].is_category:
            raise ValueError(
                f"{option('by=')} takes a categorical input, and {design.input_names[self.by]!r} is none: name it in "
                f"{option('categorical=')} too"
            )

    def require_in_each(self, design: Design, calibrating: Indices) -> None:
        """Check that each category has enough of these runs, if the level must hold within each."""
        if self.by is None:
            return
        self.check_by(design)
        column = design.inputs[self.by]
        numbers, groups = column.level_of(design.x[calibrating, self.by]), design.groups[calibrating]
        counts = {label: len(np.unique(groups[numbers == number])) for number, label in enumerate(column.codes)}
        if short := [f"{label!r} has {count}" for label, count in counts.items() if count < self.fewest_runs()]:
            raise ValueError(
                f"{self.name} needs at least {self.fewest_runs()} calibration runs in each category of "
                f"{column.name!r}, but {listed(short)}: add runs there, lower the level, or leave {option('by=')} out"
            )

    @property
    def name(self) -> str:
        confidence = "" if self.confidence is None else f" with confidence {self.confidence}"
        return f"level {self.level}{confidence}"


def computeRequiredRuns(level: float, confidence: float | None = None) -> int:
    """Return the fewest calibration runs that give a finite band.

    Several outputs that must be covered at once, or a whole field, need no more runs than one output does.

    Parameters
    ----------
    level : float
        The coverage, on one side or both.
    confidence : float, optional
        The probability that the fitted band has that coverage, as in "95/95".

    Returns
    -------
    int
        The number of calibration runs with distinct inputs.

    References
    ----------
    Wilks (1941), Determination of sample sizes for setting tolerance limits, Annals of Mathematical Statistics 12.

    Examples
    --------
    >>> import uqbands
    >>> uqbands.computeRequiredRuns(0.9), uqbands.computeRequiredRuns(0.95, confidence=0.95)
    (9, 59)
    """
    return Promise(level, confidence=confidence).fewest_runs()
