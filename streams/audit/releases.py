"""A copy that a VM leaves behind is on record, and keeps its room, until it is known to be gone."""

from typing import NamedTuple

from schemas.inputs import InventoryChange
from schemas.ledger import Cleared, Remnant, VmChange
from schemas.model import OUT_OF_TOUCH
from streams.audit.commits import Entry
from streams.audit.findings import Report, about
from streams.audit.remnants import RemnantKey, is_answered_by, key_of_remnant, vm_of
from streams.audit.zone import Zone

_CHECK_OF_KIND = {"source": "move", "stopping": "release", "away": "release"}
_WORDS_FOR_KIND = {
    "source": "holds no room",
    "stopping": "gets no stop order",
    "away": "leaves no record of its copy",
}


class _Owed(NamedTuple):
    sequence: int
    copy: VmChange
    kind: str
    stop_at: float = 0.0
    """The earliest."""


class ReleaseChecks:
    """Works out which remnants an entry calls for, and takes no others."""

    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        self.owed: dict[RemnantKey, _Owed | None] = {}
        """None for the source of a move that has ended, which is to be cleared."""

    def note_change(self, entry: Entry, sequence: int, change: VmChange, before: VmChange) -> None:
        """Call it before the zone has the change."""
        zone, cause = self._zone, change.cause
        if source := zone.remnants.moves.get((change.tenant, change.vm.vm_id)):
            self.owed[key_of_remnant(source)] = None
            if cause not in ("moved", "returned", "corrected"):
                self._owe_stop(entry, sequence, change, source.copy)
        if change.machine_id == before.machine_id or cause in ("moved", "corrected"):
            return
        if cause == "moving":
            self.owed[before.machine_id, change.generation] = _Owed(sequence, before, "source")
        elif entry.verdict.op != "start_failed" and (
            zone.settings.confirm_release or zone.hosts[before.machine_id].state in OUT_OF_TOUCH
        ):
            self._owe_stop(entry, sequence, change, before)

    def note_return(self, entry: Entry, machine_id: str) -> None:
        """Of a machine that was unreachable or fenced."""
        for remnant in self._zone.remnants.on(machine_id):
            if remnant.kind != "source":
                self.owed[key_of_remnant(remnant)] = _Owed(entry.sequence, remnant.copy, "stopping")

    def check_remnant(self, sequence: int, remnant: Remnant) -> None:
        owed, copy = self.owed.pop(key_of_remnant(remnant), None), remnant.copy
        check, where = _CHECK_OF_KIND[(owed or remnant).kind], f"on {copy.machine_id!r}"
        if owed is None:
            fault = f"has a {remnant.kind} copy {where} that no change left there"
        elif owed.kind != remnant.kind:
            fault = f"has a copy {where} that is {remnant.kind}, where it should be {owed.kind}"
        elif (copy.tenant, copy.vm, copy.seat) != (owed.copy.tenant, owed.copy.vm, owed.copy.seat):
            fault = f"has a copy {where} that is not the VM as it ran there"
        elif remnant.stop_at < owed.stop_at:
            check, fault = "notice", f"gets {owed.stop_at - remnant.stop_at:g} s too little notice"
        else:
            return
        self._report(check, sequence, about(copy, fault))

    def check_cleared(self, entry: Entry, sequence: int, cleared: Cleared) -> None:
        """Call it before the zone has the event."""
        key = cleared.machine_id, cleared.generation
        remnant = self._zone.remnants.all.get(key)
        if remnant is None:
            self._report("release", sequence, f"{key[0]!r} has no copy of generation {key[1]}")
        elif remnant.kind == "source":
            if self.owed.pop(key, remnant) is not None:
                fault = f"is still moving, but loses its room on {key[0]!r}"
                self._report("move", sequence, about(remnant.copy, fault))
        elif self._is_taken_up_again(entry, sequence, remnant):
            self.owed.pop(key, None)
        elif not self._is_known_gone(entry, remnant):
            fault = f"may still run on {key[0]!r}, but its copy there is written off"
            self._report("release", sequence, about(remnant.copy, fault))

    def judge(self, entry: Entry) -> None:
        for (machine_id, _), owed in self.owed.items():
            if owed is None:
                fault = f"a move from {machine_id!r} has ended, but keeps its room there"
                self._report("move", entry.sequence, fault)
            else:
                fault = about(owed.copy, f"{_WORDS_FOR_KIND[owed.kind]} on {machine_id!r}")
                self._report(_CHECK_OF_KIND[owed.kind], owed.sequence, fault)
        self.owed.clear()

    def _owe_stop(self, entry: Entry, sequence: int, change: VmChange, copy: VmChange) -> None:
        settings, host = self._zone.settings, self._zone.hosts.get(copy.machine_id)
        owed = _Owed(sequence, copy, "away" if host and host.state in OUT_OF_TOUCH else "stopping")
        if change.cause == "preempted" and settings.confirm_release and owed.kind == "stopping":
            owed = owed._replace(stop_at=entry.time + settings.notice_seconds)
        self.owed[copy.machine_id, change.generation] = owed

    def _is_taken_up_again(self, entry: Entry, sequence: int, remnant: Remnant) -> bool:
        """Whether the stranded VM that left the copy is placed next, on that very machine."""
        placed, stranded = entry.before_placing, self._zone.stranded.get(vm_of(remnant))
        return (
            placed is not None
            and stranded is not None
            and sequence == entry.notes[-1][0]
            and stranded.vm.generation == remnant.generation
            and (placed.tenant, placed.vm.vm_id) == vm_of(remnant)
            and placed.machine_id == remnant.copy.machine_id
            and self.owed.get(key_of_remnant(remnant)) is not None
        )

    def _is_known_gone(self, entry: Entry, remnant: Remnant) -> bool:
        machine_id, given = remnant.copy.machine_id, entry.verdict.input
        state = self._zone.hosts[machine_id].state
        if entry.before_removal_of == machine_id and (state == "fenced" or remnant.kind == "away"):
            return True
        found = ((c.tenant, c.vm.vm_id, c.machine_id) for _, c in entry.changes)
        if entry.verdict.op == "correct" and (*vm_of(remnant), machine_id) in found:
            return True  # the copy is the VM itself
        if type(given) is InventoryChange and is_answered_by(remnant, given):
            return entry.verdict.outcome == "applied"
        return state not in OUT_OF_TOUCH and not self._zone.settings.confirm_release
