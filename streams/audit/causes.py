"""Each change of a running VM has a warrant, so that no VM ever runs twice."""

import math
from bisect import bisect_left
from collections.abc import Callable
from operator import itemgetter

from msgspec.structs import replace

from schemas.inputs import Request
from schemas.ledger import VmChange
from schemas.model import OUT_OF_TOUCH, Vm
from streams.audit.commits import Entry
from streams.audit.fences import FenceChecks
from streams.audit.findings import Finding
from streams.audit.moves import limit_passed, must_move_together
from streams.audit.stranding import fault_in_sequel, identity_of
from streams.audit.terms import (
    is_changed_as_asked,
    is_migratable,
    let_go,
    on_failure,
    stays_after_failed_start,
    stays_with_its_disk,
)
from streams.audit.zone import Zone

_ENDINGS = frozenset(("released", "preempted", "lost", "stranded"))
_BEGINNINGS = frozenset(("placed", "adopted"))
_OF_RUNNING_VMS = _ENDINGS | {
    "resized",
    "changed",
    "corrected",
    "moving",
    "moved",
    "returned",
    "restarted",
}
_FATES: dict[str, tuple[str, ...]] = {
    "restart": ("restarted", "stranded"),
    "wait": ("restarted", "stranded"),
    "stay": (),
    "lose": ("lost",),
}
_FATES_IN_FORMAT_1 = _FATES | {
    "restart": ("restarted", "lost"),
    "wait": ("restarted", "stranded", "lost"),  # lost if too many wait already
}


def _are_peers(one: Vm, other: Vm) -> bool:
    names = {group.name for group in one.groups if group.hard}
    return any(group.name in names for group in other.groups)


def _hard_groups(change: VmChange) -> object:
    return {group for group in change.vm.groups if group.hard}


def _owners_word(change: VmChange) -> object:
    return change.vm.metadata, change.vm.stopped


