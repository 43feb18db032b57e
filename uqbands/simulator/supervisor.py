"""The small process that watches one run, and records how it ended.

It outlives the runner, so a run that ends after the runner was killed is not lost. It starts once for every run, so it
is a script, and does without `subprocess`, whose import would add a third to its cost.
"""

import os
import select
import signal
import sys
import time

STDOUT, STDERR, STATUS = "uqbands.stdout", "uqbands.stderr", "uqbands.status"
MARK = "UQBANDS_RUN"  # in the environment of all of a run's processes, however they detach themselves
_GRACE, _POLL = 3.0, 0.1  # seconds
_PR_SET_PDEATHSIG = 1
_CANNOT_START = 127  # as a shell says it


def end_processes(folder: str, session: int | None = None) -> None:
    """End all that a run started. They are asked first, so that they can give back a licence."""
    if sys.flags.no_site:
        import site

        site.main()
    import psutil

    def belongs(process: psutil.Process) -> bool:
        try:
            is_ours = os.getsid(process.pid) == session or process.environ().get(MARK) == folder
            return is_ours and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error, OSError:
            return False

    def signal_all(processes: set[psutil.Process], number: int) -> set[psutil.Process]:
        """Return those that were still running, and their descendants."""
        running = set()
        for process in processes:
            try:
                if process.status() != psutil.STATUS_ZOMBIE:
                    running |= {process, *process.children(recursive=True)}
                    process.send_signal(number)
            except psutil.Error:
                pass
        return running

    known, start = set[psutil.Process](), time.monotonic()
    for turn in range(round(2 * _GRACE / _POLL)):  # a process that waits for a dead disk cannot be killed
        number = signal.SIGKILL if time.monotonic() - start > _GRACE else 0 if turn else signal.SIGTERM
        known = signal_all(known | set(filter(belongs, psutil.process_iter())), 0)
        if not signal_all(known, number):
            return
        time.sleep(_POLL)


def _start(command: list[str], folder: str) -> int:
    """Return its process number, which is also its session's."""
    if pid := os.fork():
        return pid
    try:
        os.setsid()
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them
            signal.signal(number, signal.SIG_DFL)
        if sys.platform == "linux":  # unwatched, it would have no time limit, and nobody to record its end
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.execve(command[0], command, os.environ | {MARK: folder, "PWD": folder})
    except OSError as error:
        print(f"{command[0]} cannot be started: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(_CANNOT_START)


def _has_stragglers(group: int) -> bool:
    """Give those that the program left behind a moment to end: one may still be writing its log."""
    try:
        for _ in range(round(_GRACE / _POLL)):
            os.killpg(group, 0)
            time.sleep(_POLL)
    except OSError:
        return False
    return True


def _sync(name: str) -> None:
    if os.path.exists(name):
        os.fsync(descriptor := os.open(name, os.O_RDONLY))
        os.close(descriptor)


def _record(status: str, results: list[str]) -> None:
    """The results reach the disk first, so that no power cut leaves a status without them."""
    for name in results:
        _sync(name)
    with open(draft := f"{STATUS}.part", "w") as stream:
        stream.write(status)
    _sync(draft)
    os.replace(draft, STATUS)
    _sync(".")


def supervise(
    folder: str, stop_file: str, timeout: float, attempt: str, results: list[str], command: list[str]
) -> None:
    """Run the command in the current folder. Nothing is recorded of a run that is stopped."""
    stopped, (woken, waking) = list[int](), os.pipe()
    os.set_blocking(waking, False)
    signal.set_wakeup_fd(waking)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, _: stopped.append(number))
    start, pid = time.monotonic(), _start(command, folder)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        if stopped or os.path.exists(stop_file):
            return end_processes(folder, pid)
        if time.monotonic() - start > timeout:
            end_processes(folder, pid)
            return _record(f"timeout {timeout} seconds {timeout} attempt {attempt}\n", [])
        if select.select([woken], [], [], _POLL)[0]:
            os.read(woken, 512)
    seconds, code = time.monotonic() - start, os.waitstatus_to_exitcode(ended[1])
    if stopped or code or _has_stragglers(pid):
        end_processes(folder, pid)
    # A shutdown signals the simulator too, which may then exit as if it had finished.
    return None if stopped else _record(f"exit {code} seconds {seconds:.3f} attempt {attempt}\n", results)


if __name__ == "__main__":
    _, lock, folder, stop_file, timeout, attempt, count, *words = sys.argv
    os.set_inheritable(int(lock), False)  # a simulator that outlived us would keep its run locked
    supervise(folder, stop_file, float(timeout), attempt, words[: int(count)], words[int(count) :])
