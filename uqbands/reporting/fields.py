"""The pictures of a band on a field: curves on a time grid, and maps on a 2-d mesh."""

import numpy as np
import openturns as ot
from scipy.spatial import KDTree

from uqbands.conformal.guarantee import percent
from uqbands.conformal.ranking.promise import Promise
from uqbands.data.meshes import Mesh
from uqbands.numerics.arrays import Array, evenly_spaced
from uqbands.validation.output_metrics import OutputMetrics

from .graphs import BLUE, GREY, RED, cloud, curve, graph, ribbon

_MAX_NODES, _PIXELS = 2000, 70


def line(mesh: Mesh) -> tuple[str, Array, np.ndarray]:
    """Return an axis, and the places and the numbers of the nodes to draw along it."""
    is_time = mesh.vertices.shape[1] == 1
    places = mesh.vertices[:, 0] if is_time else np.arange(len(mesh.vertices), dtype=float)
    shown = np.argsort(places, kind="stable")[evenly_spaced(len(places), _MAX_NODES)]
    return mesh.axes[0] if is_time else "node", places[shown], shown


def is_mapped(mesh: Mesh) -> bool:
    return mesh.vertices.shape[1] == 2 and bool(np.ptp(mesh.vertices, axis=0).all())


def node_map(
    mesh: Mesh, values: Array, title: str, colours: str = "viridis", ends: tuple[float, float] | None = None
) -> ot.Graph:
    """Each pixel takes its nearest node's value. One that is in no cell and far from all nodes stays blank."""
    low, span, steps = mesh.vertices.min(axis=0), np.ptp(mesh.vertices, axis=0), np.linspace(0, 1, _PIXELS)
    tree, places = (
        KDTree((mesh.vertices - low) / span),
        np.column_stack([np.tile(steps, _PIXELS), np.repeat(steps, _PIXELS)]),
    )
    distances, nearest = tree.query(places)
    spacing = tree.query(tree.data[nearest], min(4, len(values)))[0][:, -1]
    if (is_blank := distances > np.maximum(spacing, 1 / _PIXELS)).any() and len(mesh.simplices):
        cells = ot.EnclosingSimplexAlgorithm(ot.Sample(tree.data), ot.IndicesCollection(mesh.simplices.tolist()))
        is_blank[is_blank] = np.array(cells.query(ot.Sample(places[is_blank]))) >= len(mesh.simplices)
    pixels = np.where(is_blank, np.nan, values[nearest])
    contour = ot.Contour(*(ot.Sample((low[axis] + span[axis] * steps)[:, None]) for axis in (0, 1)), pixels[:, None])
    ends = ends or ((values.min(), values.max()) if np.ptp(values) else (min(values[0], 0), max(values[0], 1)))
    contour.setLevels(np.linspace(ends[0], ends[1] + 1e-9 * (ends[1] - ends[0]), 11))
    contour.setIsFilled(True)
    contour.setDrawLabels(False)
    contour.setColorMap(colours)
    contour.setColorMapNorm("linear")
    contour.setExtend("neither")
    return graph(title, mesh.axes[0], mesh.axes[1], contour)


def band_graphs(
    mesh: Mesh, name: str, promise: Promise, bounds: Array, truth: Array | None, title: str = ""
) -> list[ot.Graph]:
    """`bounds` are the lower one, the mean and the upper one at one point. An open side is drawn at the mean."""
    lower, mean, upper = np.where(np.isfinite(bounds), bounds, bounds[1])
    misses = np.zeros(len(mean)) if truth is None else np.abs(truth - truth.clip(bounds[0], bounds[2]))
    if is_mapped(mesh):
        maps = [node_map(mesh, mean, f"{title}: mean of {name}".lstrip(": ")), node_map(mesh, upper - lower, "width")]
        outside = f"outside at {np.count_nonzero(misses)} nodes"
        return maps if truth is None else [*maps, node_map(mesh, misses, outside, "hot")]
    axis, places, shown = line(mesh)
    legend = f"{percent(promise.level)} band" + ("" if promise.simultaneous else ", pointwise")
    band = ribbon(places, lower[shown], upper[shown], legend) if len(shown) > 1 else None
    drawables = [band, curve(places, mean[shown], legend="mean")]
    if truth is not None:
        drawables.append(curve(places, truth[shown], GREY, "simulator", "dashed"))
        drawables.append(cloud(places[misses[shown] > 0], truth[shown][misses[shown] > 0], RED, "outside", "times"))
    return [graph(title, axis, name, *drawables)]


def with_end(made: ot.Graph, ends: Array) -> ot.Graph:
    """Mark the bounds of the time at which the run ends."""
    box = made.getBoundingBox()
    for end, legend in zip(ends[np.isfinite(ends)], ("bounds of the end", ""), strict=False):
        made.add(curve([end, end], [box.getLowerBound()[1], box.getUpperBound()[1]], GREY, legend, "dotted"))
    return made


def along_nodes(mesh: Mesh, metrics: OutputMetrics, name: str) -> list[ot.Graph]:
    y, mean, lower, upper = (column.reshape(metrics.misses.shape) for column in metrics.columns)
    finite = np.isfinite(upper - lower).all(axis=1)  # a band that is weighted for service can be infinite
    coverage, width = metrics.along_nodes(), (upper - lower)[finite].sum(axis=0) / (finite.sum() or 1)
    if is_mapped(mesh):
        return [node_map(mesh, coverage, "coverage"), node_map(mesh, width, "mean width")]
    (axis, places, shown), errors = line(mesh), np.sqrt(np.mean((y - mean) ** 2, axis=0))
    target = curve(places[[0, -1]], [metrics.promise.level] * 2, GREY, "level", "dashed")
    sizes = curve(places, width[shown], BLUE, "mean width"), curve(places, errors[shown], RED, "RMSE")
    return [graph("", axis, "coverage", target, curve(places, coverage[shown])), graph("", axis, name, *sizes)]


def worst_curves(mesh: Mesh, metrics: OutputMetrics, name: str, count: int) -> list[ot.Graph]:
    """A narrow band hides behind its curve, so each curve is drawn again with the mean taken away."""
    held, made, centred = metrics.held_out, [], []
    for run in metrics.worst_runs()[:count]:
        values = metrics.by_node(np.array([table[run] for table in (held.lower, held.mean, held.upper, held.runs.y)]))
        made += band_graphs(mesh, name, metrics.promise, values[:3], values[3], f"row {held.runs.rows[run]}")
        if not is_mapped(mesh):
            offsets = values - values[1]
            centred += band_graphs(mesh, "less the mean", metrics.promise, offsets[:3], offsets[3])
            centred[-1].setLegendPosition("")
    return made + centred
