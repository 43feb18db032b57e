"""The runs and their folds."""

from collections.abc import Iterator
from math import prod

import numpy as np
from scipy.spatial import KDTree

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
    default_folds = min(max(min(1600 // count, 40), 20 if count <= 250 else 10), count)
    cv_plus = Record("CVPlus", {"folds": None if fold_count == default_folds else fold_count})
    fields = {
        "calibration": Record("Split", {"fraction": None}) if fold_count == 1 else cv_plus,
        "folds": folds,
        "representatives": np.sort(order[np.unique(groups[order], return_index=True)[1]]),
        "frequencies": None,
    }
    return Record("plan", fields)


def _table(design: Record, roles: Indices, is_given: bool) -> Record:
    """Version 1 kept only the row numbers of the runs that it left out. Failed ones are taken for calibration runs."""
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


def _flaw(points: Array) -> str | None:
    """Say why these distinct points cannot pass for a random sample. Version 1 never asked, and held out single runs.

    The check is coarse so that it can stay as it is, and it errs toward claiming no guarantee. Random runs seldom share
    an input's value, and seldom lie a hundred times closer together than evenly spaced runs would.
    """
    if not (points := points[:, np.ptp(points, axis=0) > 0]).size:
        return None
    count, inputs = points.shape
    level_sizes = [np.unique(values, return_counts=True)[1] for values in points.T]
    if inputs > 1 and prod(shape := list(map(len, level_sizes))) == count and max(shape) < 10:
        return "grid"  # with more levels, it may as well be the time steps of several runs
    tied_share = max(sizes[sizes > 1].sum() for sizes in level_sizes) / count
    scaled = points / np.ptp(points, axis=0)
    nearest = KDTree(scaled).query(scaled, 2, distance_upper_bound=0.01 * count ** (-1 / inputs))[0][:, 1]
    return "ungrouped" if tied_share > 0.4 or np.isfinite(nearest).mean() > 0.15 else None


def _column(name: str, values: Array) -> Record:
    levels = np.unique(values)
    kind, is_discrete = "real" if (values % 1).any() else "whole", 1 < len(levels) <= len(values) / 3
    return Record("column", {"name": name, "kind": kind, "levels": levels if is_discrete else None, "labels": None})


def _design(old: Record, plan: Record) -> Record:
    x, given = old["x"], plan["given"] & (plan["folds"] >= 0)
    roles = np.select([given, old["train_only"]], [_GIVEN, _ADAPTIVE], _FREE)
    eligible = roles == (_GIVEN if plan["given"] else _FREE)
    rows = np.flatnonzero(eligible | ~eligible.any())
    points = x[rows[np.unique(old["groups"][rows], return_index=True)[1]]]
    pattern = {"grouping": "inputs", "flaw": _flaw(points), "run_inputs": (), "gridded": (), "base_point": None}
    unset = np.full(x.shape[1], np.nan)
    fields = {
        "inputs": list(map(_column, old["input_names"], points.T, strict=True)),
        "output_names": old["output_names"],
        "table": _table(old, roles, plan["given"]),
        "pattern": Record("pattern", pattern),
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
