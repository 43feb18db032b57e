"""One run, in a folder of its own. That folder is its record, so a run that has ended is read and never made again."""

import hashlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np

from uqbands.data.meshes import same_nodes
from uqbands.numerics.arrays import Array

from . import supervisor
from .code import Code
from .outputs import Unclear
from .supervisor import STATUS, STDERR, STDOUT
from .templates import SEED, Values

DONE, CRASHED, TIMED_OUT, NO_OUTPUT = "done", "crashed", "timed out", "no output"
_INPUTS, _AGAIN = "uqbands.inputs", "uqbands.again"
_FROM_OUTSIDE = (signal.SIGTERM, getattr(signal, "SIGKILL", 9), getattr(signal, "SIGHUP", 1), signal.SIGINT)
_MAX_KILLS, _MAX_STARTS = 2, 10
_SHELL_SIGNAL_OFFSET, _TAIL_BYTES = 128, 2000


class Ending(NamedTuple):
    """What the supervisor recorded: "exit" and its code, or "timeout" and its limit."""

    kind: str
    number: float
    seconds: float
    attempt: int

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        try:
            kind, number, _, seconds, _, attempt = (folder / STATUS).read_text().split()
        except FileNotFoundError:
            return None
        return cls(kind, float(number), float(seconds), int(attempt))

    @property
    def was_killed(self) -> bool:
        """By someone else, which may say nothing of the inputs. A script around the solver reports it as shells do."""
        return self.kind == "exit" and any(
            self.number in (-sent, _SHELL_SIGNAL_OFFSET + sent) for sent in _FROM_OUTSIDE
        )

    def failure(self) -> tuple[str, str] | None:
        if self.kind == "timeout":
            return TIMED_OUT, f"it passed its limit of {self.number:g} s"
        if self.was_killed:
            return CRASHED, f"it was killed {self.attempt} times, perhaps for lack of memory"
        if self.number < 0:
            return CRASHED, f"it died of a signal ({signal.strsignal(-int(self.number))})"
        return (CRASHED, f"it exited with status {self.number:g}") if self.number else None


