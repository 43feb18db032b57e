"""Inputs in one table and results in another, read as one."""

from collections import defaultdict
from copy import copy

from uqbands.data.table import listed

from .columns import labels_runs
from .numbers import is_number, read_number
from .reader import TableFile
from .rows import Row

_SWAPPED_MARKS = str.maketrans(".,", ",.")


def _value(cell: str, table: TableFile) -> float | str:
    """One tool writes 7 where another writes 007 or 7.0."""
    return cell.strip() if not is_number(cell.strip()) else read_number(cell, table.decimal) or 0.0


def _named(table: TableFile, place: int) -> str:
    return f"the column {table.names[place]!r}" if table.names[place] else f"column {place + 1}"


def _place(table: TableFile, typed: str) -> int:
    """A column with no name goes by its number."""
    if (place := table.find(typed)) is None and typed.isdecimal() and 0 < int(typed) <= len(table.names):
        place = int(typed) - 1
    if place is None:
        raise ValueError(f"{table.label} has no column {typed!r}; its columns are {listed(table.names, 30)}")
    return place


def _id_columns(inputs: TableFile, results: TableFile, typed: str | None) -> tuple[int, int] | None:
    if typed is not None:
        names = [typed] * 2 if inputs.find(typed) is not None else [*typed.split("=", 1), typed][:2]
        return _place(inputs, names[0]), _place(results, names[1])
    ours, theirs = (
        [place for place in range(len(table.names)) if labels_runs(table, place)] for table in (inputs, results)
    )
    pairs = [(left, right) for left in ours for right in theirs]
    alike = [(left, right) for left, right in pairs if inputs.names[left].casefold() == results.names[right].casefold()]
    if pairs and not alike:
        typed = f"{inputs.names[ours[0]] or ours[0] + 1}={results.names[theirs[0]] or theirs[0] + 1}"
        raise ValueError(
            f"does {_named(inputs, ours[0])} name the same runs as {_named(results, theirs[0])} of {results.label}? If "
            f"so, give --id '{typed}'. To pair the rows in their order, give --id none"
        )
    # A saved index may have been renumbered, so a column with a name goes first.
    return max(alike, key=lambda pair: bool(inputs.names[pair[0]]), default=None)


def _by_id(inputs: TableFile, results: TableFile, ids: tuple[int, int], is_long: bool) -> list[tuple[Row, Row | None]]:
    """A run with no result is kept, as one that failed."""
    found = defaultdict[float | str, list[Row]](list)
    for row in results.load():
        found[_value(row.cells[ids[1]], results)].append(row)
    pairs, seen = list[tuple[Row, Row | None]](), set()
    for row in inputs.load():
        label = row.cells[ids[0]].strip()
        if (key := _value(label, inputs)) in seen:
            raise ValueError(f"it has the run {label!r} twice, the second time on line {row.line}")
        seen.add(key)
        if len(matches := found.pop(key, [])) > 1 and not is_long:
            raise ValueError(
                f"{results.label} has the run {label!r} on lines {listed(match.line for match in matches)}: keep one "
                "or, if they are a curve's, name its times with --time"
            )
        if is_long and not matches:
            raise ValueError(f"{results.label} has no curve for the run {label!r}: remove its line, {row.line}")
        pairs += [(row, match) for match in matches] or [(row, None)]
    if found:
        strays = listed(repr(rows[0].cells[ids[1]].strip()) for rows in found.values())
        raise ValueError(f"it has no inputs for the run(s) {strays} of {results.label}")
    return pairs


def _in_order(inputs: TableFile, results: TableFile) -> list[tuple[Row, Row | None]]:
    if len(ours := inputs.load()) != len(theirs := results.load()):
        raise ValueError(
            f"it has {len(ours):,} runs and {results.label} has {len(theirs):,}, with no id to pair them by: name one "
            "in --id or, if a file has a column for each run, give --transpose or --results-transpose. If a "
            "header was taken for a run, give --header 1 or --results-header 1"
        )
    return list(zip(ours, theirs, strict=True))


def joined(inputs: TableFile, results: TableFile, typed_id: str | None, is_long: bool) -> tuple[TableFile, str]:
    """Return one table, with the inputs' lines, and a sentence on how its rows were paired."""
    ids = None if (typed_id or "").casefold() == "none" else _id_columns(inputs, results, typed_id)
    pairs = _in_order(inputs, results) if ids is None else _by_id(inputs, results, ids, is_long)
    names = results.names if results.has_header else [f"result{place + 1}" for place in range(len(results.names))]
    added = []
    for place, name in enumerate(names):
        if (ids and place == ids[1]) or labels_runs(results, place):
            continue
        if (twin := inputs.find(name)) is None:
            added.append(place)
            continue
        for ours, theirs in pairs:
            if theirs and _value(ours.cells[twin], inputs) != _value(theirs.cells[place], results):
                raise ValueError(
                    f"its column {name!r} is also in {results.label}, and they differ on line {ours.line}. If that "
                    "column names the runs, give it in --id; if they are two columns, rename one"
                )

    def cells(row: Row | None) -> list[str]:
        found = [row.cells[place].strip() if row else "" for place in added]
        if inputs.decimal == results.decimal:
            return found
        return [cell.translate(_SWAPPED_MARKS) if is_number(cell) else cell for cell in found]

    rows = [ours._replace(cells=[*ours.cells, *cells(theirs)]) for ours, theirs in pairs]
    table = copy(inputs)
    table.head = rows
    table.first_result, table.id_column = len(inputs.names), ids and ids[0]
    table.name_columns(
        [*inputs.names, *(names[place] for place in added)], [*inputs.units, *(results.units[place] for place in added)]
    )
    how = "in their order" if ids is None else f"by {_named(inputs, ids[0])}"
    return table, f"Paired the rows of {inputs.label} and {results.label} {how}."
