"""What a VM takes of each part on which it sits."""

from allocator.hardware import parts as p
from allocator.hardware.parts import FREE, PER_NODE, RESOURCE, WORD_BITS, Hardware
from allocator.model import columns as col
from allocator.model.columns import Ints
from schemas.compiled import formula
from schemas.hardware import WHOLE


@formula
def cores_of(facts: Ints, slot: int, demand: Ints, dedicated: bool) -> int:
    """A dedicated core takes all the cores that overcommit would make of it."""
    cores, percent = demand[col.CPU], facts[col.CPU_PERCENT, slot] if dedicated else 100
    return int(cores // 100 * percent + (cores % 100 * percent + 99) // 100)


@formula
def amount_of(part: Ints, place: int, demand: Ints, cores: int) -> int:
    """What the whole VM asks for of the resource that has this place in a node."""
    return int(cores if place == 0 else demand[part[RESOURCE]] if part[RESOURCE] >= 0 else 0)


@formula
def bits_in(mask: int) -> int:
    count = 0
    while mask:
        mask, count = mask & mask - 1, count + 1
    return count


@formula
def has_device(seat: Ints, device: int) -> bool:
    return bool(seat[p.DEVICE_BITS + device // WORD_BITS] >> device % WORD_BITS & 1)


@formula
def charge_seat(
    hardware: Hardware, facts: Ints, slot: int, seat: Ints, demand: Ints, cores: int, sign: int
) -> None:
    first, nodes = facts[col.FIRST_PART, slot], facts[col.NODES, slot]
    count, earlier = bits_in(seat[p.NODE_BITS]), 0
    for node in range(nodes):
        if seat[p.NODE_BITS] >> node & 1:
            for place in range(PER_NODE):
                part = hardware.parts[first + node * PER_NODE + place]
                amount = amount_of(part, place, demand, cores)
                even = amount // count + (earlier < amount % count)
                part[FREE] -= sign * (
                    hardware.shares[seat[p.SHARES], node, place] if seat[p.SHARES] else even
                )
            earlier += 1
    for device in range(facts[col.DEVICES, slot]):
        if has_device(seat, device):
            part = hardware.parts[first + nodes * PER_NODE + device]
            part[FREE] -= sign * min(demand[part[RESOURCE]], WHOLE)
