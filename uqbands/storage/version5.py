"""Format version 5, read into version 6's records."""

import numpy as np

from .records import Record
from .version3 import rewritten


def migrated(root: Record) -> Record:
    """Each process kept its own warped points, and under them their projection on its oblique direction."""
    views: dict[int, np.ndarray] = {}  # so that arrays which the file shares stay shared

    def without_projection(old: Record) -> Record:
        sites = views.setdefault(id(old["support"]), np.asarray(old["support"])[:-1])
        return old.changed(without=["support"], sites=sites, sites_are_warped=True)

    return rewritten(root, {"gp-posterior": without_projection})
