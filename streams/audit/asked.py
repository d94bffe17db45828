"""A request is carried out as it was asked, and whole or not at all."""

from msgspec.structs import replace

from schemas.inputs import FAILOVER_ID, RESERVATION_OPS, STATE_AFTER, InventoryChange, Request
from schemas.ledger import Stranded, VmChange
from schemas.model import Needs, Resources, Vm
from streams.audit.commits import Entry
from streams.audit.promises.bookings import Bookings
from streams.audit.promises.draws import as_drawn, covers
from streams.audit.zone import Zone

_CHANGELESS_OUTCOMES = frozenset(("rejected", "waiting"))
_CAUSES_OF_OP: dict[str, tuple[str, ...]] = {
    "create": ("placed", "preempted"),
    "delete": ("released",),
    "cancel": ("released",),
    "resize": ("resized", "moving", "moved"),
    **dict.fromkeys(("stop", "start", "change"), ("changed",)),
    "evacuate": ("moving", "moved", "returned", "restarted", "lost", "stranded", "preempted"),
    "started": ("moved",),
    "start_failed": ("returned", "restarted", "lost", "stranded"),
    "move": ("moving", "moved"),
    "cancel_move": ("returned",),
    "consolidate": ("moving", "moved"),
    "reclaim": ("preempted",),
    "expire": ("released", "changed"),
    **dict.fromkeys(RESERVATION_OPS, ()),
    "adopt": ("adopted",),
    "correct": ("corrected",),
    **dict.fromkeys(
        ("", "put", "remove", "stopped", "maintenance", "roll", "confirm_failover"), ()
    ),
    **dict.fromkeys(STATE_AFTER, ("restarted",)),
}
_KNOWN_CAUSES = frozenset(cause for causes in _CAUSES_OF_OP.values() for cause in causes)
_UNASKED = ("evacuate", "consolidate", "expire")
_NO_NEEDS = Needs()


def size_and_needs(zone: Zone, vm: Vm) -> tuple[Resources | None, Needs | None]:
    """With those of the VM's type. The size is None if the catalog lacks the type."""
    vm_type = zone.types.get(vm.type) if vm.size is None else None
    if vm_type is None:
        return vm.size, vm.needs
    if not vm.needs or not vm_type.needs:
        return vm_type.size, vm.needs or vm_type.needs
    own, typical = vm.needs, vm_type.needs
    return vm_type.size, Needs(
        own.requires + typical.requires,
        own.forbids + typical.forbids,
        max(own.min_hardware_generation, typical.min_hardware_generation),
        own.image or typical.image,
        own.machine_id or typical.machine_id,
        own.numa_nodes or typical.numa_nodes,
        own.dedicated_cores or typical.dedicated_cores,
        own.tolerates + typical.tolerates,
        own.prefers + typical.prefers,
    )


def fault_in(entry: Entry, zone: Zone, bookings: Bookings, stranded: Stranded | None) -> str:
    """What the entry did that its input did not ask, or left undone. The zone has its changes.

    `stranded` is the VM that its request has stood for until now.
    """
    verdict = entry.verdict
    op, outcome, request = verdict.op, verdict.outcome, verdict.input
    if outcome in _CHANGELESS_OUTCOMES or (outcome == "cancelled" and op == "create"):
        allowed = "preempted" if (outcome, verdict.code) == ("waiting", "preempting") else ""
        allowed = "lost" if stranded and outcome == "rejected" else allowed
        count = sum(change.cause != allowed for _, change in entry.changes)
        return f"is {outcome}, yet changes {count} VMs" if count else ""
    causes = _CAUSES_OF_OP.get(op)
    if causes is None:
        return ""
    own = []
    for _, change in entry.changes:
        if change.cause in causes:
            if change.cause != "preempted":
                own.append(change)
        elif change.cause in _KNOWN_CAUSES:
            return f"is followed by VM {change.vm.vm_id!r} being {change.cause}"
    if type(request) is InventoryChange:
        if op == "correct":
            return _in_correction(request, own, zone)
        return _in_operation(request, own, zone, is_excused=bool(verdict.reason))
    if type(request) is not Request:
        return "changes VMs, but has no request" if own and op not in _UNASKED else ""
    if request.request_id != verdict.request_id or request.tenant != verdict.tenant:
        return f"holds another request, {request.request_id!r} of tenant {request.tenant!r}"
    for change in own:
        if change.tenant != request.tenant:
            return f"changes VM {change.vm.vm_id!r} of another tenant, {change.tenant!r}"
    if op == "create":
        created_by = stranded.vm.request_id if stranded else request.request_id
        if any(vm.reservation for vm in request.vms):
            vms = (stranded.vm.vm,) if stranded else _drawn(zone, bookings, request)
            request = replace(request, vms=vms)
        return _in_create(request, created_by, own, zone) if own or outcome == "placed" else ""
    if op == "delete":
        return _in_delete(request, own, zone)
    if causes == ("changed",) and outcome == "applied":
        is_whole = sorted(c.vm.vm_id for c in own) == sorted(vm.vm_id for vm in request.vms)
        return "" if is_whole else "does not change just the VMs that it names"
    if op == "cancel" and not request.cancels.startswith(FAILOVER_ID):  # which no VM bears
        strays = [change.vm.vm_id for change in own if change.request_id != request.cancels]
        return f"releases VM {strays[0]!r}, which another request created" if strays else ""
    return _in_resize(request, own, zone) if op == "resize" and outcome == "resized" else ""


