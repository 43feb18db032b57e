"""A TOML file that a user typed."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from uqbands.front_end import at_shell

from .table import listed

_MAX_CHARACTERS = 2**20


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """Give its content. Errors raised meanwhile name the file, and spell options as it does."""
    with about(str(path)), at_shell.set(False):
        with path.open(encoding="utf-8-sig") as stream:
            if len(text := stream.read(_MAX_CHARACTERS + 1)) > _MAX_CHARACTERS:
                raise ValueError("it is too large: the limit is a million characters")
        yield tomllib.loads(text)


@contextmanager
def about(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, OverflowError) as error:
        raise ValueError(f"{subject}: {error}") from error


def check_keys(entry: Any, needed: Sequence[str], optional: Sequence[str] = ()) -> None:
    if not isinstance(entry, dict) or not set(needed) <= set(entry) <= {*needed, *optional}:
        also = f", and may have {listed(optional, 20)}" if optional else ""
        found = listed(entry, 20) if isinstance(entry, dict) else f"{entry!r:.40}"
        raise ValueError(f"it needs {listed(needed)}{also}; it has {found or 'nothing'}")


def text_in(entry: Mapping[str, Any], key: str, default: str = "") -> str:
    if not isinstance(text := entry.get(key, default), str) or (key in entry and not text.strip()) or "\0" in text:
        raise ValueError(f"{key} must be some text, in quotes; got {text!r:.40}")
    return text


def texts_in(entry: Mapping[str, Any], key: str, example: str) -> tuple[str, ...]:
    texts = entry.get(key, [])
    if not isinstance(texts, list) or not all(isinstance(text, str) and "\0" not in text for text in texts):
        raise ValueError(f"{key} must be a list of texts, as in {key} = {example}; got {texts!r:.60}")
    return tuple(texts)


def check_names(names: Sequence[str]) -> None:
    """Tables and decks match names in any letter case, and trim them."""
    folded = [name.casefold() for name in names]
    for name in names:
        if not name or name != name.strip() or not name.isprintable() or folded.count(name.casefold()) > 1:
            raise ValueError(f"the name {name!r} is empty, has a space at an end, or is another's in other letters")
