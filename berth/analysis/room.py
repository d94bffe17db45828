"""How many more VMs of each type fit in a zone, and for how long."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from allocator.engine.cached import CachedEngine
from allocator.model.columns import Floats, Ints
from allocator.model.zone import Zone
from berth.analysis.forecast.growth import Growth
from berth.analysis.forecast.trend import (
    LEAST_CHANGES,
    LEAST_SECONDS,
    STEPS,
    Forecast,
    Supply,
    forecast,
)
from berth.analysis.headroom import HeadroomCounter
from berth.analysis.stranding import free_room, stranded_in
from berth.files import Profile
from schemas.ledger import VmChange
from schemas.model import Needs, Resources, Vm, VmType
from schemas.reservations import Resilience
from schemas.units import amounts_of
from streams.observer.room import FreeRoom, Shape, shape_of


class Room(Struct):
    zone: str
    type: str
    size: Resources
    fits: int
    """If no other VM comes. Quotas and groups may allow fewer."""
    runs_out_first: str
    """A resource, `numa_nodes` if only they shut it out, `machines` if none is open to it, or
    `failover_headroom` if all that is left is kept for that."""
    numa_nodes: int = 0
    dedicated_cores: bool = False
    tolerates: tuple[str, ...] = ()
    stranded: dict[str, float] = {}
    """In the zone, of the resources that the type asks for: in cores, GiB or units."""
    kept_for_failover: int = 0
    """So many more would fit with no failover headroom."""
    is_estimate: bool = False
    """They are too many to try one by one against the headroom."""
    forecast: Forecast | None = None
    resilience: tuple[Resilience, ...] = ()
    """The zone's."""


def room_in(
    name: str, zone: Zone, types: Sequence[VmType], tenant: str, growth: Growth | None = None
) -> Iterator[Room]:
    engine, fleet = CachedEngine(zone), zone.fleet
    room = free_room(fleet, np.arange(fleet.machines.free.shape[1]))
    stranded = stranded_in(zone, types)
    forecaster = _Forecaster(zone, room, growth) if growth else None
    headroom = HeadroomCounter(engine) if zone.settings.has_headroom else None
    not_spot = max(zone.settings.evictable_below, 0)
    for vm_type in types:
        vm = Vm("", vm_type.size, vm_type.name, vm_type.needs)
        vm.on_failure = vm_type.on_failure
        claim = VmChange("placed", tenant, vm, "", "", "", not_spot, 0, zone.now)
        slots = np.flatnonzero(engine.suitable(claim))
        if vm_type.needs and (pin := vm_type.needs.machine_id):
            slots = slots[slots == fleet.slot_of.get(pin)]
        shape = shape_of(vm_type.size, vm_type.needs)
        on_each = room.copies(shape)
        most = int(on_each[slots].sum())
        fits, is_estimate = headroom.count(claim, slots, most) if headroom else (most, False)
        first = "failover_headroom" if most and not fits else _scarcest(room, shape, slots, most)
        lost = {resource: stranded.get(resource, 0) for resource in room.asked(shape)}
        terms = *shape[1:], (vm_type.needs or Needs()).tolerates
        ahead = forecaster.of(shape, slots, on_each, fits) if forecaster else None
        yield Room(
            name,
            vm_type.name,
            vm_type.size,
            fits,
            first,
            *terms,
            lost,
            most - fits,
            is_estimate,
            ahead,
        )


def _scarcest(room: FreeRoom, shape: Shape, slots: Ints, fits: int) -> str:
    if not len(slots):
        return "machines"
    copies = {name: each[slots] for name, each in room.copies_by_resource(shape).items()}
    if not fits and np.min(list(copies.values()), axis=0).any():
        return "numa_nodes"
    return min(copies, key=lambda resource: copies[resource].sum())


class _Forecaster:
    def __init__(self, zone: Zone, room: FreeRoom, growth: Growth) -> None:
        self._zone, self._room, self._growth = zone, room, growth
        self._span = zone.now - growth.start(zone.now)
        self._grown: dict[bytes, tuple[dict[str, Floats], int]] = {}

    def of(self, shape: Shape, slots: Ints, copies: Floats, fits: int) -> Forecast:
        """`slots` suit the type. `fits` is less than their `copies` where headroom is kept."""
        if not fits:
            return Forecast("full", self._span)
        if self._span < LEAST_SECONDS:
            return Forecast("too_little_history", self._span)
        asked, rows = dict(amounts_of(shape.size)), self._room.rows
        for name, amount in asked.items():
            slots = slots[self._zone.fleet.machines.capacity[rows[name], slots] >= amount]
        grown, changes = self._grown_on(slots)
        if changes < LEAST_CHANGES:
            return Forecast("too_little_history", self._span)
        share = fits / copies[slots].sum()
        free = {name: self._room.free[rows[name], slots] * share for name in asked}
        supply = Supply({name: fits * n for name, n in asked.items()}, free, copies[slots] > 0)
        return forecast(supply, grown, self._zone.now, self._span)

    def _grown_on(self, slots: Ints) -> tuple[dict[str, Floats], int]:
        if (key := slots.tobytes()) not in self._grown:
            records = self._zone.fleet.records
            machine_ids = {records[slot].machine_id for slot in slots.tolist()}
            self._grown[key] = self._growth.by_step(machine_ids, self._zone.now, STEPS)
        return self._grown[key]


def types_of(vms: Iterable[Vm | Profile]) -> list[VmType]:
    """For a zone with no catalog: a nameless type for each size, as it asks for hardware."""
    kinds = {(vm.size, vm.needs or Needs()) for vm in vms}
    distinct = {(s, n.numa_nodes, n.dedicated_cores, n.tolerates) for s, n in kinds if s}
    return [
        VmType("", size, Needs(numa_nodes=nodes, dedicated_cores=dedicated, tolerates=taints))
        for size, nodes, dedicated, taints in sorted(
            distinct, key=lambda k: (amounts_of(k[0]), k[1:])
        )
    ]
