"""The pairs plot, and the fit against the measurements."""

import numpy as np
import openturns as ot
from scipy.special import ndtr

from uqbands.conformal.guarantee import percent
from uqbands.numerics.arrays import Array, Mask, evenly_spaced
from uqbands.reporting.graphs import BLUE, GREY, RED, cloud, curve, graph, named_categories, ribbon
from uqbands.studies.rare.law import SCORES

from .text import Subject

_MAX_INPUTS, _MAX_OUTPUTS = 8, 5
_POINTS, _BINS, _MAX_BARS = 500, 30, 200


def _range_of(subject: Subject, unknown: int) -> Array:
    findings = subject.findings
    ends = np.array([*np.quantile(findings.sample[:, unknown], [0.001, 0.999]), *findings.match.intervals[:, unknown]])
    return np.array([ends.min(), ends.max()]) + np.array([-1, 1]) * (0.05 * np.ptp(ends) or 0.5)


def _density(subject: Subject, unknown: int, ends: Array) -> ot.Graph:
    """Each bin shows its share of the sample, and of the prior."""
    findings, law, edges = subject.findings, subject.setting.law, np.linspace(ends[0], ends[1], _BINS + 1)
    shares = np.histogram(findings.sample[:, unknown], edges)[0] / len(findings.sample)
    prior = np.diff(ndtr(np.interp(edges, law.quantiles[unknown], SCORES)))
    steps, top = np.repeat(edges, 2)[1:-1], 1.1 * max(shares.max(), prior.max())
    held = ribbon(
        findings.match.intervals[:, unknown], np.zeros(2), np.full(2, top), f"{percent(subject.level)} interval"
    )
    lines = (
        curve(steps, np.repeat(prior, 2), GREY, "prior", "dashed"),
        curve(steps, np.repeat(shares, 2), BLUE, "sample"),
    )
    made = graph(
        "",
        subject.titled(law.names[unknown]),
        "",
        held,
        *lines,
        curve([findings.best[unknown]] * 2, [0, top], RED, "best"),
    )
    made.setBoundingBox(ot.Interval([ends[0], 0], [ends[1], top]))
    return made


def pairs(subject: Subject) -> list[list[ot.Graph]]:
    """Return the rows of a lower triangle."""
    findings, law = subject.findings, subject.setting.law
    shown = np.sort(law.random[np.argsort(findings.shares_left, kind="stable")[:_MAX_INPUTS]]).tolist()
    sample = findings.sample[np.random.default_rng(0).permutation(len(findings.sample))[:_POINTS]]
    ranges = {unknown: _range_of(subject, unknown) for unknown in shown}

    def cell(x: int, y: int) -> ot.Graph:
        if x == y:
            made = _density(subject, x, ranges[x])
        else:
            best = cloud(findings.best[[x]], findings.best[[y]], RED, style="fcircle")
            made = graph(
                "", subject.titled(law.names[x]), subject.titled(law.names[y]), cloud(sample[:, x], sample[:, y]), best
            )
            made.setBoundingBox(ot.Interval(*np.transpose([ranges[x], ranges[y]]).tolist()))
        made.setLegendPosition("")
        return named_categories(made, subject.columns[x])

    return [[cell(x, y) for x in shown[: row + 1]] for row, y in enumerate(shown)]


def as_layout(rows: list[list[ot.Graph]]) -> ot.GridLayout:
    layout = ot.GridLayout(len(rows), len(rows))
    for row, cells in enumerate(rows):
        for column, made in enumerate(cells):
            layout.setGraph(row, column, made)
    return layout


def _axis_of(subject: Subject, kept: Mask) -> tuple[str, Array] | None:
    """Return the one coordinate or condition along which these measurements differ, if there is just one."""
    probes, design = subject.setting.measurements.probes, subject.design
    names = *design.input_names, *(design.response.mesh.axes if design.response.mesh else ())
    places = np.nan_to_num(np.hstack([probes.conditions[probes.rows], probes.vertices(design)]))[kept]
    varying = np.flatnonzero(np.ptp(places, axis=0))
    return (names[varying[0]], places[:, varying[0]]) if len(varying) == 1 else None


def _against(subject: Subject, output: int) -> ot.Graph:
    measurements, name = subject.setting.measurements, subject.design.output_names[output]
    kept = measurements.probes.outputs == output
    means, errors = (values[kept] for values in subject.findings.fitted)
    title, x = _axis_of(subject, kept) or (f"{name}, simulated at the best point", means)
    order, values, reach = np.argsort(x), measurements.values[kept], 2 * measurements.errors[kept]
    bars = [
        curve([x[at]] * 2, values[at] + reach[at] * np.array([-1, 1]), GREY) for at in evenly_spaced(len(x), _MAX_BARS)
    ]
    doubt = ribbon(x[order], (means - 2 * errors)[order], (means + 2 * errors)[order], "± 2 of its errors")
    simulated, measured = curve(x[order], means[order], BLUE, "best fit"), cloud(x, values, RED, "measured, ± 2 errors")
    return graph("", subject.titled(title), subject.titled(name), doubt, *bars, simulated, measured)


def fit(subject: Subject) -> list[ot.Graph]:
    probes, residuals = subject.setting.measurements.probes, subject.findings.residuals
    numbers, ends = np.arange(1.0, len(residuals) + 1), [0.5, len(residuals) + 0.5]
    lines = [curve(ends, [height] * 2, GREY, style="dashed" if height else "solid") for height in (-2, 0, 2)]
    overall = graph("", "measurement", "residual, in errors", *lines, cloud(numbers, residuals, RED, style="fcircle"))
    overall.setIntegerXTick(True)
    means = subject.findings.fitted[0]
    varied = [output for output in np.unique(probes.outputs) if len(np.unique(means[probes.outputs == output])) > 1]
    return [*(_against(subject, output) for output in varied[:_MAX_OUTPUTS]), overall]
