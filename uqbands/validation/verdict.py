"""Whether the runs bear a band out, in plain words."""

from dataclasses import dataclass
from math import ceil

from scipy.special import bdtr

from uqbands.conformal.guarantee import Guarantee, percent
from uqbands.conformal.ranks import conformal_mass, exact
from uqbands.metrics.hits import binomial_upper_bound

STATUSES = ("holds", "inconclusive", "below level", "contradicted")  # from best to worst
_BELOW_RISK = 0.05
_CONTRADICTION_RISK = 0.01


@dataclass(frozen=True, repr=False)
class Verdict:
    """The outcome of a validation. It is true only if the band holds.

    Attributes
    ----------
    status : {"holds", "inconclusive", "below level", "contradicted"}
        "below level": this band covers less than its level, as chance in the calibration runs can make a sound one do.
        "contradicted": it covers less than such chance explains. "inconclusive": the runs cannot rule out twice the
        promised rate of misses.
    headline, explanation : str
    approximate : bool
        Whether it rests on cross-validation, not on test runs.
    """

    status: str
    headline: str
    explanation: str
    approximate: bool

    def __bool__(self) -> bool:
        return self.status == "holds"

    def __repr__(self) -> str:
        return f"{self.headline} {self.explanation}"


def _chance_of_so_few(hits: int, trials: int, guarantee: Guarantee) -> float:
    """Return how often a sound band would cover no more, its own coverage following the calibration's Beta law."""
    from scipy.stats import betabinom

    runs = max(round(guarantee.effective_runs), 1)
    confidence = None if guarantee.confidence is None else exact(guarantee.confidence)
    rank = min(float(conformal_mass(exact(guarantee.level), runs, confidence)), runs + 0.5)
    return float(betabinom.cdf(hits, trials, rank, runs + 1 - rank))


def judge(subject: str, hits: float, trials: int, guarantee: Guarantee, tests: int, approximate: bool) -> Verdict:
    """`tests` is the number of bands judged together, which share the risk of a false alarm."""
    level, whole = guarantee.level, min(ceil(hits), trials)
    found = f"{subject} held {hits / trials:.1%} of {trials:,} unseen runs, against a level of {percent(level)}."
    if _chance_of_so_few(whole, trials, guarantee) < _CONTRADICTION_RISK / tests:
        status, headline = "contradicted", "The band fails: its guarantee is contradicted."
        reason = (
            "Chance in the calibration runs does not explain so large a shortfall. Check that both sets of runs come "
            "from the same simulator and the same law of inputs. Do not use this band."
        )
        if guarantee.calibration == "CV+" and binomial_upper_bound(hits, trials, 0.95) > guarantee.worst_case:
            reason += " Only the weaker worst case of CV+ still stands."
    elif bdtr(whole, trials, level) < _BELOW_RISK / tests:
        status, headline = "below level", "The band fails: it covers less than its level."
        reason = (
            f"Its guarantee is not contradicted: that is an average over designs, and with {guarantee.runs:,} "
            "calibration runs a sound band can fall this short by chance. Add runs, or ask for a confidence."
        )
    elif 1 - binomial_upper_bound(trials - hits, trials, 1 - _BELOW_RISK) < 1 - 2 * (1 - level):
        status, headline = "inconclusive", "The runs are too few to confirm the band."
        reason = "They do not show a shortfall, but cannot rule out twice the promised rate of misses."
    else:
        status, headline = "holds", "The band holds."
        reason = "That agrees with the level, and rules out twice the promised rate of misses."
    if approximate:
        reason += " This is approximate: it comes from cross-validation, which tests refits and not this very band."
    if guarantee.lost:
        reason += " The band has no guarantee of its own, since runs were chosen adaptively."
    return Verdict(status, headline, f"{found} {reason}", approximate)
