"""Format version 3, read into version 4's records. Every constant here is that version's, and never changes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .records import Record

Migrations = dict[str, Callable[[Record], Record]]  # by the old kind of record


def rewritten(node: Any, migrations: Migrations) -> Any:
    """Rewrite a tree from its leaves up. A record with no migration keeps its fields."""
    if isinstance(node, Record):
        old = Record(node.kind, {name: rewritten(value, migrations) for name, value in node.fields.items()})
        return migrations[old.kind](old) if old.kind in migrations else old
    if isinstance(node, list | tuple) and any(isinstance(item, Record) for item in node):
        return [rewritten(item, migrations) for item in node]
    return node


def renamed(old: Record, **new_names: str) -> Record:
    return Record(old.kind, {new_names.get(name, name): value for name, value in old.fields.items()})


def _without_error_feature(band: Record) -> Record:
    """The standard error was the last feature. No fit read it, but the coordinates μ and log σ came after it."""
    last = len(band["design"]["encoding"]["sources"]) - 1

    def shortened(*names: str) -> Callable[[Record], Record]:
        return lambda old: old.changed(**{name: np.asarray(old[name])[..., :last] for name in names})

    def renumbered(old: Record) -> Record:
        return old.changed(columns=[column - int(column > last) for column in old["columns"]])

    changes = {"encoding": shortened("sources", "lows", "highs"), "envelope": shortened("box")}
    changes |= {"two-fidelities": shortened("x", "partners"), "ksos-widths": renumbered, "input-scaling": renumbered}
    return rewritten(band, changes)


def _with_true_fields(band: Record) -> Record:
    """A field's only output was the number of its curve, which the method held. A crash had NaN or −1."""
    design, recipe, (output,) = band["design"], band["recipe"], band["outputs"]
    curves, table = recipe["method"]["curves"], design["table"]
    numbers = np.nan_to_num(table["y"][:, 0], nan=-1).astype(np.intp)
    y, used = np.where(numbers[:, None] < 0, np.nan, curves["values"][numbers]), numbers[np.equal(table["outcomes"], 0)]
    distinct, first_runs = np.unique(used, return_index=True)
    models = [
        old.changed(without=["witnesses", "resisted"], snapshots=first_runs[distinct.searchsorted(old["witnesses"])])
        for old in output["models"]
    ]
    discounted, count = np.flatnonzero(np.isin(used, output["models"][-1]["resisted"])), len(curves["components"])
    return band.changed(
        design=design.changed(
            mesh=Record("mesh", {name: curves[name] for name in ("vertices", "simplices", "weights", "axes")}),
            table=table.changed(y=y),
            output_names=curves["components"],
            limits=curves["limits"],
            crash_codes=curves["crash_codes"],
            units=[*design["units"][:-1], *[""] * count],
        ),
        recipe=recipe.changed(
            method=Record("field-modes", {"components": count}),
            means=[Record("modal-mean", {"coefficients": recipe["means"][0], "components": count})],
        ),
        outputs=[output.changed(models=models, resisted=discounted)],
    )


def _design(old: Record) -> Record:
    response = {"names": old["output_names"], "limits": old["limits"], "mesh": old.fields.get("mesh")}
    return old.changed(without=["output_names", "limits", "mesh"], response=Record("response", response))


def _link(old: Record) -> Record:
    """An embedding was a process with one support point, which held its values."""
    processes = [process for process in old["companions"] if len(process["members"][0]["weights"]) != 1]
    embeddings = [
        Record("gp-embedding", {"indicators": process["columns"], "values": process["members"][0]["support"][:-1, 0]})
        for process in old["companions"][len(processes) :]
    ]
    return old.changed(without=["companions"], covariates=processes, embeddings=embeddings)


_AXES = {"knee": "asinh_scale", "bend": "curvature", "bend_low": "tangent_below", "bend_high": "tangent_above"}
_AXES |= {"rate": "inverse_lengthscale", "own_rate": "term_inverse_lengthscale", "own_weight": "term_weight"}
_MIGRATIONS: Migrations = {
    "calipso": lambda old: old.changed(stretch=None),
    "design": _design,
    "gp-average": lambda old: renamed(old, noise_deviation="noise_std"),
    "gp-axes": lambda old: renamed(old, ridge="direction", **_AXES),
    "gp-link": _link,
    "gp-posterior": lambda old: renamed(old, anchors="support"),
    "gp-structure": lambda old: renamed(old, bends_inputs="warps_inputs"),
    "gp-warp": lambda old: renamed(old, knee="asinh_scale"),
    "joint-ksos": lambda old: renamed(
        old, mean_rates="mean_inverse_lengths", band_rates="band_inverse_lengths"
    ).changed(gain=1.0),
    "noisy-mean": lambda old: old.changed("rescaled-mean"),
    "output-band": lambda old: renamed(old, resisted="discounted"),
    "user-mean": lambda old: renamed(old, least_deviation="least_std"),
    "user-model": lambda old: renamed(old, deviations="stds"),
}


def migrated(root: Record) -> Record:
    """The two changes that span a whole band come first, so that they see version 3's records."""
    if "band" in root.fields:
        if root["band"]["recipe"]["method"].kind == "field-modes":
            root = root.changed(band=_with_true_fields(root["band"]))
        elif root["band"]["design"]["table"]["errors"].shape[1]:
            root = root.changed(band=_without_error_feature(root["band"]))
    return rewritten(root, _MIGRATIONS)
