"""What the commands do with files. Results go to standard output, and remarks to standard error."""

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from uqbands.conformal.guarantee import FLAWS
from uqbands.conformal.predictor import DomainWatch
from uqbands.data.design import Design
from uqbands.data.runs import LIMITS
from uqbands.data.table import Table, listed
from uqbands.numerics.parallel import track, workers
from uqbands.plugin.result import BandResult
from uqbands.plugin.validation import BandValidation
from uqbands.protocols import Method
from uqbands.storage.atomic import check_destination, replacing
from uqbands.validation.comparison import compare_methods
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.usefulness import calibration_warnings, leading_lines, why_useless

from .tables.columns import choose_columns, match_columns
from .tables.reader import TableFile, as_text_cell, open_table

MOST_TEST_RUNS = 2_000_000


def remark(*lines: str) -> None:
    for line in lines:
        typer.echo(line, err=True)


def check_files(sources: Sequence[Path], destinations: Sequence[Path | None]) -> None:
    """Refuse, before any long work, a destination that cannot be written or that would destroy another file in use."""
    taken = [source.resolve() for source in sources]
    for destination in filter(None, destinations):
        if (target := check_destination(destination)) in taken:
            raise ValueError(
                f"{destination} is given twice, and writing it would destroy the other: choose another name"
            )
        taken.append(target)


def _halves(table: Table, label: str, inputs: int) -> tuple[Table, Table]:
    names = table.names or ()
    parts = (slice(inputs), slice(inputs, None))
    x, y = (replace(table, values=table.values[:, part], names=names[part], label=label) for part in parts)
    return x, y


def _split_names(table: TableFile, typed: Sequence[str]) -> list[str]:
    return [name for text in typed for name in ([text] if table.find(text) is not None else text.split(","))]


def _group_column(table: TableFile, group: str | None) -> int | None:
    return None if group is None else table.require([group])[0]


def read_runs(
    path: Path, inputs: Sequence[str], outputs: Sequence[str], group: str | None, decimal: str | None, sheet: str | None
) -> tuple[Table, Table]:
    with open_table(path, decimal, sheet) as table:
        labels = _group_column(table, group)
        columns = choose_columns(table, _split_names(table, inputs), _split_names(table, outputs), labels)
        runs = table.read(columns.inputs + columns.outputs, LIMITS["runs"], labels)
    x, y = _halves(runs, table.label, len(columns.inputs))
    typer.echo(f"Read {len(x):,} runs.\nInputs: {listed(x.names_or('X'), 200)}\nOutputs: {listed(y.names_or('Y'), 30)}")
    for note in columns.notes:
        typer.echo(note)
    return x, y


def read_test_runs(
    result: BandResult, path: Path, group: str | None, decimal: str | None, sheet: str | None
) -> tuple[Table, Table]:
    design = result.predictor.design
    with open_table(path, decimal, sheet) as table:
        names, labels = design.input_names + design.output_names, _group_column(table, group)
        columns = match_columns(table, names, labels)
        runs = replace(table.read(columns.inputs, MOST_TEST_RUNS, labels), names=names)
    remark(*columns.notes)
    x, y = _halves(runs, table.label, len(design.input_names))
    watch = DomainWatch(result.predictor)
    watch.check(x)
    watch.warn()
    return x, y


def predict(result: BandResult, path: Path, to: Path | None, decimal: str | None, sheet: str | None) -> None:
    predictor, header, watch = result.predictor, io.StringIO(), DomainWatch(result.predictor)
    names = [f"{name}{ending}" for name in predictor.design.output_names for ending in ("", "_lower", "_upper")]
    csv.writer(header, lineterminator="\n").writerow(map(as_text_cell, names))
    pending, template = header.getvalue(), ",".join(["%r"] * len(names)) + "\n"
    with (
        open_table(path, decimal, sheet) as table,
        nullcontext(sys.stdout.buffer) if to is None else replacing(to) as stream,
        workers(1, False if to is None and sys.stdout.isatty() else None),
    ):
        columns = match_columns(table, predictor.design.input_names)
        remark(*leading_lines(calibration_warnings(predictor)), *columns.notes)
        for chunk in track(table.chunks(columns.inputs), "Predicting"):
            x = chunk.finite().values
            values = np.stack([predictor.mean(x), *predictor.bounds(x)], axis=-1)
            stream.write((pending + template * len(x) % tuple(values.ravel().tolist())).encode())
            pending = ""
            watch.check(chunk)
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


def comparison_text(
    x: Table, y: Table, methods: Mapping[str, Method], level: float, drop_failed: bool, seed: int, jobs: int
) -> str:
    design = Design.build(x, y, drop_failed, groups=x.groups)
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