class Outcome(NamedTuple):
    """`values` is (nodes, outputs), and None unless the run is done. It `is_new` unless an earlier command made it."""

    number: int
    folder: Path
    status: str
    reason: str
    seconds: float
    is_new: bool
    values: Array | None = None
    times: Array | None = None
    derivatives: Mapping[str, float] = MappingProxyType({})

    def __str__(self) -> str:
        return f"run {self.number} ({self.status}): {self.reason}. See {os.path.relpath(self.folder)}"

    def last_words(self) -> str:
        """Return the end of its errors or, if it wrote none, of its output."""
        for name in (STDERR, STDOUT):
            with (self.folder / name).open("rb") as stream:
                stream.seek(max(stream.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                if lines := stream.read().decode(errors="replace").strip().splitlines()[-10:]:
                    return "\n".join([f"Its {name} ends:", *(f"  {line}" for line in lines)])
        return "It printed nothing."


def key_of(code: Code, values: Values, replicate: int) -> str:
    """The same simulator at the same inputs is the same run, whichever table or study asks for it."""
    inputs = sorted((name.casefold(), value) for name, value in values.items())
    return hashlib.sha256(repr((code.fingerprint, inputs, replicate)).encode()).hexdigest()[:14]


def _on_times(code: Code, times: Array, values: Array) -> Array:
    assert code.times is not None
    if (np.diff(times) < 0).any():
        raise ValueError("its times go backwards")
    slack = 1e-6 * np.ptp(code.times)
    if times[0] > code.times[0] + slack or times[-1] < code.times[-1] - slack:
        raise ValueError(f"its curve goes from {times[0]:g} to {times[-1]:g} only")
    return np.array([code.times, np.interp(code.times, times, values)])


def check_same_times(known: Array, times: Array) -> None:
    if not same_nodes(known[:, None], times[:, None]):
        raise Unclear(
            f"a curve has {len(times):,} times up to {times[-1]:g}, where others have {len(known):,} up to "
            f"{known[-1]:g}: give times = {{ from = {known[0]:g}, to = {known[-1]:g}, count = {len(known)} }}, on "
            "which all are then interpolated"
        )


def _results(code: Code, folder: Path) -> tuple[Array, Array | None, dict[str, float]]:
    """An adjoint that failed leaves the run's other outputs as good as they were."""
    found = []
    for name, output in (code.outputs | code.derivatives).items():
        try:
            values = output.read(folder)
            found.append(values if code.times is None or not code.has_curves else _on_times(code, *values))
            if code.has_curves:
                check_same_times(found[0][0], found[-1][0])
        except Unclear as error:
            raise Unclear(f"{code.path}: output {name!r}, in {folder}: {error}") from error
        except ValueError as error:
            if name not in code.derivative_names:
                raise ValueError(f"for {name}, {str(error).replace(f'{folder}{os.sep}', '')}") from error
            found.append(np.array([np.nan]))
    if code.has_curves:
        return np.transpose([curve[1] for curve in found]), found[0][0], {}
    values, derivatives = np.split(np.transpose(found), [len(code.outputs)], axis=1)
    return values, None, dict(zip(code.derivatives, derivatives[0].tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Job:
    """The runner and a worker on another machine speak through the files that they share."""

    code: Code
    number: int
    values: Values
    key: str
    folder: Path

    @property
    def stop_file(self) -> Path:
        return self.code.folder / ".locks" / f"{self.key}.stop"

    def filled(self) -> tuple[list[str], dict[str, bytes]]:
        return self.code.filled({**self.values, SEED: int(self.key[:7], 16) + 1})

    def ask_again(self) -> None:
        """Have the run made again the next time, if it failed."""
        if self.folder.is_dir():
            (self.folder / _AGAIN).touch()

    def __call__(self) -> Outcome:
        import fcntl

        if not self.stop_file.parent.is_dir():
            raise ValueError(
                f"a worker cannot see {self.code.folder}: the runs' folder must be shared with the cluster"
            )
        # The supervisor inherits the lock, so whoever comes next waits for a run that has outlived its worker.
        with self.stop_file.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            for starts in range(_MAX_STARTS):
                ending = Ending.read(self.folder)
                if ending is not None and (outcome := self._final(ending, starts > 0)) is not None:
                    return outcome
                if self.stop_file.exists():
                    raise ValueError(f"run {self.number} was stopped by another command that asked for it too")
                self._make(lock.fileno(), ending.attempt + 1 if ending and ending.was_killed else 1)
        raise ValueError(
            f"the end of run {self.number} could not be recorded, perhaps on a full disk: see {self.folder}"
        )

    def _final(self, ending: Ending, is_new: bool) -> Outcome | None:
        """Return None if the run is to be made again."""
        if (failure := ending.failure()) is None:
            try:
                results = _results(self.code, self.folder)
            except Unclear:
                raise
            except ValueError as error:
                failure = NO_OUTPUT, str(error)
            else:
                self._tidy()
                return Outcome(self.number, self.folder, DONE, "", ending.seconds, is_new, *results)
        has_more_time = ending.kind == "timeout" and ending.number < self.code.timeout
        if (self.folder / _AGAIN).exists() or has_more_time or (ending.was_killed and ending.attempt < _MAX_KILLS):
            return None
        return Outcome(self.number, self.folder, *failure, ending.seconds, is_new)

    def _tidy(self) -> None:
        (self.folder / _AGAIN).unlink(missing_ok=True)
        needed = {_INPUTS, STATUS, STDOUT, STDERR, *(Path(name).parts[0] for name in self.code.results)}
        for path in () if self.code.keeps_all else self.folder.iterdir():
            if path.name not in needed:
                shutil.rmtree(path) if path.is_dir(follow_symlinks=False) else path.unlink()

    def _prepare(self) -> list[str]:
        if self.folder.exists():
            supervisor.end_processes(str(self.folder))
            (self.folder / STATUS).unlink(missing_ok=True)
            shutil.rmtree(self.folder)
        self.folder.mkdir()
        command, decks = self.filled()
        for place, source in self.code.files.items():
            (target := self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            target.mkdir(exist_ok=True) if source.is_dir() else shutil.copy(source, target)
        for place, deck in decks.items():
            (target := self.folder / place).parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(deck)
            shutil.copymode(self.code.templates[place][0], target)
        lines = [f"{name} = {value}" for name, value in self.values.items()]
        (self.folder / _INPUTS).write_text("\n".join([*lines, shlex.join(command), ""]), encoding="utf-8")
        return command

    def _make(self, lock: int, attempt: int) -> None:
        command, results = self._prepare(), self.code.results
        told = map(str, (lock, self.folder, self.stop_file, self.code.timeout, attempt, len(results)))
        with (self.folder / STDOUT).open("wb") as output, (self.folder / STDERR).open("wb") as errors:
            subprocess.run(
                [sys.executable, "-P", "-S", supervisor.__file__, *told, *results, *command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                pass_fds=[lock],
                start_new_session=True,
                check=False,
            )
