"""Writing that leaves either the whole new file, or the earlier one untouched."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

PathLike = str | os.PathLike[str]


def check_destination(path: PathLike) -> Path:
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise ValueError(f"cannot write {path}: the folder {Path(path).parent} does not exist")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    if Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir()):
        with Path(path).open("wb") as stream:  # a device or a pipe, which must not be replaced
            yield stream
        return
    target = check_destination(path)
    draft = target.with_name(f".{uuid4().hex}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
