"""The Gaussian process, and the default method's widths. Their records have not changed."""

from collections.abc import Callable

from uqbands.storage.records import Record

MIGRATIONS: dict[str, Callable[[Record], Record]] = {}
