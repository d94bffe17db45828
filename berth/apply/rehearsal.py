"""Tries a plan's machines on a copy of the zone, to learn what it refuses and what VMs suffer."""

from allocator.hardware import parts
from allocator.hardware.fitting import parts_on
from allocator.model.topology import paths_of
from allocator.model.zone import Zone
from allocator.operations.checks import check_inventory
from allocator.questions.draining import Rehearsal
from allocator.refusal import Refusal
from allocator.table.layout import RESERVED
from allocator.table.trial import Trial
from berth.apply.plan import Plan, Step
from schemas.hardware import NODE_RESOURCES
from schemas.inputs import InventoryChange
from schemas.ledger import Verdict
from schemas.units import describe


def rehearse(zone: Zone, plan: Plan) -> None:
    """Adds to the plan's refusals and cautions. `zone` is changed."""
    earmarked = []
    for step in plan.steps:
        if not isinstance(change := step.record(), InventoryChange):
            continue
        try:
            check_inventory(zone, change)
        except Refusal as refusal:
            plan.refusals.append(f"{step.subject}: {refusal.reason}")
            continue
        if zone.fleet.slot_of.get(step.name) in zone.bookings.on_slot:
            earmarked.append(change)
        if step.after:
            plan.cautions += _put(zone, step, change)
    if earmarked:
        plan.cautions += _put_at_risk(zone, earmarked)


def _put_at_risk(zone: Zone, changes: list[InventoryChange]) -> list[str]:
    """The machines that are added are there by now, so reserved room may be found on them."""
    (rehearsal := Rehearsal(zone)).play(changes)
    return [
        f"the reservation {each.tenant}/{each.reservation.reservation_id} would be at risk, "
        f"with no room for {each.missing:,} of its VMs"
        for each in rehearsal.put_at_risk()
    ]


def _put(zone: Zone, step: Step, change: InventoryChange) -> list[str]:
    slot = zone.fleet.slot_of.get(step.name)
    is_in_use = slot is not None and (slot in zone.residents or zone.remnants.on(step.name))
    was_short = _shortages(zone, step.name) if is_in_use else {}
    zone.apply(Verdict("", "", "put", "applied", change))
    if not is_in_use:
        return []
    cautions = []
    if paths_of(step.before) != paths_of(step.after):
        cautions.append(f"{step.subject} would change its place with VMs on it")
    worse = [
        f"{describe(resource, amount)}{where}"
        for (resource, where), amount in _shortages(zone, step.name).items()
        if amount > was_short.get((resource, where), 0)
    ]
    if worse:
        cautions.append(f"{step.subject} would be overfull, by {', '.join(worse)}")
    return cautions


def _shortages(zone: Zone, machine_id: str) -> dict[tuple[str, str], int]:
    """By resource and place. A node or a device counts only if the whole machine has enough."""
    fleet, slot = zone.fleet, zone.fleet.slot_of[machine_id]
    with Trial(zone.table) as trial:  # earmarks would leave, and overfill nothing
        trial.lift(zone.table.rows_on(slot, RESERVED).tolist())
        free = zip(fleet.resources, fleet.machines.free[:, slot].tolist(), strict=True)
        own_parts = parts_on(fleet, slot).tolist()
    short = {(name, ""): -amount for name, amount in free if amount < 0}
    for row in own_parts:
        name = fleet.resources[row[parts.RESOURCE]]
        if row[parts.FREE] < 0 and (name, "") not in short:
            where = f" on node {row[parts.NODE]}" if name in NODE_RESOURCES else " on a device"
            short[name, where] = max(short.get((name, where), 0), -row[parts.FREE])
    return short
