"""Which of a machine's devices a VM takes."""

from allocator.hardware import parts as p
from allocator.hardware.charging import has_device
from allocator.hardware.parts import FREE, NO_SEAT, OVERFILL, RESOURCE, TRIED, WORD_BITS, Bench
from allocator.model.columns import NOWHERE, Ints
from allocator.rules.least_waste import device_cost
from schemas.compiled import formula
from schemas.hardware import WHOLE


@formula
def is_whole(device: Ints) -> bool:
    return bool(device[FREE] == WHOLE and not device[p.FAILED])


@formula
def take_devices(bench: Bench, devices: Ints, near: int, demand: Ints, force: int) -> float:
    """Marks in the tried seat the best devices of the nodes in `near`, and returns their cost."""
    seat, cost, start = bench.seats[TRIED], 0.0, 0
    for word in range(p.DEVICE_BITS, p.SEAT_WORDS):
        seat[word] = 0
    while start < len(devices):
        resource, end, whole = devices[start, RESOURCE], start, 0
        while end < len(devices) and devices[end, RESOURCE] == resource:
            end, whole = end + 1, whole + is_whole(devices[end])
        each, count = min(demand[resource], WHOLE), (demand[resource] + WHOLE - 1) // WHOLE
        for _ in range(min(count, end - start) if force else count):
            best, least, passed = NOWHERE, NO_SEAT, -WHOLE * WHOLE  # as much free costs the same
            for index in range(start, end):
                device = devices[index]
                if (device[FREE] < each and not force) or device[FREE] == passed:
                    continue
                is_near = device[p.NODE] < 0 or near >> device[p.NODE] & 1
                if has_device(seat, index):
                    continue
                if is_near and not device[p.FAILED] and device[FREE] >= each:
                    its_cost, passed = device_cost(bench, device, each, whole), device[FREE]
                else:
                    its_cost = OVERFILL * (2 - device[FREE] / WHOLE) if force else NO_SEAT
                if its_cost < least:
                    best, least = index, its_cost
            if best == NOWHERE:
                return NO_SEAT
            seat[p.DEVICE_BITS + best // WORD_BITS] |= 1 << best % WORD_BITS
            cost, whole = cost + least, whole - is_whole(devices[best])
        start = end
    return cost
