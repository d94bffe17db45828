"""Gives the same answers in a reconciler's child as in a client that has rebuilt the zone."""

from typing import assert_never

from allocator.model.zone import Zone
from allocator.placing.explain import explain
from allocator.questions.draining import rehearse_drain
from allocator.questions.machines import all_machines, machines_at, one_machine
from allocator.reconcile import Allocator
from schemas.keys import key_of
from schemas.validation import check
from schemas.zone_questions import (
    AboutRequest,
    AllMachines,
    DrainDryRun,
    DryRun,
    Fate,
    MachinesAt,
    OneMachine,
    ZoneQuestion,
)


def answer(zone: Zone, question: ZoneQuestion, allocator: Allocator | None = None) -> object:
    """It may change `zone`, and `allocator`, whose caches and proofs make it quicker.

    It raises LookupError if the question names what is not there.
    """
    match question:
        case DryRun(request, machine_id, vm_id):
            check(request)
            return explain(
                (allocator or Allocator(zone)).creating, request, machine_id, vm_id=vm_id
            )
        case AboutRequest(tenant, request_id, machine_id, vm_id):
            if (waiter := zone.waitlist.by_request.get(key_of(tenant, request_id))) is None:
                return Fate()
            creating = (allocator or Allocator(zone)).creating
            return Fate(waiting=explain(creating, waiter.request, machine_id, vm_id=vm_id))
        case DrainDryRun(machine_ids, out_of_reach):
            engine = allocator.engine if allocator else None
            return rehearse_drain(zone, machine_ids, out_of_reach, engine)
        case AllMachines():
            return all_machines(zone)
        case OneMachine(machine_id):
            return one_machine(zone, machine_id)
        case MachinesAt():
            return machines_at(zone.fleet, question)
    assert_never(question)
