"""Worker processes on this machine, with the caller working beside them.

joblib's pools leave the caller idle, while each worker spends a second on its imports.
"""

import os
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any

import cloudpickle
from joblib.externals.loky import ProcessPoolExecutor

_IDLE_SECONDS = 300  # as long as joblib's own workers wait for more


@lru_cache(maxsize=1)
def _pool(size: int, owner: int) -> ProcessPoolExecutor:
    """A forked process cannot use its parent's pool, so the `owner`'s id is part of the key."""
    return ProcessPoolExecutor(size, timeout=_IDLE_SECONDS, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})


@lru_cache(maxsize=1)
def _job(file: Path) -> tuple[Callable[[Any], Any], Sequence[Any]]:
    return pickle.loads(file.read_bytes())


def _run(file: Path, place: int) -> Any:
    task, items = _job(file)
    return task(items[place])


def shared_out(task: Callable[[Any], Any], items: Sequence[Any], helpers: int) -> Iterator[tuple[int, Any]]:
    """Yield each item's place and result, as they come. Each process takes the next item when it is free."""
    pool, waiting = _pool(helpers, os.getpid()), deque(range(1, len(items)))
    returned: SimpleQueue[tuple[int, Future[Any]]] = SimpleQueue()

    def next_place() -> int | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def send() -> None:
        if (place := next_place()) is not None:
            pool.submit(_run, file, place).add_done_callback(partial(receive, place))

    def receive(place: int, future: Future[Any]) -> None:
        returned.put((place, future))
        if future.exception() is None:
            with suppress(RuntimeError):  # another worker has died, and its own task says so
                send()

    with TemporaryDirectory(prefix="uqbands-") as folder:
        # Once, since the items share the runs; and now, since a running task fills the caches of what they share.
        (file := Path(folder) / "job").write_bytes(cloudpickle.dumps((task, items)))
        try:
            for _ in range(helpers):
                send()
            yield 0, task(items[0])
            for _ in items[1:]:
                if returned.empty() and (place := next_place()) is not None:
                    yield place, task(items[place])
                else:
                    place, future = returned.get()
                    yield place, future.result()
        except BaseException:
            waiting.clear()
            _pool.cache_clear()
            pool.shutdown(kill_workers=True)
            raise
