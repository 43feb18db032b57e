"""What `sobol` and `shapley` are asked, and what they write."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import typer

from uqbands.data.table import Names
from uqbands.plugin.studies.sensitivity import Sensitivity
from uqbands.reporting.report import check_picture, write_picture
from uqbands.reporting.sensitivity import Analysis
from uqbands.tables.writer import ENDINGS, write_table

from . import files
from .typed import name_among


def _groups(typed: Sequence[str], names: Names) -> dict[str, list[Any]]:
    groups = {}
    for text in typed:
        label, _, members = text.rpartition("=")
        inputs = [name_among(name, names) for name in members.split(",")]
        if (label := label.strip() or " + ".join(map(str, inputs))) in groups:
            raise ValueError(f"two groups are named {label!r}")
        groups[label] = inputs
    return groups


def asked(band: Path, output: str | None, groups: Sequence[str] | None) -> tuple[Any, dict[str, Any]]:
    design = (result := files.band(band)).predictor.design
    return result, {
        "output": name_among(output, design.output_names),
        "groups": _groups(groups or (), design.input_names),
    }


def _write_table(path: Path, analysis: Analysis) -> None:
    """A row has one share, at one node if the output is a field."""
    mesh, kinds = analysis.output.predictor.design.response.mesh, analysis.kinds.values()
    vertices, axes = (np.empty((1, 0)), ()) if mesh is None else (mesh.vertices, mesh.axes)
    table = np.hstack([kind.table[..., :-1] for kind in kinds])
    labels = [tuple(analysis.kinds), tuple(name for kind in kinds for name in kind.names)]
    owners = [number for number, kind in enumerate(kinds) for _ in kind.names]
    blocks = (
        np.column_stack([np.tile([owner, row], (len(vertices), 1)), vertices, table[:, row].T])
        for row, owner in enumerate(owners)
    )
    header = ["kind", "input", *axes, *(f"share{ending}" for ending in ENDINGS)]
    write_table(path, header, blocks, [*labels, *[None] * (len(header) - 2)])


class Written(NamedTuple):
    to: Path | None
    plot: Path | None
    report: Path | None
    study: str | None
    simulator: str | None

    @classmethod
    def checked(cls, sources: Sequence[Path], *options: Any) -> Self:
        written = cls(*options)
        files.check(sources, written[:3])
        files.check_report(written.report, written.study, written.simulator)
        if written.plot is not None:
            check_picture(written.plot)
        return written

    def write(self, found: Sensitivity, data: str) -> None:
        typer.echo(repr(found))
        analysis = found.analysis
        if self.to is not None:
            _write_table(self.to, analysis)
        if self.plot is not None:
            write_picture(self.plot, *analysis.graphs_along_nodes() or [analysis.graph()])
        if self.report is not None:
            found.writeReport(self.report, study=self.study, data=data, simulator=self.simulator)
            typer.echo(f"Wrote the report to {self.report}.")
