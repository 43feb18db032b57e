"""Outputs that only say that a run crashed, such as −9999 or 1e30."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from uqbands.front_end import option
from uqbands.numerics.arrays import Array, Mask
from uqbands.numerics.outliers import MIN_RESULTS, far_values

from .table import Names, listed

_CUSTOMARY = re.compile(r"-1|-?9{3,}(\.9+)?|-99(\.9+)?|-?(1|9\.9+)e\+[2-9]\d")
_SINGLE_PRECISION = 2.0**-23  # a solver may write its code as a float32


def _repeated(x: Array, y: Array, values: Array) -> Iterator[float]:
    """Keep the values that several inputs gave. `y` is (runs, values of one output).

    One that every field with a result has is a boundary condition.
    """
    for value in values.tolist():
        has_it = (y == value).any(axis=1)
        if len(np.unique(np.nan_to_num(x[has_it]), axis=0)) > 1 and len(np.unique(y[~has_it])) >= MIN_RESULTS:
            yield value


@dataclass(frozen=True, eq=False)
class CrashCodes:
    """`values` has a column for each output, filled up with NaN. Unless the user `declared` them, they were found.

    Responses are (runs, cells). A field has crashed if any of its cells holds a code of that cell's component.
    """

    values: Array
    declared: bool

    @classmethod
    def stated(cls, failed: Any, outputs: int) -> Self:
        """Read `failed=`."""
        try:
            values = np.array([] if failed is None else list(failed) if np.iterable(failed) else [failed])
        except ValueError:
            values = np.array([None])
        if values.dtype.kind not in "iuf" or values.ndim != 1:
            raise ValueError(
                f"{option('failed=')} takes the outputs that mark a crashed run, as in {option('failed=[{}]', -9999)}, "
                f"or {option('failed=()')} if there are none; got {failed!r:.80}"
            )
        return cls(np.tile(values.astype(float)[:, None], outputs), failed is not None)

    def with_those_in(self, x: Array, y: Array, limits: Array | None = None) -> Self:
        """Add each value that is repeated and many ranges from all others, unless it is a physical limit."""
        if self.declared:
            return self
        y, found = self._by_node(y), []
        ends = np.stack([y.min(axis=1), y.max(axis=1)], axis=1)
        for output, known in enumerate(self.values.T):
            values = ends[..., output]
            far = far_values(values[~np.isin(values, known)])
            far = far if limits is None else far[~np.isin(far, limits[:, output])]
            found.append([*known[~np.isnan(known)], *_repeated(x, values, far)])
        return replace(self, values=np.reshape(list(zip_longest(*found, fillvalue=np.nan)), (-1, len(found))))

    def _by_node(self, y: Array) -> Array:
        return y.reshape(len(y), y.shape[1] // self.values.shape[1], self.values.shape[1])

    def marking(self, y: Array) -> Mask:
        marked, y = np.zeros(len(y), bool), self._by_node(y)
        for codes in self.values:
            ends = np.nan_to_num(np.abs(codes), posinf=0) * _SINGLE_PRECISION
            with np.errstate(over="ignore"):
                marked |= ((codes - ends <= y) & (y <= codes + ends)).any(axis=(1, 2))
        return marked

    def describe(self, names: Names) -> str:
        if self.declared:
            return listed(f"{code:.8g}" for code in self.values[:, 0])
        return listed((f"{names[output]} = {self.values[row, output]:.8g}" for row, output in self._places()), 3)

    def _places(self) -> list[list[int]]:
        return np.argwhere(~np.isnan(self.values)).tolist()

    def doubt_beyond(self, known: Self, names: Names) -> str | None:
        """A value that only test runs have may be a regime that the design missed, which is what they are for."""
        if self.declared or len(self._places()) == len(known._places()):
            return None
        return (
            f"The test runs with {self.describe(names)} were left out as crashed, since that value is repeated and "
            f"lies far from all others. Confirm that with {option('failed=')}, or say with {option('failed=()')} that "
            "it is a result."
        )

    def remarks(self, results: Array, names: Names) -> Iterator[str]:
        """Say what was taken for a code without the user's word, and what may be one but was taken for a result."""
        if self.declared:
            return
        if self._places():
            yield (
                f"The runs with {self.describe(names)} were taken to have crashed, since that value is repeated and "
                f"lies far from all others. If it is a result, say with {option('failed=()')} that no value marks a "
                "crash."
            )
        for name, values in zip(names, self._by_node(results).T, strict=True):
            if (value := _customary_code(values)) is not None:
                yield (
                    f"{name} = {value:.7g} was taken as a result. If it marks a run that crashed, say so with "
                    f"{option('failed=[{}]', f'{value:.7g}')}; {option('failed=()')} says that it does not."
                )
                return


def _customary_code(y: Array) -> float | None:
    """Find a −1 or a −9999 that stands apart from the other outputs. It only prompts a hint, so units may matter."""
    for end in (y.min(), y.max()) if y.size else ():
        if _CUSTOMARY.fullmatch(f"{end:.7g}") and len(others := np.unique(y[y != end])) >= MIN_RESULTS:
            is_next_count = others[0] == end + 1 and (others == others.round()).all()
            if np.abs(others - end).min() > np.ptp(others) / 2 or (end < 0 <= others[0] and not is_next_count):
                return float(end)
    return None
