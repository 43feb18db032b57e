"""Format version 2, read into version 3's records. Every constant here is that version's, and never changes."""

from collections.abc import Callable

import numpy as np

from .records import Record
from .version3 import rewritten

_CHECK, _DONE, _CRASHED = 3, 2, 3


def _no_codes(outputs: int) -> Record:
    """Version 2 took every number for a result."""
    return Record("crash-codes", {"values": np.empty((0, outputs)), "declared": True})


def _campaign(old: Record) -> Record:
    crashed, zone = (np.asarray(old["progress"]) == _DONE) & np.isnan(old["y"]).any(axis=1), old["zone"]
    if zone is not None:
        # If a run had crashed before the model was frozen, its last region is that of crashes.
        regions, has_crashes = zone["states"]["regions"], (crashed & (np.asarray(old["purposes"]) != _CHECK)).any()
        regions = [one.changed(of_crashes=bool(has_crashes) and one is regions[-1]) for one in regions]
        zone = zone.changed(states=zone["states"].changed(regions=regions))
    states = np.where(crashed, _CRASHED, old["progress"])
    log = {"x": old["x"], "y": old["y"], "roles": old["purposes"], "states": states}
    return old.changed(
        without=["x", "y", "purposes", "progress"],
        log=Record("run-log", log),
        stated_codes=_no_codes(len(old["output_names"])),
        zone=zone,
    )


_MIGRATIONS: dict[str, Callable[[Record], Record]] = {
    "band": lambda old: old.changed(legacy=True, additions=None),
    "campaign": _campaign,
    "crash-model": lambda old: old.changed(trust=1.0, rate=0.0),
    "curves": lambda old: old.changed(crash_codes=_no_codes(len(old["components"]))),
    "design": lambda old: old.changed(crash_codes=_no_codes(len(old["output_names"])), inactive=()),
    "findings": lambda old: old.changed(by_limits=None, scattered=[], escape=0.0),
    "named-copula": lambda old: old.changed(without=["parameter"], parameters=[old["parameter"]]),
    "output-band": lambda old: old.changed(outliers=Record("outliers", {"runs": [], "radii": [], "holds_all": False})),
    "pattern": lambda old: old.changed(declared="auto"),
    "two-fidelities": lambda old: old.changed(partners=old["x"]),
}


def migrated(root: Record) -> Record:
    return rewritten(root, _MIGRATIONS)
