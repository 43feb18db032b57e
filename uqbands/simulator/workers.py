"""The workers that make the runs: threads that each watch one, on this machine or on a Dask cluster."""

import os
import sys
import warnings
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Event
from types import TracebackType
from typing import Any, Self

from uqbands.data.options import check_count
from uqbands.data.run_log import RunsWarning
from uqbands.data.table import listed
from uqbands.front_end import option
from uqbands.numerics.arrays import Array

from .code import Code
from .job import DONE, Job, Outcome, check_same_times, key_of
from .outputs import Unclear
from .templates import Values

MAX_JOBS = 1000
_SHOWN_FAILURES = 5
_WAKING_SECONDS = 0.5  # once OpenTURNS has run, Ctrl-C no longer interrupts a wait that has no limit


def job_count(n_jobs: int | None, client: Any) -> int:
    """By default one run at a time or, on a cluster, one for each thread that it has now."""
    if client is not None and not hasattr(client, "nthreads"):
        raise ValueError(f"client must be a dask.distributed.Client; got a {type(client).__name__}")
    if n_jobs == -1 or (n_jobs is None and client is not None):
        n_jobs = sum(client.nthreads().values()) if client is not None else os.process_cpu_count()
        if not n_jobs:
            raise ValueError(f"the cluster has no worker yet: say in {option('n_jobs')} how many runs to make at once")
    check_count(f"{option('n_jobs')}, if it is not -1,", count := 1 if n_jobs is None else n_jobs, 1, MAX_JOBS)
    return count


