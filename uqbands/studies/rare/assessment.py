"""A reliability study's answer, in numbers and in words: the model's findings, weighed against the check runs."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from uqbands.conformal.guarantee import percent
from uqbands.data.run_log import Purpose, State
from uqbands.data.table import listed
from uqbands.metrics import coverage_interval
from uqbands.numerics.arrays import Mask
from uqbands.studies.counting import Estimate, either

from .campaign import CONFIDENCE, Campaign, EnlargedDomain
from .model import MARGIN_STDS

_WIDE_RATIO = 4.0  # between an interval's ends


class Assessment:
    """It takes a campaign that has its findings. Each mask has an entry for each run of its table."""

    def __init__(self, campaign: Campaign) -> None:
        assert campaign.findings is not None
        self.campaign, self.findings, self.domain = campaign, campaign.findings, campaign.domain
        log, crashes_fail = campaign.log, campaign.limit_states.crashes_fail
        exceeding, self.checks = campaign.limit_states.exceeded(log.results), log.roles == Purpose.CHECK
        self.unexplained = np.isin(np.arange(len(log)), self.findings.unexplained_crashes)
        self.in_crash_region = log.among(State.CRASHED) & ~self.unexplained
        # A single NaN shows no rate of crashes, and is how a lost job is often added.
        self.lost = self.unexplained & (self.unexplained.sum() == 1) & np.isnan(log.y).any(axis=1)
        self.random_crashes = self.unexplained & ~self.lost & ~self.checks
        self.failing = exceeding | (self.in_crash_region & crashes_fail)
        self.decided = self.checks & (log.among(State.DONE) | self.in_crash_region)  # other check runs count either way
        self.is_checked = campaign.is_finished and bool(self.decided.any())

        # If the frozen model classified every check run correctly, only chance can have moved the interval off it.
        low, high = self._interval(self.failing)
        self.excludes_model = self.domain is not None and not low <= self.findings.estimate <= high
        self.rejects_model = self.excludes_model and self._misclassifies_a_check_run()

        self.in_domain = self.limit_state = self._estimate(self.failing, self.findings.estimate)
        rate = self.crash_rate(self.random_crashes)
        self.crashes = rate if rate.estimate else None
        if crashes_fail and self.in_crash_region.any():
            self.limit_state = self._estimate(exceeding, self.findings.without_crashes)
            region = self._estimate(self.in_crash_region, max(self.in_domain.estimate - self.limit_state.estimate, 0))
            ends = max(region.bracket[0], rate.bracket[0]), min(region.bracket[1] + rate.bracket[1], 1.0)
            self.crashes = Estimate(either(region.estimate, rate.estimate), ends)

        # Unexplained crashes may yet be small regions, which the runs over-represent. So they raise no lower end.
        counted = self.crash_rate(self.random_crashes & crashes_fail)
        self.estimate = either(self.in_domain.estimate, counted.estimate)
        self.bracket = self.in_domain.bracket[0], either(self.in_domain.bracket[1], counted.bracket[1])

    def _misclassifies_a_check_run(self) -> bool:
        assert self.domain is not None
        return bool((self.domain.model.fails(self.campaign.log.x[self.decided]) != self.failing[self.decided]).any())

    def _interval(self, event: Mask) -> tuple[float, float]:
        """Return the check runs' confidence interval or, before they are drawn, the model's own range."""
        if self.domain is None:
            _, low, _, high = self.campaign.history[-1].tolist()
            return low if (event == self.failing).all() else 0.0, high
        undecided = int(np.sum(self.checks & ~self.decided))
        return self.domain.interval(int(np.sum(event & self.checks)), undecided, int(self.checks.sum()))

    def _estimate(self, event: Mask, by_the_model: float | None) -> Estimate:
        """The estimate is the model's, kept within the interval, unless the check runs reject the model."""
        interval, estimate = self._interval(event), by_the_model or 0.0
        if self.domain is None:
            return Estimate(estimate, interval)
        if self.rejects_model or by_the_model is None:
            estimate = self.domain.probability * event[self.decided].sum() / max(self.decided.sum(), 1)
        return Estimate(float(np.clip(estimate, *interval)), interval)

    def crash_rate(self, crashes: Mask) -> Estimate:
        """Crashes that do not depend on the inputs are binomial, wherever the runs were placed.

        Check runs are left out: they all lie in the enlarged failure domain, and show no rate outside it.
        """
        count, runs = int(crashes.sum()), int(np.sum(self.campaign.log.finished & ~self.in_crash_region & ~self.checks))
        return Estimate(count / runs, coverage_interval(count, runs, CONFIDENCE) if count else (0.0, 0.0))


