"""A reliability study's answer in numbers: the model's findings, weighed against the check runs and the crashes."""

import numpy as np

from uqbands.data.run_log import Purpose, State
from uqbands.metrics import coverage_interval
from uqbands.numerics.arrays import Mask
from uqbands.studies.counting import Estimate, either

from .campaign import CONFIDENCE, Campaign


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