def _drawn(zone: Zone, bookings: Bookings, request: Request) -> tuple[Vm, ...]:
    promised = bookings.of(request.tenant, request.vms[0])
    return tuple(as_drawn(zone, promised, vm) if promised else vm for vm in request.vms)


def _in_operation(
    given: InventoryChange, changes: list[VmChange], zone: Zone, is_excused: bool
) -> str:
    named = {(adoptee.tenant, adoptee.vm.vm_id): adoptee for adoptee in given.adoptees}
    others = {(other.vm.tenant, other.vm.vm_id): other.machine_id for other in given.companions}
    if given.companions and len(changes) != len(others) + 1:
        return f"moves {len(changes)} VMs, but names {len(others) + 1}"
    for change in changes if given.op in ("move", "adopt") else ():
        vm, adoptee = change.vm, named.get(key := (change.tenant, change.vm.vm_id))
        if (to := others.get(key, given.subject)) not in ("", change.machine_id):
            return f"puts VM {vm.vm_id!r} on {change.machine_id!r}, not on {to!r}"
        if given.op == "adopt" and (
            adoptee is None
            or (vm.size, vm.groups) != (size_and_needs(zone, adoptee.vm)[0], adoptee.vm.groups)
        ):
            return f"adopts VM {vm.vm_id!r}, which it does not list with that size and those groups"
    for key in () if is_excused else named:
        if key not in zone.vms:
            return f"does not adopt VM {key[1]!r}, and does not say why"
    return ""


def _in_correction(given: InventoryChange, changes: list[VmChange], zone: Zone) -> str:
    named = {(adoptee.tenant, adoptee.vm.vm_id): adoptee.vm for adoptee in given.adoptees}
    for key, asked in named.items():
        now, size = zone.vms.get(key), size_and_needs(zone, asked)[0]
        if now is None or now.machine_id != given.machine_id or size not in (None, now.vm.size):
            return f"does not record VM {key[1]!r} as it was found"
    strays = [
        change.vm.vm_id for change in changes if (change.tenant, change.vm.vm_id) not in named
    ]
    return f"corrects VM {strays[0]!r}, which it does not name" if strays else ""


def _in_create(request: Request, created_by: str, placed: list[VmChange], zone: Zone) -> str:
    if len(placed) != len(request.vms):
        return f"places {len(placed)} VMs, but asked for {len(request.vms)}"
    by_id = {}
    for one in placed:
        by_id[one.vm.vm_id] = one
    for asked in request.vms:
        change = by_id.get(asked.vm_id)
        if change is None:
            return f"does not place VM {asked.vm_id!r}"
        if change.request_id != created_by or change.priority != request.priority:
            return f"places VM {asked.vm_id!r} under another request id or priority"
        if change.vm.groups != asked.groups:
            return f"places VM {asked.vm_id!r} in other groups than were asked"
        size, needs = size_and_needs(zone, asked) if asked.type else (asked.size, asked.needs)
        if change.vm.size != size:
            return f"places VM {asked.vm_id!r} at another size than was asked"
        if needs and not covers(change.vm.needs or _NO_NEEDS, needs):
            return f"places VM {asked.vm_id!r} with fewer needs than were asked"
        vm = change.vm
        if vm.reservation != asked.reservation:
            return f"places VM {asked.vm_id!r} under another reservation than was asked"
        if vm.metadata != asked.metadata:
            return f"places VM {asked.vm_id!r} with other metadata than was asked"
        if vm.requeue != asked.requeue or (vm.on_failure, vm.migratable, vm.stopped) != _terms_of(
            zone, asked
        ):
            return (
                f"places VM {asked.vm_id!r} on other terms for failures and moves than were asked"
            )
    return ""


def _terms_of(zone: Zone, vm: Vm) -> tuple[str | None, bool | None, bool]:
    """Its type's, where the VM does not say."""
    vm_type = zone.types.get(vm.type) if vm.size is None else None
    if vm_type is None:
        return vm.on_failure, vm.migratable, vm.stopped
    migratable = vm_type.migratable if vm.migratable is None else vm.migratable
    return vm.on_failure or vm_type.on_failure, migratable, vm.stopped


def _in_delete(request: Request, released: list[VmChange], zone: Zone) -> str:
    named = set()
    for vm in request.vms:
        named.add(vm.vm_id)
        if (request.tenant, vm.vm_id) in zone.vms:
            return f"leaves VM {vm.vm_id!r} running"
        if zone.stranded and (request.tenant, vm.vm_id) in zone.stranded:
            return f"leaves VM {vm.vm_id!r} stranded"
    for change in released:
        if change.vm.vm_id not in named:
            return f"releases VM {change.vm.vm_id!r}, which it does not name"
    return ""


def _in_resize(request: Request, changes: list[VmChange], zone: Zone) -> str:
    for asked in request.vms:
        now = zone.vms.get((request.tenant, asked.vm_id))
        if now is None or now.vm.size != size_and_needs(zone, asked)[0]:
            return f"does not leave VM {asked.vm_id!r} running at the size asked"
    for change in changes:
        if all(change.vm.vm_id != asked.vm_id for asked in request.vms):
            return f"resizes VM {change.vm.vm_id!r}, which it does not name"
        if change.machine_id != change.previous_machine_id and not request.allow_move:
            return f"moves VM {change.vm.vm_id!r}, which it did not allow"
    return ""
