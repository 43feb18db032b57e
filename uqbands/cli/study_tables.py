"""The tables that a study writes: the inputs to run next, and all its runs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from uqbands.data.table import with_text
from uqbands.numerics.arrays import Array, Indices
from uqbands.plugin.fields.meshes import mesh_of
from uqbands.plugin.studies.enrichment import Enrichment
from uqbands.plugin.studies.study import Study
from uqbands.storage.guard import Guard
from uqbands.tables.columns import ID_COLUMN
from uqbands.tables.reader import is_workbook
from uqbands.tables.writer import table_guard, write_table

from .layouts import ReadRuns
from .runs import Source
from .typed import refuse_unused


def guard(study: Study, names: Sequence[str]) -> Guard:
    """A table whose results are all in the study may be written over."""

    def are_kept(path: Path) -> bool:
        source = Source(path, hidden_rows="read" if is_workbook(path) else None)
        runs = source.matching(study.input_names, study.output_names, study.labels, is_quiet=True)
        return not study.lacks(runs.x, runs.y, runs.ids)

    return table_guard(names, study.output_names, are_kept)


def write_proposals(study: Study, ids: Indices, to: Path | None) -> None:
    names, rows = (*study.input_names, ID_COLUMN), np.column_stack([study.log.x[ids], ids])
    write_table(to, names, [rows], [*study.labels, None], guard(study, names))


def write_points(study: Study, points: Array, to: Path) -> None:
    write_table(to, study.input_names, [points], study.labels)


def results_for(study: Enrichment, source: Source, is_coarse: bool = False) -> ReadRuns:
    """Read results. A study's first ones say what its outputs are."""
    response, is_first = study.design.response, not study.knows_its_outputs
    if (response.mesh is not None) != source.has_curves and not is_first:
        kind = "curves: give --field or --time" if response.mesh else "no curves: leave --field and --time out"
        raise ValueError(f"this study's outputs are {kind}")
    names = source.outputs_beside(study.input_names) if is_first else response.names
    read = source.matching(study.input_names, names, study.labels, response.mesh, is_coarse=is_coarse)
    if isinstance(read.y, list) and response.mesh is None:
        raise ValueError("a study's first curves need the same times. Or fit a band on them, and go on from that")
    if source.has_curves and not isinstance(read.y, list):
        study.expect(read.names, mesh_of(np.arange(read.y.shape[1]) if read.times is None else read.times))
    return read


def known_results(study: Study, source: Source) -> ReadRuns:
    """Read results for a study whose outputs were fixed when it started."""
    if (response := study.response).mesh is None:
        refuse_unused("for this study, whose outputs are no curves", True, field=source.fields, time=source.time)
        return source.matching(study.input_names, study.output_names, study.labels)
    if not source.has_curves:
        raise ValueError("this study's outputs are curves: give --field or --time")
    return source.matching(study.input_names, response.names, study.labels, response.mesh)


def write_runs(study: Study, to: Path | None) -> None:
    table = with_text(study.getRuns(), "the runs")
    names, rows = (ID_COLUMN, *table.names_or("")[1:]), table.values.copy()
    for place, text in table.texts.items():
        rows[:, place] = text.places
    labels = [table.texts[place].labels if place in table.texts else None for place in range(len(names))]
    write_table(to, names, [rows], labels, guard(study, names))
