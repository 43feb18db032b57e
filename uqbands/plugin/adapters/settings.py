"""The global settings that the user's own code may read, so that it computes the same in a worker."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

import openturns as ot

from uqbands.numerics.imports import imported

_THIS_PROCESS = uuid4()
_TYPES = ("Bool", "Scalar", "String", "UnsignedInteger")

Resources = dict[tuple[str, str], Any]  # from a type and a key of `ot.ResourceMap` to the value


def _resources() -> Resources:
    readers = {kind: getattr(ot.ResourceMap, f"GetAs{kind}") for kind in _TYPES}
    return {(kind, key): readers[kind](key) for kind in _TYPES for key in getattr(ot.ResourceMap, f"Get{kind}Keys")()}


def _replace_resources(old: Resources, new: Resources) -> None:
    for _, key in old.keys() - new.keys():
        ot.ResourceMap.RemoveKey(key)
    for (kind, key), value in new.items() - old.items():
        getattr(ot.ResourceMap, f"SetAs{kind}" if (kind, key) in old else f"AddAs{kind}")(key, value)


def _configuration() -> dict[str, Any] | None:
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else None


@dataclass(frozen=True, eq=False)
class Settings:
    """scikit-learn's `configuration` when this was made, and `ot.ResourceMap` when it left its `home` process."""

    configuration: dict[str, Any] | None = field(default_factory=_configuration)
    home: UUID = _THIS_PROCESS
    resources: Resources = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"resources": _resources() if self.home == _THIS_PROCESS else self.resources}

    @contextmanager
    def applied(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self.configuration is not None:
                stack.enter_context(imported("sklearn").config_context(**self.configuration))
            if self.home != _THIS_PROCESS:
                previous = _resources()
                stack.callback(_replace_resources, self.resources, previous)
                _replace_resources(previous, self.resources)
            yield
