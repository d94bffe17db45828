"""Chooses where to hold room for a waiting request, so that smaller ones cannot starve it."""

from collections.abc import Sequence

import numpy as np

from allocator.columns import RANK, Ints
from allocator.placer import Placer, largest_first
from allocator.rules.enough_resources import enough_resources
from allocator.trial import Trial
from allocator.zone import Zone, size_of
from schemas.ledger import Hold, VmChange


def unheld_capacity(zone: Zone) -> Ints:
    """What each machine could still offer once all its VMs had gone."""
    fleet, unheld = zone.fleet, zone.fleet.machines.capacity.copy()
    for waiter in set().union(*zone.waitlist.holders.values()):
        for hold in () if waiter.lifted else waiter.holds:
            unheld[:, fleet.slot_of[hold.machine_id]] -= fleet.demand(hold.size)
    return unheld


def choose_holds(placer: Placer, claims: Sequence[VmChange]) -> tuple[Hold, ...]:
    """For each VM, the machine that is nearest to fitting it. None unless all have one."""
    fleet, holds = placer.zone.fleet, []
    unheld = unheld_capacity(placer.zone)
    with Trial(placer.zone) as trial:
        for claim in (claims[index] for index in largest_first(claims)):
            demand = fleet.demand(size_of(claim))
            able = placer.engine.suitable(claim) & enough_resources(unheld, slice(None), demand)
            for limit in placer.fencing.hard(claim):
                able &= limit.mask(fleet, slice(None))
            slots = np.flatnonzero(able)
            if not len(slots):
                return ()
            shares = [fleet.machines.free[r, slots] / demand[r] for r in np.flatnonzero(demand)]
            nearness = np.minimum(np.min(shares, axis=0), 1)
            nearest = slots[nearness == nearness.max()]
            slot = int(nearest[fleet.machines.facts[RANK, nearest].argmin()])
            trial.add(claim, slot)
            unheld[:, slot] -= demand
            holds.append(Hold(fleet.records[slot].machine_id, size_of(claim)))
    return tuple(holds)
