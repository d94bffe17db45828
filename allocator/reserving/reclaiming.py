"""Gives spot VMs their notice, where earmarks that no longer lend cannot go elsewhere."""

from allocator.headroom.guard import Headroom
from allocator.model.zone import Zone
from allocator.placing.placer import Placer
from allocator.recorder import Recorder, changed
from allocator.reserving.earmarking import Earmarking
from allocator.reserving.lending import in_the_way, rows_that_lend
from allocator.reserving.shifting import find_all
from allocator.table.layout import HELD, ROOM
from allocator.table.trial import Trial
from allocator.waiting import stranding
from schemas.ledger import VmChange


def reclaim(recorder: Recorder, placer: Placer, headroom: Headroom, slots: set[int]) -> None:
    zone, settings = recorder.zone, recorder.zone.settings
    if not settings.confirm_release or zone.table.lowest_priority() >= settings.evictable_below:
        return
    for slot in zone.fleet.in_order(slots & zone.bookings.on_slot.keys()):
        if not _spot_in_the_way(zone, slot):
            continue
        headroom.look()
        with Earmarking(placer, is_gentle=True) as plan:
            may_go = find_all(plan, plan.refit(slot)) and headroom.allows([], [])
            earmarks = plan.events() if may_go else []
        recorder.note(*earmarks)
        if evicted := [changed(vm, "preempted") for vm in _spot_in_the_way(zone, slot)]:
            recorder.on_its_own("reclaim", evicted)
            for victim in evicted:
                stranding.wait(recorder, victim)


def _spot_in_the_way(zone: Zone, slot: int) -> list[VmChange]:
    if len(lent := rows_that_lend(zone, slot)) == len(zone.bookings.on_slot.get(slot, ())):
        return []
    with Trial(zone.table) as trial:
        trial.lift([*lent, *zone.table.rows_on(slot, HELD).tolist()], ROOM)
        return in_the_way(zone, slot)[0]
