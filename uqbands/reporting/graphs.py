"""A band and its search as OpenTURNS graphs, and the pieces that all graphs are made of."""

from collections.abc import Sequence
from math import ceil
from textwrap import fill

import numpy as np
import openturns as ot

from uqbands.conformal.guarantee import percent
from uqbands.conformal.predictor import Predictor
from uqbands.data.columns import Column
from uqbands.data.design import Design
from uqbands.data.runs import Outcome
from uqbands.ksos.tuning import Search
from uqbands.numerics.arrays import Array, evenly_spaced
from uqbands.numerics.scaling import varies

BLUE, PALE, RED, GREY = "#1f5fa8", "#c5daf0", "#c0392b", "#555555"
_MAX_POINTS = 2000
_COLUMNS = 3


def graph(title: str, x_title: str, y_title: str, *drawables: ot.Drawable | None) -> ot.Graph:
    made = ot.Graph(title, x_title, y_title)
    for drawable in drawables:
        if drawable is not None:
            made.add(drawable)
    if any(made.getLegends()):
        made.setLegendPosition("best")
    return made


def _finite_pairs(x: Sequence[float] | Array, y: Sequence[float] | Array) -> Array:
    pairs = np.column_stack([x, y]).astype(float)
    return pairs[np.isfinite(pairs).all(axis=1)]


def curve(
    x: Sequence[float] | Array, y: Sequence[float] | Array, colour: str = BLUE, legend: str = "", style: str = "solid"
) -> ot.Curve | None:
    if not len(pairs := _finite_pairs(x, y)):
        return None
    line = ot.Curve(ot.Sample(pairs))
    line.setColor(colour)
    line.setLineStyle(style)
    line.setLineWidth(1.6)
    line.setLegend(legend)
    return line


def cloud(
    x: Sequence[float] | Array, y: Sequence[float] | Array, colour: str = BLUE, legend: str = "", style: str = "bullet"
) -> ot.Cloud | None:
    if not len(pairs := _finite_pairs(x, y)):
        return None
    points = ot.Cloud(ot.Sample(np.ascontiguousarray(pairs[:: ceil(len(pairs) / _MAX_POINTS)])))
    points.setColor(colour)
    points.setPointStyle(style)
    points.setLegend(legend)
    return points


def ribbon(x: Array, lower: Array, upper: Array, legend: str) -> ot.Drawable:
    area = ot.Polygon.FillBetween(x.tolist(), lower.tolist(), upper.tolist())
    area.setColor(PALE)
    area.setEdgeColor(PALE)
    area.setLegend(legend)
    return area


def grid(graphs: Sequence[ot.Graph], title: str = "", columns: int = _COLUMNS) -> ot.Graph | ot.GridLayout:
    if len(graphs) == 1:
        graphs[0].setTitle(title or graphs[0].getTitle())
        return graphs[0]
    columns = min(columns if len(graphs) != 4 else 2, len(graphs))
    layout = ot.GridLayout(ceil(len(graphs) / columns), columns)
    for place, one in enumerate(graphs):
        if place:
            one.setLegendPosition("")
        layout.setGraph(*divmod(place, columns), one)
    layout.setTitle(title)
    return layout


def named_categories(made: ot.Graph, column: Column) -> ot.Graph:
    """OpenTURNS' axes take no text, so a category's title lists what its codes stand for."""
    if column.is_category and column.labels is not None:
        made.setXTitle(fill(f"{column.name}: {column.listed_codes()}", 32, max_lines=2))
    made.setIntegerXTick(column.kind == "whole" or column.labels is not None)
    return made


def _typical_run(design: Design) -> Array:
    """Return each input's median, or its commonest category."""
    point = np.median(design.x, axis=0)
    for place, column in enumerate(design.inputs):
        values, counts = np.unique(design.x[:, place], return_counts=True)
        if column.kind != "real":
            point[place] = values[counts.argmax()] if column.is_category else np.floor(point[place])
    return point


def band_graph(predictor: Predictor, outputs: Sequence[int], point: Array | None) -> ot.Graph | ot.GridLayout:
    x = predictor.design.x
    through = _typical_run(predictor.design) if point is None else point
    columns = np.flatnonzero(varies(x)).tolist() or [0]
    cuts = [_cross_cut(predictor, output, column, through) for output in outputs for column in columns]
    title = f"Cross-cuts through {'the median run' if point is None else 'the given point'}" if x.shape[1] > 1 else ""
    return grid(cuts, title, len(columns) if len(outputs) > 1 and len(columns) > 1 else _COLUMNS)


