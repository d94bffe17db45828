"""VMs whose machine is not one that they ask for."""

from collections.abc import Callable, Iterator

import numpy as np

from allocator.model.columns import Mask
from allocator.model.zone import Zone
from allocator.table.layout import RESIDENT
from schemas.ledger import VmChange
from schemas.model import Machine, Needs

Unmet = Callable[[Needs, Machine], str]


def unmet_need(needs: Needs, machine: Machine) -> str:
    """In words. Empty if the machine meets all."""
    if needs.machine_id not in ("", machine.machine_id):
        return f"is pinned to {needs.machine_id!r}"
    if needs.min_hardware_generation > machine.hardware_generation:
        return f"asks for hardware generation {needs.min_hardware_generation}"
    if needs.numa_nodes > (nodes := len(machine.numa_nodes) or 1):
        return f"asks for {needs.numa_nodes} NUMA nodes, and it has {nodes}"
    for label in needs.requires:
        if label not in machine.labels:
            return f"requires the label {label!r}"
    for label in needs.forbids:
        if label in machine.labels:
            return f"forbids the label {label!r}"
    return ""


def unmet_preference(needs: Needs, machine: Machine) -> str:
    lacking = (label for label in needs.prefers if label not in machine.labels)
    return next((f"prefers the label {label!r}" for label in lacking), "")


def slots_with_misfits(zone: Zone, among: Mask, unmet: Unmet) -> set[int]:
    table, records, state = zone.table, zone.fleet.records, zone.table.state()
    has_needs = np.zeros(len(state.shapes), bool)
    for shape in np.flatnonzero(state.shapes["residents"]).tolist():
        needs = table.shapes[shape].vm.needs
        has_needs[shape] = bool(
            needs and (needs.prefers if unmet is unmet_preference else _binds(needs))
        )
    if not has_needs.any():
        return set()
    rows = state.rows
    rows = rows[(rows["effects"] & RESIDENT > 0) & has_needs[rows["shape"]] & among[rows["slot"]]]
    pairs = np.unique(rows["slot"].astype(np.int64) << 32 | rows["shape"])
    return {
        slot
        for slot, shape in zip((pairs >> 32).tolist(), (pairs & 2**32 - 1).tolist(), strict=True)
        if unmet(table.shapes[shape].vm.needs or Needs(), records[slot])
    }


def _binds(needs: Needs) -> bool:
    of_hardware = needs.min_hardware_generation or needs.numa_nodes > 1
    return bool(of_hardware or needs.machine_id or needs.requires or needs.forbids)


def misfits_on(zone: Zone, slot: int, unmet: Unmet) -> Iterator[tuple[VmChange, str]]:
    machine = zone.fleet.records[slot]
    for vm in zone.residents.on(slot):
        if vm.vm.needs and (why := unmet(vm.vm.needs, machine)):
            yield vm, why
