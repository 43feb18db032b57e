"""Numba's compiler, set up once for all the hot loops.

They are plain loops over preallocated arrays, since array expressions and slice assignments take seconds to compile.
"""

import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
import numpy as np
from platformdirs import user_cache_path

_ANY_ORDER = {"contract", "reassoc", "nsz"}  # sums may be vectorised; infinities and NaN keep their meaning
_CALLED_FROM_OTHER_FILES = ("numerics/kernels.py", "numerics/warps.py", "means/gp/covariance.py")


@cache
def _callees_checksum() -> int:
    return zlib.crc32(b"".join((Path(__file__).parents[1] / name).read_bytes() for name in _CALLED_FROM_OTHER_FILES))


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    return numba.njit(function, **options)


@cache
def _cache_folder() -> str:
    """Return "" if it cannot be written."""
    folder = Path(numba.config.CACHE_DIR or user_cache_path("uqbands"))  # type: ignore[attr-defined]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()
    except OSError:
        return ""
    return str(folder)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on the first call, and keep the machine code in the user's cache folder.

    Numba would keep it beside the source, where it outlives the package and shadows the next install.
    """
    function.__qualname__ += f"_{_callees_checksum():x}"  # it names the cache, and Numba watches one file alone
    settings: Any = numba.config
    folder, previous = _cache_folder(), settings.CACHE_DIR
    settings.CACHE_DIR = folder  # it is read once, as the function is wrapped
    try:
        return _jit(function, fastmath=_ANY_ORDER, nogil=True, cache=bool(folder))
    finally:
        settings.CACHE_DIR = previous


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small function into its callers' loops, with its operations in the order written."""
    return _jit(function, fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True)


def record_type(fields: Any) -> np.dtype:
    """Return the type of an array whose items compiled code reads by these names."""
    return np.dtype([(name, float) for name in fields], align=True)