def _in_words(found: Estimate) -> str:
    return "about {:.3g} (between {:.3g} and {:.3g})".format(found.estimate, *found.bracket)


def event_of(campaign: Campaign) -> str:
    each = zip(campaign.output_names, campaign.limit_states.signs, campaign.limit_states.thresholds, strict=True)
    terms = [f"{name} {'>' if sign > 0 else '<'} {threshold:.12g}" for name, sign, threshold in each]
    cut_sets = [" and ".join(compress(terms, members)) for members in campaign.limit_states.cut_sets]
    return " or ".join(text if len(cut_sets) == 1 or text in terms else f"({text})" for text in cut_sets)


class Statement(Assessment):
    """A result prints its cautions, then its headline, then its explanations."""

    def event(self) -> str:
        counts_crashes = self.campaign.limit_states.crashes_fail and self.crashes is not None
        return f"{event_of(self.campaign)}{', or a crash' * counts_crashes}"

    def headline(self) -> str:
        found = f"P({self.event()}) is about {self.estimate:.3g}"
        between = "between {:.3g} and {:.3g}".format(*self.bracket)
        condition = "if no failure lies outside the enlarged failure domain"
        if self.domain is None:
            return f"{found} so far. The model puts it {between}, but no run has checked that yet."
        if not self.decided.any():
            return f"{found} by the model, and at most {self.bracket[1]:.3g} {condition}."
        return f"{found}, and {between} with {percent(CONFIDENCE)} confidence {condition}."

    def explanations(self) -> Iterator[str]:
        campaign, log = self.campaign, self.campaign.log
        learned = f"{self.in_crash_region.sum()} run(s) crashed in a region of the inputs that was learned from them."
        if self.in_crash_region.any() and campaign.limit_states.crashes_fail and self.crashes:
            yield (
                f"{learned} A crash counts as a failure. The probability of exceeding a threshold is "
                f"{_in_words(self.limit_state)}, and that of a crash is {_in_words(self.crashes)}."
            )
        elif self.in_crash_region.any():
            yield f"{learned} A crash counts as safe, so the probability of that region was not estimated."
        if len(lost := np.flatnonzero(log.among(State.LOST) & (log.roles != Purpose.WITHDRAWN))):
            yield f"The run(s) {listed(lost)} were lost or withdrawn, and count neither as failures nor as safe."
        if self.domain is not None:
            yield from self._on_the_check(self.domain)
        if self.failing[log.finished].all():
            yield "Every run failed."
        if campaign.is_finished and (left := campaign.budget - log.asked_for):
            yield f"The study stopped {left} runs short of its budget, which could have explored further."

    def _on_the_check(self, domain: EnlargedDomain) -> Iterator[str]:
        log, checks = self.campaign.log, self.checks.sum()
        extent = "predicts failure or cannot rule it out" if self.failing.any() else "comes nearest to failure"
        yield (
            f"The enlarged failure domain is where the model, frozen after {self.campaign.history[-1, 0]:.0f} runs, "
            f"{extent}. Its probability is {domain.probability:.3g}, with a sampling error of "
            f"{domain.relative_error:.1%} of that."
        )
        if not self.decided.any():
            yield f"None of its {checks} check runs has given a result, so no run has checked the model yet."
        else:
            yield (
                f"Of {checks} check runs drawn at random in it, {np.sum(self.failing & self.checks)} failed. The "
                "confidence interval rests on that count, and holds inside this domain even if the model is wrong."
            )
        undecided = self.checks & ~self.decided
        for runs, state in ((log.outstanding, "are still awaited"), (~log.outstanding, "gave no output")):
            if count := np.sum(undecided & runs):
                yield f"{count} of them {state}, and the interval allows for any outcome of those."
        yield (
            f"Nothing is proven outside this domain. {np.sum(log.finished & (log.roles == Purpose.EXPLORING))} runs "
            "explored there, but any finite search can miss a further failure region."
        )

    def cautions(self) -> Iterator[str]:
        """Give the reasons to distrust the interval."""
        campaign, log = self.campaign, self.campaign.log
        yield from log.crash_codes(campaign.stated_codes).remarks(log.y[log.among(State.DONE)], campaign.output_names)
        if count := self.random_crashes.sum():
            fail = campaign.limit_states.crashes_fail
            counted = "failures, which raises the interval's upper end" if fail else "safe, and lower no estimate"
            yield (
                f"{count} run(s) of the search crashed, and no region of the inputs explains them. If they occur at "
                f"random, their probability is {_in_words(self.crash_rate(self.random_crashes))}. They count as "
                f"{counted}. The probability of exceeding a threshold is {_in_words(self.limit_state)}. Find the "
                "cause of the crashes. If the inputs were not to blame, make those runs again, or mark them as lost."
            )
        elif (lone := self.lost & ~self.checks).any():
            yield (
                f"Run {lone.argmax()} gave no output, and no crash region explains that. It is taken for a lost job, "
                "neither a failure nor safe: add its result if it comes. If it crashed by chance, crashes have a "
                f"probability of up to {self.crash_rate(lone).bracket[1]:.2g}, which is not counted."
            )
        if self.domain is not None:
            performance = self.domain.model.performance(log.x[self.failing & ~self.checks], MARGIN_STDS)
            if count := np.sum(performance < self.domain.event.level):
                yield f"{count} run(s) failed outside the enlarged failure domain, so the interval may be too low."
            if campaign.is_finished:
                yield from self._final_cautions(self.domain)

    def _final_cautions(self, domain: EnlargedDomain) -> Iterator[str]:
        (low, high), estimate = self.in_domain.bracket, self.findings.estimate
        if not self.failing.any():
            yield "No run failed, so the study has seen no failure region, and may have missed one."
            return
        if high < 1 and (regions := [region for region in domain.model.regions if region.fails]):
            abrupt = "Runs crash" if regions[0].of_crashes else "The output jumps past the threshold"
            yield (
                f"{abrupt} without warning, so a safe run says nothing of the points around it. Failures in the gaps "
                "between the runs would go unseen, and the probability may lie above the interval."
            )
        elif self.findings.miss_probability > 0.5:
            yield (
                "One failure region is an island among safe points, and the exploring runs would miss one like it "
                f"{self.findings.miss_probability:.0%} of the time. If there are more, the interval is too low."
            )
        if self.rejects_model:
            yield f"The check runs contradict the model's estimate, {estimate:.3g}, so the estimate given is theirs."
        elif self.excludes_model:
            yield (
                f"The model's estimate, {estimate:.3g}, is outside the interval, though the model classified every "
                "check run correctly. Chance does that in up to one study in twenty: widen the interval to include it."
            )
        if high > _WIDE_RATIO * low:
            if_decided = domain.interval(int(np.sum(self.failing & self.checks)), 0, max(int(self.decided.sum()), 1))
            if if_decided[1] <= _WIDE_RATIO * if_decided[0] or not self.decided.any():
                yield "The interval is wide, since check runs gave no output: add their results to narrow it."
            elif self.in_crash_region.any():
                yield "The interval is wide, since the edge of the crash region or the limit state is uncertain."
            else:
                yield (
                    "The interval is wide, since the model is uncertain about the limit state. Such a model may also "
                    "have left failures outside the enlarged failure domain: start a study with a larger budget."
                )
