"""Format version 8, read into version 9's records."""

import numpy as np

from .records import Record
from .version3 import rewritten


def _field_model(old: Record) -> Record:
    """No field was transformed, and no bound was cut."""
    count = len(old["scales"])
    transform = Record("field-transform", {"offsets": np.zeros(count), "registration": None})
    return old.changed(transform=transform, extent=np.tile([[-np.inf], [np.inf]], count), reach=np.zeros(count))


def _mesh(old: Record) -> Record:
    return old.changed(has_end=False, resampling=None, masking=None, solver=None)


def migrated(root: Record) -> Record:
    return rewritten(root, {"mesh": _mesh, "field-model": _field_model})
