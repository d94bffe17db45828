"""An agent's choices: its uncommitted proposals are rows of the table in its copy of the zone."""

import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from allocator.engine.cached import CachedEngine
from allocator.guard import refusal_for
from allocator.model.columns import Ints
from allocator.model.topology import paths_of
from allocator.model.zone import Zone, size_of
from allocator.placing.claims import claims_of, over_quota
from allocator.placing.placer import Placer
from allocator.requests.plain import PlainRequests
from allocator.requests.plain_kernel import ROW
from allocator.rules.base import MissingRule
from allocator.table.layout import CREATE, PLACED, PROPOSED
from schemas.inputs import InventoryChange, Request
from schemas.ledger import Event, Verdict
from schemas.validation import InvalidInput, check

_LAST_TICKET = 1 << 30


class _Assumed(NamedTuple):
    """What some proposals expect to come or go."""

    offsets: list[int]
    rows: Ints
    """For each offset, a row and its ticket."""


def _draws(request: Request) -> bool:
    """Only the reconciler moves earmarks."""
    return any(vm.reservation for vm in request.vms)


class Proposer:
    def __init__(self, zone: Zone) -> None:
        self.zone, self.engine = zone, CachedEngine(zone)
        self._placer, self._plain = Placer(self.engine), PlainRequests(self.engine, proposes=True)
        self._by_partition: dict[int, deque[_Assumed]] = {}
        self._ticket = 1

    @property
    def most_ahead(self) -> int:
        """Seats are chosen by the mix of sizes so far, which a new zone has yet to learn."""
        zone = self.zone
        history = max(zone.sequence - zone.machines_added, 0)
        return 4 + history // 16 if zone.fleet.has_parts else sys.maxsize

    def own(self, partitions: Collection[int]) -> None:
        for lost in self._by_partition.keys() - partitions:
            self._withdraw(self._by_partition.pop(lost))
        for partition in partitions:
            self._by_partition.setdefault(partition, deque())

    def propose(
        self,
        requests: Sequence[Request],
        partition: int,
        offsets: list[int],
        goes_on: Callable[[int], bool] = lambda _: True,
    ) -> list[tuple[str, ...]]:
        """For each create, a machine for each VM. Anything harder is left to the reconciler.

        The requests need not be valid. `goes_on` is told how many are done after each piece of
        work. If it says no, the choices end there.
        """
        plain, records, index = self._plain, self.zone.fleet.records, 0
        choices: list[tuple[str, ...]] = [()] * len(requests)
        assumed = self._by_partition[partition]
        try:
            plain.load(requests, choices, ())
        except MissingRule:
            return choices
        while index < len(requests):
            end, is_stuck = plain.run(index, self._ticket)
            if end > index:
                rows = np.column_stack((plain.results[index:end, ROW], self._tickets(end - index)))
                assumed.append(_Assumed(offsets[index:end], rows))
                done = plain.rows[index:end]
                choices[index:end] = [
                    (records[slot].machine_id,) if cause == CREATE else ()
                    for cause, slot in zip(
                        done["cause"].tolist(), done["slot"].tolist(), strict=True
                    )
                ]
            if is_stuck and requests[end].op == "create" and not _draws(requests[end]):
                choices[end] = self._choose(requests[end], offsets[end], assumed)
            index = end + is_stuck
            if not goes_on(index):
                return choices[:index]
        return choices

    def apply(self, events: Sequence[Event]) -> None:
        """Follows the ledger. A change that was proposed is already counted."""
        of_operators = [event for event in events if type(event) is Verdict and not event.tenant]
        if any(map(self._upsets_proposals, of_operators)):
            self.withdraw_all()
        self.zone.apply_all(events)

    def passed(self, partition: int, offset: int) -> None:
        """The ledger has dealt with this partition up to here."""
        assumed, passed = self._by_partition.get(partition), []
        while assumed and assumed[0].offsets[0] <= offset:
            offsets, rows = assumed.popleft()
            if (count := bisect_right(offsets, offset)) < len(offsets):
                assumed.appendleft(_Assumed(offsets[count:], rows[count:]))
            passed.append(_Assumed(offsets, rows[:count]))
        self._withdraw(passed)

    def withdraw_all(self) -> None:
        for assumed in self._by_partition.values():
            self._withdraw(assumed)
            assumed.clear()

    def _choose(self, request: Request, offset: int, assumed: deque[_Assumed]) -> tuple[str, ...]:
        zone = self.zone
        try:
            check(request)
            claims = claims_of(zone, request)
            slots = None if over_quota(zone, claims) else self._placer.place(claims)
        except InvalidInput:
            return ()
        except Exception as error:
            refusal_for(error)  # logs it if it is a fault; the reconciler will answer
            return ()
        if not slots:
            return ()
        rows = []
        for claim, slot, ticket in zip(
            claims, slots, self._tickets(len(slots)).tolist(), strict=True
        ):
            claim.generation = ticket
            claim.seat = zone.table.seats.choose(slot, size_of(claim), claim.vm.needs, force=True)
            rows.append((zone.table.add(claim, slot, PROPOSED, PLACED), ticket))
        assumed.append(_Assumed([offset] * len(rows), np.array(rows)))
        return tuple(zone.fleet.records[slot].machine_id for slot in slots)

    def _tickets(self, count: int) -> Ints:
        """As the kernel counts them. They tell an assumption from a later use of its row."""
        first, self._ticket = self._ticket, (self._ticket + 2 * count) % _LAST_TICKET
        return np.arange(first, first + 2 * count, 2)

    def _withdraw(self, assumed: Collection[_Assumed]) -> None:
        if assumed:
            self.zone.table.withdraw(np.concatenate([each.rows for each in assumed]))

    def _upsets_proposals(self, verdict: Verdict) -> bool:
        """Whether a machine is about to leave its slot, or may lose parts on which they sit."""
        if verdict.op == "put" and isinstance(verdict.input, InventoryChange):
            fleet, machine = self.zone.fleet, verdict.input.machine
            slot = fleet.slot_of.get(machine.machine_id) if machine else None
            return bool(
                machine
                and slot is not None
                and (fleet.has_parts or paths_of(fleet.records[slot]) != paths_of(machine))
            )
        return verdict.op == "remove"
