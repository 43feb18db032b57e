"""What a band on a field says of itself, and its pictures: curves on a time grid, maps on a 2-d mesh."""

import numpy as np
import openturns as ot
from scipy.spatial import KDTree

from uqbands.conformal.guarantee import guarantee_of, percent
from uqbands.conformal.suspects import treatment
from uqbands.data.table import listed
from uqbands.fields.curves import Curves
from uqbands.fields.predictor import FieldPredictor
from uqbands.numerics.arrays import Array, evenly_spaced
from uqbands.validation.fields import HeldOutFields

from .graphs import BLUE, GREY, RED, cloud, curve, graph, ribbon
from .summary import overview

_MOST_NODES, _PIXELS = 2000, 70


def suspect_fields(predictor: FieldPredictor) -> list[str]:
    curves = predictor.curves
    lines = list(curves.crash_codes.remarks(curves.values.reshape(-1, *curves.shape), curves.components))
    if len(rows := predictor.suspect_rows()):
        lines.append(f"Some fields lie far from all the others: row(s) {listed(rows)}. {treatment(predictor.band)}")
    return lines


def summary(predictor: FieldPredictor) -> str:
    curves = predictor.curves
    facts = overview(predictor.band) | {"outputs": f"{listed(curves.components)}, at {curves.shape[0]:,} nodes"}
    lines = [f"  {label:<17} {value}" for label, value in (facts | predictor.band.outputs[0].final.describe()).items()]
    return "\n".join(
        [*suspect_fields(predictor), "FieldBandResult", *lines, *guarantee_of(predictor.scalar).statements]
    )


def _line(curves: Curves) -> tuple[str, Array, np.ndarray]:
    """Return an axis, and the places and the numbers of the nodes to draw along it."""
    is_time = curves.vertices.shape[1] == 1
    places = curves.vertices[:, 0] if is_time else np.arange(len(curves.vertices), dtype=float)
    shown = np.argsort(places, kind="stable")[evenly_spaced(len(places), _MOST_NODES)]
    return curves.axes[0] if is_time else "node", places[shown], shown


def _is_mapped(curves: Curves) -> bool:
    return curves.vertices.shape[1] == 2 and bool(np.ptp(curves.vertices, axis=0).all())


def _map(curves: Curves, values: Array, title: str, colours: str = "viridis") -> ot.Graph:
    """Each pixel takes its nearest node's value. One that is far from all nodes, as in a hole, stays blank."""
    low, span, steps = curves.vertices.min(axis=0), np.ptp(curves.vertices, axis=0), np.linspace(0, 1, _PIXELS)
    tree = KDTree((curves.vertices - low) / span)
    distances, nearest = tree.query(np.column_stack([np.tile(steps, _PIXELS), np.repeat(steps, _PIXELS)]))
    reach = tree.query(tree.data[nearest], min(4, len(values)))[0][:, -1]
    pixels = np.where(distances > np.maximum(reach, 1 / _PIXELS), np.nan, values[nearest])
    contour = ot.Contour(*(ot.Sample((low[axis] + span[axis] * steps)[:, None]) for axis in (0, 1)), pixels[:, None])
    ends = (values.min(), values.max()) if np.ptp(values) else (min(values[0], 0), max(values[0], 1))
    contour.setLevels(np.linspace(ends[0], ends[1] + 1e-9 * (ends[1] - ends[0]), 11))
    contour.setIsFilled(True)
    contour.setDrawLabels(False)
    contour.setColorMap(colours)
    contour.setColorMapNorm("linear")
    contour.setExtend("neither")
    return graph(title, curves.axes[0], curves.axes[1], contour)


def band_graphs(
    predictor: FieldPredictor, component: int, bounds: Array, truth: Array | None, title: str = ""
) -> list[ot.Graph]:
    """`bounds` are the lower one, the mean and the upper one at one point. An open side is drawn at the mean."""
    curves, name = predictor.curves, predictor.curves.components[component]
    lower, mean, upper = np.where(np.isfinite(bounds), bounds, bounds[1])
    misses = None if truth is None else np.abs(truth - truth.clip(bounds[0], bounds[2]))
    if _is_mapped(curves):
        maps = [_map(curves, mean, f"{title}: mean of {name}".lstrip(": ")), _map(curves, upper - lower, "width")]
        return (
            maps
            if misses is None
            else [*maps, _map(curves, misses, f"outside at {np.count_nonzero(misses)} nodes", "hot")]
        )
    axis, places, shown = _line(curves)
    legend = f"{percent(predictor.promise.level)} band" + ("" if predictor.promise.simultaneous else ", pointwise")
    drawables = [
        ribbon(places, lower[shown], upper[shown], legend) if len(shown) > 1 else None,
        curve(places, mean[shown], legend="mean"),
    ]
    if truth is not None and misses is not None:
        drawables.append(curve(places, truth[shown], GREY, "simulator", "dashed"))
        drawables.append(cloud(places[misses[shown] > 0], truth[shown][misses[shown] > 0], RED, "outside", "times"))
    return [graph(title, axis, name, *drawables)]


def along_nodes(fields: HeldOutFields, component: int) -> list[ot.Graph]:
    curves, level = fields.predictor.curves, fields.predictor.promise.level
    coverage, width = fields.along_nodes()[:, component], fields.widths[..., component].mean(axis=0)
    if _is_mapped(curves):
        return [_map(curves, coverage, "coverage"), _map(curves, width, "mean width")]
    axis, places, shown = _line(curves)
    target = curve(places[[0, -1]], [level, level], GREY, "level", "dashed")
    errors = np.sqrt(np.mean((fields.values - fields.bounds[1])[..., component] ** 2, axis=0))
    sizes = (
        curve(places, width[shown], BLUE, "mean width"),
        curve(places, errors[shown], RED, "root mean squared error"),
    )
    return [
        graph("", axis, "coverage", target, curve(places, coverage[shown])),
        graph("", axis, curves.components[component], *sizes),
    ]


def worst_curves(fields: HeldOutFields, component: int, count: int) -> list[ot.Graph]:
    """A narrow band hides behind its curve, so each curve is drawn again with the mean taken away."""
    made, centred = [], []
    for run in fields.worst(component)[:count]:
        bounds, truth = fields.bounds[:, run, :, component], fields.values[run, :, component]
        made += band_graphs(fields.predictor, component, bounds, truth, f"row {fields.held_out.runs.rows[run]}")
        if not _is_mapped(fields.predictor.curves):
            centred += band_graphs(fields.predictor, component, bounds - bounds[1], truth - bounds[1])
            centred[-1].setYTitle("less the mean")
            centred[-1].setLegendPosition("")
    return made + centred
