"""A rejection says why, and what it says is true."""

from collections import Counter
from collections.abc import Iterable

from schemas.inputs import InventoryChange, Request
from schemas.ledger import Stranded, Verdict
from schemas.model import OUT_OF_TOUCH, Vm
from schemas.reservations import Reservation
from schemas.units import resources_of
from streams.audit.asked import size_and_needs
from streams.audit.hosts import VmKey, amounts, limits
from streams.audit.promises.bookings import Bookings
from streams.audit.room import HoldsAgainst, Room, copies_on, holds_by_machine
from streams.audit.terms import headroom_of, is_migratable, keeps_quota
from streams.audit.zone import Zone

_LACK_OF_ROOM = frozenset(
    (
        *("enough_resources", "enabled", "labels", "reserved", "hardware_generation"),
        *("pinned", "no_machines", "apart", "together", "domains", "spread"),
        *("taints", "numa_nodes", "devices", "dedicated_cores"),
    )
)
OF_DRAWS = _LACK_OF_ROOM | {
    *("unknown_reservation", "reservation_not_started", "reservation_in_use"),
    *("reservation_mismatch", "reservation_at_risk", "kept_for_reservation"),
    *("quota", "failover_headroom"),
}
"""The codes that a reservation's own state proves or disproves, for a create that draws on it."""
_LEAST = -(2**63)


