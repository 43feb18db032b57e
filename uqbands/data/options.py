"""Checks on the options that users type."""

from collections.abc import Collection
from math import inf
from numbers import Integral, Real
from typing import Any


def check_probability(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise ValueError(f"{name} must be a number strictly between 0 and 1, such as 0.9 for 90%; got {value!r}")


def check_count(name: str, value: Any, least: int = 1, most: float = inf) -> None:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        bounds = f"of at least {least}" if most == inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {bounds}; got {value!r}")


def check_size(name: str, value: Any, zero: bool = False) -> None:
    """Require a finite number above zero or, with `zero`, not below it."""
    if not (isinstance(value, Real) and 0 <= float(value) < inf and (zero or value != 0)):
        raise ValueError(f"{name} must be a finite number, {'zero or more' if zero else 'above zero'}; got {value!r}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")


def check_finite(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and abs(float(value)) < inf):
        raise ValueError(f"{name} must be a finite number; got {value!r}")
