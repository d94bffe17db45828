"""Chooses where to hold room for a waiting request, so that smaller ones cannot starve it."""

from collections.abc import Sequence

import numpy as np

from allocator.model.columns import EVERY, RANK, Ints
from allocator.model.waitlist import Waiter
from allocator.model.zone import Zone, size_of
from allocator.placing.placer import Placer, largest_first
from allocator.rules.enough_resources import enough_resources
from allocator.table.trial import Trial
from schemas.ledger import Hold, VmChange
from schemas.validation import MAX_VMS

# All holds of a request are one event, which must fit in a record.
_MAX_NAME_BYTES = 100_000
_MOST_ROUNDS = 4


def holds_due(waiter: Waiter, now: float) -> int:
    """A VM that never ends may block a held machine, so each quarter of the wait adds another."""
    vms = waiter.request.vms
    if waiter.stranded or len(vms) > MAX_VMS // _MOST_ROUNDS or any(vm.groups for vm in vms):
        return len(vms)
    waited = (now - waiter.since) / (waiter.request.wait_seconds or 1)
    return len(vms) * min(1 + int(_MOST_ROUNDS * waited), _MOST_ROUNDS)


def unheld_capacity(zone: Zone) -> Ints:
    """What each machine could still offer once all its VMs had gone."""
    fleet, unheld = zone.fleet, zone.fleet.machines.capacity.copy()
    for waiter in set().union(*zone.waitlist.holders.values()):
        for hold in () if waiter.lifted else waiter.holds:
            unheld[:, fleet.slot_of[hold.machine_id]] -= fleet.demand(hold.size)
    return unheld


def holds_on(zone: Zone, claims: Sequence[VmChange], slots: Sequence[int]) -> tuple[Hold, ...]:
    if sum(len(a.name.encode()) + 10 for c in claims for a in size_of(c).custom) > _MAX_NAME_BYTES:
        return ()
    machines = (zone.fleet.records[slot] for slot in slots)
    return tuple(Hold(m.machine_id, size_of(c)) for m, c in zip(machines, claims, strict=True))


def choose_holds(placer: Placer, claims: Sequence[VmChange]) -> tuple[Hold, ...]:
    """For each VM, the machine that is nearest to fitting it. None unless all have one."""
    fleet, chosen = placer.zone.fleet, []
    claims = [claims[index] for index in largest_first(claims)]
    unheld = unheld_capacity(placer.zone)
    with Trial(placer.zone.table) as trial:
        for claim in claims:
            demand = fleet.demand(size_of(claim))
            able = placer.engine.suitable(claim) & enough_resources(unheld, EVERY, demand)
            for limit in placer.limiter.hard(claim):
                able &= limit.mask(fleet, EVERY)
            slots = np.flatnonzero(able)
            if not len(slots):
                return ()
            shares = [fleet.machines.free[r, slots] / demand[r] for r in np.flatnonzero(demand)]
            nearness = np.minimum(np.min(shares, axis=0), 1)
            nearest = slots[nearness == nearness.max()]
            slot = int(nearest[fleet.machines.facts[RANK, nearest].argmin()])
            trial.add(claim, slot)
            unheld[:, slot] -= demand
            chosen.append(slot)
    return holds_on(placer.zone, claims, chosen)
