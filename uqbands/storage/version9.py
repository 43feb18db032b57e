"""Format version 9, read into version 10's records: no run had a gradient, and no code a coarser one under it."""

import numpy as np

from .records import Record
from .version3 import rewritten


def _without_gradients(old: Record) -> Record:
    return old.changed(gradients=np.empty((len(old["x"]), 0)))


def migrated(root: Record) -> Record:
    return rewritten(
        root,
        {
            "run-table": _without_gradients,
            "run-log": _without_gradients,
            "output-band": lambda old: old.changed(doubts=[]),
            "gp-average": lambda old: old.changed(gradient_use=None),
            "gp-link": lambda old: old.changed(units=[], is_coarse=bool(old["slope"])),
            "two-fidelities": lambda old: old.changed(coarser=None),
            "gp-posterior": lambda old: old.changed(expansion=None),
        },
    )
