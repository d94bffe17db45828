"""A zone's machines and VMs as they stand: one machine, one VM, and all that needs an operator."""

from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import replace

from berth.dashboard.heat import natural, paged, states_of, totals_of
from schemas.ledger import Remnant, Stranded, VmChange
from streams.audit.hosts import Host, amounts
from streams.audit.terms import is_migratable, on_failure
from streams.audit.zone import Zone
from streams.observer.columns import Columns

_ROWS = 25


def overview_of(columns: Columns) -> dict[str, Any]:
    zone = columns.zone
    kinds = Counter(remnant.kind for remnant in zone.remnants.all.values())
    return totals_of(columns, slice(None)) | {
        "machines": len(zone.hosts),
        "clusters": len(zone.clusters),
        "states": states_of(columns, slice(None)),
        "density": columns.density(),
        "stranded_vms": len(zone.stranded),
        "moves": kinds["source"],
        "stops": kinds["stopping"],
        "held_failovers": sum(status.failover_held for status in zone.statuses.values()),
    }


def vm_of(zone: Zone, change: VmChange) -> dict[str, Any]:
    move = zone.remnants.moves.get((change.tenant, change.vm.vm_id))
    return {
        "tenant": change.tenant,
        "vm": change.vm,
        "size": dict(amounts(change.vm.size)),
        "machine_id": change.machine_id,
        "seat": change.seat,
        "moving_from": move.copy.machine_id if move else None,
        "priority": change.priority,
        "request_id": change.request_id,
        "generation": change.generation,
        "created": change.created,
        "on_failure": on_failure(change.vm, zone.format),
        "migratable": is_migratable(change.vm, zone.format),
    }


def vm_named(zone: Zone, tenant: str, vm_id: str) -> dict[str, Any] | None:
    """One that runs, with the state of its machine, or one that is stranded."""
    if note := zone.stranded.get((tenant, vm_id)):
        return _stranded(zone, note)
    change = zone.vms.get((tenant, vm_id))
    return vm_of(zone, change) | {"state": zone.hosts[change.machine_id].state} if change else None


def stranded_vms(zone: Zone, page: int) -> dict[str, Any]:
    """In the order in which they get room."""
    notes = sorted(zone.stranded.values(), key=lambda note: (-note.vm.priority, note.vm.generation))
    shown, paging = paged(notes, page, _ROWS)
    return paging | {"rows": [_stranded(zone, note) for note in shown]}


def machine_of(columns: Columns, machine_id: str, page: int) -> dict[str, Any]:
    """Its VMs come largest first."""
    zone = columns.zone
    host = zone.hosts[machine_id]
    changes = [zone.vms[key] for key in sorted(host.vms)]
    changes.sort(key=lambda change: -change.vm.size.cpu_millis if change.vm.size else 0)
    shown, paging = paged(changes, page)
    held = zone.remnants.on(machine_id)
    return totals_of(columns, np.array([columns.slot_of(machine_id)])) | {
        "machine": host.machine,
        "state": host.state,
        "status": zone.statuses.get(machine_id),
        "parts": _parts_of(host),
        "residents": paging | {"rows": [vm_of(zone, change) for change in shown]},
        "copies": [_copy(zone, remnant) for remnant in paged(held, 1)[0]],
    }


def machines_to_watch(columns: Columns, page: int) -> dict[str, Any]:
    """Those whose failover is held, then by the gravity of their state, then those avoided."""
    zone, statuses = columns.zone, columns.zone.statuses.values()
    slots = np.flatnonzero(columns.states)
    out = zip(
        columns.states[slots].tolist(),
        map(columns.machine_ids.__getitem__, slots.tolist()),
        strict=True,
    )
    names = [
        *(status.machine_id for status in statuses if status.failover_held),
        *(name for *_, name in sorted((-state, len(name), name) for state, name in out)),
        *(s.machine_id for s in statuses if s.avoided_until is not None or s.windows or s.roll),
    ]
    shown, paging = paged(
        [name for name in dict.fromkeys(names) if name in zone.hosts], page, _ROWS
    )
    rows = [
        {
            "machine_id": name,
            "cluster": (host := zone.hosts[name]).machine.cluster,
            "state": host.state,
            "vms": len(host.vms),
            "status": _brief_status(zone, name),
        }
        for name in shown
    ]
    return paging | {"rows": rows}


def copies_of(zone: Zone, are_moves: bool, page: int) -> dict[str, Any]:
    """The sources of moves in flight, or else the copies that hosts have yet to stop."""
    remnants = [r for r in zone.remnants.all.values() if (r.kind == "source") == are_moves]
    shown, paging = paged(sorted(remnants, key=lambda remnant: remnant.generation), page, _ROWS)
    return paging | {"rows": [_copy(zone, remnant) for remnant in shown]}


def places_named(columns: Columns, start: str, limit: int) -> list[dict[str, str]]:
    """The clusters and racks whose names start so."""
    clusters = sorted(columns.zone.clusters, key=natural)
    found = [{"cluster": name} for name in clusters if name.startswith(start)]
    for cluster in clusters:
        racks = columns.layout(cluster).racks
        found += ({"cluster": cluster, "rack": rack} for rack in racks if rack.startswith(start))
    return found[:limit]


def _parts_of(host: Host) -> list[dict[str, Any]]:
    """Each node's amounts, and then the devices."""
    parts = host.parts
    in_order = sorted(parts.usable.keys() - parts.devices.keys(), key=lambda part: part[::-1])
    return [
        {
            "name": part.resource,
            "number": part.number,
            "usable": parts.usable[part],
            "used": parts.usable[part] - parts.free[part],
            "device": parts.devices.get(part),
        }
        for part in (*in_order, *parts.devices)
        if parts.usable[part] or parts.free[part]
    ]


def _brief_status(zone: Zone, machine_id: str) -> object:
    status = zone.statuses.get(machine_id)
    return status and replace(status, left=status.left[:1], windows=status.windows[:1])


def _stranded(zone: Zone, note: Stranded) -> dict[str, Any]:
    return vm_of(zone, note.vm) | {
        "state": "stranded",
        "was_on": note.vm.previous_machine_id,
        "reason": note.vm.reason,
        "deadline": note.deadline,
    }


def _copy(zone: Zone, remnant: Remnant) -> dict[str, Any]:
    copy = remnant.copy
    now = zone.vms.get((copy.tenant, copy.vm.vm_id))
    return {
        "tenant": copy.tenant,
        "vm_id": copy.vm.vm_id,
        "size": dict(amounts(copy.vm.size)),
        "machine_id": copy.machine_id,
        "now_on": now.machine_id if now else None,
        "kind": remnant.kind,
        "cause": remnant.cause,
    }
