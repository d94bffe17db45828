"""Starts the crew's processes as copies of one that has loaded Berth, which saves seconds each."""

import multiprocessing
import os
import subprocess
import sys

from tests.chaos.launcher import launch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.chaos.preload"])


def _child(log, environment, *arguments):
    os.setsid()
    os.dup2(multiprocessing.parent_process().sentinel, 0)  # it closes when the parent dies
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), sys.stderr.fileno())
    os.environ.clear()
    os.environ.update(environment)
    launch(*arguments)


class Forked:
    """What `Processes` and the crew use of a `subprocess.Popen`."""

    def __init__(self, log, environment, *arguments):
        log.touch()
        self._process = _CONTEXT.Process(target=_child, args=(log, environment, *arguments))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def terminate(self):
        self._process.terminate()

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
