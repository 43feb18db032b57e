"""Which of a table's supposed inputs are results too. A band that reads them holds, and cannot predict a new run."""

import numpy as np
from scipy.special import ndtri

from uqbands.data.outputs import LARGEST_VALUE
from uqbands.data.repeats import first_rows, group_equal_rows
from uqbands.means.gp.process import PLAIN
from uqbands.numerics.arrays import Array, centred_ranks, evenly_spaced
from uqbands.numerics.parallel import one_blas_thread
from uqbands.protocols import Runs

# The share of a column's variance that the others must predict. Real inputs can be strongly correlated, so more is
# asked of a column that stands before the outputs, where inputs do.
_Q2_AFTER_OUTPUTS, _Q2_BEFORE_OUTPUTS = 0.8, 0.95
_MIN_VALUES, _MAX_RUNS, _MAX_TESTED = 15, 150, 50


def _q2(inputs: Array, column: Array) -> float:
    """Return the leave-one-out Q², on the values or on their normal scores. Copies of a run count once."""
    table = np.column_stack([inputs, column])
    table = table[(np.abs(table) <= LARGEST_VALUE).all(axis=1)]
    if len(np.unique(table[:, -1])) < _MIN_VALUES:
        return 0.0
    table = table[first_rows(group_equal_rows(table))]
    table = table[evenly_spaced(len(table), _MAX_RUNS)]
    scores = ndtri(np.column_stack([centred_ranks(values) for values in table.T]) / len(table))
    found = 0.0
    for values in (table, scores):
        x, y = values[:, :-1][:, : len(table) // 2], values[:, -1]  # more inputs could fit anything
        predicted = PLAIN.regress(Runs(x, y, group_equal_rows(x)), 0).leave_one_out(x).mean
        found = max(found, 1 - float(np.mean((predicted - y) ** 2)) / float(y.var() or np.nan))
    return found


@one_blas_thread()
def determined_columns(x: Array, before_outputs: int) -> list[int]:
    """Return those that the earlier columns predict. Of the ones `before_outputs`, only the last are tried."""
    found: list[int] = []
    for place in range(before_outputs or x.shape[1], x.shape[1])[:_MAX_TESTED]:
        if _q2(np.delete(x[:, :place], found, axis=1), x[:, place]) > _Q2_AFTER_OUTPUTS:
            found.append(place)
    for place in range((before_outputs or x.shape[1]) - 1, 0, -1)[:_MAX_TESTED]:
        if not _q2(x[:, :place], x[:, place]) > _Q2_BEFORE_OUTPUTS:
            break
        found.append(place)
    return sorted(found)
