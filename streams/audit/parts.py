"""A machine's NUMA nodes and devices: what each offers, and what a VM's seat takes of each."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from schemas.hardware import NODE_RESOURCES, WHOLE, devices_of
from schemas.model import Device, Machine, Seat
from schemas.units import amounts_of, describe


class Part(NamedTuple):
    """One node's amount of a resource, or one device."""

    resource: str
    number: int

    def __str__(self) -> str:
        kind = "NUMA node" if self.resource in NODE_RESOURCES else self.resource
        return f"{kind} {self.number}"


def devices_in(seat: Seat) -> list[Part]:
    gpus = [Part("gpu", index) for index in seat.gpu_devices]
    return gpus + [Part(device.resource, device.index) for device in seat.other_devices]


class Parts:
    """`asked` is always what a VM takes of the whole machine, by resource."""

    __slots__ = ("devices", "free", "nodes", "usable")

    def __init__(self, machine: Machine, usable: Mapping[str, int]) -> None:
        self.nodes = len(machine.numa_nodes) if len(machine.numa_nodes) > 1 else 0
        self.devices: dict[Part, Device] = {
            Part(device.resource, device.index): device for device in devices_of(machine)
        }
        self.usable: dict[Part, int] = {}
        capacity = dict(amounts_of(machine.capacity))
        for name in NODE_RESOURCES if self.nodes else ():
            whole = usable.get(name, 0)
            sizes = (dict(amounts_of(node)).get(name, 0) for node in machine.numa_nodes[:-1])
            offers = [whole * size // capacity.get(name, 1) for size in sizes]
            for node, offer in enumerate([*offers, whole - sum(offers)]):
                self.usable[Part(name, node)] = offer
        for part in self.devices:
            self.usable[part] = min(capacity[part.resource] - part.number * WHOLE, WHOLE)
        self.free = dict(self.usable)

    def taken_by(self, asked: Mapping[str, int], seat: Seat | None) -> dict[Part, int]:
        """It leaves out parts that the machine lacks."""
        if seat is None:
            return {}
        taken = {part: min(asked.get(part.resource, 0), WHOLE) for part in devices_in(seat)}
        for node, share in zip(seat.numa_nodes, seat.numa_shares, strict=False):
            taken |= {Part(name, node): amount for name, amount in amounts_of(share)}
        for name in NODE_RESOURCES if seat.numa_nodes and not seat.numa_shares else ():
            each, more = divmod(asked.get(name, 0), len(seat.numa_nodes))
            taken |= {Part(name, n): each + (at < more) for at, n in enumerate(seat.numa_nodes)}
        return {part: amount for part, amount in taken.items() if amount and part in self.usable}

    def devices_needed(self, asked: Mapping[str, int]) -> dict[str, int]:
        names = dict.fromkeys(part.resource for part in self.devices)
        return {name: -(-asked[name] // WHOLE) for name in names if asked.get(name)}

    def have_seat(self, asked: Mapping[str, int], wanted: int, free: Mapping[Part, int]) -> bool:
        """For a VM that fits the machine's totals, and asks for `wanted` nodes."""
        needed = self.devices_needed(asked)
        open_devices = [
            device
            for part, device in self.devices.items()
            if part.resource in needed and not device.failed
            if free[part] >= min(asked[part.resource], WHOLE)
        ]
        return any(
            all(
                sum(d.resource == name and is_near(d, nodes) for d in open_devices) >= count
                for name, count in needed.items()
            )
            for nodes in self._node_sets(asked, wanted, free)
        )

    def _node_sets(
        self, asked: Mapping[str, int], wanted: int, free: Mapping[Part, int]
    ) -> Iterator[tuple[int, ...]]:
        if not (wanted and self.nodes):
            return iter([()] if wanted < 2 else [])
        each = {name: -(-asked[name] // wanted) for name in NODE_RESOURCES if asked.get(name)}
        roomy = (
            node
            for node in range(self.nodes)
            if all(free[Part(name, node)] >= amount for name, amount in each.items())
        )
        return combinations(roomy, wanted)

    def excess(self, part: Part | None = None) -> str:
        """In words, for that part or else the first that is overused."""
        for each in [part] if part else self.free:
            if self.free[each] < 0:
                offer, name = self.usable[each], each.resource
                used = describe(name, offer - self.free[each])
                return f"{used} on {each}; that offers {describe(name, offer)}"
        return ""


def is_near(device: Device, nodes: tuple[int, ...]) -> bool:
    """With no nodes, the VM is bound to none."""
    return not nodes or device.numa_node < 0 or device.numa_node in nodes
