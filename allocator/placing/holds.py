"""Held room: whose way it is in, and where to hold it so that small VMs cannot starve a waiter."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec.structs import replace

from allocator.hardware.charging import cores_of
from allocator.hardware.fitting import could_hold, parts_matter, terms_of
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Ints, Mask
from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone, size_of
from allocator.placing.placer import Placer, largest_first
from allocator.rules.enough_resources import enough_resources
from allocator.table import layout as at
from allocator.table.layout import NO_ROW, Records, State
from allocator.table.trial import Trial
from schemas.compiled import direct, formula, kernel
from schemas.ledger import Hold, VmChange
from schemas.model import Vm

# All holds of a request are one event, which must fit in a record.
_MAX_NAME_BYTES = 100_000
# Places in the queue, among those of one priority.
FIRST, LAST = -1, (1 << 63) - 1


@formula
def gives_way(state: State, entry: Records, priority: int, sequence: int, end: float) -> bool:
    """Whether the row is a hold that is not in the way of a VM at that place in the queue."""
    its_priority = state.shapes[entry.shape].priority
    is_behind = its_priority < priority or (
        its_priority == priority and entry.generation >= sequence
    )
    return bool(entry.kind == at.HELD and (is_behind or end < entry.created))


@formula
def room_for(
    state: State, slot: int, priority: int, sequence: int, end: float, evicts_below: int, room: Ints
) -> None:
    """What the machine could offer the VM with such holds lifted, and with all its victims gone.

    Earmarks might shift or lend their room, so they count as gone too.
    """
    for resource in range(len(room)):
        room[resource] = state.free[resource, slot]
    row = state.facts[col.FIRST_ROW, slot]
    while row != NO_ROW:
        entry = state.rows[row]
        may_go = entry.kind == at.RESERVED or (
            entry.kind == at.RUNNING and state.shapes[entry.shape].priority < evicts_below
        )
        if entry.effects & at.ROOM and (may_go or gives_way(state, entry, priority, sequence, end)):
            for resource in range(len(room)):
                room[resource] += state.demands[entry.shape, resource]
        row = entry.after


@formula
def is_within(demand: Ints, room: Ints) -> bool:
    fits = True
    for resource in range(len(demand)):
        fits &= not demand[resource] or demand[resource] <= room[resource]
    return fits


@kernel
def _worth_lifting(
    state: State,
    slots: Ints,
    demand: Ints,
    terms: tuple[int, int, float, int],
    room: Ints,
    rows: Ints,
) -> int:
    (priority, sequence, end, evicts_below), count = terms, 0
    for slot in slots:
        room_for(state, slot, priority, sequence, end, evicts_below, room)
        row = state.facts[col.FIRST_ROW, slot] if is_within(demand, room) else NO_ROW
        while row != NO_ROW:
            entry = state.rows[row]
            if entry.effects and gives_way(state, entry, priority, sequence, end):
                if count < len(rows):
                    rows[count] = row
                count += 1
            row = entry.after
    return count


@formula
def _could_serve(state: State, slot: int, terms: tuple[int, int, float], room: Ints) -> None:
    """What the machine could offer a waiter by its deadline, if the VMs that may end by then do."""
    priority, sequence, deadline = terms
    for resource in range(len(room)):
        room[resource] = state.capacity[resource, slot]
    row = state.facts[col.FIRST_ROW, slot]
    while row != NO_ROW:
        entry = state.rows[row]
        stays = entry.lifetime != at.NO_HINT and entry.created + entry.lifetime >= deadline
        if entry.kind != at.RUNNING:
            stays = entry.kind != at.LEAVING and not gives_way(
                state, entry, priority, sequence, np.inf
            )
        if stays and entry.effects & at.ROOM:
            for resource in range(len(room)):
                room[resource] -= state.demands[entry.shape, resource]
        row = entry.after


@kernel
def _nearest(
    state: State, allowed: Mask, demand: Ints, terms: tuple[int, int, float], room: Ints
) -> int:
    best, most, ranks = NOWHERE, -np.inf, state.facts[col.RANK]
    for slot in range(len(allowed)):
        if allowed[slot] and enough_resources(state.capacity, slot, demand):
            nearness = 1.0
            for resource in range(len(demand)):
                if demand[resource]:
                    nearness = min(nearness, state.free[resource, slot] / demand[resource])
            if nearness > most or (nearness == most and ranks[slot] < ranks[best]):
                _could_serve(state, slot, terms, room)
                if is_within(demand, room):
                    best, most = slot, nearness
    return best


_rows_worth_lifting, _nearest_machine = direct(_worth_lifting), direct(_nearest)


def least_demand(zone: Zone, claims: Sequence[VmChange]) -> Ints:
    """In each resource, what every one of the claims asks for at least."""
    demands = [zone.fleet.demand(size) for size in set(map(size_of, claims))]
    return demands[0] if len(demands) == 1 else np.min(demands, axis=0)


def longest_lifetime(vms: Iterable[Vm]) -> float:
    return max(math.inf if vm.lifetime_seconds is None else vm.lifetime_seconds for vm in vms)


def lift_holds(
    zone: Zone, trial: Trial, priority: int, claims: Sequence[VmChange] = (), sequence: int = LAST
) -> bool:
    """Lifts the holds that give way at that place in the queue, and returns whether any did.

    With claims, it lifts only where one might then fit, and lends them room if they end in time.
    """
    if not (holders := zone.waitlist.holders):
        return False
    demand, end = np.zeros(len(zone.fleet.resources), np.int64), math.inf
    # Copies that are stopping may add room too, so then every hold counts.
    if claims and not zone.remnants.stopping:
        demand = least_demand(zone, claims)
    if claims and not claims[0].machine_id:
        end = zone.now + longest_lifetime(claim.vm for claim in claims)
    terms = priority, sequence, float(end), min(priority, zone.settings.evictable_below)
    slots, rows = np.fromiter(holders, np.int64, len(holders)), np.empty(0, np.int64)
    arguments = zone.table.state(), slots, demand, terms, np.empty_like(demand)
    while (count := _rows_worth_lifting(*arguments, rows)) > len(rows):
        rows = np.empty(count, np.int64)
    trial.lift(rows.tolist())
    return bool(len(rows))


def holds_on(zone: Zone, claims: Sequence[VmChange], slots: Sequence[int]) -> tuple[Hold, ...]:
    if sum(len(a.name.encode()) + 10 for c in claims for a in size_of(c).custom) > _MAX_NAME_BYTES:
        return ()
    return tuple(_hold(zone, claim, slot) for claim, slot in zip(claims, slots, strict=True))


def _hold(zone: Zone, claim: VmChange, slot: int) -> Hold:
    """A hold has no needs, so its size has all that dedicated cores take."""
    size, (_, is_dedicated) = size_of(claim), terms_of(claim.vm.needs)
    cores = cores_of(zone.fleet.machines.facts, slot, zone.fleet.demand(size), is_dedicated)
    return Hold(zone.fleet.records[slot].machine_id, replace(size, cpu_millis=cores), claim.seat)


def choose_holds(placer: Placer, waiter: Waiter, claims: Sequence[VmChange]) -> tuple[Hold, ...]:
    """For each VM, the machine that is nearest to fitting it in time. None unless all have one."""
    zone, limiter, chosen = placer.zone, placer.limiter, []
    claims = [replace(claims[index]) for index in largest_first(claims)]
    terms = waiter.priority, waiter.sequence, float(waiter.deadline)
    with Trial(zone.table) as trial:
        trial.lift(waiter.hold_rows)
        for claim in claims:
            allowed, size = limiter.allowed(claim, limiter.hard(claim)), size_of(claim)
            if parts_matter(zone.fleet, claim.vm.needs):
                allowed = could_hold(zone.fleet, allowed, size, claim.vm.needs)
            demand = zone.fleet.demand(size)
            slot = _nearest_machine(
                zone.table.state(), allowed, demand, terms, np.empty_like(demand)
            )
            if slot == NOWHERE:
                return ()
            claim.seat = zone.table.seat_of(trial.add(claim, slot))
            chosen.append(slot)
    return holds_on(zone, claims, chosen)
