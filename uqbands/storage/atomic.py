"""Writing that leaves either the whole new file, or the earlier one untouched."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO
from uuid import uuid4

PathLike = str | os.PathLike[str]
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM)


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


@contextmanager
def replacing(path: PathLike, turn: AbstractContextManager[None]) -> Iterator[BinaryIO]:
    """Write a draft, and put it in place within `turn`, which may refuse."""
    if _is_device(path):
        with _named(path), Path(path).open("wb") as stream:
            yield stream
        return
    target = _target(path)
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with _named(path), draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        with turn:
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
