"""The VMs that a reservation has yet to give. Each has an earmark, unless it is at risk."""

import heapq
from collections.abc import Iterable
from itertools import count, islice
from typing import NamedTuple

from allocator.model.bookings import Booked
from allocator.model.columns import SCOPE_ROWS
from allocator.model.zone import Zone


class Unit(NamedTuple):
    booked: Booked
    number: int


def in_line(units: Iterable[Unit]) -> list[Unit]:
    return sorted(units, key=lambda unit: (unit.booked.place, unit.number))


def new_units(booked: Booked, wanted: int) -> list[Unit]:
    unused = (number for number in count() if number not in booked.earmarks)
    return [Unit(booked, number) for number in islice(unused, max(wanted, 0))]


def surplus_of(zone: Zone, booked: Booked) -> list[Unit]:
    """The earmarks beyond what it has yet to give. A `spread` group gives up its most crowded."""
    numbers, claim, surplus = sorted(booked.earmarks), booked.claim(), []
    spread = [group for group in claim.vm.groups if group.rule == "spread"]
    if not spread or len(numbers) <= booked.unclaimed:
        return [Unit(booked, number) for number in numbers[booked.unclaimed :]]
    domains = zone.fleet.machines.facts[SCOPE_ROWS[spread[0].scope]]
    counts = zone.groups.members[claim.tenant, spread[0].name].by_domain
    by_domain: dict[int, list[int]] = {}
    for number in numbers:
        by_domain.setdefault(domains.item(zone.table.slot_of(booked.rows[number])), []).append(
            number
        )
    crowded = [(-counts[domain], -own[-1], own) for domain, own in by_domain.items()]
    heapq.heapify(crowded)
    for _ in numbers[booked.unclaimed :]:
        minus_count, _, own = heapq.heappop(crowded)
        surplus.append(Unit(booked, own.pop()))
        if own:
            heapq.heappush(crowded, (minus_count + 1, -own[-1], own))
    return surplus
