"""Whether the zone, as it stands, can take an inventory or config change."""

from allocator.model.fleet import usable_amounts
from allocator.model.zone import Zone
from allocator.policy import PolicyError, check_policy
from allocator.refusal import Refusal
from schemas.inputs import ACCESS_OPS, ConfigChange, InventoryChange
from schemas.model import Machine

# Each resource is a row in every table of the engine.
MAX_RESOURCES = 64


def check_inventory(zone: Zone, change: InventoryChange) -> None:
    slot = zone.fleet.slot_of.get(change.subject)
    if change.machine and (change.op == "put" or slot is None):
        _check_place(zone, change.machine)
        if len({*zone.fleet.resources, *usable_amounts(change.machine)}) > MAX_RESOURCES:
            raise Refusal("invalid", f"a zone may have at most {MAX_RESOURCES} resources")
    elif slot is None and change.subject:
        raise Refusal("unknown_machine", f"the zone has no machine {change.subject!r}")
    elif change.op == "remove":
        _check_is_empty(zone, change.subject)


def _check_is_empty(zone: Zone, machine_id: str) -> None:
    if count := len(zone.residents_of(machine_id)):
        raise Refusal("machine_in_use", f"{machine_id!r} holds {count} VMs; drain it first")
    is_off = zone.fleet.state_of(machine_id) == "fenced"
    if any(remnant.kind == "source" or not is_off for remnant in zone.remnants.on(machine_id)):
        reason = f"{machine_id!r} may still run VMs that have left; wait for its host, or fence it"
        raise Refusal("machine_in_use", reason)


def _check_place(zone: Zone, machine: Machine) -> None:
    fleet = zone.fleet
    own = fleet.slot_of.get(machine.machine_id)
    for field, path in (("region", ("zone",)), ("datacenter", ("cluster", machine.cluster))):
        other = next((slot for slot in fleet.topology.slots_at(path) if slot != own), None)
        if other is not None and (theirs := getattr(fleet.records[other], field)) != getattr(
            machine, field
        ):
            raise Refusal("topology", f"the rest of its {path[0]} is in the {field} {theirs!r}")


def check_config(zone: Zone, change: ConfigChange) -> None:
    if change.op == "put_policy":
        try:
            check_policy(change.policy)
        except PolicyError as error:
            raise Refusal("invalid", f"the policy is not usable: {error}"[:2000]) from None
    elif change.op in ACCESS_OPS:
        zone.access.check(change)
    elif change.op == "remove_type" and change.name not in zone.types:
        raise Refusal("unknown_type", f"the catalog has no VM type {change.name!r}")
    elif change.op == "remove_quota" and change.name not in zone.quotas.records:
        raise Refusal("unknown_quota", f"the tenant {change.name!r} has no quota")
