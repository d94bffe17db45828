"""What a change to a running VM leaves behind on the machines that had it."""

from collections.abc import Iterator

from allocator.model.zone import Zone
from schemas.keys import key_of
from schemas.ledger import Cleared, Remnant, VmChange
from schemas.model import OUT_OF_TOUCH


def left_behind(
    zone: Zone, before: VmChange, change: VmChange, has_vanished: bool
) -> list[Remnant | Cleared]:
    """`has_vanished` if the host has said that it holds no copy."""
    if change.cause == "moving":
        return [Remnant(before, change.generation, change.cause, "source", 0.0, change.machine_id)]
    events: list[Remnant | Cleared] = []
    if before.cause == "moving":
        source = zone.remnants.sources[key_of(before.tenant, before.vm.vm_id)]
        events.append(cleared(source))
        if change.cause not in ("moved", "returned", "corrected"):
            events += _ended(zone, source.copy, change)
    is_known_gone = has_vanished or change.cause in ("moved", "corrected")
    if change.machine_id != before.machine_id and not is_known_gone:
        events += _ended(zone, before, change)
    return events


def cleared(remnant: Remnant) -> Cleared:
    return Cleared(remnant.copy.machine_id, remnant.generation)


def ordered_to_stop(zone: Zone, remnant: Remnant) -> Iterator[Remnant | Cleared]:
    stop_at = max(remnant.stop_at, zone.now)
    yield Remnant(remnant.copy, remnant.generation, remnant.cause, "stopping", stop_at)
    if not zone.settings.confirm_release:
        yield cleared(remnant)


def _ended(zone: Zone, copy: VmChange, change: VmChange) -> Iterator[Remnant | Cleared]:
    settings = zone.settings
    gets_notice = change.cause == "preempted" and settings.confirm_release
    stop_at = zone.now + (settings.notice_seconds if gets_notice else 0)
    remnant = Remnant(copy, change.generation, change.cause, "away", stop_at)
    if zone.fleet.state_of(copy.machine_id) in OUT_OF_TOUCH:
        yield remnant
    # The placement event tells the machine that it names. Any other needs an order.
    elif settings.confirm_release or copy.machine_id != change.previous_machine_id:
        yield from ordered_to_stop(zone, remnant)
