"""The values of options, as the user typed them."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from uqbands.conformal.plans import Calibration, CVPlus, Split
from uqbands.data.table import Names, listed, place_of
from uqbands.tables.numbers import read_number


def refuse_unused(reason: str, applies: bool, **options: Any) -> None:
    """Refuse each option that was given, if the `reason` why it has no use `applies`."""
    for name, value in options.items() if applies else ():
        if value is not None and value is not False:
            raise ValueError(f"--{name.replace('_', '-')} has no use {reason}")


def name_among(typed: str | None, names: Names) -> str | None:
    """Return the name that was meant, in whatever letter case it was typed."""
    return typed if typed is None or (place := place_of(typed.strip(), names)) is None else names[place]


def calibration_in(typed: str | None) -> Calibration | None:
    if typed is None:
        return None
    if match := re.fullmatch(r"split(?::(\d*\.\d+))?", typed, re.IGNORECASE):
        return Split(float(match[1]) if match[1] else None)
    if match := re.fullmatch(r"cv(?:\+|-?plus)?(?::(\d+))?", typed, re.IGNORECASE):
        return CVPlus(int(match[1]) if match[1] else None)
    raise ValueError(
        f"--calibration takes split, cv+, or these with a share or folds, as in split:0.4 or cv+:10; got {typed!r}"
    )


def limits_in(typed: Sequence[str] | None, outputs: Names) -> dict[Any, Any]:
    """Read `LOW:HIGH`, for every output, or `NAME=LOW:HIGH`. Either end may be left out."""
    limits: dict[Any, Any] = {}
    for text in sorted(typed or (), key=lambda text: "=" in text):
        name, is_named, interval = text.rpartition("=")
        low, has_colon, high = map(str.strip, interval.partition(":"))
        if None in (ends := (read_number(low or "-inf", "."), read_number(high or "inf", "."))) or not has_colon:
            raise ValueError(f"--limits takes LOW:HIGH or NAME=LOW:HIGH, such as 0:1, 0: or sag=:5; got {text!r}")
        limits |= dict.fromkeys([name_among(name, outputs)] if is_named else outputs, ends)
    return limits


def codes_in(typed: Sequence[str] | None) -> list[float] | None:
    """Read the outputs that mark a crash."""
    if not typed or [text.casefold() for text in typed] == ["none"]:
        return [] if typed else None
    codes = [code for text in typed if (code := read_number(text.strip(), ".")) is not None]
    if len(codes) < len(typed):
        raise ValueError(f"--failed takes one number each time, as in --failed=-9999, or none; got {listed(typed)}")
    return codes


def failure_in(typed: str) -> tuple[str | None, str, float]:
    """Return the output, if it is named, the side on which it fails, and the threshold."""
    if re.search(r"[<>]=", typed):
        raise ValueError(
            f"a run exactly at the threshold does not fail, so --threshold takes > or <; got {typed!r}. For a count or "
            "a flag, give a value between two that it can take, as in 'cracked>0.5'"
        )
    match = re.fullmatch(r"\s*(?:(.*?)\s*([<>]))?([^<>]+)", typed)
    if match is None or (value := read_number(match[3].strip(), ".")) is None:
        raise ValueError(f"--threshold takes an output, > or <, and a value, as in 'sag>12.5'; got {typed!r}")
    return match[1] or None, "below" if match[2] == "<" else "above", value


def failures_in(typed: Sequence[str]) -> dict[str, Any]:
    """Return a reliability study's `threshold`, `fails` and `system`. In one text, "and" binds before "or"."""
    texts = (part for text in typed for part in re.split(r"(?<=[\d.])\s+or\s+", text, flags=re.IGNORECASE))
    cut_sets = [list(map(failure_in, re.split(r"(?<=[\d.])\s+and\s+", text, flags=re.IGNORECASE))) for text in texts]
    names, sides, values = zip(*dict.fromkeys(chain(*cut_sets)), strict=True)
    if None in names or len(set(names)) < len(names):
        raise ValueError(
            f"each --threshold must name a different output, as in 'sag>12.5', since an output has one threshold. "
            f"For a tolerance on both sides, read the output twice, under two names; got {listed(typed)}"
        )
    system = [[name for name, *_ in members] for members in cut_sets]
    return {"threshold": dict(zip(names, values, strict=True)), "fails": list(sides), "system": system}