@dataclass(eq=False)
class Workers:
    """They make the runs of one command. Leaving the block by an interruption stops those under way.

    A failure says something of its inputs only if the simulator works. So failures are held back until a run has
    succeeded, and if the first runs all fail, none of them counts. `has_result` says that an earlier run succeeded.
    """

    code: Code
    count: int
    client: Any = None
    retry: bool = False
    progress: bool | None = None
    has_result: bool = False
    times: Array | None = None  # of the curves

    def __post_init__(self) -> None:
        self.outcomes: list[Outcome] = []
        self.under_way: set[int] = set()  # from their submission until `finished` gives them
        self._waiting, self._started = deque[Job](), dict[Future[Outcome], Job]()
        self._ended, self._held = SimpleQueue[Future[Outcome]](), list[tuple[int, Job, Outcome]]()
        self._turns: dict[int, int] = {}
        self._is_trusted, self._failures, self._stopping = False, 0, Event()

    def __enter__(self) -> Self:
        from tqdm import tqdm

        (self.code.folder / ".locks").mkdir(parents=True, exist_ok=True)
        self._folders = {path.name.rpartition("-")[2]: path for path in self.code.folder.iterdir()}
        self._threads = ThreadPoolExecutor(self.count, "uqbands")
        is_hidden = None if self.progress is None else not self.progress
        self._bar = tqdm(desc="Running", unit="run", total=0, disable=is_hidden, smoothing=0.1)
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._bar.close()
        try:
            if isinstance(error, Exception):  # the runs under way are sound, and may have cost hours
                running = {future for future in self._started if future.running()}
                if running := wait(running, _WAKING_SECONDS).not_done:
                    print(f"Waiting for {len(running)} run(s) to end, after an error: {error}", file=sys.stderr)
                while wait(running, _WAKING_SECONDS).not_done:
                    pass
        finally:
            self._stopping.set()
            for future, job in self._started.items():
                if not future.done():
                    job.stop_file.touch()
            self._threads.shutdown()
        if kind is not None and not isinstance(error, Exception):
            print("Stopped. The finished runs are kept, and the same call goes on from them.", file=sys.stderr)
        if failed := [outcome for outcome in self.outcomes if outcome.status != DONE]:
            warnings.warn(_failures_text(failed, len(self.outcomes)), RunsWarning, stacklevel=3)

    def job(self, number: int, values: Values, replicate: int) -> Job:
        """`replicate` counts the earlier runs at the same inputs. A value that its format cannot write is refused."""
        key = key_of(self.code, values, replicate)
        job = Job(self.code, number, values, key, self._folders.get(key, self.code.folder / f"{number:04d}-{key}"))
        job.filled()
        return job

    def submit(self, jobs: list[Job], to_come: int = 0) -> None:
        self._waiting += jobs
        self.under_way |= {job.number for job in jobs}
        self._bar.total = len(self.outcomes) + len(self.under_way) + to_come
        self._bar.refresh()
        self._feed()

    def _feed(self) -> None:
        while self._waiting and (self._is_trusted or (len(self._started) < self.count and not self._gives_up)):
            job = self._waiting.popleft()
            job.stop_file.unlink(missing_ok=True)
            if self.retry:
                job.ask_again()
            future = self._threads.submit(job) if self.client is None else self._threads.submit(self._on_cluster, job)
            self._started[future], self._turns[job.number] = job, len(self._turns)
            future.add_done_callback(self._ended.put)

    def _on_cluster(self, job: Job) -> Outcome:
        """If its worker dies, Dask gives the job to another, which finds the folder as the first left it."""
        from distributed import KilledWorker

        future = self.client.submit(job.__call__, key=f"uqbands-{job.key}-{os.urandom(4).hex()}")
        try:
            while not self._stopping.is_set():
                with suppress(TimeoutError):
                    return future.result(timeout=_WAKING_SECONDS)
            raise InterruptedError
        except KilledWorker as error:
            raise ValueError(
                f"every worker that took run {job.number} died: see that a worker may live longer than a run takes"
            ) from error
        finally:
            future.release()

    @property
    def _gives_up(self) -> bool:
        """Failures come sooner than results, so only those count that started before every run still going."""
        oldest = min((self._turns[job.number] for job in self._started.values()), default=len(self._turns))
        return sum(turn < oldest and outcome.is_new for turn, _, outcome in self._held) >= self.code.give_up_after

    @property
    def _has_new_failures(self) -> bool:
        return any(outcome.is_new for *_, outcome in self._held)

    @property
    def load(self) -> int:
        """How many runs it has in hand. If all have failed, it wants others, to show whether the simulator works."""
        return len(self.under_way) if self._started else 0

    def finished(self) -> list[Outcome]:
        """Wait for a run to end. Return all that have, but for failures that are held back.

        Those are given up last, when it is asked again with no run going.
        """
        released, was_idle = [], not self._started
        for job, outcome in () if was_idle else self._arrivals():
            if outcome.status == DONE:
                self._check_times(outcome)
                self.has_result, self._is_trusted = True, self._is_trusted or outcome.is_new
                released.append(outcome)
            else:
                self._held.append((self._turns[job.number], job, outcome))
        self._feed()
        if self._held and not self._is_trusted and not self._started and (self._gives_up or not self.has_result):
            raise ValueError(self._why_all_failed())
        if self._is_trusted or was_idle or not (self._started or self._has_new_failures):
            released, self._held = released + [outcome for *_, outcome in self._held], []
        self.outcomes += released
        self.under_way -= {outcome.number for outcome in released}
        self._failures += sum(outcome.status != DONE for outcome in released)
        self._bar.set_postfix_str(f"{self._failures:,} failed" if self._failures else "", refresh=False)
        self._bar.update(len(released))
        return released

    def _arrivals(self) -> Iterator[tuple[Job, Outcome]]:
        futures = list[Future[Outcome]]()
        while not futures:
            with suppress(Empty):
                futures.append(self._ended.get(timeout=_WAKING_SECONDS))
        futures += [self._ended.get() for _ in range(self._ended.qsize())]
        return ((self._started.pop(future), future.result()) for future in futures)

    def _check_times(self, outcome: Outcome) -> None:
        if outcome.times is not None:
            self.times = outcome.times if self.times is None else self.times
            try:
                check_same_times(self.times, outcome.times)
            except Unclear as error:
                raise Unclear(f"{self.code.path}: in {outcome.folder}, {error}") from error

    def summary(self) -> str:
        earlier = sum(not outcome.is_new for outcome in self.outcomes)
        taken = f", and took {earlier:,} that had ended before" if earlier else ""
        where = f"Their folders are in {os.path.relpath(self.code.folder)}."
        return f"Made {len(self.outcomes) - earlier:,} run(s){taken}. {where}"

    def _why_all_failed(self) -> str:
        for _, job, _ in self._held:
            job.ask_again()
        first, uncopied = min(self._held)[2], self.code.uncopied_arguments()
        hint = [f"A run starts in its own folder: add {listed(map(repr, uncopied))} to files."] if uncopied else []
        return "\n".join(
            [
                f"the first {len(self._held)} run(s) all failed, so no more were started. The first is {first}",
                first.last_words(),
                *hint,
                "None of them counts as a crash: mend the cause, and the same command makes them again. If their "
                f"inputs are the cause, raise give_up_after in {self.code.path}",
            ]
        )


def _failures_text(failed: list[Outcome], total: int) -> str:
    counts = Counter(outcome.status for outcome in failed)
    lines = [f"{len(failed):,} of {total:,} runs failed ({listed(f'{kind}: {n:,}' for kind, n in counts.items())})."]
    # The first of each kind is shown before a second of any.
    firsts = {outcome.status: outcome for outcome in reversed(failed)}
    shown = sorted(failed, key=lambda outcome: outcome is not firsts[outcome.status])[:_SHOWN_FAILURES]
    remedy = f"If their inputs were not the cause, make them again with {option('retry=True')}."
    return "\n".join([*lines, *(f"  {outcome}" for outcome in shown), remedy])
