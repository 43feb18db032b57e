"""What a match found, and what is proven of it, in plain sentences."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import floor
from typing import NamedTuple

import numpy as np

from uqbands.conformal.guarantee import percent
from uqbands.data.columns import Column
from uqbands.data.design import Design
from uqbands.data.provenance import Provenance
from uqbands.data.run_log import how_to_withdraw
from uqbands.data.runs import Outcome
from uqbands.data.table import Names, digits_for, listed
from uqbands.front_end import option
from uqbands.numerics.arrays import Array
from uqbands.reporting.summary import aligned
from uqbands.studies.matching.calibration import Setting
from uqbands.studies.matching.findings import Findings
from uqbands.studies.matching.proof import beyond_the_runs

_CRASH_POINTS = 200
_EDGE = 0.005  # of the prior


class WaveCount(NamedTuple):
    level: float  # that of the whole study
    narrowings: int
    risk: float
    is_finished: bool
    unused_runs: int
    was_misled: bool


@dataclass(frozen=True, eq=False)
class Subject:
    """`provenance` has the prior in words, and `units` are those of all the inputs and then of the outputs."""

    findings: Findings
    provenance: Provenance
    units: Names
    waves: WaveCount | None

    @property
    def setting(self) -> Setting:
        return self.findings.match.setting

    @property
    def design(self) -> Design:
        return self.setting.band.design

    @property
    def level(self) -> float:
        return self.findings.match.level if self.waves is None else self.waves.level

    @cached_property
    def places(self) -> list[int]:
        """Those of the unknown inputs among all."""
        return np.flatnonzero(self.setting.measurements.probes.is_unknown).tolist()

    @cached_property
    def columns(self) -> list[Column]:
        return [self.design.inputs[place] for place in self.places]

    def written(self, unknown: int, value: float) -> str:
        """Give enough digits to tell the interval's ends apart."""
        if (column := self.columns[unknown]).is_category:
            return column.label_of(value)
        return f"{value:.{digits_for(self.findings.match.intervals[:, unknown], 3)}g}"

    def point(self, x: Array) -> str:
        law = self.setting.law
        return listed((f"{law.names[place]} = {self.written(place, x[place])}" for place in law.random), 6)

    def interval(self, unknown: int) -> str:
        low, high = self.findings.match.intervals[:, unknown]
        if (column := self.columns[unknown]).is_category:
            return " or ".join(column.label_of(code) for code in column.codes.values() if low <= code <= high)
        return f"{self.written(unknown, low)} to {self.written(unknown, high)}"

    def condition(self, x: Array) -> str:
        known = ((column, value) for column, value in zip(self.design.inputs, x, strict=True) if not np.isnan(value))
        return ", ".join(f"{column.name} = {column.label_of(value)}" for column, value in known)

    def titled(self, name: str) -> str:
        """Return an input's or an output's name, with its unit."""
        unit = dict(zip((*self.design.input_names, *self.design.output_names), self.units, strict=True)).get(name)
        return f"{name} ({unit})" if unit else name

    @cached_property
    def measurement_names(self) -> list[str]:
        probes, design = self.setting.measurements.probes, self.design
        axes, names = design.response.mesh.axes if design.response.mesh else (), []
        for output, row, vertex in zip(probes.outputs, probes.rows, probes.vertices(design), strict=True):
            place = (f"{axis} = {value:.6g}" for axis, value in zip(axes, vertex, strict=True))
            where = ", ".join(filter(None, [*place, self.condition(probes.conditions[row])]))
            names.append(design.output_names[output] + f" at {where}" * bool(where))
        return names


def misfit(subject: Subject) -> str:
    findings, measurements = subject.findings, subject.setting.measurements
    worst, rate = int(np.abs(findings.residuals).argmax()), subject.setting.false_alarm_rate
    measured, simulated = measurements.values[worst], findings.fitted[0][worst]
    digits, learn = digits_for([measured, simulated], 3), option("tolerance='learn'")
    again = "" if subject.waves is None else ", in a new study: it needs its own runs, and these can be added to them"
    remedy = f", or allow for the simulator's own error, as with {learn}{again}" * (
        not measurements.is_tolerance_learned
    )
    return (
        f"No inputs reproduce these measurements within their errors{' and the tolerance' * has_tolerance(subject)}, "
        f"so the region and the intervals cannot be trusted. At the closest fit, {subject.measurement_names[worst]} "
        f"is measured as {measured:.{digits}g} ± {measurements.errors[worst]:.2g} and simulated as "
        f"{simulated:.{digits}g} ± {round(findings.fitted[1][worst], 99):.2g}. Check the units, the errors and the "
        f"prior's range{remedy}. Sound measurements get this verdict about one time in {1 / rate:.0f} at most."
    )


