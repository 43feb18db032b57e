"""The validation report: one HTML page with its plots inside."""

import base64
import io
import json
import warnings
from collections.abc import Sequence
from math import ceil
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
import openturns as ot
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter
from openturns.viewer import View

from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.data.columns import Column
from uqbands.data.options import check_choice
from uqbands.data.table import digits_for, listed
from uqbands.storage.guard import Guard, PathLike
from uqbands.studies.rare.assessment import Statement
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import STATUSES

from . import reliability
from . import validation_graphs as drawing
from .fields import along_nodes, worst_curves
from .graphs import crash_graphs
from .matching import graphs as matching_graphs
from .matching import text as matching_text
from .matching.record import record as matching_record
from .matching.text import Subject
from .record import About
from .sensitivity import Analysis
from .summary import as_text, shown_facts

_MAX_DETAILED = 10  # outputs with a section of their own, the worst first
_MAX_INPUT_PLOTS = 12
_MAX_ROWS = 30  # of measurements
_STYLE = {
    "text.parse_math": False,
    "font.size": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "uqbands",
    "lines.markersize": 4,
}


def _image(
    graphs: Sequence[ot.Graph | None], columns: int, height: float, width: float = 8, kind: str = "svg"
) -> bytes:
    rows, image = ceil(len(graphs) / columns), io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        figure = Figure(figsize=(width, rows * height))
        # Fixed margins: a layout engine would draw everything twice.
        margins = {"left": 0.08, "right": 0.95, "top": 1 - 0.25 / (rows * height), "bottom": 0.55 / (rows * height)}
        cells = figure.add_gridspec(rows, columns, wspace=0.42, hspace=0.75 / (height - 0.7), **margins)
        for place, graph in enumerate(graphs):
            if graph is None:
                continue
            axes = figure.add_subplot(cells[place])
            View(graph, figure=figure, axes=[axes], legend_kw={"fontsize": 7}, scatter_kw={"s": 12})
            axes.set_title(graph.getTitle(), fontsize=9)
            if axes.get_yscale() == "log":  # its own labels are TeX, which users' names must not be read as
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
                axes.yaxis.set_major_formatter("{x:.0e}")
                axes.yaxis.set_minor_formatter(NullFormatter())
            else:
                axes.locator_params(nbins=4)
                axes.ticklabel_format(scilimits=(-3, 4), useOffset=False)
            axes.grid(color="#e8e8e8")
            axes.set_axisbelow(True)
        figure.suptitle("")
        figure.savefig(image, format=kind, dpi=150, metadata={"Date": None, "Creator": None} if kind == "svg" else None)
    return image.getvalue()


def picture(graphs: Sequence[ot.Graph | None], columns: int, height: float, width: float = 8) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(_image(graphs, columns, height, width)).decode()


def check_picture(path: Path) -> None:
    check_choice("a plot's suffix", path.suffix.lower(), (".png", ".svg", ".pdf"))


def write_picture(path: Path, *graphs: ot.Graph) -> None:
    check_picture(path)
    with Guard(is_replaceable=lambda _: True).writing(path) as stream:
        stream.write(
            _image(graphs, min(len(graphs), 3), 4.5 if len(graphs) == 1 else 2.4, kind=path.suffix.lower()[1:])
        )


def _section(record: dict[str, Any], columns: Sequence[Column], metrics: OutputMetrics) -> dict[str, Any]:
    name, level, along = record["name"], metrics.promise.level, record["coverage_along_inputs"]
    along = {column: bins for column, bins in along.items() if bins[0]["from"] < bins[-1]["to"]} or along
    weakest = sorted(along, key=lambda column: min(row["interval"][1] for row in along[column]))[:_MAX_INPUT_PLOTS]
    inputs = [drawing.along_input(along[column.name], column, level) for column in columns if column.name in weakest]
    section = record | {"model": shown_facts(record["model"], {}), "input_plots": picture(inputs, 4, 1.9)}
    if (mesh := metrics.held_out.response.mesh) is not None:
        if mesh.has_end and name == metrics.held_out.response.names[-1]:  # it is the same at every node
            return section | {"plots": None}
        worst = picture(worst_curves(mesh, metrics, name, 3), 3, 2.4)
        return section | {"plots": picture(along_nodes(mesh, metrics, name), 2, 2.6), "worst_plots": worst}
    views = [view(metrics, name) for view in (drawing.predictions, drawing.widths, drawing.neighbourhoods)]
    tails = drawing.binned(record["coverage_along_output"], f"{name}, observed", level)
    details = [drawing.dependence(metrics, name), drawing.calibration(metrics, name)]
    return section | {"plots": picture([*views, tails], 2, 2.5), "detail_plots": picture(details, 2, 2.5)}