def _cross_cut(predictor: Predictor, output: int, column: int, point: Array) -> ot.Graph:
    design, along = predictor.design, predictor.design.inputs[column]
    axis = np.linspace(design.x[:, column].min(), design.x[:, column].max(), 200)
    if along.kind != "real":
        axis = np.unique(design.x[:, column] if along.is_category else axis.round())
    x = np.tile(point, (len(axis), 1))
    x[:, column] = axis
    values = np.array([predictor.mean(x, [output])[:, 0], *predictor.bounds(x, [output])[:, :, 0]])
    shown = np.append(values[np.isfinite(values)], design.y[:, output] if len(point) == 1 else [])
    margin = 0.1 * np.ptp(shown)
    mean, lower, upper = values.clip(shown.min() - margin, shown.max() + margin)  # an infinite bound runs off the plot
    runs = cloud(design.x[:, 0], design.y[:, output], GREY, "runs") if len(point) == 1 else None
    legend = f"{percent(predictor.promise.level)} band"
    drawables = [ribbon(axis, lower, upper, legend), curve(axis, mean, legend="mean")] if len(axis) > 1 else []
    if along.is_category:
        half = 0.2 * np.diff(axis).min(initial=1.0)
        bars = zip(axis[:, None] + [-half, half], lower, upper, strict=True)
        drawables = [ribbon(ends, np.full(2, low), np.full(2, high), "") for ends, low, high in bars]
        drawables.append(cloud(axis, mean, legend=f"mean, in its {legend}", style="fcircle"))
    return named_categories(graph("", along.name, design.output_names[output], *drawables, runs), along)


def crash_graphs(predictor: Predictor) -> list[ot.Graph]:
    """Return the chance of a crash along the input that matters most, and the runs in the plane of the first two."""
    design, crashes = predictor.design, predictor.band.crashes
    if crashes is None:
        raise ValueError("no run of this band crashed at known inputs, so there is nothing to draw")
    sources = design.encoding.sources
    relevance = np.bincount(sources, crashes.relevance(len(sources)))
    first, *others = np.argsort(-relevance, kind="stable")[:2].tolist()
    failed = design.table.having(Outcome.FAILED).x
    kinds = (design.x, BLUE, "succeeded", "bullet"), (failed[np.isfinite(failed).all(axis=1)], RED, "crashed", "times")
    runs = np.vstack([x for x, *_ in kinds])
    axis = np.unique(np.quantile(runs[:, first], np.linspace(0, 1, 25), method="nearest"))
    some = runs[evenly_spaced(len(runs), 100)]
    is_first = np.arange(runs.shape[1]) == first
    chances = [predictor.crash_chance(np.where(is_first, value, some)).mean() for value in axis]
    marks = (
        cloud(x[:, first], np.full(len(x), crashed), colour, "", style)
        for crashed, (x, colour, _, style) in enumerate(kinds)
    )
    made = [graph("", design.input_names[first], "chance of a crash", curve(axis, chances, GREY), *marks)]
    for second in others:
        clouds = (cloud(x[:, first], x[:, second], *style) for x, *style in kinds)
        made.append(graph("", design.input_names[first], design.input_names[second], *clouds))
    return [named_categories(one, design.inputs[first]) for one in made]


def search_graph(search: Search, criterion: str) -> ot.Graph:
    title, values = ("HSIC", search.hsic) if criterion == "hsic" else ("mean width", search.width)
    scales = np.log10(search.lengthscale)
    paths = list(dict.fromkeys(zip(search.b.tolist(), search.per_input.tolist(), strict=True)))
    drawables = []
    for (b, per_input), colour in zip(paths, ot.Drawable.BuildDefaultPalette(len(paths)), strict=True):
        rows = (search.b == b) & (search.per_input == per_input)
        legend, style = (f"b = {b:g}, per input", "dashed") if per_input else (f"b = {b:g}", "solid")
        drawables.append(curve(scales[rows], values[rows], colour, legend, style))
    best = slice(search.chosen, search.chosen + 1)
    legend = "best, but not significant" if search.constant else "chosen"
    drawables.append(cloud(scales[best], values[best], RED, legend, "fcircle"))
    return graph("Search for the band", "log10 of the lengthscale of f", title, *drawables)


def learning_graph(name: str, runs: Array, widths: Array, wanted: float, floor: float) -> ot.Graph:
    low, likely, high = widths
    drawables = [ribbon(runs, low, high, "likely range"), curve(runs, likely, legend="expected")]
    drawables.append(curve(runs[[0, -1]], [wanted] * 2, RED, "wanted", "dashed"))
    drawables.append(curve(runs[[0, -1]], [floor] * 2, GREY, "noise", "dotted") if floor else None)
    return graph(
        f"Typical width of the {name}",
        "runs",
        "width",
        *drawables,
        cloud(runs[:1], likely[:1], GREY, "today", "fcircle"),
    )


def by_input(title: str, y_title: str, tops: Array, names: Sequence[str], *drawables: ot.Drawable | None) -> ot.Graph:
    labels = ot.Text(np.column_stack([np.arange(1, len(names) + 1), tops + 0.02]), list(names), "top")
    labels.setColor("black")
    labels.setTextSize(1.1)
    made = graph(title, "input", y_title, *drawables, labels)
    made.setBoundingBox(ot.Interval([0.4, -0.02], [len(names) + 0.6, tops.max() * 1.15 + 0.1]))
    made.setIntegerXTick(True)
    return made


def shares_graph(y_title: str, names: Sequence[str], shares: Array) -> ot.Graph:
    """Draw the largest dozen."""
    order = np.argsort(-shares, kind="stable")[:12]
    bars = [
        ribbon(place + np.array([0.65, 1.35]), np.zeros(2), np.full(2, share + 1e-6), "")
        for place, share in enumerate(shares[order])
    ]
    return by_input("", y_title, shares[order], [names[place] for place in order], *bars)
