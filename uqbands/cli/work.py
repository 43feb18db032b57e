"""What the commands do with files. Results go to standard output, and remarks to standard error."""

import csv
import io
import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import typer

from uqbands.data.design import LIMITS, Design
from uqbands.data.table import Table, listed
from uqbands.numerics.parallel import track, workers
from uqbands.plugin.result import BandResult
from uqbands.plugin.validation import BandValidation
from uqbands.protocols import Method
from uqbands.storage.atomic import check_destination, replacing
from uqbands.validation.comparison import compare_methods
from uqbands.validation.output_metrics import OutputMetrics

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


def read_runs(
    path: Path, inputs: Sequence[str], outputs: Sequence[str], decimal: str | None, sheet: str | None
) -> tuple[Table, Table]:
    with open_table(path, decimal, sheet) as table:
        columns = choose_columns(table, _split_names(table, inputs), _split_names(table, outputs))
        x, y = _halves(table.read(columns.inputs + columns.outputs, LIMITS["runs"]), table.label, len(columns.inputs))
    typer.echo(f"Read {len(x):,} runs.\nInputs: {listed(x.names_or('X'), 200)}\nOutputs: {listed(y.names_or('Y'), 30)}")
    for note in columns.notes:
        typer.echo(note)
    return x, y


def read_test_runs(result: BandResult, path: Path, decimal: str | None, sheet: str | None) -> tuple[Table, Table]:
    design = result._band.design
    with open_table(path, decimal, sheet) as table:
        columns = match_columns(table, design.input_names + design.output_names)
        runs = replace(table.read(columns.inputs, MOST_TEST_RUNS), names=design.input_names + design.output_names)
    remark(*columns.notes)
    return _halves(runs, table.label, len(design.input_names))


def predict(result: BandResult, path: Path, to: Path | None, decimal: str | None, sheet: str | None) -> None:
    band, header = result._band, io.StringIO()
    names = [f"{name}{ending}" for name in band.design.output_names for ending in ("", "_lower", "_upper")]
    csv.writer(header, lineterminator="\n").writerow(map(as_text_cell, names))
    pending, far, first_far, template = header.getvalue(), 0, "", ",".join(["%r"] * len(names)) + "\n"
    with (
        open_table(path, decimal, sheet) as table,
        nullcontext(sys.stdout.buffer) if to is None else replacing(to) as stream,
        workers(1, False if to is None and sys.stdout.isatty() else None),
    ):
        columns = match_columns(table, band.design.input_names)
        remark(*columns.notes)
        for chunk in track(table.chunks(columns.inputs), "Predicting"):
            x = chunk.finite().values
            values = np.stack([band.predict(x), *band.evaluate(x, result._promise)], axis=-1)
            stream.write((pending + template * len(x) % tuple(values.ravel().tolist())).encode())
            outside = band.design.outside(x)
            pending, far = "", far + int(outside.sum())
            first_far = first_far or (chunk.name_rows(outside) if far else "")
        stream.flush()
    if far:
        warnings.warn(
            f"{far:,} point(s) lie far outside the design, where the band promises nothing: {first_far}", stacklevel=1
        )


def _figures_table(rows: Sequence[tuple[str, OutputMetrics]], label: str) -> str:
    cells = [[label, "coverage", "95% interval", "mean width", "interval score", "Q2", "worst set"]]
    for name, figures in rows:
        shares = f"{figures.coverage():.3f}", "{:.3f} to {:.3f}".format(*figures.coverage_interval())
        sizes = f"{figures.width():.4g}", f"{figures.interval_score():.4g}"
        cells.append([name, *shares, *sizes, f"{figures.q2():.4f}", f"{figures.worst_set_coverage():.3f}"])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def validation_text(check: BandValidation) -> str:
    table = _figures_table(list(zip(check._band.design.output_names, check._figures, strict=True)), "output")
    far = np.count_nonzero(check._band.design.outside(check._evidence.x))
    if far:
        warnings.warn(f"{far:,} test run(s) lie far outside the design", stacklevel=1)
    return f"{check.getVerdict()}\n\n{table}"


def comparison_text(
    x: Table, y: Table, methods: Mapping[str, Method], level: float, drop_failed: bool, seed: int, jobs: int
) -> str:
    design = Design.build(x, y, drop_failed)
    outcomes = dict(compare_methods(design, methods, level, seed, jobs))
    done = {name: figures for name, figures in outcomes.items() if isinstance(figures, list)}
    skipped = [f"{name} was not run: {reason}" for name, reason in outcomes.items() if name not in done]
    if not done:
        raise ValueError(skipped[0])
    parts = []
    for output, name in enumerate(design.output_names):
        rows = sorted(((method, own[output]) for method, own in done.items()), key=lambda row: row[1].interval_score())
        parts.append(f"\n{name}, at level {level}, best interval score first\n{_figures_table(rows, 'method')}")
    caution = "These figures are approximate. Picking the best uses these runs, so validate your pick on others."
    return "\n".join([*parts, "", *skipped, caution])
