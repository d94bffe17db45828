"""Runs one task's command, and sees that none of its processes outlives it or the worker.

The worker starts this file as a script, and holds the other end of its standard input. A byte
there suspends or resumes the task. The end of input kills it, so even a worker that is killed
outright leaves no orphan. It imports only the standard library, to start quickly.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys

SUSPEND, RESUME = b"s", b"r"
CANNOT_RUN = 127
_PR_SET_CHILD_SUBREAPER = 36


def main(command: list[str]) -> int:
    if sys.platform == "linux":
        # A daemon that leaves the task's process group then still becomes our child.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        task = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)],
            setpgroup=0,
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
        )
    except (OSError, ValueError) as error:
        print(f"cannot run {command[0]!r}: {error}", file=sys.stderr)
        return CANNOT_RUN
    try:
        return _supervise(task, signals)
    finally:
        _kill_all(task)


def _supervise(task: int, signals: int) -> int:
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == task:
                status = os.waitstatus_to_exitcode(ended[1])
                return status if status >= 0 else 128 - status
        readable = select.select([0, signals], [], [])[0]
        if signals in readable and set(os.read(signals, 64)) != {signal.SIGCHLD}:
            return 128 + signal.SIGTERM
        if 0 in readable:
            order = os.read(0, 1)
            if not order:
                return 128 + signal.SIGKILL
            _signal_group(task, signal.SIGSTOP if order == SUSPEND else signal.SIGCONT)


def _kill_all(task: int) -> None:
    _signal_group(task, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            for child in _children():
                with contextlib.suppress(OSError):
                    os.kill(child, signal.SIGKILL)
            os.wait()


def _signal_group(group: int, number: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, number)


def _children() -> list[int]:
    children = []
    for name in os.listdir("/proc") if os.path.isdir("/proc") else ():
        if name.isdigit():
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
                # After the name in brackets come the state and the parent.
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    children.append(int(name))
    return children


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
