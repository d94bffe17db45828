"""How many VMs of one shape fit on a machine."""

from allocator.hardware import parts as p
from allocator.hardware.charging import amount_of, cores_of
from allocator.hardware.parts import PER_NODE, RESOURCE, TRIED, Hardware
from allocator.model import columns as col
from allocator.model.columns import Ints
from schemas.compiled import formula, kernel
from schemas.hardware import WHOLE

_ANY_NUMBER = 1 << 40


@formula
def _in_nodes(nodes: Ints, column: int, demand: Ints, cores: int, wanted: int, fit: Ints) -> int:
    """Over `wanted` nodes each. The largest node cannot serve one VM twice."""
    count, total = len(nodes) // PER_NODE, 0
    for node in range(count):
        fit[node] = _ANY_NUMBER
        for place in range(PER_NODE):
            part = nodes[node * PER_NODE + place]
            each = (amount_of(part, place, demand, cores) + wanted - 1) // wanted
            if each:
                fit[node] = min(fit[node], max(part[column], 0) // each)
        total += fit[node]
    most, bound = total // wanted, total + 1
    while most < bound:
        bound, usable = most, 0
        for node in range(count):
            usable += min(fit[node], bound)
        most = min(usable // wanted, bound)
    return int(most)


@formula
def _in_devices(devices: Ints, column: int, demand: Ints) -> int:
    most, places = _ANY_NUMBER, 0
    for index, device in enumerate(devices):
        amount = demand[device[RESOURCE]]
        if amount:
            places += 0 if device[p.FAILED] else max(device[column], 0) // min(amount, WHOLE)
            if index == len(devices) - 1 or devices[index + 1, RESOURCE] != device[RESOURCE]:
                most, places = min(most, places // ((amount + WHOLE - 1) // WHOLE)), 0
    return most


@kernel
def count_copies(
    hardware: Hardware,
    amounts: Ints,
    facts: Ints,
    column: int,
    slots: Ints,
    demand: Ints,
    wanted: int,
    dedicated: bool,
    copies: Ints,
) -> None:
    """By what is FREE, or by CAPACITY. It is too high where devices are on the wrong nodes."""
    scratch = hardware.bench[0].takes[TRIED, :, 0]
    for index, slot in enumerate(slots):
        cores = cores_of(facts, slot, demand, dedicated)
        most = _ANY_NUMBER if wanted <= max(facts[col.NODES, slot], 1) else 0
        for resource in range(len(demand)):
            asked = cores if resource == col.CPU else demand[resource]
            if asked:
                most = min(most, max(amounts[resource, slot], 0) // asked)
        nodes, devices = p.nodes_and_devices(hardware.parts, facts, slot)
        if most and wanted and len(nodes):
            most = min(most, _in_nodes(nodes, column, demand, cores, wanted, scratch))
        copies[index] = most and min(most, _in_devices(devices, column, demand))
