"""Independent tasks on threads or on joblib's workers, with a progress bar and one BLAS thread each."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from itertools import repeat
from math import inf
from numbers import Integral
from threading import Lock
from typing import Any, NamedTuple

from threadpoolctl import OpenBLASController, ThreadpoolController

from uqbands.front_end import at_shell, option


class _Settings(NamedTuple):
    n_jobs: int | None
    progress: bool | None


_SERIAL = _Settings(n_jobs=1, progress=False)
_settings = ContextVar("settings", default=_SERIAL)
_threads_allowed = ContextVar("threads_allowed", default=1)  # by the caller
_threads_useful = ContextVar("threads_useful", default=1)  # to the tasks at hand
_limiting, _holders, _callers_counts = Lock(), list[None](), list[int]()


@cache
def _blas() -> list[Any]:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found

    # A build with no threads, such as that of one of cvxpy's solvers, says nothing of the caller's limit.
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if library.info().get("threading_layer") != "disabled"]


def _set_blas_threads(counts: Iterable[int]) -> None:
    """threadpoolctl obeys only the thread that last set a limit, and ours may be set on one and lifted on another."""
    OpenBLASController.clear_controlling_thread(force=True)
    for library, count in zip(_blas(), counts, strict=False):
        library.set_num_threads(count)
    OpenBLASController.clear_controlling_thread()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS from fighting for cores, and its rounding the same under any `n_jobs`. Its threads become ours to use.

    The limit belongs to the process, so the first of overlapping calls sets it, and the last lifts it.
    """
    with _limiting:
        allowed = _threads_allowed.get()
        if not _holders:
            _callers_counts[:] = [library.num_threads for library in _blas()]
            allowed = min(_callers_counts, default=os.process_cpu_count() or 1)
            _set_blas_threads(repeat(1))
        _holders.append(None)
    try:
        with _threads_allowed.set(allowed):
            yield
    finally:
        with _limiting:
            _holders.pop()
            if not _holders:
                _set_blas_threads(_callers_counts)


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"{option('n_jobs')} must be a number of workers, or -1 for all cores; got {n_jobs!r}")


@contextmanager
def workers(n_jobs: int | None, progress: bool | None) -> Iterator[None]:
    """Give workers and a progress bar to the outermost `map_tasks` that has several tasks."""
    with (
        _settings.set(_Settings(n_jobs, progress)),
        one_blas_thread(),
        _threads_allowed.set(_threads_allowed.get() if n_jobs is None else 1),
    ):
        yield


def track[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Show the progress of a long loop: always, never, or (by default) on a terminal after a second."""
    progress = _settings.get().progress
    if progress is False or not (progress or (sys.stderr and sys.stderr.isatty())):
        return items
    from tqdm import tqdm

    return tqdm(items, label, total, leave=False, delay=0 if progress else 1)


def threads_up_to(count: int) -> AbstractContextManager[Any]:
    """Declare that tasks are thread-safe, and how many threads they can keep busy. It counts if `n_jobs` is None."""
    return _threads_useful.set(count)


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], most: float = inf
) -> Generator[Result]:
    """Yield `function` of each item, in order, from no more threads than the caller lets BLAS have."""
    if (count := int(min(most, len(items), _threads_allowed.get()))) <= 1:
        yield from map(function, items)
        return
    import joblib  # it knows a container's quota

    def alone(item: Item) -> Result:
        with _threads_allowed.set(1):
            return function(item)

    # Some builds of BLAS keep their limit by thread.
    pool = ThreadPoolExecutor(min(count, joblib.cpu_count()), "uqbands", _set_blas_threads, (repeat(1),))
    try:
        waiting = deque(pool.submit(copy_context().run, alone, item) for item in items)
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def map_tasks[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
    """Return `function` of each item, in order."""
    settings = _settings.get()
    if len(items) <= 1 or settings == _SERIAL:
        return [function(item) for item in items]
    import joblib

    backend, configured = joblib.parallel.get_active_backend()
    if settings.n_jobs is None and configured is None and isinstance(backend, joblib.parallel.LokyBackend):
        with closing(map_threads(partial(_run_quietly, function), items, _threads_useful.get())) as results:
            return list(track(results, label, len(items)))
    # The multiprocessing backend can neither pickle a closure nor yield results as they come.
    replacement = "loky" if isinstance(backend, joblib.parallel.MultiprocessingBackend) else None
    # Large arrays would arrive as read-only memory maps, for which Numba compiles every loop again.
    pool = joblib.Parallel(settings.n_jobs, replacement, return_as="generator", batch_size=1, max_nbytes=None)
    tasks = (joblib.delayed(_run_alone)(function, at_shell.get(), item) for item in items)
    return list(track(pool(tasks), label, len(items)))


def _run_alone[Item, Result](function: Callable[[Item], Result], is_at_shell: bool, item: Item) -> Result:
    with workers(n_jobs=1, progress=False), at_shell.set(is_at_shell):
        return function(item)


def _run_quietly[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    with _settings.set(_Settings(n_jobs=None, progress=False)):
        return function(item)
