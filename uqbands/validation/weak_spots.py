"""The tails and the regions in which a band covers significantly less than its level."""

from collections.abc import Iterator
from math import ceil
from typing import Any

from scipy.special import bdtr

from uqbands.data.design import Design
from uqbands.data.table import digits_for

from .output_metrics import OutputMetrics

_FALSE_ALARM_RATE = 0.05  # of naming a sound tail, and again of naming a sound region
_MATERIAL = 1.5  # times the misses that the level allows: with thousands of runs, any shortfall is significant
_MAX_NAMED = 3


def _tails(metrics: OutputMetrics, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    bins = metrics.along_output()
    for end, row in (("lowest", bins[0]), ("highest", bins[-1])) if len(bins) > 1 else ():
        share = row["runs"] / sum(other["runs"] for other in bins)
        yield f"the {end} {'tenth' if 0.07 < share < 0.13 else f'{share:.0%}'} of {name}", row


def _regions(metrics: OutputMetrics, design: Design) -> Iterator[tuple[str, dict[str, Any]]]:
    for place, column in enumerate(design.inputs):
        bins, digits = metrics.along_input(place, column.is_category), digits_for(design.x[:, place])
        for row in bins if len(bins) > 1 else ():
            span = (
                f"from {row['from']:.{digits}g} to {row['to']:.{digits}g}"
                if row["from"] < row["to"]
                else f"= {column.label_of(row['from'])}"
            )
            yield f"{column.name} {span}", row


def weak_spots(metrics: OutputMetrics, design: Design) -> tuple[str, ...]:
    """Name the most significant."""
    level, found = metrics.promise.level, []
    for places in (list(_tails(metrics, design.output_names[metrics.output])), list(_regions(metrics, design))):
        for name, row in places:
            hits = min(ceil(row["coverage"] * row["runs"] - 1e-9), row["runs"])
            chance = len(places) * bdtr(hits, row["runs"], level)
            if chance < _FALSE_ALARM_RATE and 1 - row["coverage"] > _MATERIAL * (1 - level):
                found.append((chance, f"{name} ({row['coverage']:.0%} of {row['runs']:,} runs)"))
    return tuple(text for _, text in sorted(found)[:_MAX_NAMED])
