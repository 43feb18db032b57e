"""A reliability study's answer, in numbers and in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from uqbands.conformal.guarantee import percent
from uqbands.data.run_log import Purpose, State
from uqbands.data.table import listed
from uqbands.metrics.hits import coverage_interval
from uqbands.numerics.arrays import Mask
from uqbands.studies.counting import Estimate, either

from .campaign import Campaign
from .outcome import CONFIDENCE, Findings
from .states import REACH

_WIDE = 4.0  # the ratio of a bracket's ends


def _in_words(found: Estimate) -> str:
    return "about {:.3g} (between {:.3g} and {:.3g})".format(found.estimate, *found.bracket)


def event_of(campaign: Campaign) -> str:
    each = zip(campaign.output_names, campaign.limits.signs, campaign.limits.thresholds, strict=True)
    return " or ".join(f"{name} {'>' if sign > 0 else '<'} {threshold:.12g}" for name, sign, threshold in each)


def _scattered(campaign: Campaign) -> Mask:
    assert campaign.findings is not None
    return np.isin(np.arange(len(campaign.log)), campaign.findings.scattered)


def lost_runs(campaign: Campaign) -> Mask:
    """Also mark a single NaN among runs that succeed: it shows no rate of crashes, and is how a lost job is added."""
    log, scattered = campaign.log, _scattered(campaign)
    return log.among(State.LOST) | (scattered & (scattered.sum() == 1) & np.isnan(log.y).any(axis=1))


@dataclass(frozen=True, eq=False)
class Statement:
    """`campaign` has its findings."""

    campaign: Campaign

    @property
    def _findings(self) -> Findings:
        assert self.campaign.findings is not None
        return self.campaign.findings

    @cached_property
    def _passing(self) -> Mask:
        return self.campaign.limits.passed(self.campaign.log.results)

    @cached_property
    def _in_crash_region(self) -> Mask:
        return self.campaign.log.among(State.CRASHED) & ~_scattered(self.campaign)

    @cached_property
    def _by_chance(self) -> Mask:
        """Check runs all lie in the zone, and show no rate outside it."""
        return _scattered(self.campaign) & ~lost_runs(self.campaign) & ~self._checks

    @cached_property
    def failing(self) -> Mask:
        """The runs that pass a threshold or, if crashes fail, crash within a region."""
        return self._passing | (self._in_crash_region & self.campaign.limits.crashes_fail)

    @cached_property
    def _checks(self) -> Mask:
        return self.campaign.log.roles == Purpose.CHECK

    @cached_property
    def _decided(self) -> Mask:
        """The check runs whose outcome is known. The others count either way."""
        return self._checks & (self.campaign.log.among(State.DONE) | self._in_crash_region)

    @property
    def is_checked(self) -> bool:
        return self.campaign.is_finished and bool(self._decided.any())

    def _bracket_of(self, failing: Mask) -> tuple[float, float]:
        if (zone := self.campaign.zone) is None:
            return float(self.campaign.history[-1, 1]), float(self.campaign.history[-1, 3])
        checks = int(self._checks.sum())
        return zone.bracket(int(np.sum(failing & self._checks)), checks - int(self._decided.sum()), checks)

    def _checked_share(self, failing: Mask) -> float:
        assert self.campaign.zone is not None
        return self.campaign.zone.probability * float(failing[self._decided].mean()) if self._decided.any() else 0.0

    @property
    def _is_outside(self) -> bool:
        low, high = self._bracket_of(self.failing)
        return not low <= self._findings.estimate <= high

    @cached_property
    def is_contradicted(self) -> bool:
        """If the frozen model foresaw every check run, only their luck can have moved the bracket off it."""
        if (zone := self.campaign.zone) is None or not self._is_outside:
            return False
        foreseen = zone.states.heights(self.campaign.log.x[self._decided], (0.0,))[0] >= 0
        return bool((foreseen != self.failing[self._decided]).any())

    def _within_zone(self, failing: Mask, by_the_model: float | None) -> Estimate:
        """The estimate is the model's, kept within the bracket, unless the check runs rule the model out."""
        bracket = self._bracket_of(failing)
        if self.campaign.zone is None:
            return Estimate(by_the_model or 0.0, (bracket[0] if (failing == self.failing).all() else 0.0, bracket[1]))
        estimate = self._checked_share(failing) if self.is_contradicted or by_the_model is None else by_the_model
        return Estimate(float(np.clip(estimate, *bracket)), bracket)

    @cached_property
    def _zone_part(self) -> Estimate:
        return self._within_zone(self.failing, self._findings.estimate)

    @cached_property
    def limit_state(self) -> Estimate:
        if (self._passing == self.failing).all():
            return self._zone_part
        return self._within_zone(self._passing, self._findings.by_limits)

    def _rate_of(self, scattered: Mask) -> Estimate:
        """Crashes that ignore the inputs are binomial, wherever the runs were placed."""
        count, runs = (
            int(scattered.sum()),
            int(np.sum(self.campaign.log.finished & ~self._in_crash_region & ~self._checks)),
        )
        return Estimate(count / runs, coverage_interval(count, runs, CONFIDENCE) if count else (0.0, 0.0))

    @cached_property
    def crashes(self) -> Estimate | None:
        rate = self._rate_of(self._by_chance)
        if not (self._in_crash_region.any() and self.campaign.limits.crashes_fail):
            return rate if rate.estimate else None
        region = self._within_zone(self._in_crash_region, max(self._zone_part.estimate - self.limit_state.estimate, 0))
        low, high = max(region.bracket[0], rate.bracket[0]), min(region.bracket[1] + rate.bracket[1], 1.0)
        return Estimate(either(region.estimate, rate.estimate), (low, high))

    @cached_property
    def _whole(self) -> Estimate:
        """Scattered crashes may yet be small regions, which the runs overstate. So they raise no lower end."""
        part, rate = self._zone_part, self._rate_of(self._by_chance & self.campaign.limits.crashes_fail)
        return Estimate(
            either(part.estimate, rate.estimate), (part.bracket[0], either(part.bracket[1], rate.bracket[1]))
        )

    @property
    def estimate(self) -> float:
        return self._whole.estimate

    @property
    def bracket(self) -> tuple[float, float]:
        return self._whole.bracket

    def headline(self) -> str:
        (low, high), counts_crashes = self.bracket, self.campaign.limits.crashes_fail and self.crashes is not None
        found = f"P({event_of(self.campaign)}{', or a crash' * counts_crashes}) is about {self.estimate:.3g}"
        if self.campaign.zone is None:
            return (
                f"{found} so far. The model puts it between {low:.3g} and {high:.3g}, but no run has checked that yet."
            )
        if not self._decided.any():
            return f"{found} by the model, and at most {high:.3g} if no failure lies outside the critical zone."
        return (
            f"{found}, and between {low:.3g} and {high:.3g} with {percent(CONFIDENCE)} confidence if no failure lies "
            "outside the critical zone."
        )

    def sentences(self) -> Iterator[str]:
        campaign, log = self.campaign, self.campaign.log
        yield from self._on_crashes()
        if (zone := campaign.zone) is not None:
            yield (
                f"The critical zone is where the model, frozen after {campaign.history[-1, 0]:.0f} runs, "
                f"{'leaves failure possible' if self.failing.any() else 'comes nearest to failure'}. Its probability "
                f"is {zone.probability:.3g} ± {zone.error:.1%}, that being the sampler's error."
            )
            yield from self._on_checks()
            yield (
                f"Nothing is proven outside the zone. {np.sum(log.finished & (log.roles == Purpose.EXPLORING))} runs "
                "searched there, but a further failure region can escape any finite search."
            )
        if log.finished.any() and self.failing[log.finished].all():
            yield "Every run failed."
        if campaign.is_finished and (left := campaign.budget - log.asked_for):
            yield f"The study stopped {left} runs short of its budget, which could have searched further."

    def _on_checks(self) -> Iterator[str]:
        checks, decided = int(self._checks.sum()), int(self._decided.sum())
        if not decided:
            yield f"None of its {checks} check runs has given a result, so no run has checked the model yet."
        else:
            yield (
                f"Of {checks} check runs drawn at random in it, {np.sum(self.failing & self._checks)} failed. That "
                "proves the bracket for the failures inside the zone, whether or not the model is right."
            )
        awaited = int(np.sum(self._checks & self.campaign.log.outstanding))
        for count, state in ((awaited, "are still awaited"), (checks - decided - awaited, "gave no output")):
            if count:
                yield f"{count} of them {state}, and the bracket allows for any outcome of those."

    def _on_crashes(self) -> Iterator[str]:
        if crashed := int(self._in_crash_region.sum()):
            counted = f"{crashed} run(s) crashed in a region that was learned from them, and a crash counts as"
            if self.campaign.limits.crashes_fail and self.crashes:
                yield (
                    f"{counted} a failure. The limit state's probability is {_in_words(self.limit_state)}, and a "
                    f"crash's {_in_words(self.crashes)}."
                )
            else:
                yield f"{counted} safe. That region's probability was not measured."
        if (lost := self.campaign.log.among(State.LOST) & (self.campaign.log.roles != Purpose.WITHDRAWN)).any():
            ids = listed(np.flatnonzero(lost))
            yield f"The run(s) {ids} were lost or withdrawn, and count neither as failures nor as safe."

    def _on_scattered_runs(self) -> Iterator[str]:
        if count := int(self._by_chance.sum()):
            fail = self.campaign.limits.crashes_fail
            counted = "failures, and so set the upper end" if fail else "safe, and lower no estimate"
            yield (
                f"{count} run(s) of the search crashed, and no region of the inputs explains them. If they strike at "
                f"random, their probability is {_in_words(self._rate_of(self._by_chance))}. They count as {counted}. "
                f"The limit state's own probability is {_in_words(self.limit_state)}. Mend the crashes or, if those "
                "jobs were only lost, mark them so."
            )
        elif (lone := _scattered(self.campaign) & ~self._checks).any():
            yield (
                f"Run {lone.argmax()} gave no output, and no crash region explains that. It is taken for a lost job, "
                "neither a failure nor safe: add its result if it comes. If it crashed by chance, crashes have a "
                f"probability of up to {self._rate_of(lone).bracket[1]:.2g}, which is not counted."
            )

    def _failures_outside(self) -> int:
        """Count the failures that were seen and that the frozen zone lacks."""
        if (zone := self.campaign.zone) is None:
            return 0
        failed = self.campaign.log.x[self.failing & ~self._checks]
        return int(np.sum(zone.states.heights(failed, (REACH,))[0] < zone.region.level))

    def doubts(self) -> list[str]:
        campaign, log = self.campaign, self.campaign.log
        found = [*campaign.crash_codes.remarks(log.y[log.among(State.DONE)], campaign.output_names)]
        found += self._on_scattered_runs()
        if outside := self._failures_outside():
            found.append(f"{outside} run(s) failed outside the zone, so the bracket's upper end may be too low.")
        return found + list(self._final_doubts() if campaign.is_finished else ())

    def _final_doubts(self) -> Iterator[str]:
        assert self.campaign.zone is not None
        (low, high), estimate = self._zone_part.bracket, self._findings.estimate
        if not self.failing.any():
            yield "No run failed, so the study has seen no failure region, and may have missed one."
            return
        if high < 1 and (regions := [own for own in self.campaign.zone.states.regions if own.fails]):
            abrupt = "Runs crash" if regions[0].of_crashes else "The output leaps past the threshold"
            yield (
                f"{abrupt} without warning, so a safe run says nothing of the points around it. Failures in the gaps "
                "between the runs would go unseen, and the probability may be higher than the bracket."
            )
        elif self._findings.escape > 0.5:
            yield (
                "A failure region is enclosed by safe points, and one like it would hold none of the searching runs "
                f"{self._findings.escape:.0%} of the time. There may be more, and the bracket too low."
            )
        if self.is_contradicted:
            yield f"The check runs rule out the model's own estimate, {estimate:.3g}: the estimate is theirs."
        elif self._is_outside:
            yield (
                f"The model's own estimate, {estimate:.3g}, is outside the bracket, though it foresaw every check run. "
                "Chance does that in up to one study in twenty: extend the bracket to that value."
            )
        if high > _WIDE * low:
            known = self.campaign.zone.bracket(
                int(np.sum(self.failing & self._checks)), 0, max(int(self._decided.sum()), 1)
            )
            if known[1] <= _WIDE * known[0] or not self._decided.any():
                yield "The bracket is wide, since check runs gave no output: add their results to narrow it."
            elif self._in_crash_region.any():
                yield "The bracket is wide, since the edge of the crash region or of the limit state is unsure."
            else:
                yield (
                    "The bracket is wide, since the model is unsure of the limit state. Such a model may also have "
                    "left failures outside its zone: raise the budget."
                )
