"""What the commands print."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from uqbands.conformal.cautions import SuspectRunsWarning
from uqbands.conformal.guarantee import describe_flaw
from uqbands.data.design import Design
from uqbands.data.run_log import Purpose, State
from uqbands.data.runs import Outcome
from uqbands.data.table import digits_for
from uqbands.plugin.matching.posterior import MisfitWarning
from uqbands.plugin.matching.study import MatchingStudy
from uqbands.plugin.studies.reliability import ReliabilityStudy
from uqbands.protocols import Method
from uqbands.reporting.summary import aligned
from uqbands.studies.rare.campaign import MIN_SUCCESSES
from uqbands.validation.output_metrics import OutputMetrics, compare_methods
from uqbands.validation.usefulness import leading_lines, why_useless


def suspects_unsaid() -> AbstractContextManager[Any]:
    """A band's summary opens with its suspect runs, so no warning need name them too."""
    return warnings.catch_warnings(action="ignore", category=SuspectRunsWarning)


def band_text(result: Any) -> str:
    design, cells = result.predictor.design, [["input", "unit", "the runs' values"]]
    for column, unit, values in zip(design.inputs, design.units, design.x.T, strict=False):
        digits = digits_for(values, 6)
        text = f"{values.min():.{digits}g} to {values.max():.{digits}g}{', whole numbers' * (column.kind == 'whole')}"
        if column.is_category:
            text = ", ".join(map(column.label_of, column.codes.values()))
        cells.append([column.name, unit, text])
    failed = len(design.rows_of(Outcome.FAILED))
    counts = f"{design.chosen.sum():,} run(s) were chosen adaptively, and {failed:,} failed."
    if (additions := result.predictor.band.additions) is not None:
        counts += f" {additions.log.outstanding.sum():,} are awaited."
    assumptions = (f"- {text}" for text in result.getGuarantee().assumptions)
    shown = cells if any(design.units) else [row[::2] for row in cells]
    return "\n".join([repr(result), "The band assumes that:", *assumptions, "", aligned(shown), counts])


def study_text(study: ReliabilityStudy | MatchingStudy) -> str:
    if isinstance(study, MatchingStudy):
        with warnings.catch_warnings(action="ignore", category=MisfitWarning):  # the text opens with it
            return f"{study}\n{study.getResult()}" if study.isFinished() else repr(study)
    log = study.log
    has_answer = not log.outstanding[log.roles == Purpose.FIRST].any() and log.among(State.DONE).sum() >= MIN_SUCCESSES
    return f"{study}\n{study.getResult()}" if has_answer else repr(study)


def _metrics_table(rows: Sequence[tuple[str, OutputMetrics]], label: str) -> str:
    cells = [[label, "coverage", "95% interval", "mean width", "interval score", "RMSE", "largest error", "Q2"]]
    for name, metrics in rows:
        shares = f"{metrics.coverage():.3f}", "{:.3f} to {:.3f}".format(*metrics.coverage_interval())
        sizes = metrics.width(), metrics.interval_score(), metrics.rmse(), metrics.largest_error()
        cells.append([name, *shares, *(f"{size:.4g}" for size in sizes), f"{metrics.q2():.4f}"])
    return aligned(cells)


def validation_text(check: Any) -> str:
    table = _metrics_table(list(zip(check.output_names, check.metrics, strict=True)), "output")
    return f"{check.getVerdict()}\n\n{table}"


def comparison_text(design: Design, methods: Mapping[str, Method], level: float, seed: int, jobs: int | None) -> str:
    outcomes = dict(compare_methods(design, methods, level, seed, jobs))
    done = {name: metrics for name, metrics in outcomes.items() if isinstance(metrics, list)}
    skipped = [f"{name} was not run: {reason}" for name, reason in outcomes.items() if name not in done]
    if not done:
        raise ValueError(skipped[0])
    parts, cautions = [], []
    for output, name in enumerate(design.output_names):
        rows = sorted(((method, done[method][output]) for method in done), key=lambda row: row[1].interval_score())
        best = rows[0][1]
        cautions.append(why_useless(name, *best.columns[:2], best.widths, best.promise))
        parts.append(f"\n{name}, at level {level}, best interval score first\n{_metrics_table(rows, 'method')}")
    caution = "These figures are approximate. Choosing the best method uses these runs, so validate it on others."
    if design.pattern.flaw is not None:
        caution += f" {describe_flaw(design.pattern.flaw)} The coverage of new runs can be far lower."
    return "\n".join([*leading_lines(cautions), *parts, "", *skipped, caution])
