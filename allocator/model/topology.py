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
        self.slots: list[set[int]] = []
        """The machines in each domain."""
        self.domains: dict[str, set[int]] = {}
        """The domains of each scope."""

    def enter(self, path: Path, slot: int) -> int:
        domain = self._ids.get(path)
        if domain is None:
            if not self._unused_ids:
                self._unused_ids.append(len(self.slots))
                self.slots.append(set())
            domain = self._ids[path] = self._unused_ids.pop()
            self.domains.setdefault(path[0], set()).add(domain)
        self.slots[domain].add(slot)
        return domain

    def leave(self, path: Path, slot: int) -> None:
        domain = self._ids[path]
        self.slots[domain].remove(slot)
        if not self.slots[domain]:
            del self._ids[path]
            self.domains[path[0]].remove(domain)
            self._unused_ids.append(domain)

    def slots_at(self, path: Path) -> set[int]:
        return self.slots[self._ids[path]] if path in self._ids else set()
