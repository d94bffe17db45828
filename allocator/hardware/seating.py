"""The one function that says whether a shape fits a machine's parts, and where."""

from allocator.hardware import parts as p
from allocator.hardware.charging import amount_of, cores_of
from allocator.hardware.devices import take_devices
from allocator.hardware.parts import BEST, FREE, NO_SEAT, OVERFILL, PER_NODE, TRIED, Bench, Hardware
from allocator.model import columns as col
from allocator.model.columns import NOWHERE, Ints
from allocator.rules.least_waste import gpu_cost, places_lost
from schemas.compiled import formula, kernel

_EVERY_NODE = -1
# Of the sets of nodes that would do, so many are compared.
_SETS_COMPARED = 32
_FAR_DEVICE = 0.01


@formula
def needs_a_seat(facts: Ints, slot: int, nodes_wanted: int, dedicated: bool) -> bool:
    return bool(facts[col.NODES, slot] or facts[col.DEVICES, slot] or nodes_wanted or dedicated)


@formula
def _split(takes: Ints, nodes: Ints, mask: int, even_over: int, demand: Ints, cores: int) -> float:
    """Fills `takes` for that set of nodes. Returns the share of the VM that they cannot hold."""
    lacking = 0.0
    for place in range(min(PER_NODE, len(nodes))):
        amount = left = amount_of(nodes[place], place, demand, cores)
        last = NOWHERE
        for node in range(len(nodes) // PER_NODE):
            free, take = max(nodes[node * PER_NODE + place, FREE], 0), 0
            if mask >> node & 1:
                take = (amount + even_over - 1) // even_over if even_over else min(free, left)
                lacking, last = lacking + max(take - free, 0) / max(amount, 1), node
            takes[node, place], left = take, left - take
        if left > 0:
            takes[last, place] += left
            lacking += left / amount
    return lacking


@formula
def _keep_tried(bench: Bench, mask: int, uneven_over: int) -> None:
    seat = bench.seats[BEST]
    seat[p.NODE_BITS], seat[p.SHARES] = mask, p.UNEVEN if uneven_over else 0
    for word in range(p.DEVICE_BITS, p.SEAT_WORDS):
        seat[word] = bench.seats[TRIED, word]
    for node in range(uneven_over):
        for place in range(PER_NODE):
            bench.takes[BEST, node, place] = bench.takes[TRIED, node, place]


@formula
def _next_with_as_many_bits(mask: int) -> int:
    lowest = mask & -mask
    return mask + lowest | ((mask + lowest ^ mask) >> 2) // lowest


@kernel
def best_seat(
    hardware: Hardware,
    free: Ints,
    facts: Ints,
    slot: int,
    demand: Ints,
    wanted: int,
    dedicated: bool,
    force: int,
) -> float:
    """Leaves the seat in `seats[BEST]` and returns its cost, or else NO_SEAT.

    The machine's totals are for the caller to check. `wanted` is the number of nodes asked for.
    With `force` there is always a seat: the one that overfills least.
    """
    bench, known = hardware.bench[0], facts[col.NODES, slot]
    nodes, devices = p.nodes_and_devices(hardware.parts, facts, slot)
    cores, size = cores_of(facts, slot, demand, dedicated), max(known, 1)
    if not force and (wanted > size or (dedicated and cores > free[col.CPU, slot])):
        return NO_SEAT
    least, count = NO_SEAT, min(wanted, size) or (size if force else 1)
    while least == NO_SEAT and count <= (min(wanted, size) or size):
        mask, compared = (1 << count) - 1, 0
        while mask < 1 << size and compared < _SETS_COMPARED:
            lacking = _split(bench.takes[TRIED], nodes, mask, count * (wanted > 0), demand, cores)
            # A VM that is bound to no node may have a far device, if there is no near one.
            for is_far in range((1 if wanted else 2) if force or not lacking else 0):
                near = _EVERY_NODE if is_far or not known else mask
                cost = take_devices(bench, devices, near, demand, force) + _FAR_DEVICE * is_far
                if cost != NO_SEAT:
                    compared += 1
                    cost += OVERFILL * lacking + places_lost(bench, nodes, bench.takes[TRIED])
                    if cost < least - 1e-12:
                        least, is_uneven = cost, count > 1 and not wanted
                        _keep_tried(bench, mask if known or wanted else 0, known * is_uneven)
                    break
                if is_far:
                    return NO_SEAT
            mask = _next_with_as_many_bits(mask) if known else 2
        count += 1
    has_gpus = devices[0, p.IS_GPU] if len(devices) else 0
    if has_gpus:
        least += gpu_cost(bench, free, slot, devices[0, p.RESOURCE], demand, cores)
    return float(least + (0.0 if facts[col.VM_COUNT, slot] else bench.opening[has_gpus]))
