"""The last status of each machine that has anything to report."""

from collections.abc import Iterator, Mapping

from allocator.model.fleet import Fleet
from schemas.hosts import MachineStatus


class Statuses(Mapping[str, MachineStatus]):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_machine: dict[str, MachineStatus] = {}
        self.held: set[str] = set()
        """Machines whose failover waits for an operator."""
        self.empty: set[str] = set()
        """Those that are published as empty."""

    def __getitem__(self, machine_id: str) -> MachineStatus:
        return self._by_machine[machine_id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_machine)

    def __len__(self) -> int:
        return len(self._by_machine)

    def of(self, machine_id: str) -> MachineStatus:
        return self._by_machine.get(machine_id) or MachineStatus(machine_id)

    def put(self, status: MachineStatus) -> None:
        machine_id = status.machine_id
        if status.is_plain:
            self._by_machine.pop(machine_id, None)
        else:
            self._by_machine[machine_id] = status
        (self.held.add if status.failover_held else self.held.discard)(machine_id)
        (self.empty.add if status.empty else self.empty.discard)(machine_id)
        self._fleet.flag(self._fleet.avoided, machine_id, status.avoided_until is not None)
        self._fleet.flag(self._fleet.in_maintenance, machine_id, status.awaits_maintenance)