def has_tolerance(subject: Subject) -> bool:
    return bool(subject.setting.tolerances.any())


def cautions(subject: Subject) -> Iterator[str]:
    findings, law, design = subject.findings, subject.setting.law, subject.design
    if not findings.match.is_consistent:
        yield misfit(subject)
    if subject.waves is not None:
        yield from _wave_cautions(subject, subject.waves)
    if edged := [law.names[at] for at in law.random[np.abs(findings.best_quantiles - 0.5) > 0.5 - _EDGE]]:
        yield f"The best value of {listed(edged)} is at the far end of its prior: check that the prior is wide enough."
    best = subject.setting.measurements.probes.points(findings.best[None])
    if (is_beyond := design.outside(best) | beyond_the_runs(design, best)).any():
        where = subject.condition(subject.setting.measurements.probes.conditions[is_beyond.argmax()])
        yield (
            f"The best point{f', at {where},' * bool(where)} lies where no run was made, so the surrogate "
            "extrapolates: check the units, or add runs there."
        )
    band, probes = subject.setting.band, subject.setting.measurements.probes
    if band.crashes is not None:
        chances = band.crashes.chance(design.features(probes.points(findings.sample[:_CRASH_POINTS])))
        if (share := np.mean(chances > 0.5)) > 1 - subject.level:
            yield f"About {share:.0%} of the sample lies where runs crash, so the surrogate extrapolates there."


def _wave_cautions(subject: Subject, waves: WaveCount) -> Iterator[str]:
    band, design = subject.setting.band, subject.design
    if waves.was_misled:
        yield (
            "The later runs were chosen from results that have since been withdrawn, so the risks below do not hold, "
            "and those runs may lie far from the truth. Start a new study, and add the sound runs to it."
        )
    if not waves.is_finished:
        yield "The study has not finished, so this answer is provisional."
    if waves.unused_runs:
        yield f"The answer leaves out the latest {waves.unused_runs} result(s): a wave needs more to calibrate."
    if left_out := {run for output in band.outputs if output.discounted is not None for run in output.discounted}:
        yield (
            f"The run(s) {listed(design.runs.rows[sorted(left_out)])} lie far from what the others predict, and did "
            f"not train the surrogate. If they are wrong, withdraw them {how_to_withdraw()}."
        )


def _share(value: float) -> str:
    return f"{value:.0%}" if value >= 0.1 else f"{100 * value:.2g}%" if value >= 1e-4 else f"{value:.0e}"


def headline(subject: Subject) -> str:
    count, share = len(subject.setting.measurements.values), _share(subject.findings.size)
    return f"The {percent(subject.level)} region for {count:,} measurement(s) takes about {share} of the prior."


def observations(subject: Subject) -> Iterator[str]:
    findings, measurements, law = subject.findings, subject.setting.measurements, subject.setting.law
    names = [law.names[place] for place in law.random]
    if undetermined := [name for name, is_so in zip(names, findings.is_undetermined, strict=True) if is_so]:
        yield (
            f"The measurements do not determine {listed(undetermined, 50)}: taken alone, each keeps over two thirds of "
            "its prior."
        )
    if blurred := [name for name, is_so in zip(names, findings.is_blurred, strict=True) if is_so]:
        yield f"For {listed(blurred, 50)}, the cause may be the surrogate's error, which more runs would lessen."
    if ties := [f"{names[one]} and {names[other]} ({value:.2f})" for one, other, value in findings.ties]:
        yield f"Some inputs are known better together than apart, with these correlations: {listed(ties, 5)}."
    if len(findings.modes) > 1:
        modes = "; ".join(
            f"{subject.point(mode.inputs)} ({mode.share:.0%} of the sample)" for mode in findings.modes[:4]
        )
        yield f"The sample has several peaks, apart or along a curved ridge, such as: {modes}."
    if measurements.freedom:
        errors = dict(zip(measurements.probes.outputs.tolist(), measurements.errors, strict=True))
        yield f"From their repeats, the measurements' standard error is {_by_output(subject, errors)}."
    if has_tolerance(subject):
        tolerances = {output: value for output, value in enumerate(subject.setting.tolerances) if value}
        how = "learned" if measurements.is_tolerance_learned else "stated"
        yield f"The simulator's own error has a {how} standard deviation of {_by_output(subject, tolerances)}."
    if findings.match.is_consistent and not measurements.is_tolerance_learned:
        p_value = findings.match.p_value  # it is 1 for any fit within two errors in all
        how = "within the errors" if p_value == 1 else f"as well as sound measurements do (p = {p_value:.2f})"
        yield (
            f"The best point fits {how}. That cannot rule out an error of the simulator that other inputs would mimic."
        )


