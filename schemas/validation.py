"""What makes an input valid, whatever the state of the zone. Each check raises InvalidInput."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import get_args

from schemas.hardware import MAX_DEVICES, MAX_NODES, NODE_RESOURCES, WHOLE, device_counts
from schemas.inputs import (
    RESERVATION_OPS,
    Adoptee,
    Change,
    Companion,
    ConfigChange,
    HostAnswer,
    Input,
    InventoryChange,
    Request,
    VmRef,
)
from schemas.keys import key_of
from schemas.model import Group, Machine, Needs, Pair, Quota, Resources, Vm
from schemas.reservations import Reservation
from schemas.settings import Settings, with_setting
from schemas.units import MAX_AMOUNT, MAX_SECONDS, STANDARD, amounts_of, describe, number_text

MAX_NAME_BYTES = 255
MAX_TEXT_BYTES = 4096
MAX_VMS = 1000
MAX_RESERVED = 10_000
MAX_GROUPS = 8
MAX_LIST = 256
MAX_PAIRS = 64
MAX_METADATA_BYTES = 16 * 1024
MAX_PRIORITY = 2**31 - 1
_LAST_TIME = 1e11
MAX_OVERCOMMIT_PERCENT = 10_000

_ABOUT_A_VM = (*get_args(HostAnswer), "move", "cancel_move")
# The ops of `inventory` that take each field.
_TAKEN_BY = {
    "machine": ("put", "adopt"),
    "vm": _ABOUT_A_VM,
    "windows": ("maintenance",),
    "adoptees": ("adopt", "correct"),
    "roll": ("roll",),
    "companions": ("move",),
    "with_disk": ("move",),
    "vm_at_fault": ("start_failed",),
}
_NEEDED_BY = {
    "put_type": "vm_type",
    "put_quota": "quota",
    "put_policy": "policy",
    "put_tenant": "rights",
    "put_token": "token",
    "put_dispatcher": "dispatcher",
}


class InvalidInput(ValueError):
    """The input cannot be carried out as written. The message names the field and the cause."""


def check(record: Input) -> None:
    if isinstance(record, Request):
        _check_request(record)
    elif isinstance(record, InventoryChange):
        _check_inventory(record)
    else:
        _check_config(record)
    if record.actor or record.reason:
        _check_text("actor", record.actor)
        _check_text("reason", record.reason, MAX_TEXT_BYTES)


def check_name(field: str, name: str) -> None:
    if not name:
        raise InvalidInput(f"{field} is empty")
    if len(name) > MAX_NAME_BYTES or not name.isascii():
        _check_text(field, name)


def _check_text(field: str, text: str, limit: int = MAX_NAME_BYTES) -> None:
    try:
        length = len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{field} is not valid Unicode") from None
    if length > limit:
        raise InvalidInput(f"{field} is longer than {limit} bytes")


def _check_names(field: str, names: tuple[str, ...]) -> None:
    if len(names) > MAX_LIST:
        raise InvalidInput(f"{field} has more than {MAX_LIST} entries")
    for name in names:
        check_name(f"an entry of {field}", name)


def _check_range(field: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:  # NaN fails this too
        raise InvalidInput(f"{field} must be from {least} to {most}, not {value}")


def _check_distinct(what: str, names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InvalidInput(f"{what} {name!r} is given twice")
        seen.add(name)


def _check_request(request: Request) -> None:
    check_name("tenant", request.tenant)
    check_name("request_id", request.request_id)
    op, vms = request.op, request.vms
    if request.priority:
        _check_range("priority", request.priority, -MAX_PRIORITY, MAX_PRIORITY)
    if request.wait_seconds is not None:
        _check_range("wait_seconds", request.wait_seconds, 0, MAX_SECONDS)
    if request.cancels or op == "cancel":
        check_name("cancels", request.cancels)
        if request.cancels == request.request_id:
            raise InvalidInput("a cancel needs a request_id of its own")
    if request.zones:
        _check_names("zones", request.zones)
    if request.change or op == "change":
        _check_change(op, request.change)
    if request.reservation or op in RESERVATION_OPS:
        _check_reservation(op, request.reservation)
    if op == "cancel" or op in RESERVATION_OPS:
        if vms:
            raise InvalidInput(f"{'an' if op[0] in 'au' else 'a'} {op} takes no vms")
    elif len(vms) != 1 and (vms or op != "route"):
        most = 1 if op == "resize" else MAX_VMS
        _check_range(f"the number of VMs in a {op}", len(vms), 1, most)
        _check_distinct("VM", (vm.vm_id for vm in vms))
        if len({vm.reservation for vm in vms}) > 1:
            raise InvalidInput("all VMs of a request draw on the same reservation, or none does")
    for vm in vms:
        if vm.reservation and op not in ("create", "route"):
            raise InvalidInput(f"only a create draws on a reservation, not a {op}")
        _check_vm(vm, op in ("create", "resize") and not vm.reservation)
        if vm.metadata and op == "change":
            raise InvalidInput("a change sets no metadata through its vms; give it in `change`")
        if vm.groups and op == "change":
            raise InvalidInput("a change sets no groups through its vms; give them in `change`")


def _check_reservation(op: str, terms: Reservation | None) -> None:
    if op not in RESERVATION_OPS:
        raise InvalidInput(f"a {op} takes no reservation; a VM names the one that it draws on")
    if terms is None:
        raise InvalidInput(f"{op} needs a reservation")
    check_name("reservation_id", terms.reservation_id)
    count, start, end = terms.count, terms.start, terms.end
    if count is not None:
        _check_range("count", count, 1, MAX_RESERVED)
    for field, time in (("start", start), ("end", end)):
        _check_range(field, time or 0, -int(_LAST_TIME), int(_LAST_TIME))
    if start is not None and end is not None and end <= start:
        raise InvalidInput("a reservation must end after it starts")
    bare = Reservation(terms.reservation_id)
    if op == "unreserve" and terms != bare:
        raise InvalidInput("unreserve takes only the reservation_id")
    changed = Reservation(terms.reservation_id, count, start, end)
    if op == "amend" and (terms == bare or terms != changed):
        raise InvalidInput("amend changes a count, a start or an end, and nothing else")
    if op == "reserve":
        if count is None or end is None:
            raise InvalidInput("a reservation needs a count and an end")
        if (terms.size is None) == (not terms.type):
            raise InvalidInput("a reservation needs either a size or a type")
        _check_vm(Vm(terms.reservation_id, terms.size, terms.type, terms.needs, terms.groups), True)


def _check_change(op: str, change: Change | None) -> None:
    if op not in ("change", "route"):
        raise InvalidInput(f"a {op} takes no change")
    if change is None or change == Change(as_flaw=change.as_flaw):
        raise InvalidInput("a change needs metadata, a priority, on_failure, migratable or groups")
    _check_groups(change.groups)
    _check_names("leave_groups", change.leave_groups)
    _check_distinct("group", (*(group.name for group in change.groups), *change.leave_groups))
    _check_range("priority", change.priority or 0, -MAX_PRIORITY, MAX_PRIORITY)
    check_metadata(change.metadata)
    _check_names("remove_metadata", change.remove_metadata)
    keys = (*(pair.key for pair in change.metadata), *change.remove_metadata)
    _check_distinct("the metadata key", keys)


def check_metadata(pairs: tuple[Pair, ...]) -> None:
    _check_range("the number of metadata keys", len(pairs), 0, MAX_PAIRS)
    for pair in pairs:
        if not (type(pair) is Pair and isinstance(pair.key, str) and isinstance(pair.value, str)):
            raise InvalidInput(f"metadata is pairs of text, which `pairs_of` makes; not {pair!r}")
        check_name("a metadata key", pair.key)
        _check_text(f"the metadata {pair.key!r}", pair.value, MAX_TEXT_BYTES)
    _check_distinct("the metadata key", (pair.key for pair in pairs))
    _check_text("the metadata", "".join(p.key + p.value for p in pairs), MAX_METADATA_BYTES)


def _check_vm(vm: Vm, sized: bool) -> None:
    check_name("vm_id", vm.vm_id)
    if sized and (vm.size is None) == (not vm.type):
        raise InvalidInput(f"VM {vm.vm_id!r} needs either a size or a type")
    if vm.size is not None:
        _check_size(vm.size)
    if vm.type:
        check_name("type", vm.type)
    if vm.needs is not None:
        _check_needs(vm.needs)
    if vm.lifetime_seconds is not None:
        _check_range("lifetime_seconds", vm.lifetime_seconds, 0, MAX_SECONDS)
    if vm.reservation:
        check_name("reservation", vm.reservation)
    if vm.metadata:
        check_metadata(vm.metadata)
    if vm.groups:
        _check_groups(vm.groups)


def _check_groups(groups: tuple[Group, ...]) -> None:
    _check_range("the number of groups of a VM", len(groups), 0, MAX_GROUPS)
    _check_distinct("group", (group.name for group in groups))
    for group in groups:
        _check_group(group)


def _check_group(group: Group) -> None:
    check_name("a group's name", group.name)
    _check_range("max_skew", group.max_skew, 1, MAX_PRIORITY)
    if group.rule == "domains" or group.fault_domain:
        check_name("fault_domain", group.fault_domain)


def _check_amounts(size: Resources) -> None:
    _check_names("custom", tuple(amount.name for amount in size.custom))
    _check_distinct("resource", [*STANDARD, "vms", *(amount.name for amount in size.custom)])
    for name, amount in amounts_of(size):
        _check_range(f"the amount of {name}", amount, 0, MAX_AMOUNT)


@lru_cache(maxsize=8192)
def _check_size(size: Resources) -> None:
    _check_amounts(size)
    if not amounts_of(size):
        raise InvalidInput("the size is zero in every resource")
    if size.gpu_millis > WHOLE and size.gpu_millis % WHOLE:
        asked = number_text("gpu", size.gpu_millis)
        raise InvalidInput(f"gpu is {asked}: ask for a share of one device, or for whole devices")


@lru_cache(maxsize=1024)
def _check_needs(needs: Needs) -> None:
    _check_names("requires", needs.requires)
    _check_names("forbids", needs.forbids)
    _check_names("tolerates", needs.tolerates)
    _check_names("prefers", needs.prefers)
    _check_range("numa_nodes", needs.numa_nodes, 0, MAX_NODES)
    _check_range("min_hardware_generation", needs.min_hardware_generation, 0, MAX_PRIORITY)
    _check_text("image", needs.image)
    _check_text("machine_id", needs.machine_id)


def check_machine(machine: Machine) -> None:
    check_name("machine_id", machine.machine_id)
    check_name("cluster", machine.cluster)
    for field in ("rack", "datacenter", "region", "reserved_for"):
        _check_text(field, getattr(machine, field))
    _check_names("labels", machine.labels)
    _check_names("images", machine.images)
    _check_range("hardware_generation", machine.hardware_generation, 0, MAX_PRIORITY)
    for resource in ("cpu", "memory", "disk"):
        field = f"{resource}_overcommit_percent"
        _check_range(field, getattr(machine, field), 1, MAX_OVERCOMMIT_PERCENT)
    _check_amounts(machine.capacity)
    _check_names("taints", machine.taints)
    _check_nodes(machine)
    _check_devices(machine)
    if machine.reserve is not None:
        _check_amounts(machine.reserve)
        capacity = dict(amounts_of(machine.capacity))
        for name, amount in amounts_of(machine.reserve):
            if amount > capacity.get(name, 0):
                raise InvalidInput(f"the reserve of {name} is more than the capacity")


def _check_nodes(machine: Machine) -> None:
    _check_range("the number of NUMA nodes", len(machine.numa_nodes), 0, MAX_NODES)
    totals: Counter[str] = Counter()
    for node in machine.numa_nodes:
        _check_amounts(node)
        totals.update(dict(amounts_of(node)))
    for name in totals.keys() - NODE_RESOURCES:
        raise InvalidInput(f"a NUMA node has only {', '.join(NODE_RESOURCES)}, not {name}")
    capacity = dict(amounts_of(machine.capacity))
    for name in NODE_RESOURCES if machine.numa_nodes else ():
        if totals[name] != capacity.get(name, 0):
            raise InvalidInput(
                f"the NUMA nodes add up to {describe(name, totals[name])}, "
                f"but the machine has {number_text(name, capacity.get(name, 0))}"
            )


def _check_devices(machine: Machine) -> None:
    if not (machine.devices or machine.capacity.gpu_millis):
        return
    counts = device_counts(machine)
    _check_range("the number of devices", sum(counts.values()), 0, MAX_DEVICES)
    _check_distinct("device", (f"{device.resource} {device.index}" for device in machine.devices))
    for device in machine.devices:
        if device.resource in (*NODE_RESOURCES, "disk"):
            raise InvalidInput(f"{device.resource} does not come in devices")
        if not 0 <= device.index < (count := counts.get(device.resource, 0)):
            raise InvalidInput(
                f"the machine has {count} of {device.resource!r}, and none numbered {device.index}"
            )
        _check_range(
            "a device's numa_node", device.numa_node, -1, max(len(machine.numa_nodes) - 1, 0)
        )


def _check_inventory(change: InventoryChange) -> None:
    _check_text("request_id", change.request_id)
    for field, ops in _TAKEN_BY.items():
        if getattr(change, field) and change.op not in ops:
            raise InvalidInput(f"{change.op} takes no {field}")
    if change.state != "enabled" and change.op != "adopt":
        raise InvalidInput(f"{change.op} takes no state")
    if change.machine is not None:
        if change.machine_id not in ("", change.machine.machine_id):
            raise InvalidInput("machine_id differs from the machine's own")
        check_machine(change.machine)
    elif change.op == "put":
        raise InvalidInput("put needs a machine")
    elif change.machine_id or change.op not in ("confirm_failover", "move", "cancel_move"):
        check_name("machine_id", change.machine_id)
    if change.vm is not None:
        _check_vm_ref(change.vm)
        if change.companions:
            _check_companions(change.vm, change.machine_id, change.companions)
    elif change.op in _ABOUT_A_VM:
        raise InvalidInput(f"{change.op} needs a vm")
    _check_range("the number of windows", len(change.windows), 0, MAX_LIST)
    for window in change.windows:
        if not -_LAST_TIME <= window.start < window.end <= _LAST_TIME:
            raise InvalidInput("a window must end after it starts, in seconds since 1970")
    if change.roll:
        check_name("the roll's name", change.roll.name)
        check_name("the roll's step", change.roll.step)
        _check_text("the roll's note", change.roll.note, MAX_TEXT_BYTES)
    if change.adoptees or change.op == "correct":
        _check_adoptees(change.adoptees, change.op)


def _check_vm_ref(vm: VmRef) -> None:
    check_name("tenant", vm.tenant)
    check_name("vm_id", vm.vm_id)
    _check_range("generation", vm.generation, 0, 2**63 - 1)


def _check_companions(first: VmRef, machine_id: str, companions: tuple[Companion, ...]) -> None:
    _check_range("the number of companions", len(companions), 0, MAX_VMS - 1)
    everyone = (Companion(first, machine_id), *companions)
    for each in everyone:
        _check_vm_ref(each.vm)
        check_name("machine_id", each.machine_id)
    _check_distinct("VM", (key_of(each.vm.tenant, each.vm.vm_id) for each in everyone))


def _check_adoptees(adoptees: tuple[Adoptee, ...], op: str) -> None:
    _check_range(f"the number of VMs to {op}", len(adoptees), 1, MAX_VMS)
    for adoptee in adoptees:
        check_name("tenant", adoptee.tenant)
        _check_range("priority", adoptee.priority, -MAX_PRIORITY, MAX_PRIORITY)
        if adoptee.vm.reservation:
            raise InvalidInput("a VM that already runs cannot draw on a reservation")
        _check_vm(adoptee.vm, sized=adoptee.vm.size is None and op == "adopt")
    _check_distinct("VM", (key_of(adoptee.tenant, adoptee.vm.vm_id) for adoptee in adoptees))


def _check_quota(quota: Quota) -> None:
    check_name("tenant", quota.tenant)
    for field in ("vms", "cpu_millis", "memory_bytes", "disk_bytes", "gpu_millis"):
        _check_range(field, getattr(quota, field) or 0, 0, 2**63 - 1)
    _check_amounts(Resources(custom=quota.custom))


def _check_access(change: ConfigChange) -> None:
    for field in ("rights", "token", "dispatcher"):
        if getattr(change, field) and _NEEDED_BY.get(change.op) != field:
            raise InvalidInput(f"{change.op} takes no {field}")
    if tenant := change.rights:
        check_name("the tenant's name", tenant.name)
        if tenant.name == "*":
            raise InvalidInput("a tenant cannot be named *, which in quotas stands for all")
        _check_range("max_priority", tenant.max_priority, -MAX_PRIORITY, MAX_PRIORITY)
        _check_range("rate", tenant.rate, 1, MAX_PRIORITY)
    if token := change.token:
        if not re.fullmatch("[0-9a-f]{64}", token.digest):
            raise InvalidInput("a token's digest is its SHA-256, as 64 digits of lower-case hex")
        check_name("tenant", token.tenant)
        _check_text("the token's name", token.name, 200)
        _check_range("expires", token.expires or 0, 0, int(_LAST_TIME))
    if dispatcher := change.dispatcher:
        if not re.fullmatch("[A-Za-z0-9_-]{1,64}", dispatcher.name):
            raise InvalidInput("a dispatcher's name is 1 to 64 letters, digits, - and _")
        _check_names("machines", dispatcher.machines)


def _check_config(change: ConfigChange) -> None:
    _check_text("request_id", change.request_id)
    _check_text("name", change.name)
    _check_text("policy", change.policy, 64 * 1024)
    if change.vm_type is not None:
        check_name("the type's name", change.vm_type.name)
        _check_size(change.vm_type.size)
        _check_needs(change.vm_type.needs or Needs())
    if change.quota is not None:
        _check_quota(change.quota)
    _check_access(change)
    field = _NEEDED_BY.get(change.op, "name")
    if not getattr(change, field):
        raise InvalidInput(f"{change.op} needs a {field}")
    _check_text("value", change.value)
    if change.op == "put_setting":
        try:
            with_setting(Settings(), change.name, change.value)
        except ValueError as error:
            raise InvalidInput(str(error)) from None
