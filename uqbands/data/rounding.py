"""How finely numbers were written, and so which others they may be roundings of."""

import numpy as np
from numpy.typing import ArrayLike

from uqbands.numerics.arrays import Array, evenly_spaced

_MAX_DIGITS = 9
_MAX_ROWS_READ = 1000


def digits_for(values: ArrayLike, least: int = 4) -> int:
    """Return the significant digits that show `least` of the values' spread, however far from 0 they lie."""
    finite = (array := np.asarray(values, float))[np.isfinite(array)]
    if not len(finite) or finite.min() == finite.max():
        return least
    return min(least + max(int(np.log10(np.abs(finite).max()) - np.log10(np.ptp(finite)) + 0.5), 0), 16)


def rounding_steps(x: Array) -> Array:
    """Return the unit of each value's last digit, or 0 in a column that is written in full.

    A column has a fixed number of decimals or of significant digits, and a value may have dropped its last zeros.
    """
    sizes = np.abs(np.where(np.isfinite(x), x, 0.0))
    exponents = np.floor(np.log10(np.where(sizes > 1e-300, sizes, 1.0)))
    read = evenly_spaced(len(x), _MAX_ROWS_READ)
    mantissas = sizes[read] / 10 ** exponents[read]
    digits = np.full(mantissas.shape, _MAX_DIGITS + 1)
    for count in range(_MAX_DIGITS, 0, -1):
        digits[np.abs(mantissas - mantissas.round(count - 1)) < 1e-13] = count
    finest = np.where(sizes[read] > 0, exponents[read] + 1 - digits, np.inf).min(axis=0, initial=0)
    significant = digits.max(axis=0, initial=0)
    steps = 10 ** np.maximum(finest, np.where(sizes > 0, exponents + 1 - significant, -np.inf))
    return steps * (significant <= _MAX_DIGITS)
