"""NUMA nodes and devices for the naive model. A part's amount has the key (resource, index)."""

from collections import Counter
from functools import cache
from itertools import combinations

from schemas.hardware import NODE_RESOURCES, devices_of
from schemas.model import Machine, Needs, Seat
from schemas.units import amounts_of


def amounts(size):
    return Counter(dict(amounts_of(size))) if size else Counter()


def nodes_of(machine):
    return range(len(machine.numa_nodes) if machine.numa_nodes[1:] else 0)


def usable(machine):
    terms = machine.reserve, machine.cpu_overcommit_percent, machine.numa_nodes, machine.devices
    return _usable(machine.capacity, *terms).copy()


@cache
def _usable(capacity, reserve, percent, nodes, devices):
    machine = Machine("", capacity, numa_nodes=nodes, devices=devices)
    whole = amounts(machine.capacity)
    left = whole - amounts(reserve)
    left["cpu"] = left["cpu"] * percent // 100
    for name in whole.keys() & NODE_RESOURCES if nodes_of(machine) else ():
        rest = left[name]
        for node, size in enumerate(machine.numa_nodes):
            share = left[name] * amounts(size)[name] // whole[name]
            left[name, node] = rest if node == nodes_of(machine)[-1] else share
            rest -= share
    left.update({(device.resource, device.index): 1000 for device in devices_of(machine)})
    return left


def charged(machine, size, needs=None, seat=None):
    """Do not change what it returns."""
    return _charged(machine.cpu_overcommit_percent, nodes_of(machine), size, needs, seat or Seat())


@cache
def _charged(percent, nodes, size, needs, seat):
    asked = amounts(size)
    if needs and needs.dedicated_cores:
        asked["cpu"] = -(-asked["cpu"] * max(percent, 100) // 100)
    for at, node in enumerate(seat.numa_nodes if nodes else ()):
        for name in NODE_RESOURCES:
            even = len(range(at, asked[name], len(seat.numa_nodes)))
            asked[name, node] = amounts(seat.numa_shares[at])[name] if seat.numa_shares else even
    others = [(device.resource, device.index) for device in seat.other_devices]
    for name, index in [*(("gpu", index) for index in seat.gpu_devices), *others]:
        asked[name, index] = min(asked[name], 1000)
    return +asked


def devices_wanted(machine, size):
    names = {device.resource for device in devices_of(machine)}
    return Counter({name: -(-amount // 1000) for name, amount in amounts_of(size) if name in names})


def copies(machine, free, size, needs):
    """At least so many fit. If the VM is bound to nodes or takes devices, it tells only of one."""
    asked, wanted = charged(machine, size, needs), (needs or Needs()).numa_nodes
    most = max(0, min(free[name] // amount for name, amount in asked.items()))
    if not (most and (wanted or devices_wanted(machine, size))):
        return most
    is_bound = wanted > 1 or (wanted and nodes_of(machine))
    for nodes in combinations(nodes_of(machine), wanted) if is_bound else [()]:
        near = Counter(
            device.resource
            for device in devices_of(machine)
            if not device.failed and (not nodes or device.numa_node in (-1, *nodes))
            if free[device.resource, device.index] >= min(asked[device.resource], 1000)
        )
        each = {name: -(-asked[name] // len(nodes)) for name in NODE_RESOURCES if nodes}
        has_room = all(free[r, n] >= each[r] for r in each if each[r] for n in nodes)
        if has_room and devices_wanted(machine, size) <= near:
            return 1
    return 0


def judge_seat(machine, free, change):
    """Of a VM that comes to the machine. `free` is what was, with no room held for waiters."""
    vm, seat = change.vm, change.seat or Seat()
    needs, given = vm.needs or Needs(), charged(machine, vm.size, vm.needs, seat)
    own = [device for device in devices_of(machine) if given[device.resource, device.index]]
    assert Counter(device.resource for device in own) == devices_wanted(machine, vm.size)
    assert not any(device.failed for device in own), "it is given a failed device"
    if needs.numa_nodes:
        assert len(seat.numa_nodes) == needs.numa_nodes <= max(len(nodes_of(machine)), 1)
        assert all(device.numa_node in (-1, *seat.numa_nodes) for device in own)
    for name in NODE_RESOURCES if nodes_of(machine) else ():
        assert sum(given[name, node] for node in nodes_of(machine)) == given[name]
    if free is not None and not needs.numa_nodes and seat.numa_nodes[1:]:
        for fewer in combinations(nodes_of(machine), len(seat.numa_nodes) - 1):
            room = {name: sum(max(free[name, n], 0) for n in fewer) for name in NODE_RESOURCES}
            assert any(room[name] < given[name] for name in room), "fewer nodes would hold it"
