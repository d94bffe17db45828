"""What a roll keeps in the status of each of its machines."""

import uuid
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from schemas.hosts import MachineStatus, Roll

if TYPE_CHECKING:
    from allocator.model.zone import Zone

# No machine is `waiting` before all have joined, so a list that was cut short can be told.
JOINING = "joining"
WAITING = "waiting"
DRAINING = "draining"
UPGRADING = "upgrading"
FAILED = "failed"
UPGRADED = "upgraded"
DONE = "done"
STEPS = (JOINING, WAITING, DRAINING, UPGRADING, FAILED, UPGRADED, DONE)

# Lack of room is not among them: it passes, and is no reason to take a VM down.
MAY_STAY = (
    "not_migratable",
    "pinned",
    "labels",
    "hardware_generation",
    "together",
    "apart",
    "domains",
    "spread",
)
ABANDONED = "abandoned"
"""In place of a note's `run`, while its roll is being ended."""
_MAX_WHY = 500


class RollError(Exception):
    """What was asked cannot be done as the roll stands."""


class Terms(msgspec.Struct, frozen=True, omit_defaults=True):
    """The command is not among them, or whoever may write to the zone could have it run."""

    at_once: int = 1
    by_rack: bool = False
    by_command: bool = False
    may_stay: tuple[str, ...] = ()
    """The causes for which a VM may be left on a machine that is upgraded."""
    skips_stuck: bool = False


class Note(msgspec.Struct, frozen=True, omit_defaults=True):
    terms: Terms = Terms()
    run: str = ""
    """Names the one process that drives the roll. It is empty once that has stopped."""
    runner: str = ""
    """Its user and computer, for people."""
    why: str = ""
    """Why the roll has stopped at this machine."""
    stamp: str = ""
    """New with each step, so that only one next step can follow it."""

    def at(self, roll: str, step: str) -> Roll:
        note = replace(self, why=self.why[:_MAX_WHY], stamp=uuid.uuid4().hex)
        return Roll(roll, step, msgspec.json.encode(note).decode())


class Host(NamedTuple):
    """A machine of a roll, as it was last seen."""

    machine_id: str
    roll: str
    step: str
    note: Note
    status: MachineStatus

    def to(self, step: str, **changes: Any) -> "Write":
        return Write(
            self.machine_id, self.note.stamp, replace(self.note, **changes).at(self.roll, step)
        )

    def out(self) -> "Write":
        return Write(self.machine_id, self.note.stamp, None)


class Write(NamedTuple):
    machine_id: str
    after: str
    """The stamp of the step that it follows, if any."""
    roll: Roll | None


@lru_cache(maxsize=1 << 17)
def note_in(text: str) -> Note:
    try:
        return msgspec.json.decode(text, type=Note)
    except msgspec.MsgspecError:  # any program may set a step
        return Note(why=text)


def rolls_in(zone: "Zone") -> dict[str, list[Host]]:
    rolls: dict[str, list[Host]] = {}
    for machine_id in sorted(zone.statuses):
        if roll := (status := zone.statuses[machine_id]).roll:
            host = Host(machine_id, roll.name, roll.step, note_in(roll.note), status)
            rolls.setdefault(roll.name, []).append(host)
    return rolls


def has_begun(hosts: list[Host]) -> bool:
    return any(host.step != JOINING for host in hosts)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
