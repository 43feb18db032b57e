"""Array types, evaluation in blocks of bounded size, and small operations on arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]

CACHE_CELLS = 2**15  # a block of this many floats, and a few temporaries, stay in a core's cache


def in_blocks(function: Callable[[Array], Array], x: Array, rows: int, mapping: Callable[..., Any] = map) -> Array:
    """Apply `function` to `rows` rows of `x` at a time, and join the results along their last axis.

    The first block is done alone, and so builds whatever `function` keeps. The others go through `mapping`.
    """
    if len(x) <= rows:
        return function(x)
    first = function(x[:rows])
    joined = np.empty((*first.shape[:-1], len(x)), first.dtype)
    joined[..., :rows] = first

    def fill(start: int) -> None:
        joined[..., start : start + rows] = function(x[start : start + rows])

    list(mapping(fill, range(rows, len(x), rows)))
    return joined


def cached_rows(columns: int) -> int:
    """Return how many rows of this width make a block: small for the cache, but enough for matrix products."""
    return max(CACHE_CELLS // max(columns, 1), 128)


def clamp(values: Array, low: Array | float, high: Array | float) -> Array:
    """`np.clip` without its overhead, which a one-point call would pay many times."""
    return np.minimum(np.maximum(values, low), high)


def evenly_spaced(count: int, most: int) -> Indices:
    """Return the places of all `count` rows or, if they are more, of `most` spread over them."""
    return np.arange(count) if count <= most else np.linspace(0, count - 1, most).astype(int)


def weighted_draw(weights: Array, count: int, generator: np.random.Generator) -> Indices:
    """Sample places without replacement. Unlike `generator.choice`, it goes on to those of weight zero if it must."""
    return np.argsort(generator.exponential(size=len(weights)) / (weights + 1e-300))[:count]


def centred_ranks(values: Array) -> Array:
    """`scipy.stats.rankdata(values) − ½`, without the import that every new process and worker would pay for."""
    rising = np.sort(values)
    return (rising.searchsorted(values) + rising.searchsorted(values, "right")) / 2


def landed(values: Array, limits: Array, margins: Array) -> Array:
    """Move onto each physical limit the values that lie beyond it, or within its margin."""
    return np.where(
        values <= limits[0] + margins[0], limits[0], np.where(values >= limits[1] - margins[1], limits[1], values)
    )
