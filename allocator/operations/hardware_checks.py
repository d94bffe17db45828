"""A machine may change only so that its VMs keep the nodes and devices that they have."""

from collections import Counter
from collections.abc import Iterator, Sequence

from allocator.hardware.parts import CAPACITY, node_count, parts_of
from allocator.model.fleet import usable_amounts
from allocator.model.zone import size_of
from allocator.refusal import Refusal
from schemas.hardware import NODE_RESOURCES, WHOLE, devices_of
from schemas.ledger import VmChange
from schemas.model import Machine, Seat
from schemas.units import amounts_of, describe, number_text

_Part = tuple[str, str]
"""A resource, and where: empty for the whole machine."""


def check_keeps_their_room(before: Machine, after: Machine, vms: Sequence[VmChange]) -> None:
    """A machine that was adopted overfull may change, but not for the worse."""
    if vms and node_count(before) not in (0, node_count(after)):
        raise Refusal("machine_in_use", "a machine that holds VMs keeps its number of NUMA nodes")
    offers, offered = _offers(after), _offers(before)
    used, was_used = _used(after, vms), _used(before, vms)
    for part, amount in sorted(used.items()):
        was_short = max(was_used[part] - offered[part], 0) if part in offered else 0
        if amount - offers[part] > was_short and (part in offered or not part[1]):
            name, where = part
            use = f"its VMs use {describe(name, amount)}{where and ' on '}{where}"
            left = number_text(name, offers[part])
            raise Refusal("machine_in_use", f"{use}; the change would leave {left}")


def _offers(machine: Machine) -> Counter[_Part]:
    usable = usable_amounts(machine)
    offers = Counter({(name, ""): amount for name, amount in usable.items()})
    names = [
        (name, f"NUMA node {n}") for n in range(node_count(machine)) for name in NODE_RESOURCES
    ]
    names += [(device.resource, f"device {device.index}") for device in devices_of(machine)]
    parts = parts_of(machine, usable, [*usable, *(name for name, _ in names)])
    offers.update({name: part[CAPACITY] for name, part in zip(names, parts, strict=True)})
    return offers


def _used(machine: Machine, vms: Sequence[VmChange]) -> Counter[_Part]:
    used: Counter[_Part] = Counter()
    for vm in vms:
        amounts = dict(amounts_of(size_of(vm)))
        if vm.vm.needs and vm.vm.needs.dedicated_cores and "cpu" in amounts:
            amounts["cpu"] = -(-amounts["cpu"] * max(machine.cpu_overcommit_percent, 100) // 100)
        used.update({(name, ""): amount for name, amount in amounts.items()})
        used.update(dict(_taken(amounts, vm.seat or Seat())))
    return used


def _taken(amounts: dict[str, int], seat: Seat) -> Iterator[tuple[_Part, int]]:
    for place, node in enumerate(seat.numa_nodes):
        for name in NODE_RESOURCES:
            each, more = divmod(amounts.get(name, 0), len(seat.numa_nodes))
            shares = dict(amounts_of(seat.numa_shares[place])) if seat.numa_shares else None
            yield (
                (name, f"NUMA node {node}"),
                each + (place < more) if shares is None else shares.get(name, 0),
            )
    devices = [("gpu", index) for index in seat.gpu_devices]
    for name, index in devices + [(d.resource, d.index) for d in seat.other_devices]:
        yield (name, f"device {index}"), min(amounts[name], WHOLE)
