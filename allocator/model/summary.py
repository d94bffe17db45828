"""A zone in a few figures."""

from collections import Counter

import numpy as np

from allocator.model.columns import ENABLED, Ints
from allocator.model.zone import Zone
from schemas.model import Resources
from schemas.outputs import ZoneSummary
from schemas.settings import listed
from schemas.units import amounts_of, resources_of

_LARGEST_SUM = 1 << 62


def summary_of(zone: Zone) -> ZoneSummary:
    fleet = zone.fleet

    def total(table: Ints) -> Resources:
        sums = np.maximum(table, 0) @ fleet.machines.facts[ENABLED].astype(float)
        amounts = (min(int(amount), _LARGEST_SUM) for amount in sums)
        return resources_of(dict(zip(fleet.resources, amounts, strict=True)))

    return ZoneSummary(
        zone=zone.name,
        region=next((machine.region for machine in fleet.records.values()), ""),
        machines=len(fleet.records),
        machines_in_use=len(zone.residents),
        vms=len(zone.vms),
        waiting=len(zone.waitlist.in_order),
        capacity=total(fleet.machines.capacity),
        free=total(fleet.machines.free),
        packing_density=zone.packing_density,
        policy_version=zone.policy_version,
        sequence=zone.sequence,
        time=zone.now,
        held_failovers=len(zone.statuses.held),
        moves=len(zone.remnants.sources),
        unconfirmed_stops=len(zone.remnants.stopping),
        avoided_machines=len(fleet.avoided),
        settings=listed(zone.settings),
        reservations=sum(booked.is_open for booked in zone.bookings.values()),
        reservations_at_risk=len(zone.bookings.at_risk),
        reserved=_reserved_in(zone) if zone.bookings.on_slot else None,
    )


def _reserved_in(zone: Zone) -> Resources:
    sizes, totals = Counter[Resources | None](), Counter[str]()
    for booked in zone.bookings.values():
        sizes[booked.booking.reservation.size] += len(booked.earmarks)
    for size, count in sizes.items():
        totals.update({name: count * each for name, each in amounts_of(size or Resources())})
    return resources_of({name: min(total, _LARGEST_SUM) for name, total in totals.items()})
