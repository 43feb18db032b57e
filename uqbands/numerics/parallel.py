"""Independent tasks on joblib's workers, with a progress bar and one BLAS thread each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from threading import Lock
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from uqbands.front_end import at_shell, option


class _Settings(NamedTuple):
    n_jobs: int | None
    progress: bool | None


_SERIAL = _Settings(n_jobs=1, progress=False)
_settings = ContextVar("settings", default=_SERIAL)
_limiting = Lock()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep NumPy's and SciPy's BLAS from fighting for cores, and rounding the same under any `n_jobs`.

    The limit belongs to the process, so one call at a time sets and lifts it. A second would take it for the user's
    own setting, and restore that.
    """
    if all(library.num_threads == 1 for library in _blas().lib_controllers) or not _limiting.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _limiting.release()


def check_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and not (isinstance(n_jobs, Integral) and n_jobs != 0):
        raise ValueError(f"{option('n_jobs')} must be a number of workers, or -1 for all cores; got {n_jobs!r}")


@contextmanager
def workers(n_jobs: int | None, progress: bool | None) -> Iterator[None]:
    """Give workers and a progress bar to the outermost `map_tasks` that has several tasks."""
    token = _settings.set(_Settings(n_jobs, progress))
    try:
        with one_blas_thread():
            yield
    finally:
        _settings.reset(token)


def track[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Show the progress of a long loop: always, never, or (by default) on a terminal after a second."""
    progress = _settings.get().progress
    if progress is False:
        return items
    from tqdm import tqdm

    if progress:
        return tqdm(items, label, total, leave=False)
    return tqdm(items, label, total, leave=False, disable=None, delay=1)


def map_tasks[Item, Result](function: Callable[[Item], Result], items: Sequence[Item], label: str) -> list[Result]:
    """Return `function` of each item, in order."""
    settings = _settings.get()
    if len(items) <= 1 or settings == _SERIAL:
        return [function(item) for item in items]
    import joblib

    # The multiprocessing backend can neither pickle a closure nor yield results as they come.
    backend = joblib.parallel.get_active_backend()[0]
    replacement = "loky" if isinstance(backend, joblib.parallel.MultiprocessingBackend) else None
    # Large arrays would arrive as read-only memory maps, for which Numba compiles every loop again.
    pool = joblib.Parallel(settings.n_jobs, replacement, return_as="generator", batch_size=1, max_nbytes=None)
    tasks = (joblib.delayed(_run_alone)(function, at_shell.get(), item) for item in items)
    return list(track(pool(tasks), label, len(items)))


def _run_alone[Item, Result](function: Callable[[Item], Result], is_at_shell: bool, item: Item) -> Result:
    with workers(n_jobs=1, progress=False), at_shell.set(is_at_shell):
        return function(item)
