"""Running a table of points."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from uqbands.data.options import check_count
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Table
from uqbands.numerics.arrays import Array

from .job import Job, Outcome
from .templates import Values
from .workers import Workers

_WRITING_SHARE = 0.05  # of the time


def values_in(points: Table) -> list[Values]:
    """Return each point's inputs by name, with text where the table has text."""
    check_count("the number of points", len(points), 1, MAX_SIZES["runs"])
    known = points.values.copy()
    for place, text in points.texts.items():
        known[:, place] = text.read(range(len(text.labels)))
    replace(points, values=known).finite()
    columns = [points.texts[at].cells() if at in points.texts else values for at, values in enumerate(known.T.tolist())]
    return [dict(zip(points.names_or("X"), row, strict=True)) for row in zip(*columns, strict=True)]


def jobs_for(workers: Workers, points: Iterable[tuple[int, Values]]) -> list[Job]:
    """A point that comes again is run again, since the simulator may be random."""
    seen, jobs = Counter[tuple[float | str, ...]](), []
    for number, values in points:
        jobs.append(workers.job(number, values, seen[inputs := tuple(values.values())]))
        seen[inputs] += 1
    return jobs


def paced(write: Callable[[], None]) -> Callable[[], None]:
    """Skip a writing that would follow the last too closely. Each result is safe in its run's folder meanwhile."""
    due = 0.0

    def write_if_due() -> None:
        nonlocal due
        if (start := time.monotonic()) > due:
            write()
            due = start + (time.monotonic() - start) / _WRITING_SHARE

    return write_if_due


def run_all(workers: Workers, jobs: list[Job], on_results: Callable[[], None] = lambda: None) -> list[Outcome]:
    """Return the outcomes in the order of the jobs' numbers."""
    workers.submit(jobs)
    while workers.under_way:
        if workers.finished() and workers.under_way:
            on_results()
    return sorted(workers.outcomes)


def results_of(outcomes: Sequence[Outcome | None]) -> Array:
    """Return (runs, nodes, outputs), with NaN for a run that has no result. At least one must have."""
    found = [outcome and outcome.values for outcome in outcomes]
    missing = np.full(next(values for values in found if values is not None).shape, np.nan)
    return np.array([missing if values is None else values for values in found])
