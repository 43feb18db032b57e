"""A reliability study's answer, in numbers and in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from uqbands.conformal.guarantee import percent
from uqbands.data.table import listed
from uqbands.numerics.outliers import placeholders

from .campaign import Campaign, Purpose
from .outcome import CONFIDENCE

_WIDE = 4.0  # the ratio of a bracket's ends


def event_of(campaign: Campaign) -> str:
    each = zip(campaign.output_names, campaign.limits.signs, campaign.limits.thresholds, strict=True)
    return " or ".join(f"{name} {'>' if sign > 0 else '<'} {threshold:g}" for name, sign, threshold in each)


@dataclass(frozen=True, eq=False)
class Statement:
    """`campaign` has its findings."""

    campaign: Campaign

    @property
    def bracket(self) -> tuple[float, float]:
        if (zone := self.campaign.zone) is not None:
            return zone.bracket(*self.campaign.check_counts())
        return float(self.campaign.history[-1, 1]), float(self.campaign.history[-1, 3])

    @property
    def _by_the_model(self) -> float:
        assert self.campaign.findings is not None
        return self.campaign.findings.estimate

    @property
    def _is_outside(self) -> bool:
        return not self.bracket[0] <= self._by_the_model <= self.bracket[1]

    @property
    def is_contradicted(self) -> bool:
        """If the frozen model foresaw every check run, only their luck can have moved the bracket off it."""
        return self._is_outside and self.campaign.has_surprising_check()

    @property
    def estimate(self) -> float:
        """The model's, kept within the bracket, unless the check runs rule the model out."""
        if self.campaign.zone is None:
            return self._by_the_model
        if not self.is_contradicted:
            return float(np.clip(self._by_the_model, *self.bracket))
        failures, awaited, runs = self.campaign.check_counts()
        return self.campaign.zone.probability * failures / (runs - awaited)

    def headline(self) -> str:
        low, high = self.bracket
        found = f"P({event_of(self.campaign)}) is about {self.estimate:.3g}"
        if self.campaign.zone is None:
            return (
                f"{found} so far. The model puts it between {low:.3g} and {high:.3g}, but no run has checked that yet."
            )
        return (
            f"{found}, and between {low:.3g} and {high:.3g} with {percent(CONFIDENCE)} confidence if no failure lies "
            "outside the critical zone."
        )

    def sentences(self) -> Iterator[str]:
        campaign, done = self.campaign, self.campaign.done
        if (zone := campaign.zone) is not None:
            failures, awaited, runs = campaign.check_counts()
            yield (
                f"The critical zone is where the model, frozen after {len(done) - runs} runs, leaves failure possible. "
                f"Its probability is {zone.probability:.3g} ± {zone.error:.1%}, that being the sampler's error."
            )
            yield (
                f"Of {runs} check runs drawn at random in it, {failures} failed. That proves the bracket for the "
                "failures inside the zone, whether or not the model is right."
            )
            if awaited:
                yield f"{awaited} of them are still awaited, and the bracket allows for any outcome of those."
            yield (
                f"Nothing is proven outside the zone. {np.sum(campaign.purposes == Purpose.EXPLORING)} runs searched "
                "there, but a further failure region can escape any finite search."
            )
        yield from self.cautions()
        if crashed := int(np.isnan(campaign.y[done]).any(axis=1).sum()):
            yield (
                f"{crashed} run(s) crashed, and a crash counts as "
                f"{'a failure' if campaign.limits.crashes_fail else 'safe'}."
            )
        if campaign.is_finished and (left := campaign.budget - np.sum(campaign.purposes != Purpose.GIVEN)):
            yield f"The study stopped {left} runs short of its budget, since more would have changed little."

    def _placeholders(self) -> Iterator[str]:
        y = self.campaign.y[np.isfinite(self.campaign.y).all(axis=1)]
        for name, values in zip(self.campaign.output_names, y.T, strict=True):
            if len(marks := values[placeholders(values)]):
                yield (
                    f"{len(marks)} run(s) have {name} = {listed(f'{own:g}' for own in np.unique(marks))}, which looks "
                    "like a placeholder and was taken as a result. If it marks a crash, this answer is wrong: start "
                    "again, with NaN for those runs."
                )

    def cautions(self) -> list[str]:
        campaign, (low, high), found = self.campaign, self.bracket, list(self._placeholders())
        if outside := campaign.failures_outside():
            found.append(f"{outside} run(s) failed outside the zone, so the bracket's upper end is too low.")
        if campaign.is_finished and self.is_contradicted:
            found.append(
                f"The check runs rule out the model's own estimate, {self._by_the_model:.3g}: the estimate is theirs."
            )
        elif campaign.is_finished and self._is_outside:
            found.append(
                f"The model's own estimate, {self._by_the_model:.3g}, is outside the bracket, though it foresaw every "
                "check run. Chance does that in up to one study in twenty: take the bracket to reach that far."
            )
        if campaign.is_finished and not campaign.limits.failing(campaign.y).any():
            found.append("No run failed, so the study has seen no failure region, and may have missed one.")
        elif campaign.is_finished and high > _WIDE * low:
            found.append(
                "The bracket is wide, since the model is unsure of the limit state: a larger budget would narrow it."
            )
        return found
