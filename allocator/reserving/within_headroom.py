"""Finds earmarks that leave the zone its failover headroom.

A proof for each would take seconds in all, so they are tried in lots, which grow while it holds.
"""

from functools import partial

import numpy as np

from allocator.headroom.guard import CODE, Headroom
from allocator.model.columns import IN_MACHINE
from allocator.placing.limits import Limit
from allocator.placing.plan import Plan
from allocator.placing.refusals import Refusals
from allocator.refusal import Refusal
from allocator.reserving.earmarking import Earmarking
from allocator.reserving.finding import find
from allocator.reserving.shifting import shift_for_unit
from allocator.reserving.units import Unit

# A lot that fails may have cost a proof of the whole zone.
_LEAST_FAILURES, _MACHINES_PROVED = 32, 200_000


def find_within_headroom(
    plan: Earmarking, units: list[Unit], headroom: Headroom
) -> tuple[int, Refusal | None]:
    """How many are left without room, and why."""
    claim, fleet, done, size = units[0].booked.claim(), plan.zone.fleet, 0, 1
    failures_left = max(_MACHINES_PROVED // max(len(fleet.records), 1), _LEAST_FAILURES)
    # A machine on which one unit costs the headroom would do so for the next too.
    shunned = np.zeros(fleet.topology.domain_count, bool)
    with plan.placer.limiter.keeping_off(Limit(CODE, "", "machine", shunned, False)):
        while lot := units[done : done + size]:
            mark = plan.mark()
            slots = [] if find(plan, lot) else [plan.place_of(unit).slot for unit in lot]
            if slots and headroom.allows([claim], slots):
                done, size = done + len(lot), 2 * size
                continue
            plan.roll_back(mark)
            if slots and not (failures_left := failures_left - 1):
                return len(units) - done, headroom.refusal()
            if size := len(lot) // 2:
                continue
            shunned[fleet.machines.facts[IN_MACHINE, slots]] = True
            try:
                if not headroom.search([claim], partial(_attempt, plan, lot[0], mark), True):
                    break
            except Refusal as refusal:
                return len(units) - done, refusal
            done, size = done + 1, 1
    if done == len(units):
        return 0, None
    cause = headroom.refusal() if shunned.any() else Refusals(plan.placer).of([claim])
    return len(units) - done, cause


def _attempt(plan: Earmarking, unit: Unit, mark: int) -> Plan | None:
    plan.roll_back(mark)
    is_placed = not find(plan, [unit]) or shift_for_unit(plan, unit)
    return Plan([plan.place_of(unit).slot]) if is_placed else None
