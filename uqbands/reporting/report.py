"""The validation report: one HTML page with its plots inside."""

import base64
import io
import json
import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

import jinja2
import matplotlib
import openturns as ot
from matplotlib.figure import Figure
from openturns.viewer import View

from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.data.columns import Column
from uqbands.data.table import listed
from uqbands.storage.atomic import PathLike, replacing
from uqbands.validation.output_metrics import OutputMetrics
from uqbands.validation.verdict import STATUSES

from . import validation_graphs as drawing
from .graphs import crash_graphs
from .summary import as_text

MOST_DETAILED = 10  # outputs with a section of their own, the worst first
MOST_INPUT_PLOTS = 12
_STYLE = {
    "text.parse_math": False,
    "font.size": 8,
    "svg.fonttype": "none",
    "svg.hashsalt": "uqbands",
    "lines.markersize": 4,
}


def _picture(graphs: Sequence[ot.Graph], columns: int, height: float) -> str:
    rows, svg = ceil(len(graphs) / columns), io.BytesIO()
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        figure = Figure(figsize=(8, rows * height))
        # Fixed margins: a layout engine would draw everything twice.
        margins = {"left": 0.08, "right": 0.985, "top": 1 - 0.25 / (rows * height), "bottom": 0.45 / (rows * height)}
        cells = figure.add_gridspec(rows, columns, wspace=0.36, hspace=0.75 / (height - 0.7), **margins)
        for place, graph in enumerate(graphs):
            axes = figure.add_subplot(cells[place])
            View(graph, figure=figure, axes=[axes], legend_kw={"fontsize": 7}, scatter_kw={"s": 12})
            axes.set_title(graph.getTitle(), fontsize=9)
            axes.locator_params(nbins=4)
            axes.ticklabel_format(scilimits=(-3, 4))
            axes.grid(color="#e8e8e8")
            axes.set_axisbelow(True)
        figure.suptitle("")
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _section(record: dict[str, Any], columns: Sequence[Column], metrics: OutputMetrics) -> dict[str, Any]:
    name, level = record["name"], metrics.promise.level
    views = (drawing.predictions, drawing.widths, drawing.dependence, drawing.calibration, drawing.neighbourhoods)
    tails = drawing.binned(record["coverage_along_output"], f"{name}, observed", level)
    along = record["coverage_along_inputs"]
    weakest = sorted(along, key=lambda column: min(row["interval"][1] for row in along[column]))[:MOST_INPUT_PLOTS]
    inputs = [drawing.along_input(along[column.name], column, level) for column in columns if column.name in weakest]
    return record | {
        "plots": _picture([*(view(metrics, name) for view in views), tails], 3, 2.4),
        "input_plots": _picture(inputs, 4, 1.8),
    }


def _number(value: float | None, digits: int = 4) -> str:
    return "–" if value is None else f"{value:.{digits}g}"


def write_report(
    path: PathLike, record: dict[str, Any], predictor: Predictor, outputs: Sequence[OutputMetrics], title: str | None
) -> None:
    pairs = list(zip(record["outputs"], outputs, strict=True))
    pairs.sort(key=lambda pair: -STATUSES.index(pair[0]["verdict"]["status"]))
    loader = jinja2.PackageLoader("uqbands.reporting", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {
        "number": _number,
        "share": "{:.1%}".format,
        "percent": percent,
        "text": as_text,
        "listed": listed,
    }
    page = environment.get_template("report.html").render(
        record,
        title=title or f"Validation of the band for {listed((output['name'] for output in record['outputs']), 4)}",
        sections=[_section(own, predictor.design.inputs, metrics) for own, metrics in pairs[:MOST_DETAILED]],
        crash_plots=predictor.band.crashes and _picture(crash_graphs(predictor), 2, 2.8),
        most_input_plots=MOST_INPUT_PLOTS,
    )
    with replacing(path) as stream:
        stream.write(page.encode())


def write_json(path: PathLike, record: dict[str, Any]) -> None:
    with replacing(path) as stream:
        stream.write(json.dumps(record, indent=2, allow_nan=False).encode())
