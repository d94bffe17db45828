"""What a machine's record says of its NUMA nodes and its devices."""

from schemas.model import Device, Machine
from schemas.units import amounts_of

MAX_NODES, MAX_DEVICES = 16, 256
WHOLE = 1000
"""One device, in the records' units."""
HUGE_PAGES = "huge_pages"
"""A resource in GiB, apart from `memory`, that lies in the nodes as memory does."""
NODE_RESOURCES = ("cpu", "memory", HUGE_PAGES)


def device_counts(machine: Machine) -> dict[str, int]:
    """By resource, GPUs first. Part of a unit counts as a smaller device."""
    names = ["gpu", *sorted({device.resource for device in machine.devices} - {"gpu"})]
    capacity = dict(amounts_of(machine.capacity))
    return {name: -(-capacity[name] // WHOLE) for name in names if name in capacity}


def devices_of(machine: Machine) -> list[Device]:
    """All of them, listed or not. A stored machine that is past the limit has none."""
    if not (machine.capacity.gpu_millis or machine.devices):
        return []
    counts, listed = device_counts(machine), {(d.resource, d.index): d for d in machine.devices}
    if sum(counts.values()) > MAX_DEVICES:
        return []
    return [listed.get((r, n)) or Device(r, n) for r, count in counts.items() for n in range(count)]
