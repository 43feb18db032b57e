"""Running a table of points."""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from uqbands.data.options import check_count
from uqbands.data.runs import MAX_SIZES
from uqbands.data.table import Table, number_in, place_of
from uqbands.numerics.arrays import Array
from uqbands.numerics.scaling import varies

from .job import Job, Outcome
from .templates import Values, written
from .workers import Workers

_WRITING_SHARE = 0.05  # of the time
_MAX_ROUNDING = 0.0025  # of an input's spread: it moves a probability of 1e-3 by under 2%


def _values_in(points: Table) -> list[Values]:
    """Return each point's inputs by name, with text where the table has text."""
    check_count("the number of points", len(points), 1, MAX_SIZES["runs"])
    known = points.values.copy()
    for place, text in points.texts.items():
        known[:, place] = text.read(range(len(text.labels)))
    replace(points, values=known).finite()
    columns = [points.texts[at].cells() if at in points.texts else values for at, values in enumerate(known.T.tolist())]
    return [dict(zip(points.names_or("X"), row, strict=True)) for row in zip(*columns, strict=True)]


def check_formats(jobs: Sequence[Job], columns: Mapping[str, Array]) -> None:
    """Refuse a format that rounds away what tells the runs apart. `columns` has each input's values in all runs."""
    names = tuple(columns)
    for name, form in jobs[0].code.formats:
        place = place_of(name, names)
        assert place is not None
        if form and np.isfinite(values := columns[name := names[place]]).all():
            scale = 2 * values.std() if varies(values) else abs(values[0])
            for value in (job.values[name] for job in jobs):
                if abs(number_in(text := written(name, value, form)) - number_in(str(value))) > _MAX_ROUNDING * scale:
                    raise ValueError(
                        f"the format {form!r} writes {name} = {value} as {text.strip()}, which loses too much: give it "
                        "more digits, or no format"
                    )


def jobs_for(workers: Workers, points: Table, first_number: int) -> list[Job]:
    """A point that comes again is run again, since the simulator may be random."""
    seen, jobs = Counter[tuple[float | str, ...]](), []
    for number, values in enumerate(_values_in(points), first_number):
        jobs.append(workers.job(number, values, seen[inputs := tuple(values.values())]))
        seen[inputs] += 1
    check_formats(jobs, dict(zip(points.names_or("X"), points.values.T, strict=True)))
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
