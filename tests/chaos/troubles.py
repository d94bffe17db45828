"""What can be wrong with a process's host: its clock, its install and its disk.

A trouble is a link in FOLDER named NAME.KIND, whose target says how much and until when. So it
outlasts the process, and needs no room on a disk that is full.
"""

import os
import resource
import threading
import time
from importlib.metadata import EntryPoint, EntryPoints

from allocator.rules import registry

KINDS = ("clock", "rule", "disk")
OWN_RULE_POLICY = 'preferences = [{ rule = "non_empty" }, { rule = "own_rule" }]'
_OWN_RULE = EntryPoint("own_rule", "allocator.rules.cached_image:CachedImage", "berth.rules")


def write_link(link, text):
    draft = link.with_name(f"{os.getpid()}.{threading.get_ident()}.draft")
    draft.symlink_to(text)
    draft.rename(link)


def read_link(link):
    try:
        return os.readlink(link)
    except FileNotFoundError:
        return ""


def cause(folder, name, kind, seconds, amount=1):
    write_link(folder / f"{name}.{kind}", f"{amount} {time.monotonic() + seconds}")


class Troubles:
    def __init__(self, folder, name):
        self._folder, self._name, self._skew = folder, name, 0.0
        self._file_limit = resource.getrlimit(resource.RLIMIT_FSIZE)

    def heed(self):
        true_time = time.time
        time.time = lambda: true_time() + self._skew
        registry.entry_points = lambda group: EntryPoints(
            [] if self._amount("rule") else [_OWN_RULE]
        )
        threading.Thread(target=self._follow, daemon=True).start()

    def _amount(self, kind):
        amount, until = map(
            float, (read_link(self._folder / f"{self._name}.{kind}") or "0 0").split()
        )
        return amount if time.monotonic() < until else 0

    def _follow(self):
        """With a limit of 0 on the size of files, the kernel fails every write to one."""
        usual, most = self._file_limit
        while True:
            self._skew = self._amount("clock")
            resource.setrlimit(resource.RLIMIT_FSIZE, (0 if self._amount("disk") else usual, most))
            time.sleep(0.1)
