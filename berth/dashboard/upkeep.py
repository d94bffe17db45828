"""How far rolling maintenance and consolidation have come."""

from collections import Counter, defaultdict
from typing import Any

from berth.roll import steps
from schemas.hosts import Roll
from streams.audit.zone import Zone
from streams.observer.rows import WHOLE_ZONE
from streams.observer.windows import WINDOW_SECONDS, Windows

AT_REST = (steps.JOINING, steps.WAITING, steps.DONE)
"""The steps in which a roll leaves a machine in service."""


def rolls_in(zone: Zone) -> list[dict[str, Any]]:
    members: defaultdict[str, list[tuple[str, Roll]]] = defaultdict(list)
    for status in zone.statuses.values():
        if status.roll:
            members[status.roll.name].append((status.machine_id, status.roll))
    return [_roll(name, machines) for name, machines in sorted(members.items())]


def _roll(name: str, machines: list[tuple[str, Roll]]) -> dict[str, Any]:
    """As `berth maintenance show` does, it takes the terms from the first machine."""
    note = steps.note_in(min(machines, key=lambda machine: machine[0])[1].note)
    counts = Counter(roll.step for _, roll in machines)
    order = [*reversed(steps.STEPS), *counts]
    return {
        "name": name,
        "machines": len(machines),
        "steps": {step: counts[step] for step in order if counts[step]},
        "is_stopped": not note.run,
        "runner": note.runner,
        "at_once": note.terms.at_once,
        "by_rack": note.terms.by_rack,
    }


def consolidation_in(windows: Windows, now: float) -> dict[str, int]:
    zone, minutes = windows.zone, windows.series(WHOLE_ZONE, WINDOW_SECONDS, now - 3600)
    return {
        "moves_per_hour": zone.settings.consolidate_moves_per_hour,
        "moves": sum(minute.consolidation_moves for minute in minutes),
        "empty": sum(status.empty for status in zone.statuses.values()),
    }
