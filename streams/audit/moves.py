"""The limits on moves in flight."""

from collections.abc import Iterator

from schemas.ledger import Remnant, VmChange
from streams.audit.commits import Entry
from streams.audit.zone import Zone


def must_move_together(vm: VmChange) -> bool:
    return any(group.rule == "together" and group.hard for group in vm.vm.groups)


def _may_move_together(vm: VmChange) -> bool:
    return any(group.rule == "together" for group in vm.vm.groups)


def limit_passed(zone: Zone, entry: Entry, move: VmChange) -> str:
    """The setting that leaves no place for one more move, if there is one."""
    tied = _may_move_together(move)

    def is_companion(source: Remnant) -> bool:
        return tied and source.generation > entry.sequence and _may_move_together(source.copy)

    for name, place, sources in _limits_on(zone, move):
        limit = getattr(zone.settings, name)
        if len(sources) >= limit:
            others = [source for source in sources if not is_companion(source)]
            count = len(others)
            if name == "moves_per_group":
                alone = sum(not _may_move_together(source.copy) for source in others)
                count = alone + (alone < count)
            if count >= limit:
                return f"{name}, which is {limit}: {place} has {count} in flight"
    return ""


def _limits_on(zone: Zone, move: VmChange) -> Iterator[tuple[str, str, list[Remnant]]]:
    """Each with the moves in flight that it covers."""
    remnants = zone.remnants
    moves = remnants.moves
    if len(moves) >= zone.settings.moves_per_zone:
        yield "moves_per_zone", "the zone", list(moves.values())
    for machine_id in (move.previous_machine_id, move.machine_id):
        if host := zone.hosts.get(machine_id):
            leaving = [remnant for remnant in remnants.on(machine_id) if remnant.kind == "source"]
            coming = [moves[key] for key in host.vms if key in moves]
            yield "moves_per_machine", f"machine {machine_id!r}", leaving + coming
    for group in move.vm.groups:
        members = remnants.moving_members.get((move.tenant, group.name), ())
        yield "moves_per_group", f"group {group.name!r}", [moves[key] for key in members]
