"""Loading a heavy library on first use."""

import random
import sys
from importlib import import_module
from types import ModuleType


def imported(name: str) -> ModuleType:
    """Import a module and leave Python's global generator as it was: scikit-learn loads rich, which draws from it."""
    if name in sys.modules:
        return import_module(name)
    state = random.getstate()
    try:
        return import_module(name)
    finally:
        random.setstate(state)