def _by_output(subject: Subject, values: dict[int, float]) -> str:
    return listed((f"{value:.3g} for {subject.design.output_names[output]}" for output, value in values.items()), 6)


def guarantee(subject: Subject) -> Iterator[str]:
    setting, level, runs = subject.setting, percent(subject.level), subject.setting.run_count
    (worst_case, reasons), what = subject.findings.proof, "the region holds the true inputs, and each interval its own"
    if reasons:
        yield f"It aims at {level}, the chance that {what}, but nothing is proven."
    elif len(setting.runs) == 1:
        yield f"With probability at least {level}, {what}. This is exact."
    else:
        proven = floor(1000 * worst_case + 1e-9) / 10
        proof = f"the proven worst case is {proven:g}%" if proven else "nothing is proven"
        yield f"It aims at {level}, the chance that {what}; {proof}."
    yield f"Its size comes from matching {runs:,} held-out runs, whose inputs are known, with simulated errors."
    if (waves := subject.waves) is not None and waves.narrowings:
        yield (
            f"Each of {waves.narrowings} earlier wave(s) had a {percent(waves.risk)} risk of ruling the truth out, so "
            f"the last is calibrated at {percent(subject.findings.match.level)}."
        )
    yield from reasons


def assumptions(subject: Subject) -> Iterator[str]:
    is_proven = not subject.findings.proof.obstacles
    drawn = "as the runs were, which pass for a sample of the prior" if is_proven else "from the prior"
    yield (
        f"The true inputs are drawn {drawn}. The level is an average over such truths, their measurements and the "
        "designs, and can be lower for one truth."
    )
    yield "The measurements' errors are normal, with no bias, and with the sizes and correlations that were used."
    if has_tolerance(subject):
        yield (
            "The simulator's own error is normal, of that size, shared by nearby conditions and nodes, and independent "
            "between outputs. No run can check that."
        )
    else:
        yield "At the true inputs, the simulator gives exactly what was measured, but for those errors."
    if failed := len(subject.design.rows_of(Outcome.FAILED)):
        yield f"A run at the true inputs would succeed: {failed} failed run(s) were left out."


def sampler(subject: Subject) -> str:
    found = subject.findings.chain.diagnostics
    line = (
        f"The sample is worth {found.effective_size:,.0f} independent points (emcee, {found.walkers} walkers, "
        f"{found.steps} steps, {found.acceptance:.0%} accepted, R-hat {found.r_hat:.2f})."
    )
    doubt = " The sampler has not converged, so the sample is rough. The region and the intervals do not depend on it."
    return line + doubt * (not found.have_converged)


def table(subject: Subject) -> list[list[str]]:
    findings, law = subject.findings, subject.setting.law
    rows = [["input", "unit", "best", f"{percent(subject.level)} interval", "prior left"]]
    for at, left in zip(law.random.tolist(), findings.shares_left, strict=True):
        unit, best = subject.units[subject.places[at]], subject.written(at, findings.best[at])
        rows.append([law.names[at], unit, best, subject.interval(at), _share(left)])
    return rows if any(row[1] for row in rows[1:]) else [[row[0], *row[2:]] for row in rows]


def summary(subject: Subject) -> str:
    lines = [*cautions(subject), headline(subject), "", aligned(table(subject)), "", *observations(subject)]
    lines += [*guarantee(subject), "It assumes that:", *(f"- {text}" for text in assumptions(subject))]
    return "\n".join([*lines, sampler(subject)])