class CauseChecks:
    def __init__(self, zone: Zone, fences: FenceChecks) -> None:
        self._zone, self._fences = zone, fences
        self._warrants: dict[str, Callable[[Entry, VmChange, VmChange], Finding]] = {
            "preempted": self._in_preemption,
            "resized": self._in_resize,
            "changed": self._in_change,
            "corrected": self._in_correction,
            "moving": self._in_departure,
            "moved": self._in_arrival,
            "returned": self._in_return,
            **dict.fromkeys(("restarted", "lost", "stranded"), self._in_failure),
        }

    def fault_in(self, entry: Entry, change: VmChange, before: VmChange | None) -> Finding:
        """Call it before the zone has the change."""
        cause = change.cause
        if (cause in _ENDINGS) == bool(change.machine_id) and (
            cause in _OF_RUNNING_VMS or cause in _BEGINNINGS
        ):
            return "continuity", f"is {cause}, but its machine is {change.machine_id!r}"
        if cause in ("lost", "stranded") and self._zone.format > 1 and not change.reason:
            return "failover", f"is {cause}, and does not say why"
        if before is None:
            return self._in_beginning(entry, change)
        if cause in _BEGINNINGS:
            return "second_copy", f"still runs on {before.machine_id!r}"
        if change.previous_machine_id != before.machine_id and not self._ends_move(change, before):
            fault = f"ran on {before.machine_id!r}, not on {change.previous_machine_id!r}"
            return "continuity", fault
        if change.machine_id and cause != "changed" and change.vm.groups != before.vm.groups:
            return "continuity", "changes its groups"
        if cause != "changed" and _owners_word(change) != _owners_word(before):
            return "continuity", "changes its metadata, or is stopped or started, unasked"
        if change.vm.reservation != before.vm.reservation and entry.verdict.op != "expire":
            return "reservation", "changes its reservation"
        if before.vm.reservation and (cause == "preempted" or entry.verdict.op == "resize"):
            return "reservation", f"is {cause}, though it draws on {before.vm.reservation!r}"
        if change.machine_id and change.unstarted and not before.unstarted:
            return "continuity", "has run, but its disk is taken for empty"
        warrant = self._warrants.get(cause)
        return warrant(entry, change, before) if warrant else None

    def _in_beginning(self, entry: Entry, change: VmChange) -> Finding:
        zone, key = self._zone, (change.tenant, change.vm.vm_id)
        if stranded := zone.stranded.get(key):
            if change.cause == "corrected":
                return self._in_correction(entry, change, stranded.vm)
            if (fault := fault_in_sequel(zone, entry, change, stranded)) or not change.machine_id:
                return fault
        elif change.cause in _OF_RUNNING_VMS:
            return "continuity", f"is {change.cause}, but was not running"
        if change.cause == "adopted":
            if change.unstarted:
                return "continuity", "is adopted, but its disk is taken for empty"
            adopts = entry.verdict.op == "adopt"
            return None if adopts else ("continuity", "is adopted, which nobody asked")
        if running_on := zone.may_still_run(key):
            return "second_copy", f"has an old copy that may still run on {running_on!r}"
        return None

    def _source_of(self, vm: VmChange) -> VmChange | None:
        remnant = self._zone.remnants.moves.get((vm.tenant, vm.vm.vm_id))
        return remnant.copy if remnant else None

    def _ends_move(self, change: VmChange, before: VmChange) -> bool:
        source = self._source_of(before)
        ends = change.previous_machine_id, change.machine_id
        return source is not None and ends == (source.machine_id, before.machine_id)

    def _in_preemption(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        if self._zone.hosts[before.machine_id].state == "unreachable":
            return self._may_still_run(before)
        if self._zone.format > 1 and not self._may_help(entry, before):
            return "preemption", "is preempted, but is in the way of no VM that is placed"
        own, limit = f"has priority {before.priority}", self._zone.settings.evictable_below
        if self._zone.format > 1 and before.priority >= limit:
            return "preemption", f"{own}, and is preempted though evictable_below is {limit}"
        priority = self._priority_served(entry, change)
        if priority is None or priority <= before.priority:
            return "preemption", f"{own}, and is preempted for no VM of a higher one"
        return None

    def _may_help(self, entry: Entry, victim: VmChange) -> bool:
        """For its room, or else for a hard group rule or the quota of its own tenant."""
        verdict = entry.verdict
        if verdict.outcome != "placed":  # a request that waits has yet to say where it goes
            return True
        if any(change.machine_id == victim.machine_id for _, change in entry.changes):
            return True
        quotas, vms = self._zone.quotas, getattr(verdict.input, "vms", ())
        has_quota = verdict.tenant in quotas or "*" in quotas
        return victim.tenant == verdict.tenant and (
            has_quota or any(_are_peers(victim.vm, vm) for vm in vms)
        )

    def _priority_served(self, entry: Entry, victim: VmChange) -> float | None:
        """Reserved room is taken back from any spot VM."""
        given = entry.verdict.input
        if entry.verdict.op == "reclaim":
            return math.inf
        if entry.verdict.op == "create" and type(given) is Request:
            return math.inf if any(vm.reservation for vm in given.vms) else given.priority
        if entry.verdict.op != "evacuate" or self._zone.format == 1:
            return None
        later = entry.changes[bisect_left(entry.changes, victim.generation, key=itemgetter(0)) :]
        heir = next((change for _, change in later if change.cause != "preempted"), victim)
        is_in_its_way = heir.machine_id == victim.previous_machine_id or (
            heir.tenant == victim.tenant and _are_peers(victim.vm, heir.vm)
        )
        priority = math.inf if heir.vm.reservation else heir.priority
        return priority if heir.cause == "restarted" and is_in_its_way else None

    def _in_resize(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        if change.machine_id != before.machine_id:
            return "continuity", "is resized onto another machine, with no move"
        return ("move", "is resized while it moves") if self._source_of(before) else None

    def _in_change(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        if change.machine_id != before.machine_id or self._source_of(before):
            return "move", "is changed while it moves"
        is_as_asked = is_changed_as_asked(entry.verdict.input, before, change)
        if entry.verdict.op == "expire":
            is_as_asked = identity_of(change) == identity_of(let_go(before))
        elif before.vm.reservation and _hard_groups(before) != _hard_groups(change):
            return "reservation", f"changes the hard groups of {before.vm.reservation!r}"
        return None if is_as_asked else ("continuity", "is changed in another way than was asked")

    def _in_correction(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        as_it_was = replace(change, vm=replace(change.vm, size=before.vm.size, type=before.vm.type))
        if entry.verdict.op != "correct" or identity_of(as_it_was) != identity_of(before):
            return "continuity", "is corrected, in more than its place and its size or unasked"
        host = self._zone.hosts.get(change.machine_id)
        if host and host.state == "fenced" and change.machine_id != before.machine_id:
            return "second_copy", f"is found on {change.machine_id!r}, which is taken to be off"
        return None

    def _in_departure(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        zone, op = self._zone, entry.verdict.op
        state = zone.hosts[before.machine_id].state
        if state in OUT_OF_TOUCH:
            return "second_copy", f"moves from {before.machine_id!r}, which is {state}"
        if self._source_of(before) or change.machine_id == before.machine_id:
            return "move", f"starts a move, but is on or on its way to {before.machine_id!r}"
        return None if op == "resize" else self._in_imposed_move(entry, change, before, state)

    def _in_imposed_move(
        self, entry: Entry, change: VmChange, before: VmChange, state: str
    ) -> Finding:
        """One that a drain, consolidation or an operator starts, and not the VM's tenant."""
        zone, op = self._zone, entry.verdict.op
        if change.vm != before.vm:
            return "continuity", "changes as it moves"
        with_disk = op == "move" and getattr(entry.verdict.input, "with_disk", False)
        if not is_migratable(before.vm, zone.format, with_disk):
            return "move", "is moved, but is not migratable"
        if op == "evacuate" and state != "draining" and not must_move_together(before):
            return "move", f"is moved off {before.machine_id!r}, which is {state}, not draining"
        status = zone.statuses.get(before.machine_id)
        in_this_drain = state == "draining" and status and before.generation > status.state_sequence
        failures = len(before.failed_on) if before.cause == "returned" and in_this_drain else 0
        if op == "evacuate" and failures >= zone.settings.start_attempts:
            return "start_attempts", f"is moved again after {failures} failed moves"
        limit = limit_passed(zone, entry, change) if change.cause == "moving" else ""
        return ("move_limit", f"is moved past {limit}") if limit else None

    def _in_arrival(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        if self._source_of(before) is None:
            fault = self._in_departure(entry, change, before)
            if fault is None and self._zone.settings.confirm_moves:
                return "move", "moves at once, though moves must be confirmed"
            return fault
        if entry.verdict.op != "started":
            return "move", "has its move completed, though no host has said so"
        if not self._ends_move(change, before) or change.vm != before.vm:
            return "continuity", "completes another move than it began"
        return None

    def _in_return(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        source, op = self._source_of(before), entry.verdict.op
        if source is None or (change.machine_id, change.vm) != (source.machine_id, source.vm):
            return "continuity", "is returned, but not to what a move left behind"
        state = self._zone.hosts[before.machine_id].state
        if op == "start_failed" or (op == "cancel_move" and state != "unreachable"):
            return None
        return self._unless_failed_over(before)

    def _in_failure(self, entry: Entry, change: VmChange, before: VmChange) -> Finding:
        source, cause = self._source_of(before), change.cause
        if entry.verdict.op == "start_failed" and source is None:
            return self._in_retry(change, before)
        in_place = change.machine_id == before.machine_id
        if in_place and not source and self._fences.revived == (entry.sequence, before.machine_id):
            return self._in_copy(change, before)
        if in_place and source:
            if self._zone.hosts[before.machine_id].state == "fenced":
                return "enabled", f"is restarted on {before.machine_id!r}, which is fenced"
            if stays_with_its_disk(before.vm, self._zone.format):
                return "failover", "is restarted from a disk that may have come only in part"
            return self._unless_failed_over(source)
        fault = self._unless_failed_over(before) or (source and self._unless_failed_over(source))
        version = self._zone.format
        action = on_failure(before.vm, version)
        if fault is None and cause not in (_FATES if version > 1 else _FATES_IN_FORMAT_1)[action]:
            return "failover", f"is {cause}, but its on_failure is {action}"
        return fault or self._in_copy(change, before)

    def _in_retry(self, change: VmChange, before: VmChange) -> Finding:
        zone, cause = self._zone, change.cause
        if stays_after_failed_start(before, zone.format):
            return "failover", f"is {cause} by a failed start, but must stay with its disk"
        may_be_lost = zone.format == 1 or before.vm.on_failure == "lose"
        if cause not in ("restarted", "lost" if may_be_lost else "stranded"):
            return "failover", f"is {cause} by a failed start"
        if cause == "lost":
            return None
        earlier = before.failed_on if before.cause in ("restarted", "placed") else ()
        failed = {before.machine_id, *earlier}
        if change.machine_id in failed or not failed <= set(change.failed_on):
            return "start_attempts", f"forgets that it failed to start on {sorted(failed)}"
        if cause == "restarted" and len(failed) >= zone.settings.start_attempts:
            return "start_attempts", f"is tried again after failing on {len(failed)} machines"
        return self._in_copy(change, before)

    @staticmethod
    def _in_copy(change: VmChange, before: VmChange) -> Finding:
        same = change.cause == "lost" or identity_of(change) == identity_of(before)
        return None if same else ("continuity", f"changes as it is {change.cause}")

    def _unless_failed_over(self, copy: VmChange) -> Finding:
        if self._zone.hosts[copy.machine_id].state != "fenced":
            return self._may_still_run(copy)
        if copy.machine_id in self._fences.held:
            return "failover", f"leaves {copy.machine_id!r}, whose failover is held"
        return None

    def _may_still_run(self, copy: VmChange) -> Finding:
        state = self._zone.hosts[copy.machine_id].state
        return "second_copy", f"leaves {copy.machine_id!r}, which is {state} and may still run it"
