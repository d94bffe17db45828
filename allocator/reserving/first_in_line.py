"""Keeps new VMs off the machines that are nearest to fitting a reservation at risk.

Otherwise small VMs would take each bit of room as it came free, and a large one would never fit.
"""

from collections.abc import Callable, Hashable, Sequence

import numpy as np

from allocator.hardware.fitting import could_hold
from allocator.model import columns as col
from allocator.model.bookings import Booked
from allocator.model.columns import Mask
from allocator.model.zone import is_spot, size_of
from allocator.placing.limits import Limit
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.recorder import Listener, Recorder
from allocator.refusal import Refusal
from schemas.ledger import VmChange

CODE = "kept_for_reservation"
# Each kind costs a pass over the zone. Those behind get their machines as they move up.
_MOST_KINDS, _MOST_MACHINES = 16, 64


class FirstInLine(Listener):
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._zone, self._fleet, self._limiter = recorder.zone, recorder.zone.fleet, placer.limiter
        self._kept = self._able = np.zeros(0, bool)
        self._basis: Hashable = None
        recorder.listeners.append(self)

    def on_freed(self, slot: int) -> None:
        if slot >= len(self._able) or self._able[slot]:
            self.forget()

    def on_changed(self, vm: VmChange) -> None:
        slot = self._fleet.slot_of.get(vm.machine_id, len(self._kept))
        if vm.vm.groups or (slot < len(self._kept) and self._kept[slot]):
            self.forget()

    def on_earmarked(self, booked: Booked, slot: int) -> None:
        self.forget()

    def forget(self) -> None:
        self._basis = None

    def kept(self) -> Mask:
        """By slot. It is empty while no reservation is at risk."""
        bookings = self._zone.bookings
        if not bookings.at_risk:
            self.forget()
            return self._kept[:0]
        if self._basis != (basis := (bookings.version, self._fleet.described, self._fleet.layout)):
            self._choose()
            self._basis = basis
        return self._kept

    def limits(self) -> list[Limit]:
        """As of the last call of `kept`."""
        if not self._zone.bookings.at_risk:
            return []
        domains = self._fleet.machines.facts[col.IN_MACHINE, self._kept].tolist()
        return [Limit(CODE, "", "machine", domains, inside=False)]

    def search(self, claims: Sequence[VmChange], attempt: Callable[[], Plan | None]) -> Plan | None:
        """It raises if there is a plan only on those machines. Call `kept` before any trial."""
        plan, limiter = attempt(), self._limiter
        if not (plan and self._zone.bookings.at_risk) or is_spot(self._zone, claims[0]):
            return plan
        if not self._kept[plan.slots].any():
            return plan
        with limiter.keeping_off(*self.limits()):
            if plan := attempt():
                return plan
        raise Refusal(CODE, f"{CODE}: the room that fits it is kept for a reservation at risk")

    def _choose(self) -> None:
        (free, _, facts), limiter = self._fleet.machines, self._limiter
        self._kept, self._able = np.zeros((2, facts.shape[1]), bool)
        kinds: dict[Hashable, list[Booked]] = {}
        for booked in sorted(self._zone.bookings.at_risk, key=lambda booked: booked.place):
            terms = booked.booking.reservation
            kinds.setdefault((booked.key[0], terms.size, terms.needs, terms.groups), []).append(
                booked
            )
        for alike in list(kinds.values())[:_MOST_KINDS]:
            size = size_of(claim := alike[0].claim())
            able = could_hold(
                self._fleet, limiter.allowed(claim, limiter.hard(claim)), size, claim.vm.needs
            )
            self._able |= able
            slots, demand = np.flatnonzero(able & ~self._kept), self._fleet.demand(size)
            nearness = np.min([free[r, slots] / demand[r] for r in np.flatnonzero(demand)], axis=0)
            count = min(sum(booked.booking.missing for booked in alike), _MOST_MACHINES)
            self._kept[slots[np.lexsort((facts[col.RANK, slots], -nearness))[:count]]] = True
