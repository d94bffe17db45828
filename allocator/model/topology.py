"""The domains of a zone (machines, racks, clusters, datacenters), each with a number."""

from schemas.model import Machine

Path = tuple[str, ...]


def paths_of(machine: Machine) -> tuple[Path, ...]:
    """The machine's domains, each as its scope and then its names."""
    rack = (machine.rack,) if machine.rack else ("", machine.machine_id)
    return (
        ("machine", machine.machine_id),
        ("rack", machine.cluster, *rack),
        ("cluster", machine.cluster),
        ("datacenter", machine.datacenter),
        ("zone",),
    )


class Topology:
    def __init__(self) -> None:
        self._ids: dict[Path, int] = {}
        self._unused_ids: list[int] = []
        self._slots: list[set[int] | int] = []
        """The machines in each domain. A machine's own domain has just its slot, to save memory."""
        self.domains: dict[str, set[int]] = {}
        """The domains of each scope above the machine."""

    @property
    def domain_count(self) -> int:
        """Above every domain's number."""
        return len(self._slots)

    def enter(self, path: Path, slot: int) -> int:
        if path[0] == "machine":
            return self._new_domain(slot)
        if (domain := self._ids.get(path)) is None:
            domain = self._ids[path] = self._new_domain(set())
            self.domains.setdefault(path[0], set()).add(domain)
        self.slots_in(domain).add(slot)
        return domain

    def leave(self, path: Path, slot: int, domain: int) -> None:
        slots = self.slots_in(domain)
        slots.remove(slot)
        if not slots:
            self._unused_ids.append(domain)
            if self._ids.pop(path, None) is not None:
                self.domains[path[0]].remove(domain)

    def slots_in(self, domain: int) -> set[int]:
        slots = self._slots[domain]
        return {slots} if isinstance(slots, int) else slots

    def slots_at(self, path: Path) -> set[int]:
        """For any scope but the machine."""
        return self.slots_in(self._ids[path]) if path in self._ids else set()

    def _new_domain(self, slots: set[int] | int) -> int:
        domain = self._unused_ids.pop() if self._unused_ids else len(self._slots)
        self._slots[domain : domain + 1] = [slots]
        return domain
