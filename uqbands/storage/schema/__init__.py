"""The band format's schema: the TOML files beside this one, which docs/file-formats.md explains and shows.

It imports no numerical library, since the command's help lists the methods from it.
"""

import tomllib
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

FOLDER = Path(__file__).parent


class Field(NamedTuple):
    type: str
    meaning: str
    attribute: str  # of the class: the field's name, unless the schema gives another


class Kind(NamedTuple):
    """A kind of record. One without a `class_name` stands for a user's object, which no file can hold."""

    meaning: str
    class_name: str | None
    role: str | None
    shares: tuple[str, ...]
    omits: tuple[str, ...]
    fields: dict[str, Field]

    def loaded_class(self) -> Any:
        return resolve_name(str(self.class_name))


@cache
def _kinds_in(file: Path) -> dict[str, Kind]:
    return {
        name: Kind(
            meaning=entry["meaning"],
            class_name=entry.get("class"),
            role=entry.get("role"),
            shares=tuple(entry.get("shares", ())),
            omits=tuple(entry.get("omits", ())),
            fields={field: Field(*[*parts, field][:3]) for field, parts in entry.get("fields", {}).items()},
        )
        for name, entry in tomllib.loads(file.read_text(encoding="utf-8")).items()
    }


@cache
def kinds() -> dict[str, Kind]:
    return {name: kind for file in sorted(FOLDER.glob("*.toml")) for name, kind in _kinds_in(file).items()}


def methods() -> dict[str, Kind]:
    """Return the band methods by their public names, the default first."""
    return {name: kind for name, kind in _kinds_in(FOLDER / "methods.toml").items() if kind.role == "method"}
