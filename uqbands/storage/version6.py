"""Format version 6, read into version 7's records."""

import numpy as np

from .records import Record
from .version3 import rewritten

_UNKNOWN = Record("provenance", {"laws": [], "dependence": "", "population": None, "simulators": []})


def _with_provenance(old: Record) -> Record:
    """The sample of the inputs' law was kept with the study, and not with the design."""
    additions = old["additions"]
    provenance = _UNKNOWN.changed(population=additions and additions["population"])
    return old.changed(
        design=old["design"].changed(provenance=provenance),
        additions=additions and additions.changed(without=["population"]),
    )


def _campaign(old: Record) -> Record:
    """Every input was continuous, and the limit states were in series."""
    names, zone = old["law"]["names"], old["zone"]
    columns = [Record("column", {"name": name, "kind": "real", "levels": None, "labels": None}) for name in names]
    none = np.full(len(names), np.nan)
    encoding = Record("encoding", {"sources": np.arange(len(names)), "lows": none, "highs": none})
    return old.changed(
        inputs=columns,
        units=[""] * (len(names) + len(old["output_names"])),
        provenance=_UNKNOWN,
        zone=zone and zone.changed(states=zone["states"].changed(encoding=encoding)),
    )


def migrated(root: Record) -> Record:
    return rewritten(
        root,
        {
            "band": _with_provenance,
            "opening": _with_provenance,
            "campaign": _campaign,
            "law": lambda old: old.changed(steps=[]),
            "limit-states": lambda old: old.changed(cut_sets=np.eye(len(old["thresholds"]), dtype=bool)),
            "region": lambda old: old.changed(output=None),
        },
    )
