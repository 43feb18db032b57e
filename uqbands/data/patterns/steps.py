"""Rows that are the time steps of a few runs: some inputs are drawn once a run, and the others vary within it."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from uqbands.data.columns import values_of_levels
from uqbands.data.repeats import first_rows, in_order_seen
from uqbands.numerics.arrays import Array, Indices, Mask

_MIN_ROW_SHARE = 0.9  # the share of the rows that must follow a pattern
MIN_GROUPED_RUNS = 10  # from here on, grouping can keep a level of 0.9


def keys_without_each(levels: Indices) -> Iterator[np.ndarray]:
    """Yield, for each input, a hash of every row's other inputs."""
    factors = np.random.default_rng(0).integers(2**63, size=levels.shape[1], dtype=np.uint64) * np.uint64(2) + 1
    terms = levels.astype(np.uint64) * factors
    total = terms.sum(axis=1)
    return (total - term for term in terms.T)


def constant_within(levels: Indices, groups: Indices) -> Mask:
    return np.asarray((levels == levels[first_rows(groups)[groups]]).all(axis=0))


def time_steps(x: Array, levels: Indices, repeats_unevenly: bool) -> Indices | None:
    """Return each distinct point's run, if the points are steps of runs."""
    if x.shape[1] < 2:
        return None
    found = []
    for time, keys in enumerate(keys_without_each(levels)):
        if _are_shared(runs := in_order_seen(keys)) and _are_runs(x, levels, runs, time, repeats_unevenly):
            found.append(runs)
    # With two inputs either could be the time: a table lists the steps of one run together.
    return min(found, key=_interruptions) if found else _runs_on_a_mesh(x, levels)


def _are_shared(runs: Indices) -> bool:
    return bool(runs.max() > 0 and np.mean(np.bincount(runs)[runs] > 1) >= _MIN_ROW_SHARE)


def _interruptions(runs: Indices) -> float:
    """Return the share of a run's successive steps that are not in successive rows of the table."""
    return float((np.count_nonzero(np.diff(runs)) - runs.max()) / (len(runs) - runs.max()))


def _are_runs(x: Array, levels: Indices, runs: Indices, time: int, repeats_unevenly: bool) -> bool:
    """Tell runs from the levels of discrete inputs: their parameters take about as many values as there are runs."""
    count, variety = int(runs.max()) + 1, levels.max(axis=0) + 1
    parameters = [place for place in np.argsort(-variety) if place != time]
    if len(parameters) > 1 and variety[parameters[1]] >= min(max(0.7 * count, 3), 25):
        if np.prod(variety[parameters], dtype=float) < 2 * count:
            return False  # a grid
        return _are_times(x[:, time], levels[:, time], runs) or (count >= MIN_GROUPED_RUNS and not repeats_unevenly)
    if count < 3 or variety[parameters[0]] < 0.9 * count or repeats_unevenly:
        return False
    is_regular = _is_regular(x[:, parameters[0]], levels[:, parameters[0]])
    return not is_regular and _are_times(x[:, time], levels[:, time], runs)


def _is_regular(values: Array, numbers: Indices) -> bool:
    """Tell whether most of an input's levels are evenly spaced, on a linear or a logarithmic scale."""
    levels = values_of_levels(values, numbers)
    scales = [levels, np.log(levels[levels > 0])] if levels[0] >= 0 and len(levels) > 3 else [levels]
    return any(np.median(gaps := np.diff(scale)) < 1.5 * gaps.min() for scale in scales)


def _are_times(times: Array, levels: Indices, runs: Indices) -> bool:
    """Tell whether the runs share their times, space them evenly, or list them in order."""
    count = runs.max() + 1
    if len(times) >= _MIN_ROW_SHARE * count * (levels.max() + 1):
        return True
    order = np.lexsort((times, runs))
    steps, within = np.diff(times[order]), np.diff(runs[order]) == 0
    pairs = within[1:] & within[:-1]
    if pairs.sum() >= 8 and np.mean(np.isclose(steps[1:], steps[:-1], rtol=0.01, atol=0)[pairs]) >= _MIN_ROW_SHARE:
        return True
    return _interruptions(runs) < 0.1 and np.mean(np.diff(times)[np.diff(runs) == 0] > 0) >= _MIN_ROW_SHARE


def _runs_on_a_mesh(x: Array, levels: Indices) -> Indices | None:
    """Find runs within which several inputs vary, by two unrelated parameters that each name the run."""
    alike = defaultdict(list)
    for place, column in enumerate(levels.T):
        if _are_shared(column):
            alike[in_order_seen(column).tobytes()].append(place)
    found = []
    for places in alike.values():
        runs = in_order_seen(levels[:, places[0]])
        ranks = levels[first_rows(runs)][:, places]
        related = ((ranks == ranks[:, :1]).all(axis=0) | (ranks == runs.max() - ranks[:, :1]).all(axis=0)).all()
        if not related and len(places) < x.shape[1] and len(ranks) >= MIN_GROUPED_RUNS:
            # The times and a load that follows them are such a pair too.
            is_time = any(_is_regular(x[:, place], levels[:, place]) for place in places)
            found.append((_interruptions(runs) > 0.1, is_time, places[0]))
    return in_order_seen(levels[:, min(found)[-1]]) if found else None
