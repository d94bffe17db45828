"""Runs one JVM, and ends it when its owner is gone, even if the owner was sent SIGKILL.

    python keeper.py OWNER_PID SCRATCH_FOLDER COMMAND...

The scratch folder, if one is named, is deleted once the owner is gone. SIGTERM asks the JVM to
shut down, SIGINT kills it, and SIGUSR1 lets it outlive the owner. The keeper exits after the JVM.
It is run as a script, so it imports only the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

POLL_SECONDS = 0.1


def keep(owner: int, scratch: str, command: list[str]) -> int:
    to_send: list[int] = []
    signal.signal(signal.SIGTERM, lambda *_: to_send.append(signal.SIGTERM))
    signal.signal(signal.SIGINT, lambda *_: to_send.append(signal.SIGKILL))
    disowned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: disowned.set())
    jvm = subprocess.Popen(command)
    while jvm.poll() is None:
        if os.getppid() != owner and not disowned.is_set():
            jvm.kill()
            jvm.wait()
            if scratch:
                shutil.rmtree(scratch, ignore_errors=True)
        elif to_send:
            jvm.send_signal(to_send.pop())
        else:
            time.sleep(POLL_SECONDS)
    return 1 if jvm.returncode else 0


if __name__ == "__main__":
    sys.exit(keep(int(sys.argv[1]), sys.argv[2], sys.argv[3:]))
