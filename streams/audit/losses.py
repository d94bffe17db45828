"""A VM is without a machine only while none can take it, and goes back to its own if it can."""

from collections import defaultdict
from collections.abc import Sequence

from schemas.ledger import VmChange
from streams.audit.commits import Entry
from streams.audit.rejections import RejectionChecks
from streams.audit.room import HoldsAgainst, copies_on, holds_by_machine
from streams.audit.terms import is_spot
from streams.audit.zone import Zone


class LossChecks:
    """Each method returns what is wrong, or nothing. Call it once the zone has the entry."""

    def __init__(
        self, zone: Zone, rejections: RejectionChecks, holds_against: HoldsAgainst
    ) -> None:
        self._zone, self._holds_against = zone, holds_against
        self._room, self._rejections = rejections.room, rejections
        self._surveyed = self._last_eviction = -1
        self._evictable: defaultdict[str, list[VmChange]] = defaultdict(list)
        """By machine, after the entry at `_surveyed`."""
        self._hopeless: set[object] = set()

    def in_loss(self, entry: Entry, lost: VmChange) -> str:
        zone = self._zone
        if entry.verdict.op == "start_failed":
            return self._in_room(lost, {*lost.failed_on, lost.previous_machine_id}, lost.priority)
        if lost.vm.on_failure == "lose" or not self._can_tell(lost):
            return ""
        if zone.format > 1:
            self._survey(entry)
            if lost.generation < self._last_eviction:
                return ""  # the room may have come after its turn
        # Victims that get notice are evicted only once the VM waits.
        may_evict = zone.format > 1 and not zone.settings.confirm_release
        # A failover goes ahead of those that wait at its own priority.
        rank = lost.priority + (zone.format > 1)
        return self._in_room(lost, set(), rank) or (
            self._in_sparing(lost, rank) if may_evict else ""
        )

    def in_waiting(self, stranded: VmChange) -> str:
        if self._zone.may_still_run((stranded.tenant, stranded.vm.vm_id)):
            return ""
        if stranded.cause == "preempted" and not self._rejections.within_quota(
            stranded.tenant, [stranded.vm]
        ):
            return ""
        return self._in_room(stranded, set(stranded.failed_on), stranded.priority)

    def in_return(self, entry: Entry, stranded: VmChange) -> str:
        home, causes = stranded.previous_machine_id, [c.cause for _, c in entry.changes]
        if causes != ["placed"] or entry.changes[0][1].machine_id == home:
            return ""
        if (
            self._can_tell(stranded)
            and home not in stranded.failed_on
            and self._fits(stranded, home, stranded.priority)
        ):
            return f"is placed elsewhere, though its own machine {home!r} can take it"
        return ""

    def _can_tell(self, vm: VmChange) -> bool:
        """One that draws on a reservation is served from that. One that was preempted is let in
        like a new one."""
        zone = self._zone
        is_new = vm.cause == "preempted" and not is_spot(vm, zone.settings)
        return not (
            zone.has_own_validators
            or vm.vm.groups
            or vm.vm.reservation
            or (is_new and self._rejections.limits_newcomers())
        )

    def _in_room(self, vm: VmChange, failed: set[str], rank: int) -> str:
        size, is_paused = vm.vm.size, len(failed) >= self._zone.settings.start_attempts
        if size is None or is_paused or not self._can_tell(vm):
            return ""
        holds = self._holds_against(rank, ())
        machines = self._room.machines_for(vm.tenant, size, vm.vm.needs, 1, holds, but=failed)
        return f"is {vm.cause}, but {machines[0]!r} has room for it" if machines else ""

    def _survey(self, entry: Entry) -> None:
        if self._surveyed != entry.sequence:
            self._surveyed, self._evictable, self._hopeless = (
                entry.sequence,
                defaultdict(list),
                set(),
            )
            victims = (c.generation for _, c in entry.changes if c.cause == "preempted")
            self._last_eviction = max(victims, default=-1)
            for vm in self._zone.vms.values():
                if is_spot(vm, self._zone.settings):
                    self._evictable[vm.machine_id].append(vm)

    def _in_sparing(self, vm: VmChange, rank: int) -> str:
        kind = vm.tenant, vm.vm.size, vm.vm.needs, vm.priority
        for machine_id, residents in self._evictable.items() if kind not in self._hopeless else ():
            if self._fits(vm, machine_id, rank, [v for v in residents if v.priority < vm.priority]):
                return f"is {vm.cause}, but could have evicted VMs on {machine_id!r}"
        self._hopeless.add(kind)
        return ""

    def _fits(
        self, vm: VmChange, machine_id: str, rank: int, victims: Sequence[VmChange] = ()
    ) -> bool:
        host = self._zone.hosts.get(machine_id)
        if host is None or host.objection(vm.tenant, vm.vm.needs):
            return False
        if not copies_on(host, vm.vm, (), victims):
            return False
        held = holds_by_machine(self._holds_against(rank, ())).get(machine_id, ())
        return bool(copies_on(host, vm.vm, [*held, *self._room.reserved_on(host)], victims))
