"""Work in a forked child, which has the process's memory as it stands and can change none of it.

The child has only the thread that forked, so its work must use no Kafka client and no RocksDB.
"""

import gc
import logging
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import NoReturn

log = logging.getLogger(__name__)

_NICENESS = 10
_LOOK_SECONDS = 0.2
warnings.filterwarnings("ignore", ".*use of fork", DeprecationWarning, __name__)


@contextmanager
def forked(
    work: Callable[[], bytes], seconds: int, stopping: threading.Event
) -> Iterator[Callable[[], bytes]]:
    """Gives a call that waits for the result, or raises ChildProcessError if there is none.

    The child ends after that many seconds, or with the block. `stopping` ends the wait.
    """
    reading, writing = os.pipe()
    with open(reading, "rb") as pipe:
        try:
            if not (pid := os.fork()):
                _be_the_child(work, writing, seconds)
        finally:
            os.close(writing)

        def result() -> bytes:
            while not wait([reading], _LOOK_SECONDS):
                if stopping.is_set():
                    raise ChildProcessError("the work was called off")
            length = int.from_bytes(pipe.read(8))
            if not length or len(output := pipe.read(length)) < length:
                raise ChildProcessError(f"the work failed, or took over {seconds} s")
            return output

        try:
            yield result
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _be_the_child(work: Callable[[], bytes], writing: int, seconds: int) -> NoReturn:
    try:
        gc.disable()  # a collection would copy every page, and close the parent's clients
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGALRM, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        signal.alarm(seconds)
        # Or it would keep the parent's sockets open, and its state folder locked.
        os.closerange(3, writing)
        os.closerange(writing + 1, os.sysconf("SC_OPEN_MAX"))
        os.nice(_NICENESS)
        with suppress(OSError):  # if memory runs out, Linux ends the child first
            Path("/proc/self/oom_score_adj").write_text("1000")
        output = work()
        with open(writing, "wb") as pipe:
            pipe.writelines((len(output).to_bytes(8), output))
    except Exception:
        log.exception("the work of a child process failed")
    finally:
        os._exit(0)
