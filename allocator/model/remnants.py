"""Copies of VMs on machines that are no longer their own, and the room that they hold."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from allocator.model.fleet import Fleet
from allocator.model.groups import Groups, add_count
from schemas.keys import key_of
from schemas.ledger import Remnant, VmChange
from schemas.units import amounts_of

# A source that counted in `together` or `spread` would open domains to new members, not close them.
_RULES_AT_BOTH_ENDS = ("apart", "domains")

Identity = tuple[str, int]
"""A machine and a generation."""


class Remnants:
    def __init__(self, fleet: Fleet, groups: Groups) -> None:
        self._fleet, self._groups = fleet, groups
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
        if remnant.kind == "stopping" and copy.vm.size:
            # While its machine was away, the zone may have lost a resource that the copy uses.
            self._fleet.learn_resources(name for name, _ in amounts_of(copy.vm.size))
        key = key_of(copy.tenant, copy.vm.vm_id)
        self.by_machine.setdefault(copy.machine_id, {})[generation] = remnant
        self.by_vm.setdefault(key, []).append(remnant)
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
        self._count(remnant, -1)

    @contextmanager
    def as_if_stopped(self, noticed_since: float) -> Iterator[None]:
        """Frees the room of the copies whose notice ended after that time, or has yet to."""
        copies = [r.copy for r in self.stopping.values() if r.stop_at > noticed_since]
        for copy in copies:
            self._charge(copy, -1)
        try:
            yield
        finally:
            for copy in copies:
                self._charge(copy, 1)

    def _count(self, remnant: Remnant, sign: int) -> None:
        copy = remnant.copy
        if remnant.kind != "away":
            self._charge(copy, sign)
        if remnant.kind == "source":
            add_count(self.moves_at, copy.machine_id, sign)
            add_count(self.moves_at, remnant.destination, sign)
            for group in copy.vm.groups:
                add_count(self.moves_of, (copy.tenant, group.name), sign)
                if group.rule in _RULES_AT_BOTH_ENDS:
                    slot = self._fleet.slot_of[copy.machine_id]
                    self._groups.count(copy.tenant, group, slot, sign)

    def _charge(self, copy: VmChange, sign: int) -> None:
        assert copy.vm.size is not None
        self._fleet.charge(self._fleet.slot_of[copy.machine_id], copy.vm.size, sign, 0)
