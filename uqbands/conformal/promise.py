"""What the user asks of a band."""

from dataclasses import dataclass

from uqbands.data.options import check_choice, check_count, check_probability

from .ranks import exact
from .rules import DensityRatio, Marginal, Rule, Simultaneous, Weighted, WithConfidence

LOWER, UPPER = 0, 1
SIDES = {"both": (LOWER, UPPER), "lower": (LOWER,), "upper": (UPPER,)}


@dataclass(frozen=True)
class Promise:
    level: float = 0.9
    side: str = "both"
    confidence: float | None = None
    simultaneous: bool = False
    service: DensityRatio | None = None

    def __post_init__(self) -> None:
        check_probability("level", self.level)
        check_choice("side", self.side, SIDES)
        if self.simultaneous not in (False, True):
            raise ValueError(f"simultaneous must be True or False; got {self.simultaneous!r}")
        if self.confidence is not None:
            check_probability("confidence", self.confidence)
            if self.service is not None:
                raise ValueError("confidence= and service_distribution= cannot be combined: no exact bound has both")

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
        return self.rule(1).split_only

    def fewest_runs(self, outputs: int) -> int:
        return self.rule(outputs).fewest_runs()

    def require(self, runs: int, outputs: int, explanation: str = "") -> None:
        if runs < (needed := self.fewest_runs(outputs)):
            raise ValueError(
                f"{self.name(outputs)} needs at least {needed} calibration runs with distinct inputs, and there are "
                f"{runs}: add runs or lower the level{explanation}"
            )

    def name(self, outputs: int) -> str:
        confidence = "" if self.confidence is None else f" with confidence {self.confidence}"
        return f"level {self.level}{confidence}" + (f" on {outputs} outputs at once" if self.simultaneous else "")


def computeRequiredRuns(level: float, confidence: float | None = None, *, outputs: int = 1) -> int:
    """Return the fewest calibration runs that give a finite band.

    Parameters
    ----------
    level : float
        The coverage, on one side or both.
    confidence : float, optional
        The probability that the band fitted has that coverage, as in "95/95", which needs 59 runs.
    outputs : int
        How many outputs must be covered at once.
    """
    check_count("outputs", outputs)
    return Promise(level, confidence=confidence, simultaneous=True).fewest_runs(outputs)
