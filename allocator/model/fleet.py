"""A zone's machines as NumPy columns, with their clusters' totals and the journal."""

from collections.abc import Iterable

import numpy as np

from allocator.hardware.parts import PER_NODE, RESOURCE, Hardware, no_hardware, node_count, parts_of
from allocator.model import columns as col
from allocator.model import journal
from allocator.model.columns import NOWHERE, PAGE, Clusters, Ints, Machines, summand
from allocator.model.tags import RESERVED_FOR, Tags
from allocator.model.topology import Topology, paths_of
from schemas.model import Machine, MachineState, Resources
from schemas.units import MAX_AMOUNT, amounts_of

RANK_BITS = 24
_REMEMBERED_SIZES = 16384


def usable_amounts(machine: Machine) -> dict[str, int]:
    """What VMs may use: the capacity, less the host's reserve, times the overcommit."""
    reserve = dict(amounts_of(machine.reserve)) if machine.reserve else {}
    percent = {
        "cpu": machine.cpu_overcommit_percent,
        "memory": machine.memory_overcommit_percent,
        "disk": machine.disk_overcommit_percent,
    }
    return {
        name: min((amount - reserve.get(name, 0)) * percent.get(name, 100) // 100, MAX_AMOUNT)
        for name, amount in amounts_of(machine.capacity)
    }


def _widened(table: Ints, width: int) -> Ints:
    return np.pad(table, ((0, 0), (0, width - table.shape[1])))


class Fleet:
    def __init__(self) -> None:
        self.resources = ["cpu", "memory"]
        self.machines = Machines(
            *(np.zeros((n, PAGE), np.int64) for n in (2, 2, col.MACHINE_FACTS))
        )
        self._clusters = Clusters(
            *(np.zeros((n, 1), np.int64) for n in (2, 2, 2, col.CLUSTER_FACTS))
        )
        self.hardware = no_hardware()
        self.has_parts = False
        """Whether any machine has had NUMA nodes or devices."""
        self._parts_used = 0
        self._spare_parts: dict[int, list[int]] = {}
        self.topology = Topology()
        self.slot_of: dict[str, int] = {}
        self.records: dict[int, Machine] = {}
        self.states: dict[int, MachineState] = {}
        self.tags = Tags()
        self.reservations = self.tags.sets[RESERVED_FOR]
        """The machines that are reserved for each tenant that has any."""
        self.avoided: set[str] = set()
        """Machines on which starts keep failing."""
        self.in_maintenance: set[str] = set()
        """Machines with a maintenance window that is near or open."""
        self.slot_count = 0
        self.cluster_names: list[str] = []
        self._revision = np.zeros(1, np.int64)
        self.described = 0
        """The revision at the last change to anything but usage."""
        self.layout = 0
        """Grows when the tables are replaced or the ranks change, which ends every cache."""
        self._seed = 0
        self._cluster_of: dict[str, int] = {}
        self._spare_slots: list[list[int]] = []
        self._unsummed: set[int] = set()
        self._demands: dict[Resources, Ints] = {}

    @property
    def revision(self) -> int:
        """Grows with every change."""
        return self._revision.item()

    @property
    def clusters(self) -> Clusters:
        while self._unsummed:
            self._sum_up(self._unsummed.pop())
        return self._clusters

    def state_of(self, machine_id: str) -> MachineState:
        return self.states[self.slot_of[machine_id]]

    def in_order(self, slots: Iterable[int]) -> list[int]:
        """Each once, by arrival. Slots themselves differ between processes."""
        return sorted(set(slots), key=lambda slot: self.machines.facts.item(col.SERIAL, slot))

    def flag(self, flagged: set[str], machine_id: str, is_on: bool) -> None:
        """Changes `avoided` or `in_maintenance`."""
        if is_on != (machine_id in flagged):
            flagged ^= {machine_id}
            if machine_id in self.slot_of:
                self.redescribe(self.slot_of[machine_id])

    def demand(self, size: Resources) -> Ints:
        """The size by row. One that asks for a resource which no machine has fits nowhere."""
        demand = self._demands.get(size)
        if demand is None:
            if len(self._demands) >= _REMEMBERED_SIZES:
                self._demands.clear()
            demand = self._demands[size] = np.zeros(len(self.resources), np.int64)
            for name, amount in amounts_of(size):
                if name not in self.resources:
                    demand[col.CPU] = MAX_AMOUNT + 1
                    break
                demand[self.resources.index(name)] = amount
        return demand

    def touch(self, slot: int) -> None:
        """Tells the caches that a fact which compiled rules read has changed."""
        journal.touch(
            *self.machines, self.hardware.parts, self._clusters.facts, self._revision, slot
        )

    def written_by_rows(self) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints, Hardware]:
        """The arrays that the allocation table keeps up. They last as long as `layout`."""
        return (
            *self.machines,
            self._clusters.free,
            self._clusters.facts,
            self._revision,
            self.hardware,
        )

    def learn_resources(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.resources:
                self._add_resource(name)

    def put(self, machine: Machine, state: MachineState, serial: int) -> int:
        """Adds a machine, or changes one. One that changes its place must be removed first.

        Its parts begin empty, so no row may be charged to them meanwhile.
        """
        amounts = usable_amounts(machine)
        self.learn_resources(amounts)
        slot = self.slot_of.get(machine.machine_id)
        if slot is None:
            slot = self.slot_of[machine.machine_id] = self._take_slot(machine.cluster)
            for path in paths_of(machine):
                self.machines.facts[col.SCOPE_ROWS[path[0]], slot] = self.topology.enter(path, slot)
        else:
            self.tags.remove(self.records[slot], slot)
        self.tags.add(machine, slot)
        self.records[slot], self.states[slot] = machine, state
        free, capacity, facts = self.machines
        for row, name in enumerate(self.resources):
            free[row, slot] += amounts.get(name, 0) - capacity[row, slot]
            capacity[row, slot] = amounts.get(name, 0)
        facts[col.SERIAL, slot], facts[col.RANK, slot] = serial, self._rank(serial)
        facts[col.GENERATION, slot] = machine.hardware_generation
        facts[col.PRESENT, slot], facts[col.ENABLED, slot] = True, state == "enabled"
        facts[col.CPU_PERCENT, slot] = max(machine.cpu_overcommit_percent, 100)
        if machine.numa_nodes or machine.devices or machine.capacity.gpu_millis or self.has_parts:
            self._put_parts(slot, parts_of(machine, amounts, self.resources), node_count(machine))
        self.redescribe(slot)
        return slot

    def remove(self, machine_id: str) -> None:
        """The slot stays in its cluster's journal, so that caches learn that it is empty."""
        slot = self.slot_of.pop(machine_id)
        self.tags.remove(self.records[slot], slot)
        for path in paths_of(self.records.pop(slot)):
            self.topology.leave(path, slot, self.machines.facts.item(col.SCOPE_ROWS[path[0]], slot))
        del self.states[slot]
        self._put_parts(slot, [], 0)
        free, capacity, facts = self.machines
        free[:, slot] = capacity[:, slot] = 0
        facts[[col.PRESENT, col.ENABLED, col.VM_COUNT, col.ANCHORS], slot] = 0
        self._spare_slots[facts[col.CLUSTER, slot]].append(slot)
        self.redescribe(slot)

    def shuffle(self, seed: int) -> None:
        """Seed 0 breaks ties by order of arrival; any other by a hash of it."""
        if seed != self._seed:
            self._seed = seed
            self.machines.facts[col.RANK] = self._rank(self.machines.facts[col.SERIAL])
            self._unsummed.update(range(len(self.cluster_names)))
            self.layout += 1

    def _rank(self, serial: col.Each) -> col.Each:
        limit = (1 << RANK_BITS) - 1
        # Each step is one-to-one, so no two machines share a rank.
        for multiplier in (0x9E3779B, 0x85EBCA7) if self._seed else ():
            serial = (serial + (self._seed & limit)) * multiplier & limit
            serial ^= serial >> 12
        return serial & limit

    def _put_parts(self, slot: int, parts: list[list[int]], nodes: int) -> None:
        facts, run = self.machines.facts, [col.FIRST_PART, col.NODES, col.DEVICES]
        first, had_nodes, had_devices = facts[run, slot].tolist()
        if had := PER_NODE * had_nodes + had_devices:
            self._spare_parts.setdefault(had, []).append(first)
        if spare := self._spare_parts.get(len(parts)):
            first = spare.pop()
        else:
            first, self._parts_used = self._parts_used, self._parts_used + len(parts)
        if self._parts_used > len(table := self.hardware.parts):
            longer = np.pad(table, ((0, 2 * self._parts_used - len(table)), (0, 0)))
            self.hardware, self.layout = self.hardware._replace(parts=longer), self.layout + 1
        if parts:
            self.hardware.parts[first : first + len(parts)], self.has_parts = parts, True
        facts[run, slot] = first, nodes, len(parts) - PER_NODE * nodes

    def redescribe(self, slot: int) -> None:
        self.touch(slot)
        self.machines.facts[col.DESCRIBED, slot] = self.described = self.revision
        self._unsummed.add(int(self.machines.facts[col.CLUSTER, slot]))

    def _sum_up(self, cluster: int) -> None:
        slots = list(self.topology.slots_at(("cluster", self.cluster_names[cluster])))
        free, capacity, facts = (table[:, slots] for table in self.machines)
        totals = self._clusters
        totals.free[:, cluster] = summand(free).sum(axis=1)
        totals.capacity[:, cluster] = summand(capacity).sum(axis=1)
        totals.largest[:, cluster] = capacity.max(axis=1, initial=0)
        totals.facts[col.RANK, cluster] = facts[col.RANK].min(initial=(1 << RANK_BITS) - 1)
        for row in (col.GENERATION, col.IN_CLUSTER, col.IN_DATACENTER, col.IN_ZONE):
            totals.facts[row, cluster] = facts[row].max(initial=0)

    def _add_resource(self, name: str) -> None:
        # In order of name, or sums of floats over resources would depend on the zone's history.
        self.resources[2:] = sorted([*self.resources[2:], name])
        row = self.resources.index(name)
        free, capacity = (np.insert(table, row, 0, axis=0) for table in self.machines[:2])
        self.machines = Machines(free, capacity, self.machines.facts)
        free, capacity, largest = (np.insert(table, row, 0, axis=0) for table in self._clusters[:3])
        self._clusters = Clusters(free, capacity, largest, self._clusters.facts)
        self._demands.clear()
        self.hardware.parts[:, RESOURCE] += self.hardware.parts[:, RESOURCE] >= row
        self.layout += 1

    def _take_slot(self, cluster_name: str) -> int:
        cluster = self._cluster_of.get(cluster_name)
        if cluster is None:
            cluster = self._add_cluster(cluster_name)
        if not self._spare_slots[cluster]:
            self._add_page(cluster)
        return self._spare_slots[cluster].pop()

    def _add_cluster(self, name: str) -> int:
        cluster = self._cluster_of[name] = len(self.cluster_names)
        self.cluster_names.append(name)
        self._spare_slots.append([])
        if cluster == self._clusters.facts.shape[1]:
            self._clusters = Clusters(*(_widened(table, 2 * cluster) for table in self._clusters))
        self._clusters.facts[[col.NEWEST, col.FIRST_PAGE], cluster] = NOWHERE
        self.layout += 1
        return cluster

    def _add_page(self, cluster: int) -> None:
        first, end = self.slot_count, self.slot_count + PAGE
        if end > self.machines.facts.shape[1]:
            # An odd number of pages: rows a power of two apart would share lines of the CPU cache.
            width = (first * 5 // 4 // PAGE + 1 | 1) * PAGE
            self.machines = Machines(*(_widened(table, width) for table in self.machines))
            self.layout += 1
        facts = self.machines.facts
        facts[col.CLUSTER, first:end] = cluster
        facts[col.OLDER, first:end] = facts[col.NEWER, first:end] = NOWHERE
        facts[col.NEXT_PAGE, first] = self._clusters.facts[col.FIRST_PAGE, cluster]
        self._clusters.facts[col.FIRST_PAGE, cluster] = first
        self._spare_slots[cluster] = list(reversed(range(first, end)))
        self.slot_count = end