def _number(value: float | None, digits: int = 4) -> str:
    return "–" if value is None else f"{value:.{digits}g}"


def _limits(ends: Sequence[float | None]) -> str:
    named = zip(("least", "most"), ends, strict=True)
    return ", ".join(f"at {word} {end:.12g}" for word, end in named if end is not None)


def write_page(path: PathLike, template: str, record: dict[str, Any], **parts: Any) -> None:
    loader = jinja2.PackageLoader("uqbands.reporting", "pages")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "number": _number,
        "digits": digits_for,
        "share": "{:.1%}".format,
        "percent": percent,
        "text": as_text,
        "limits": _limits,
        "listed": listed,
    }
    page = environment.get_template(template).render(record, **parts)
    with Guard().writing(path) as stream:
        stream.write(page.encode())


def _shares_section(analysis: Analysis) -> dict[str, Any]:
    along = analysis.graphs_along_nodes()
    plots = {
        "plot": picture([analysis.graph()], 1, 2.8),
        "node_plots": along and picture(along, min(len(along), 3), 2.2),
    }
    return analysis.record() | {"title": analysis.title, "tables": list(analysis.tables())} | plots


def write_sensitivity_report(path: PathLike, analysis: Analysis, about: About) -> None:
    section = _shares_section(analysis)
    heading = about.heading(f"What drives {analysis.name}", section["simulators"])
    write_page(path, "sensitivity.html", section, analyses=[section], **heading)


def write_report(
    path: PathLike,
    record: dict[str, Any],
    predictor: Predictor,
    metrics: Sequence[OutputMetrics],
    about: About,
    analyses: Sequence[Analysis],
) -> None:
    outputs, design = record.get("outputs") or record["components"], predictor.design
    pairs = sorted(zip(outputs, metrics, strict=True), key=lambda pair: -STATUSES.index(pair[0]["verdict"]["status"]))
    parts = {
        "sections": [_section(output, design.inputs, figures) for output, figures in pairs[:_MAX_DETAILED]],
        "crash_plots": predictor.band.crashes and picture(crash_graphs(predictor), 2, 2.8),
        "analyses": list(map(_shares_section, analyses)),
        "is_field": design.response.mesh is not None,
    }
    title = f"Validation of the band for {listed(design.output_names, 4)}"
    parts |= about.heading(title, record["simulators"], record["validation"]["simulators"])
    write_page(path, "validation.html", record, outputs=outputs, max_input_plots=_MAX_INPUT_PLOTS, **parts)


def write_reliability_report(path: PathLike, statement: Statement, about: About) -> None:
    campaign, record = statement.campaign, reliability.record(statement)
    outputs = range(min(len(campaign.output_names), _MAX_DETAILED)) if campaign.is_finished else ()
    graphs = [reliability.convergence(statement), *(reliability.checks(statement, output) for output in outputs)]
    importance = picture([reliability.importance(statement)], 1, 2.2)
    plots = {"run_plots": picture(graphs, 2, 2.8), "importance_plot": importance}
    heading = about.heading(f"The probability of {statement.event()}", record["simulators"])
    write_page(path, "reliability.html", record, service_laws=None, **plots, **heading)


def write_matching_report(path: PathLike, subject: Subject, about: About) -> None:
    record, rows, fits = matching_record(subject), matching_graphs.pairs(subject), matching_graphs.fit(subject)
    triangle = [cell for row in rows for cell in [*row, *[None] * (len(rows) - len(row))]]
    measured = record["measurements"]
    parts = {
        "table": matching_text.table(subject),
        "sampler_line": matching_text.sampler(subject),
        "pairs_plot": picture(triangle, len(rows), min(max(8 / len(rows), 2), 3), max(8, 2 * len(rows))),
        "fit_plots": picture(fits, min(len(fits), 2), 2.8),
        "worst": measured
        if len(measured) <= _MAX_ROWS
        else sorted(measured, key=lambda row: -abs(row["residual"]))[:_MAX_ROWS],
    }
    parts |= about.heading(f"What the measurements say of {listed(subject.setting.law.names, 4)}", record["simulators"])
    write_page(path, "matching.html", record, service_laws=None, **parts)


def write_json(path: PathLike, record: dict[str, Any]) -> None:
    with Guard().writing(path) as stream:
        stream.write(json.dumps(record, indent=2, allow_nan=False).encode())
