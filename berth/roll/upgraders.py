"""What happens to a drained machine: the operator's command runs, or the operator is waited for."""

import os
import select
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import msgspec

from schemas.ledger import VmChange
from schemas.model import Machine

# The outer shell has a lock as its input, and so holds it for just as long as the command runs.
_WRAPPER = 'sh -c "$1" </dev/null; exit $?'


class Upgrader(Protocol):
    def start(self, machine: Machine, staying: Sequence[VmChange]) -> None: ...

    def poll(self) -> Mapping[str, str]:
        """The machines that have ended since it was last asked, each with any failure."""

    @property
    def is_busy(self) -> bool:
        """Whether a roll that stops should wait for it."""


class Commands:
    """Each has a session of its own, so that the end of the roll cuts no upgrade short."""

    def __init__(self, command: str, zone: str, roll: str, lock: int) -> None:
        self._command, self._lock = command, lock
        self._environment = {**os.environ, "BERTH_ZONE": zone, "BERTH_ROLL": roll}
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._unstarted: dict[str, str] = {}

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._unstarted)

    def start(self, machine: Machine, staying: Sequence[VmChange]) -> None:
        vms = [{"tenant": vm.tenant, "vm_id": vm.vm.vm_id} for vm in staying]
        about = {
            "BERTH_MACHINE": machine.machine_id,
            "BERTH_RACK": machine.rack,
            "BERTH_CLUSTER": machine.cluster,
            "BERTH_VMS": msgspec.json.encode(vms).decode(),
        }
        try:
            self._running[machine.machine_id] = subprocess.Popen(
                ["sh", "-c", _WRAPPER, "sh", self._command],
                stdin=self._lock,
                env=self._environment | about,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            self._unstarted[machine.machine_id] = f"the command could not be started: {error}"

    def poll(self) -> Mapping[str, str]:
        ended, self._unstarted = self._unstarted, {}
        for machine_id, child in list(self._running.items()):
            if (status := child.poll()) is not None:
                ended[machine_id] = _failure(status)
                del self._running[machine_id]
        return ended


def _failure(status: int) -> str:
    if status < 0:
        return f"the command was ended by a signal: {signal.strsignal(-status)}"
    return f"the command exited with status {status}" if status else ""


class ByHand:
    """A word names its machine or rack, so that no stray key can return one to service."""

    is_busy = False

    def __init__(self, terminal: int | None, tell: Callable[[str], None]) -> None:
        self._terminal, self._tell = terminal, tell
        self._waiting: dict[str, Machine] = {}

    def start(self, machine: Machine, staying: Sequence[VmChange]) -> None:
        self._waiting[machine.machine_id] = machine
        here = "" if self._terminal is None else "type its id or its rack here, or "
        self._tell(
            f"{machine.machine_id}: upgrade it now. Then {here}name it to `berth maintenance done`."
        )

    def poll(self) -> Mapping[str, str]:
        if self._terminal is None or not self._has_input(self._terminal):
            return {}
        if not (typed := os.read(self._terminal, 4096)):
            self._terminal = None
        line, named = typed.decode(errors="replace").strip(), set[str]()
        for word in [line] if self._named(line) else line.split():
            if not (found := self._named(word)):
                self._tell(f"no machine or rack {word!r} waits for a word")
            named.update(found)
        return {self._waiting.pop(machine_id).machine_id: "" for machine_id in named}

    def _has_input(self, terminal: int) -> bool:
        try:
            is_in_background = os.tcgetpgrp(terminal) not in (0, os.getpgrp())
        except OSError:  # it is not this process's own terminal
            is_in_background = False
        # To read in the background would have the process stopped.
        return not is_in_background and bool(select.select([terminal], [], [], 0)[0])

    def _named(self, word: str) -> list[str]:
        if word in self._waiting:
            return [word]
        return [name for name, machine in self._waiting.items() if word and machine.rack == word]
