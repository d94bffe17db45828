"""A zone's machines as they stand: one machine, and all that need an operator."""

from collections import Counter
from typing import Any

import numpy as np
from msgspec.structs import asdict

from berth.dashboard.heat import natural, paged, states_of, totals_of
from berth.dashboard.upkeep import AT_REST, rolls_in
from berth.roll.steps import note_in
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant
from schemas.model import Resources
from streams.audit.hosts import Host, VmKey, amounts
from streams.audit.terms import keeps_quota
from streams.audit.zone import Zone
from streams.observer.columns import STATES, Columns

ROWS = 25
_FENCED = STATES.index("fenced")


def overview_of(columns: Columns, reserved: Resources | None = None) -> dict[str, Any]:
    """`reserved` is taken out of the free room, as far as spot VMs are not using it."""
    zone, totals = columns.zone, totals_of(columns, slice(None))
    promised = dict(amounts(reserved))
    for each in totals["resources"]:
        each["reserved"] = min(promised.get(each["name"], 0), each["free"])
        each["free"] -= each["reserved"]
        each["stranded"] = min(each["stranded"], each["free"])
    kinds = Counter(remnant.kind for remnant in zone.remnants.all.values())
    return totals | {
        "machines": len(zone.hosts),
        "clusters": len(zone.clusters),
        "states": states_of(columns, slice(None)),
        "density": columns.density(),
        "stranded_vms": len(stranded_vms(columns)),
        "stranded_waiters": sum(map(keeps_quota, zone.stranded.values())),
        "moves": kinds["source"],
        "stops": kinds["stopping"],
        "held_failovers": sum(status.failover_held for status in zone.statuses.values()),
        "stuck_drains": sum(status.stuck > 0 for status in zone.statuses.values()),
        "avoided": sum(status.avoided_until is not None for status in zone.statuses.values()),
        "failed_devices": sum(columns.failed_devices.values()),
        "rolls": rolls_in(zone),
    }


def stranded_vms(columns: Columns) -> list[VmKey]:
    """Those that wait, in the order in which they get room, and then those on fenced machines."""
    zone = columns.zone
    notes = filter(keeps_quota, zone.stranded.values())
    waiting = sorted((note.vm for note in notes), key=lambda vm: (-vm.priority, vm.generation))
    slots = np.flatnonzero((columns.states == _FENCED) & (columns.vms > 0)).tolist()
    staying = (key for slot in slots for key in sorted(zone.hosts[columns.machine_ids[slot]].vms))
    return [
        *((vm.tenant, vm.vm.vm_id) for vm in waiting),
        *(key for key in staying if key not in zone.remnants.moves),
    ]


def residents_of(zone: Zone, machine_id: str) -> list[VmKey]:
    """Largest first."""

    def cores(key: VmKey) -> int:
        return size.cpu_millis if (size := zone.vms[key].vm.size) else 0

    return sorted(sorted(zone.hosts[machine_id].vms), key=cores, reverse=True)


def machine_of(columns: Columns, machine_id: str) -> dict[str, Any]:
    zone = columns.zone
    host, status = zone.hosts[machine_id], zone.statuses.get(machine_id)
    return totals_of(columns, np.array([columns.slot_of(machine_id)])) | {
        **machine_row(columns, machine_id),
        "machine": host.machine,
        "left": status.left if status else (),
        "parts": _parts_of(host),
        "copies": [_copy(zone, remnant) for remnant in paged(zone.remnants.on(machine_id), 1)[0]],
    }


def machine_row(columns: Columns, machine_id: str) -> dict[str, Any]:
    if (host := columns.zone.hosts.get(machine_id)) is None:
        return {"machine_id": machine_id, "state": "removed"}
    status = columns.zone.statuses.get(machine_id)
    return {
        "machine_id": machine_id,
        "cluster": host.machine.cluster,
        "rack": host.machine.rack,
        "state": host.state,
        "vms": len(host.vms),
        "failed_devices": columns.failed_devices.get(machine_id, 0),
        "status": status and _brief(status),
    }


def machines_to_watch(columns: Columns, page: int) -> dict[str, Any]:
    """Those whose failover is held, then by the gravity of their state, then the others."""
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
        *(s.machine_id for s in statuses if s.roll and s.roll.step not in AT_REST),
        *sorted(columns.failed_devices, key=natural),
        *(s.machine_id for s in statuses if s.avoided_until is not None or s.windows),
    ]
    shown, paging = paged([name for name in dict.fromkeys(names) if name in zone.hosts], page, ROWS)
    return paging | {"rows": [machine_row(columns, name) for name in shown]}


def copies_of(zone: Zone, are_moves: bool, page: int) -> dict[str, Any]:
    """The sources of moves in flight, or else the copies that hosts have yet to stop."""
    remnants = [r for r in zone.remnants.all.values() if (r.kind == "source") == are_moves]
    shown, paging = paged(sorted(remnants, key=lambda remnant: remnant.generation), page, ROWS)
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


def _brief(status: MachineStatus) -> dict[str, Any]:
    """The VMs that a drain cannot move are only counted, by cause."""
    roll = status.roll
    return asdict(status) | {
        "left": Counter(vm.code for vm in status.left).most_common(),
        "roll": roll and {"name": roll.name, "step": roll.step, "why": note_in(roll.note).why},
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
