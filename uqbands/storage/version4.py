"""Format version 4, read into version 5's records."""

from .records import Record
from .version3 import rewritten


def migrated(root: Record) -> Record:
    """Only a study with a budget had a sample of its law."""
    population = root["schedule"]["candidates"][:1000] if "schedule" in root.fields else None
    return rewritten(root, {"additions": lambda old: old.changed(population=population)})
