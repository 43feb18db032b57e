"""The graphs of a validation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import openturns as ot

from uqbands.data.columns import Column
from uqbands.metrics import ECE_LEVELS
from uqbands.numerics.arrays import Array, evenly_spaced
from uqbands.validation.output_metrics import OutputMetrics

from .graphs import BLUE, GREY, RED, cloud, curve, graph, named_categories, ribbon

_MAX_RUNS = 1000


def _thinned(order: np.ndarray) -> np.ndarray:
    return order[evenly_spaced(len(order), _MAX_RUNS)]


def _runs(x: Array, y: Array, inside: np.ndarray) -> list[ot.Cloud | None]:
    shown = _thinned(np.arange(len(x)))
    x, y, inside = x[shown], y[shown], inside[shown]
    return [cloud(x[inside], y[inside], BLUE, "inside"), cloud(x[~inside], y[~inside], RED, "outside", "times")]


def _against_level(
    x_title: str, x: Sequence[float], values: Sequence[float], intervals: Sequence[Any], level: float
) -> ot.Graph:
    margin = 0.1 * (np.ptp(x) or abs(x[0]) or 1)
    bars = [curve([at, at], ends, RED if ends[1] < level else BLUE) for at, ends in zip(x, intervals, strict=False)]
    target = curve([min(x) - margin, max(x) + margin], [level, level], GREY, style="dashed")
    made = graph("", x_title, "coverage", target, *bars, cloud(x, values, style="fcircle"))
    lowest = min(np.min(intervals, initial=1.0), *values, 2 * level - 1)
    made.setBoundingBox(ot.Interval([min(x) - margin, lowest - 0.02], [max(x) + margin, 1.01]))
    return made


def coverage(outputs: Sequence[OutputMetrics]) -> ot.Graph:
    values, intervals = [one.coverage() for one in outputs], [one.coverage_interval() for one in outputs]
    made = _against_level("output", range(len(outputs)), values, intervals, outputs[0].promise.level)
    made.setIntegerXTick(True)
    return made


def binned(bins: list[dict[str, Any]], name: str, level: float) -> ot.Graph:
    x, values, intervals = ([row[key] for row in bins] for key in ("median", "coverage", "interval"))
    return _against_level(name, x, values, intervals, level)


def along_input(bins: list[dict[str, Any]], column: Column, level: float) -> ot.Graph:
    return named_categories(binned(bins, column.name, level), column)


def neighbourhoods(metrics: OutputMetrics, name: str) -> ot.Graph:
    values = np.sort(metrics.set_coverages()).tolist()
    return _against_level(f"neighbourhood, for {name}", range(1, len(values) + 1), values, [], metrics.promise.level)


def predictions(metrics: OutputMetrics, name: str) -> ot.Graph:
    y, mean, _, _ = metrics.columns
    diagonal = curve([y.min(), y.max()], [y.min(), y.max()], GREY, style="dashed")
    runs = _runs(y, mean, metrics.inside)
    return graph(f"Q² = {metrics.q2():.4f}", f"{name}, observed", "predicted", diagonal, *runs)


def widths(metrics: OutputMetrics, name: str) -> ot.Graph:
    y, mean, lower, upper = metrics.columns
    order = np.argsort(metrics.widths, kind="stable")
    order = _thinned(order[np.isfinite(metrics.widths[order])])
    places = np.linspace(0, 100, len(order))
    band = ribbon(places, (lower - mean)[order], (upper - mean)[order], "band") if len(order) > 1 else None
    runs = _runs(places, (y - mean)[order], metrics.inside[order])
    return graph(f"Mean width {metrics.width():.3g}", "runs, by width (%)", f"error on {name}", band, *runs)


def scores(metrics: OutputMetrics, name: str) -> ot.Graph:
    shown = _thinned(np.arange(len(metrics.widths)))
    totals = np.array([metrics.interval_score(run) for run in shown[:, None]])
    order, places = np.argsort(totals), np.linspace(0, 100, len(shown))
    drawables = cloud(places, metrics.widths[shown[order]], BLUE, "width"), curve(places, totals[order], RED, "score")
    return graph(f"Interval score {metrics.interval_score():.3g}", "runs, by score (%)", name, *drawables)


def calibration(metrics: OutputMetrics, name: str) -> ot.Graph:
    drawables = curve([0, 1], [0, 1], GREY, style="dashed"), curve(ECE_LEVELS, metrics.calibration_curve())
    return graph(f"ECE {metrics.ece():.3f}", f"quantile of {name}", "share of runs under it", *drawables)


def dependence(metrics: OutputMetrics, name: str) -> ot.Graph:
    y, mean, _, _ = metrics.columns
    runs = _runs(metrics.widths, np.abs(y - mean), metrics.inside)
    return graph(f"HSIC {metrics.hsic():.3f}", "width", f"absolute error on {name}", *runs)
