"""What the commands do with files. Results go to standard output, and remarks to standard error."""

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from uqbands.conformal.domain import DomainWatch
from uqbands.conformal.guarantee import FLAWS
from uqbands.data.design import Design
from uqbands.data.table import Table
from uqbands.numerics.parallel import track, workers
from uqbands.plugin.result import BandResult
from uqbands.plugin.validation import BandValidation
from uqbands.protocols import Method
from uqbands.storage.atomic import check_destination, replacing
from uqbands.validation.comparison import compare_methods
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.usefulness import calibration_warnings, leading_lines, why_useless

from .runs import Source, labelled, places_of, remark, split_columns
from .tables.columns import match_columns
from .tables.reader import as_text_cell, open_table


def check_files(sources: Sequence[Path], destinations: Sequence[Path | None]) -> None:
    """Refuse, before any long work, a destination that cannot be written or that would destroy another file in use."""
    taken = [source.resolve() for source in sources]
    for destination in filter(None, destinations):
        if (target := check_destination(destination)) in taken:
            raise ValueError(
                f"{destination} is given twice, and writing it would destroy the other: choose another name"
            )
        taken.append(target)


def watch_domain(result: BandResult, x: Table) -> None:
    watch, points = DomainWatch(result.predictor), result.predictor.design.matched(x)
    watch.check(replace(points, values=points.values[~points.failed()], lines=points.row_numbers()[~points.failed()]))
    watch.warn()


def predict(result: BandResult, source: Source, to: Path | None) -> None:
    predictor, header, watch = result.predictor, io.StringIO(), DomainWatch(result.predictor)
    design, has_crashes = predictor.design, predictor.band.crashes is not None
    names = [f"{name}{ending}" for name in design.output_names for ending in ("", "_lower", "_upper")]
    names += ["crash_probability"] if has_crashes else []
    csv.writer(header, lineterminator="\n").writerow(map(as_text_cell, names))
    pending, template = header.getvalue(), ",".join(["%r"] * len(names)) + "\n"
    with (
        open_table(source.path, source.decimal, source.sheet) as table,
        nullcontext(sys.stdout.buffer) if to is None else replacing(to) as stream,
        workers(1, False if to is None and sys.stdout.isatty() else None),
    ):
        errors = places_of(table, source.standard_errors)
        columns = match_columns(table, design.input_names, errors)
        remark(*leading_lines(calibration_warnings(predictor)), *columns.notes)
        if design.has_errors and not errors:
            remark("Without --standard-errors, the bounds are for the noise-free values.")
        text = labelled(columns.inputs, [column.labels for column in design.inputs])
        for chunk in track(table.chunks(columns.inputs + errors, text=text), "Predicting"):
            inputs, _, standard_errors = split_columns(chunk, len(design.inputs), 0)
            points = predictor.points(replace(inputs, names=design.input_names), standard_errors)
            x = points.values
            values = np.stack([predictor.mean(x), *predictor.bounds(x)], axis=-1).reshape(len(x), -1)
            values = np.column_stack([values, predictor.crash_chance(x)]) if has_crashes else values
            stream.write((pending + template * len(x) % tuple(values.ravel().tolist())).encode())
            pending = ""
            watch.check(points)
        stream.flush()
    watch.warn()


def _metrics_table(rows: Sequence[tuple[str, OutputMetrics]], label: str) -> str:
    cells = [[label, "coverage", "95% interval", "mean width", "interval score", "Q2", "worst set"]]
    for name, metrics in rows:
        shares = f"{metrics.coverage():.3f}", "{:.3f} to {:.3f}".format(*metrics.coverage_interval())
        sizes = f"{metrics.width():.4g}", f"{metrics.interval_score():.4g}"
        cells.append([name, *shares, *sizes, f"{metrics.q2():.4f}", f"{metrics.worst_set_coverage():.3f}"])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def validation_text(result: BandResult, check: BandValidation) -> str:
    table = _metrics_table(list(zip(result.predictor.design.output_names, check.metrics, strict=True)), "output")
    return f"{check.getVerdict()}\n\n{table}"


def comparison_text(design: Design, methods: Mapping[str, Method], level: float, seed: int, jobs: int) -> str:
    outcomes = dict(compare_methods(design, methods, level, seed, jobs))
    done = {name: metrics for name, metrics in outcomes.items() if isinstance(metrics, list)}
    skipped = [f"{name} was not run: {reason}" for name, reason in outcomes.items() if name not in done]
    if not done:
        raise ValueError(skipped[0])
    parts, warnings = [], []
    for output, name in enumerate(design.output_names):
        rows = sorted(((method, own[output]) for method, own in done.items()), key=lambda row: row[1].interval_score())
        best = rows[0][1]
        warnings.append(why_useless(name, *best.columns[:2], best.widths, best.promise))
        parts.append(f"\n{name}, at level {level}, best interval score first\n{_metrics_table(rows, 'method')}")
    caution = "These figures are approximate. Picking the best uses these runs, so validate your pick on others."
    if design.pattern.flaw is not None:
        caution += f" {FLAWS[design.pattern.flaw]} The coverage of new runs can be far lower."
    return "\n".join([*leading_lines(warnings), *parts, "", *skipped, caution])
