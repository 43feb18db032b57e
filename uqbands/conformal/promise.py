"""What the user asks of a band."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

from uqbands.data.options import check_choice, check_count, check_probability
from uqbands.numerics.arrays import Array
from uqbands.storable import storable

from .ranks import exact, fewest_scores

LOWER, UPPER = 0, 1
SIDES = {"both": (LOWER, UPPER), "lower": (LOWER,), "upper": (UPPER,)}


class DensityRatio(Protocol):
    """The inputs' density in service over that of the design; infinite where the design has none."""

    def __call__(self, x: Array) -> Array: ...


@storable("promise")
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

    @property
    def needs_split(self) -> str | None:
        """Name the option that is exact for a split only."""
        if self.confidence is not None:
            return "confidence="
        return None if self.service is None else "service_distribution="

    def per_output(self, outputs: int) -> tuple[Fraction, Fraction | None]:
        """Return the level and confidence that each output needs, by Bonferroni's rule if they must hold at once."""
        share = outputs if self.simultaneous else 1
        confidence = None if self.confidence is None else 1 - (1 - exact(self.confidence)) / share
        return 1 - (1 - exact(self.level)) / share, confidence

    def fewest_runs(self, outputs: int) -> int:
        return fewest_scores(*self.per_output(outputs))

    def require(self, runs: int, outputs: int) -> None:
        if runs < (needed := self.fewest_runs(outputs)):
            raise ValueError(
                f"{self.name(outputs)} needs at least {needed} calibration runs with distinct inputs, and there are "
                f"{runs}: add runs or lower the level"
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
