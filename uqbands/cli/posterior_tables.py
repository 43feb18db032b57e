"""The tables that `uqbands match` writes."""

from itertools import compress
from pathlib import Path

import numpy as np
import typer

from uqbands.plugin.matching.posterior import Posterior
from uqbands.tables.writer import ENDINGS, write_table

from .runs import Source
from .typed import refuse_unused

_SAMPLE_SIZE = 1000


def write_sample(posterior: Posterior, to: Path) -> None:
    setting = posterior.match.setting
    labels = [column.labels for column in compress(setting.band.design.inputs, setting.measurements.probes.is_unknown)]
    write_table(to, posterior.names, [np.array(posterior.getSample(_SAMPLE_SIZE))], labels)
    typer.echo(f"Wrote {_SAMPLE_SIZE:,} points of the posterior to {to}.")


def write_predictions(posterior: Posterior, table: Path | None, to: Path) -> None:
    """Write a row for each condition or, for a field, for each condition and node."""
    design, is_known = posterior.match.setting.band.design, ~posterior.match.setting.measurements.probes.is_unknown
    known, response = list(compress(design.inputs, is_known)), design.response
    refuse_unused("where every input is unknown", not known, predict=table)
    names, texts = tuple(column.name for column in known), [column.name for column in known if column.labels]
    conditions = posterior.conditions_in(Source(table).candidates(names, texts) if table else None)
    cells = response.shaped(posterior.predicted_cells(conditions)).transpose(1, 2, 3, 0)
    axes, vertices = ((), np.empty((1, 0))) if response.mesh is None else (response.mesh.axes, response.mesh.vertices)
    where = [np.repeat(conditions[:, is_known], len(vertices), axis=0), np.tile(vertices, (len(conditions), 1))]
    header = [name + ending for name in response.names for ending in ENDINGS]
    labels = [*[None] * len(header), *(column.labels for column in known), *[None] * len(axes)]
    write_table(to, (*header, *names, *axes), [np.hstack([cells.reshape(-1, len(header)), *where])], labels)
    typer.echo(f"Wrote the predictions to {to}.")
