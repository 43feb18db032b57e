"""Numbers as spreadsheets and Fortran codes write them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from uqbands.data.table import MISSING
from uqbands.front_end import option
from uqbands.numerics.arrays import Array

_SPACES = " \u00a0\u202f\u2009'’"
# Among numbers any letter case will do, as will marks that could elsewhere be a category: "Na" is a coolant, and "none"
# a coating. C prints "-nan(ind)", and Fortran prints asterisks for a number that overflows its field.
_MARKS = r"null|none|[-?]|\*+|[+-]?nan(\(\w*\))?|#[a-z/0]+[!?]?"
_MISSING = re.compile("|".join([*map(re.escape, MISSING), _MARKS]), re.IGNORECASE)
_INFINITE = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)


def _pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{grouping}{_SPACES}]\d{{3}})+|\d+"
    # Fortran drops the letter from a three-digit exponent.
    exponent = rf"[edq]([+-]?\d+)|(?<=[{decimal}\d]{{4}})([+-]\d{{3}})"
    return re.compile(rf"([+-]?)(?=[{decimal}]?\d)({whole})?(?:[{decimal}](\d*))?(?:{exponent})?", re.IGNORECASE)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def is_missing(cell: str) -> bool:
    return _MISSING.fullmatch(cell) is not None


def read_number(cell: str, decimal: str) -> float | None:
    """Return NaN for a missing value, and None for text."""
    cell = cell.strip().replace("−", "-")
    if match := _PATTERNS[decimal].fullmatch(cell):
        sign, whole, fraction, exponent, bare_exponent = match.groups("")
        if (bare_exponent and not fraction) or cell.endswith(","):
            return None
        return float(f"{sign}0{re.sub(r'[^0-9]', '', whole)}.{fraction}e{exponent or bare_exponent or 0}")
    if _INFINITE.fullmatch(cell):
        return float(cell)
    return np.nan if is_missing(cell) else None


def is_number(cell: str) -> bool:
    return not is_missing(cell) and any(read_number(cell, decimal) is not None for decimal in ".,")


def read_column(cells: Sequence[str], decimal: str) -> Array | int:
    """Return the values, or the place of the first cell that is text."""
    joined = "\n".join(cells)
    if "_" not in joined and (decimal == "." or "." not in joined):
        with suppress(ValueError):
            plain = cells if decimal == "." else joined.replace(",", ".").split("\n")
            return np.fromiter(map(float, plain), float, len(cells))
    values = [read_number(cell, decimal) for cell in cells]
    return values.index(None) if None in values else np.array(values, float)


def decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> str:
    """Infer it from (line, cell) pairs that can be read one way only."""
    proofs: dict[str, str] = {}
    doubtful = None
    for line, cell in cells:
        dot, comma = read_number(cell, "."), read_number(cell, ",")
        if (dot is None) != (comma is None):
            proofs.setdefault("," if dot is None else ".", f"{cell!r} on line {line}")
        elif dot is not None and ("," in cell or ("." in cell and separator == ";")):
            doubtful = doubtful or f"{cell!r} on line {line}"
    if len(proofs) == 2:
        raise ValueError(f"it mixes decimal points ({proofs['.']}) and decimal commas ({proofs[',']})")
    if doubtful and not proofs:
        choices = " or ".join(option('decimal = "{}"', mark) for mark in ".,")
        raise ValueError(f"{doubtful} may have a decimal mark or a thousands separator: give {choices}")
    return next(iter(proofs), ".")
