"""The guard of every writer: a file is replaced whole or not at all, and never if its runs exist nowhere else."""

import errno
import os
import platform
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO
from uuid import uuid4

import numpy as np

from uqbands.data.run_log import SHARE_OF_SPREAD, Purpose, RunLog, State
from uqbands.data.runs import Outcome, Role
from uqbands.numerics.arrays import Array, Mask

from .archive import is_archive, read_root
from .records import Record

PathLike = str | os.PathLike[str]
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)
_HEAD_BYTES = 2**16
_REPORT = re.compile(rb'<!doctype html|\{\s*"verdict"', re.IGNORECASE)
_MAY_HOLD_NUMBERS = re.compile(rb"[\d\0]")
_DRAFT_PREFIX = f".uqbands-{zlib.crc32(platform.node().encode()):x}-"  # the writer's process number follows
_REMEDY = "remove it, or choose another name"


def _is_device(path: PathLike) -> bool:
    """A device or a pipe is written to, and never replaced."""
    return Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())


def _target(path: PathLike) -> Path:
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    return target


def check_writable(path: PathLike) -> None:
    """Try to create a file in the destination's folder, so that no long work is done in vain."""
    if not _is_device(path):
        with _named(path):
            TemporaryFile(dir=_target(path).parent).close()


@contextmanager
def _named(path: PathLike) -> Iterator[None]:
    """A full disk's error names no file, and a draft's name would mean nothing to the user."""
    try:
        yield
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        raise type(error)(error.errno, error.strerror, str(path)) from error


def _clear_drafts(folder: Path) -> None:
    """Remove those whose writers were killed. Another machine's may still be in use."""
    for draft in folder.glob(f"{_DRAFT_PREFIX}*.part"):
        import psutil

        with suppress(OSError, ValueError):
            if not psutil.pid_exists(int(draft.name.split("-")[2])):
                draft.unlink()


def _lock_of(path: PathLike) -> Path:
    target = Path(path).resolve()
    return target.with_name(f".{target.name}.lock")


def locked(path: PathLike) -> AbstractContextManager[Any]:
    """Keep other writers from a file. A cluster's jobs may all add their runs to it at once."""
    from filelock import FileLock

    return FileLock(_lock_of(path), is_singleton=True)


def _keys(x: Array, y: Array, is_result: Mask | bool) -> set[bytes]:
    """A crash is known by its inputs alone, since a late result may replace it."""
    rows = zip(x + 0.0, y + 0.0, np.broadcast_to(is_result, len(x)), strict=True)
    return {point.tobytes() + (output.tobytes() if is_done else b"") for point, output, is_done in rows}


def _log_in(root: Record) -> Record | None:
    study = root.fields.get("campaign") or root.fields.get("waves") or (root["band"] or root["opening"])["additions"]
    return None if study is None else study["log"]


def _forgotten_jobs(root: Record, points: Array) -> int:
    """Count the awaited runs whose ids would name other `points`, or none. Inputs may have come back rounded."""
    if (log := _log_in(root)) is None or not len(awaited := np.flatnonzero(log["states"] == State.AWAITED)):
        return 0
    if points.shape[1] != log["x"].shape[1]:
        return len(awaited)
    known, tolerance = awaited[awaited < len(points)], 2 * SHARE_OF_SPREAD * np.ptp(log["x"], axis=0)
    return len(awaited) - int(np.isclose(points[known], log["x"][known], atol=tolerance).all(axis=1).sum())


def _only_copies(root: Record) -> set[bytes]:
    """Return the finished runs that a study added. Those that a band was first fitted on came from the user's table."""
    if (log := _log_in(root)) is not None:
        rows = np.isin(log["states"], (State.DONE, State.CRASHED))
        if "band" in root.fields:
            rows &= ~np.isin(log["roles"], (Purpose.FIRST, Purpose.CALIBRATION))
        return _keys(log["x"][rows], log["y"][rows], log["states"][rows] == State.DONE)
    table = root["band"]["design"]["table"]
    rows = (table["roles"] == Role.ADAPTIVE) & np.isfinite(table["x"]).all(axis=1)
    return _keys(table["x"][rows], table["y"][rows], table["outcomes"][rows] != Outcome.FAILED)


@dataclass(frozen=True)
class Guard:
    """What a writer keeps: the inputs and outputs of its `runs` and, if it is a study, its `points` by their ids.

    `is_replaceable` says which tables it may replace. One that it cannot read is kept.
    """

    runs: Sequence[tuple[Array, Array]] = ()
    points: Array | None = None
    is_replaceable: Callable[[Path], bool] = lambda path: False

    def check(self, path: PathLike) -> None:
        """Refuse a destination that cannot be written, or that holds runs. It is cheap to ask before any long work."""
        check_writable(path)
        if not Path(path).is_file():
            return
        with Path(path).open("rb") as stream:
            if is_archive(head := stream.read(_HEAD_BYTES)):
                self._check_archive(stream, path)
                return
        with suppress(ValueError):
            if not _MAY_HOLD_NUMBERS.search(head) or _REPORT.match(head) or self.is_replaceable(Path(path)):
                return
        raise ValueError(f"{path} exists, and may hold results that writing would destroy: {_REMEDY}")

    def _check_archive(self, stream: BinaryIO, path: PathLike) -> None:
        try:
            lost = _only_copies(root := read_root(stream, str(path)))
        except ValueError as error:
            raise ValueError(f"{error}. It may hold finished runs, so it is not replaced: {_REMEDY}") from error
        for x, y in self.runs if lost else ():
            lost -= _keys(x, y, True) | _keys(x, y, False)
        if lost:
            raise ValueError(
                f"{path} holds {len(lost):,} finished run(s) that this {'file' if self.points is None else 'study'} "
                f"lacks, and writing would destroy them: go on from that file and add any new runs to it, {_REMEDY}"
            )
        if self.points is not None and (jobs := _forgotten_jobs(root, self.points)):
            raise ValueError(
                f"{path} awaits {jobs:,} run(s) that this study has not proposed, so their results would go to other "
                f"runs: go on from that file, {_REMEDY}"
            )

    @contextmanager
    def writing(self, path: PathLike) -> Iterator[BinaryIO]:
        """Write a draft, and put it in place only if the destination then passes the check."""
        if _is_device(path):
            with _named(path), Path(path).open("wb") as stream:
                yield stream
            return
        target = _target(path)
        _clear_drafts(target.parent)
        draft = target.with_name(f"{_DRAFT_PREFIX}{os.getpid()}-{uuid4().hex}.part")
        try:
            with _named(path), draft.open("xb") as stream:
                if target.exists():
                    shutil.copymode(target, draft)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            # Only a study makes a lock file. From then on every writer waits for it.
            with locked(path) if self.points is not None or _lock_of(path).exists() else nullcontext():
                self.check(path)
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def study_guard(log: RunLog) -> Guard:
    return Guard([(log.x[~log.outstanding], log.y[~log.outstanding])], log.x)
