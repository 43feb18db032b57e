"""The runs and their folds."""

from collections.abc import Iterator

import numpy as np

from uqbands.data.patterns import recognise
from uqbands.numerics.arrays import Array, Indices
from uqbands.storage.records import Record

_FREE, _ADAPTIVE, _GIVEN = 0, 1, 2
_USED, _FAILED, _DUPLICATE = 0, 1, 2


def _random_words(seed: int) -> Iterator[int]:
    generator = np.random.PCG64(seed)
    while True:
        high, low = divmod(int(generator.random_raw()), 2**32)
        yield from (low, high)


def permutation(count: int, seed: int) -> Indices:
    """`default_rng(seed).permutation(count)` as it was: NumPy promises the raw stream, but not the shuffle."""
    order, words = list(range(count)), _random_words(seed)
    for place in range(count - 1, 0, -1):
        mask = (1 << place.bit_length()) - 1
        other = next(word & mask for word in words if word & mask <= place)
        order[place], order[other] = order[other], order[place]
    return np.array(order, np.intp)


def _plan(folds: Indices, groups: Indices, seed: int) -> Record:
    calibrating, fold_count = np.flatnonzero(folds >= 0), int(folds.max()) + 1
    order = np.concatenate([calibrating[permutation(len(calibrating), seed)], np.flatnonzero(folds < 0)])
    count = len(np.unique(groups[calibrating]))
    usual = min(max(min(1600 // count, 40), 20 if count <= 250 else 10), count)
    cv_plus = Record("CVPlus", {"folds": None if fold_count == usual else fold_count})
    fields = {
        "calibration": Record("Split", {"fraction": None}) if fold_count == 1 else cv_plus,
        "folds": folds,
        "representatives": np.sort(order[np.unique(groups[order], return_index=True)[1]]),
        "frequencies": None,
    }
    return Record("plan", fields)


def _table(design: Record, roles: Indices, is_given: bool) -> Record:
    """Of the rows left out, only the numbers were kept. Failed ones are taken to be among those that calibrate."""
    sizes = [len(design[name]) for name in ("rows", "failed", "repeated")]
    outcomes, left_out = np.repeat([_USED, _FAILED, _DUPLICATE], sizes), sum(sizes[1:])

    def padded(values: Array) -> Array:
        return np.pad(values, [(0, left_out), (0, 0)], constant_values=np.nan)

    fields = {
        "x": padded(design["x"]),
        "y": padded(design["y"]),
        "errors": np.empty((len(outcomes), 0)),
        "rows": np.concatenate([design["rows"], design["failed"], design["repeated"]]),
        "groups": np.append(design["groups"], design["groups"].max() + 1 + np.arange(left_out)),
        "counts": (outcomes != _DUPLICATE).astype(np.intp),
        "roles": np.append(roles, np.full(left_out, _GIVEN if is_given else _FREE)),
        "outcomes": outcomes,
    }
    return Record("run-table", fields)


def _design(old: Record, plan: Record) -> Record:
    """Today's recognition decides what is said of the band, and none of its numbers."""
    x, given = old["x"], plan["given"] & (plan["folds"] >= 0)
    roles = np.select([given, old["train_only"]], [_GIVEN, _ADAPTIVE], _FREE)
    found = recognise(x, old["input_names"], np.ones(len(x), bool), given if plan["given"] else roles == _FREE, None)
    flaw = found.pattern.flaw or (None if found.pattern.grouping == "inputs" else "ungrouped")
    pattern = {"grouping": "inputs", "flaw": flaw, "run_inputs": (), "gridded": ()}
    unset = np.full(x.shape[1], np.nan)
    fields = {
        "inputs": [
            Record("column", {"name": own.name, "kind": own.kind, "levels": own.levels, "labels": None})
            for own in found.columns
        ],
        "output_names": old["output_names"],
        "table": _table(old, roles, plan["given"]),
        "pattern": Record("pattern", pattern | {"base_point": found.pattern.base_point}),
        "encoding": Record("encoding", {"sources": np.arange(x.shape[1]), "lows": unset, "highs": unset}),
        "limits": np.tile([[-np.inf], [np.inf]], len(old["output_names"])),
        "units": [""] * (x.shape[1] + len(old["output_names"])),
        "mean_inputs": None if old["mean_runs"] is None else old["mean_runs"][:, : x.shape[1]],
    }
    return Record("design", fields)


def _band(old: Record) -> Record:
    plan = _plan(old["plan"]["folds"], old["design"]["groups"], old["recipe"]["seed"])
    return old.changed(design=_design(old["design"], old["plan"]), plan=plan, crashes=None)


MIGRATIONS = {
    "band": _band,
    "output-band": lambda old: old.changed(
        without=["families"], models=old["families"], level_errors=None, resisted=None, margins=None
    ),
    "promise": lambda old: old.changed(by=None),
}
