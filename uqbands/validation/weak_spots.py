"""The tails and the regions in which a band covers significantly less than its level."""

from collections.abc import Iterator
from math import ceil
from typing import Any

from scipy.special import bdtr

from uqbands.data.design import Design
from uqbands.data.rounding import digits_for

from .output_metrics import OutputMetrics

_RISK = 0.05  # of naming a sound tail, and again of naming a sound region
_MATERIAL = 1.5  # times the misses that the level allows: with thousands of runs, any shortfall is significant
_MOST_NAMED = 3


def _tails(metrics: OutputMetrics, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    bins = metrics.along_output()
    for end, own in (("lowest", bins[0]), ("highest", bins[-1])) if len(bins) > 1 else ():
        share = own["runs"] / sum(row["runs"] for row in bins)
        yield f"the {end} {'tenth' if 0.07 < share < 0.13 else f'{share:.0%}'} of {name}", own


def _regions(metrics: OutputMetrics, design: Design) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, column in enumerate(design.inputs):
        bins, digits = metrics.along_input(place, column.is_category), digits_for(design.x[:, place])
        for own in bins if len(bins) > 1 else ():
            span = (
                f"from {own['from']:.{digits}g} to {own['to']:.{digits}g}"
                if own["from"] < own["to"]
                else f"= {column.label_of(own['from'])}"
            )
            yield f"{column.name} {span}", own


def weak_spots(metrics: OutputMetrics, design: Design) -> tuple[str, ...]:
    """Name the most significant."""
    level, found = metrics.promise.level, []
    for places in (list(_tails(metrics, design.output_names[metrics.output])), list(_regions(metrics, design))):
        for name, own in places:
            hits = min(ceil(own["coverage"] * own["runs"] - 1e-9), own["runs"])
            chance = len(places) * bdtr(hits, own["runs"], level)
            if chance < _RISK and 1 - own["coverage"] > _MATERIAL * (1 - level):
                found.append((chance, f"{name} ({own['coverage']:.0%} of {own['runs']:,} runs)"))
    return tuple(text for _, text in sorted(found)[:_MOST_NAMED])
