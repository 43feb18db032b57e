"""Numba's compiler, set up once for all the hot loops.

They are plain loops over their callers' arrays, since allocations and array expressions take seconds to compile.
"""

import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler
from platformdirs import RuntimeDirWarning, user_cache_path, user_runtime_path

CALLED_FROM_OTHER_FILES = (
    *(f"numerics/{name}.py" for name in ("blas", "compiled", "elementary", "kernels", "lanes", "linear", "warps")),
    *(
        f"means/gp/{name}.py"
        for name in ("covariance", "posterior", "fitting/derivatives", "fitting/likelihood", "fitting/parameters")
    ),
)


@cache
def _callees_checksum() -> int:
    return zlib.crc32(b"".join((Path(__file__).parents[1] / name).read_bytes() for name in CALLED_FROM_OTHER_FILES))


@contextmanager
def _configured(**settings: Any) -> Iterator[None]:
    previous = {name: getattr(numba.config, name) for name in settings}
    vars(numba.config).update(settings)
    try:
        yield
    finally:
        vars(numba.config).update(previous)


@cache
def _announce() -> None:
    """Tell a terminal, once, why nothing seems to happen."""
    if sys.stderr and sys.stderr.isatty():
        print("uqbands is compiling its loops for this machine, which takes about 10 s.", file=sys.stderr)


class _Compiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        """Lanes are vectorised already, and further passes would only take time. Numba holds its lock meanwhile."""
        _announce()
        with _configured(OPT=1, LOOP_VECTORIZE=False):
            return super().compile_extra(function)


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"error_model": "numpy", "fastmath": {"contract"}, "pipeline_class": _Compiler}
    options |= {"no_cfunc_wrapper": True, "no_rewrites": True, "_nrt": False}  # so they can allocate nothing
    return numba.njit(function, **options)


def _runtime_path() -> Path:
    """Loading compiled code runs it, so a shared temporary folder will not do. This one is checked to be private."""
    with warnings.catch_warnings(action="ignore", category=RuntimeDirWarning):
        return user_runtime_path("uqbands", ensure_exists=True)


@cache
def _cache_folder() -> str:
    """Return "" if none can be written."""
    named = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    for find in (lambda: Path(named or user_cache_path("uqbands", ensure_exists=True)), _runtime_path):
        with suppress(OSError, RuntimeError):  # the latter if the user has no home
            (folder := find()).mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
            return str(folder)
    return ""


class _Cache(FunctionCache):
    def load_overload(self, signature: Any, context: Any) -> Any:
        """Numba would first load all of its NumPy support, which these loops never call: a fifth of a small job."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on the first call, and keep the machine code in the user's cache folder.

    Numba would keep it beside the source, where it outlives the package and shadows the next install.
    """
    function.__qualname__ += f"_{_callees_checksum():x}"  # it names the cache, and Numba watches one file alone
    dispatcher = _jit(function, nogil=True)
    if folder := _cache_folder():
        with _configured(CACHE_DIR=folder):
            dispatcher._cache = _Cache(function)
    return dispatcher


def formula[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into its callers, which are compiled too."""
    return _jit(function, forceinline=True, no_cpython_wrapper=True)


def outline[Function: Callable[..., Any]](function: Function) -> Function:
    """Paste a function that strings formulas together into its caller, or they would all be compiled once more."""
    return _jit(function, inline="always")


def record_type(fields: Any) -> np.dtype:
    """Return the type of an array whose items compiled code reads by these names."""
    return np.dtype([(name, float) for name in fields], align=True)