class RejectionChecks:
    """Each method returns what is wrong, or nothing."""

    def __init__(self, zone: Zone, bookings: Bookings, holds_against: HoldsAgainst) -> None:
        self._zone, self._bookings, self._holds_against = zone, bookings, holds_against
        self.room = Room(zone, bookings)
        self.searched = 0
        """Rejections for lack of room for which the zone was searched."""

    def in_rejection(self, verdict: Verdict, stranded: Stranded | None) -> str:
        """`stranded` is the VM that the request has stood for."""
        if not verdict.code or not verdict.reason:
            return "is rejected without a code and a reason"
        request, code = verdict.input, verdict.code
        if type(request) is InventoryChange and request.vm:
            return self._in_state_of(
                code, [(request.vm.tenant, request.vm.vm_id)], request.with_disk
            )
        if code == "failover_headroom" and not headroom_of(self._zone.settings):
            return "is rejected for the sake of headroom, but the zone keeps none"
        if code == "kept_for_reservation" and not self._bookings.at_risk:
            return "is rejected for the sake of a reservation at risk, but none is"
        if type(request) is Request and request.op == "reserve" and request.reservation:
            return self._in_reserve(request.tenant, request.reservation, code)
        if type(request) is not Request or not request.vms:
            return ""
        if request.vms[0].reservation and code in OF_DRAWS:
            return ""  # the answers' checks judge it, since they know what waits
        is_spot = request.op == "create" and request.priority < self._zone.settings.evictable_below
        # A spot VM may be refused for its hard groups, or for earmarks that would have to shift.
        may_bind = self._bookings.on_machine or any(g.hard for v in request.vms for g in v.groups)
        if code == "failover_headroom" and is_spot and not may_bind:
            return "is rejected for the sake of headroom, which spot VMs may use"
        if code in _LACK_OF_ROOM:
            if self._zone.has_own_validators:
                return ""
            if request.op != "create":
                return self._in_resize(request)
            return self._in_create(request, stranded.vm.failed_on if stranded else ())
        zone, keys = self._zone, [(request.tenant, vm.vm_id) for vm in request.vms]
        without_machine = zone.stranded if request.op == "delete" else {}
        if code == "unknown_vm" and all(key in zone.vms or key in without_machine for key in keys):
            return "is rejected for an unknown VM, but the zone has all that it names"
        if code == "unknown_type" and all(v.type in zone.types for v in request.vms if v.type):
            return "is rejected for an unknown type, but all that it names are in the catalog"
        if code == "quota" and (
            keeps_quota(stranded) or self.within_quota(request.tenant, request.vms)
        ):
            return "is rejected for its quota, but is within it"
        return self._in_state_of(code, keys)

    def limits_newcomers(self) -> bool:
        """Whether free room may be kept from a new VM that is not spot."""
        return bool(headroom_of(self._zone.settings) or self._bookings.at_risk)

    def room_to_reserve(self, tenant: str, terms: Reservation, count: int) -> list[str]:
        """Machines whose free room would do, if that can be told."""
        size, needs = size_and_needs(self._zone, Vm("", terms.size, terms.type, terms.needs))
        if size is None or self._zone.has_own_validators or any(g.hard for g in terms.groups):
            return []
        return self.room.machines_for(tenant, size, needs, count, self._holds_against(_LEAST, ()))

    def within_quota(self, tenant: str, vms: Iterable[Vm]) -> bool:
        zone = self._zone
        quota = zone.quotas.get(tenant) or zone.quotas.get("*")
        added: Counter[str] = Counter()
        for vm in vms:
            added.update({"vms": 1, **dict(amounts(size_and_needs(zone, vm)[0]))})
            if running := zone.vms.get((tenant, vm.vm_id)):
                added.subtract({"vms": 1, **dict(amounts(running.vm.size))})
        usage = Counter(zone.usage.get(tenant)) + self._bookings.unclaimed.get(tenant, Counter())
        return quota is None or all(
            added[name] <= 0 or usage[name] + added[name] <= limit
            for name, limit in limits(quota).items()
        )

    def _in_reserve(self, tenant: str, terms: Reservation, code: str) -> str:
        count = terms.count or 0
        if (
            code == "reservation_exists"
            and (tenant, terms.reservation_id) not in self._bookings.all
        ):
            return "is rejected as reservation_exists, but its tenant has none of that name"
        if code == "quota" and self.within_quota(tenant, [Vm("", terms.size, terms.type)] * count):
            return "is rejected for its quota, but is within it"
        if code not in _LACK_OF_ROOM or self._bookings.at_risk:  # for which machines are kept
            return ""
        return _had_room(self.room_to_reserve(tenant, terms, count))

    def _in_state_of(self, code: str, keys: list[VmKey], with_disk: bool = False) -> str:
        zone = self._zone
        if code == "vm_stopping":
            true = any(map(zone.may_still_run, keys))
        elif code in ("vm_moving", "not_moving"):
            true = any(key in zone.remnants.moves for key in keys) == (code == "vm_moving")
        elif code == "not_migratable":
            vms = (zone.vms[key].vm for key in keys if key in zone.vms)
            true = any(not is_migratable(vm, zone.format, with_disk) for vm in vms)
        else:
            return ""
        return "" if true else f"is rejected as {code}, which holds for no VM that it names"

    def _in_create(self, request: Request, failed_on: tuple[str, ...]) -> str:
        kinds = {size_and_needs(self._zone, vm) for vm in request.vms}
        size, needs = kinds.pop()
        if kinds or size is None or any(g.hard for vm in request.vms for g in vm.groups):
            return ""
        self.searched += 1
        holds = self._holds_against(request.priority, request.vms)
        return _had_room(
            self.room.machines_for(request.tenant, size, needs, len(request.vms), holds, failed_on)
        )

    def _in_resize(self, request: Request) -> str:
        asked = request.vms[0]
        running = self._zone.vms.get((request.tenant, asked.vm_id))
        size, new_needs = size_and_needs(self._zone, asked)
        if request.op != "resize" or running is None or size is None or new_needs:
            return ""
        self.searched += 1
        host, had = self._zone.hosts[running.machine_id], dict(amounts(running.vm.size))
        growth = resources_of({name: max(n - had.get(name, 0), 0) for name, n in amounts(size)})
        holds = list(self._holds_against(running.priority, ()))
        held = [*holds_by_machine(holds).get(running.machine_id, ()), *self.room.reserved_on(host)]
        needs = running.vm.needs
        vm, gone = (Vm("", size, needs=needs), [running])
        if not host.parts.usable:
            vm.size, gone = growth, []  # so that what is overused, and does not grow, is no bar
        if not host.objection(request.tenant, needs) and copies_on(host, vm, held, gone):
            return _had_room([running.machine_id])
        if not request.allow_move or running.vm.groups or host.state in OUT_OF_TOUCH:
            return ""
        return _had_room(self.room.machines_for(request.tenant, size, running.vm.needs, 1, holds))


def _had_room(machines: list[str]) -> str:
    named = ", ".join(map(repr, machines[:3])) + (" and more" if len(machines) > 3 else "")
    return f"is rejected for lack of room, but there is room on {named}" if machines else ""
