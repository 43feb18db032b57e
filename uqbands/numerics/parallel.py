"""Independent tasks on joblib's workers, with a progress bar and one BLAS thread each."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Settings(NamedTuple):
    n_jobs: int | None
    progress: bool | None


_SERIAL = _Settings(n_jobs=1, progress=False)
_settings = ContextVar("settings", default=_SERIAL)


def _reuse_freed_memory() -> None:
    """Give glibc the limits that it reaches by itself after one large array, unless Dask has pinned them low.

    Under them it maps each n×n temporary afresh, and page faults take half of a fit.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 << 20)
        libc.mallopt(trim_threshold, 64 << 20)


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found

    _reuse_freed_memory()
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Keep NumPy's and SciPy's BLAS from fighting for cores, and rounding the same under any `n_jobs`."""
    return _thread_pools().limit(limits=1, user_api="blas")


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"n_jobs must be a number of workers, or -1 for all cores; got {n_jobs!r}")


@contextmanager
def workers(n_jobs: int | None, progress: bool | None) -> Iterator[None]:
    """Give workers and a progress bar to the outermost `map_tasks` that has several tasks."""
    token = _settings.set(_Settings(n_jobs, progress))
    try:
        with one_blas_thread():
            yield
    finally:
        _settings.reset(token)


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Show the progress of a long loop: always, never, or (by default) on a terminal after a second."""
    progress = _settings.get().progress
    if progress is False:
        return items
    from tqdm import tqdm

    if progress:
        return tqdm(items, label, total, leave=False)
    return tqdm(items, label, total, leave=False, disable=None, delay=1)


def map_tasks(function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
    """Return `function` of each item, in order."""
    settings = _settings.get()
    if len(items) == 1 or settings == _SERIAL:
        return [function(item) for item in items]
    import joblib

    pool = joblib.Parallel(n_jobs=settings.n_jobs, return_as="generator", batch_size=1, max_nbytes=None)
    return list(track(pool(joblib.delayed(_run_alone)(function, item) for item in items), label, len(items)))


def _run_alone(function: Callable[[Item], Result], item: Item) -> Result:
    with workers(*_SERIAL):
        return function(item)
