"""Copies of VMs on machines that are no longer their own, and the room that they hold."""

from bisect import insort
from collections import Counter

from allocator.model.columns import NOWHERE
from allocator.model.groups import add_count
from allocator.table.layout import KEEPS_APART, LEAVING, ROOM
from allocator.table.table import Table
from schemas.keys import key_of
from schemas.ledger import Remnant

# A source that counted in `together` or `spread` would open domains to new members, not close them.
_EFFECTS = {"source": ROOM | KEEPS_APART, "stopping": ROOM, "away": 0}

Identity = tuple[str, int]
"""A machine and a generation."""


def _identity_by_age(remnant: Remnant) -> tuple[int, str]:
    return remnant.generation, remnant.copy.machine_id


class Remnants:
    def __init__(self, table: Table) -> None:
        self._table, self._fleet = table, table.fleet
        self._rows: dict[Identity, int] = {}
        self.by_machine: dict[str, dict[int, Remnant]] = {}
        """Each machine's, by generation."""
        self.by_vm: dict[str, list[Remnant]] = {}
        self.sources: dict[str, Remnant] = {}
        """Of each move in flight, by tenant/VM."""
        self.stopping: dict[Identity, Remnant] = {}
        self.moves_at: Counter[str] = Counter()
        """Moves in flight from or to each machine."""
        self.moves_of: Counter[tuple[str, str]] = Counter()
        """Moves in flight in each group."""

    def on(self, machine_id: str) -> list[Remnant]:
        """Oldest first."""
        return [remnant for _, remnant in sorted(self.by_machine.get(machine_id, {}).items())]

    def holding_room_on(self, machine_id: str) -> list[Remnant]:
        return [remnant for remnant in self.on(machine_id) if remnant.kind != "away"]

    def may_still_run(self, key: str) -> Remnant | None:
        """A copy of this VM whose machine is not known to be off."""
        fleet = self._fleet
        for remnant in self.by_vm.get(key, ()):
            if fleet.state_of(remnant.copy.machine_id) != "fenced":
                return remnant
        return None

    def put(self, remnant: Remnant) -> None:
        copy, generation = remnant.copy, remnant.generation
        if generation in self.by_machine.get(copy.machine_id, ()):
            self.clear(copy.machine_id, generation)
        effects = _EFFECTS[remnant.kind]
        slot = self._fleet.slot_of[copy.machine_id] if effects else NOWHERE
        self._rows[copy.machine_id, generation] = self._table.add(copy, slot, LEAVING, effects)
        key = key_of(copy.tenant, copy.vm.vm_id)
        self.by_machine.setdefault(copy.machine_id, {})[generation] = remnant
        insort(self.by_vm.setdefault(key, []), remnant, key=_identity_by_age)
        if remnant.kind == "source":
            self.sources[key] = remnant
        elif remnant.kind == "stopping":
            self.stopping[copy.machine_id, generation] = remnant
        self._count(remnant, 1)

    def clear(self, machine_id: str, generation: int) -> None:
        remnant = self.by_machine[machine_id].pop(generation)
        key = key_of(remnant.copy.tenant, remnant.copy.vm.vm_id)
        self.by_vm[key].remove(remnant)
        if not self.by_vm[key]:
            del self.by_vm[key]
        if not self.by_machine[machine_id]:
            del self.by_machine[machine_id]
        if remnant.kind == "source":
            del self.sources[key]
        self.stopping.pop((machine_id, generation), None)
        self._table.drop(self._rows.pop((machine_id, generation)))
        self._count(remnant, -1)

    def rows_of_sources(self) -> list[int]:
        return [self._rows[r.copy.machine_id, r.generation] for r in self.sources.values()]

    def rows_being_freed(self, noticed_since: float) -> list[int]:
        """Of the copies whose notice ended after that time, or has yet to."""
        return [self._rows[at] for at, r in self.stopping.items() if r.stop_at > noticed_since]

    def _count(self, remnant: Remnant, sign: int) -> None:
        if remnant.kind == "source":
            add_count(self.moves_at, remnant.copy.machine_id, sign)
            add_count(self.moves_at, remnant.destination, sign)
            for group in remnant.copy.vm.groups:
                add_count(self.moves_of, (remnant.copy.tenant, group.name), sign)
