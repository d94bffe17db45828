"""How many VMs of a type a zone takes before it would lose its failover headroom."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from allocator.engine.base import Engine
from allocator.headroom.guard import wanted
from allocator.model.columns import Ints
from allocator.model.zone import size_of
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from allocator.requests.creating import Creating
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.units import amounts_of

# So many VMs are tried for one type, and for all types together.
_MOST_OF_A_TYPE, _MOST_IN_ALL = 500, 3_000


class Count(NamedTuple):
    fits: int
    is_estimate: bool = False


class HeadroomCounter:
    def __init__(self, engine: Engine) -> None:
        self._zone, self._tries_left = engine.zone, _MOST_IN_ALL
        self._creating = Creating(Recorder(engine.zone, lambda _: None), Placer(engine))

    def count(self, claim: VmChange, slots: Ints, most: int) -> Count:
        """`most` would fit on those machines if no headroom were kept."""
        if most <= min(_MOST_OF_A_TYPE, self._tries_left):
            self._tries_left -= most
            return Count(self._tried(claim, most))
        if not self._tried(claim, 1):
            return Count(0)
        return Count(max(most - self._held_by_the_largest(claim, slots), 1), is_estimate=True)

    def _tried(self, claim: VmChange, most: int) -> int:
        """Each goes where the zone would put it, and nothing is evicted."""
        creating, placed = self._creating, 0

        def attempt() -> Plan | None:
            slots = creating.placer.place(claims)
            return creating.settled(claims, slots) if slots else None

        creating.headroom.look()
        with Trial(self._zone.table) as trial, suppress(Refusal):
            while placed < most:
                claims = [replace(claim)]
                if (plan := creating.headroom.search(claims, attempt)) is None:
                    break
                trial.add_seated(claims[0], plan.slots[0])
                placed += 1
        return placed

    def _held_by_the_largest(self, claim: VmChange, slots: Ints) -> int:
        """How many would fill the machines or racks that may fail."""
        fleet, held = self._zone.fleet, []
        _, capacity, facts = fleet.machines
        asked = amounts_of(size_of(claim))
        shares = [capacity[fleet.resources.index(name), slots] / amount for name, amount in asked]
        on_each = np.ceil(np.min(shares, axis=0))
        for scope, failures in wanted(self._zone.settings).items():
            held.append(np.sort(np.bincount(facts[scope, slots], on_each))[-failures:].sum())
        return int(max(held))
