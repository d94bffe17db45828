"""The columns of machines.csv that tell of NUMA nodes and devices."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from berth.files.cells import Cells, exact_text
from berth.files.errors import shown
from berth.files.names import list_cell
from schemas.hardware import HUGE_PAGES, MAX_DEVICES, MAX_NODES, WHOLE, devices_of
from schemas.model import Device, Machine, Resources
from schemas.units import amounts_of, describe, number_text, resources_of

NODE_COLUMNS = {"cpu": "numa_cpu", "memory": "numa_memory_gib", HUGE_PAGES: "numa_huge_pages"}
DEVICE_COLUMNS = ("devices", "failed_devices")
_ENTRY = re.compile(r"(.+?)(?: *: *(\d{1,9})(?:-(\d{1,9}))?)?(?: *@ *(\d{1,9}))?", re.DOTALL)


def with_hardware(machine: Machine, cells: Cells) -> Machine:
    """`machine` has the row's capacity, and the nodes and devices that it had before."""
    if machine.numa_nodes or any(map(cells.text, NODE_COLUMNS.values())):
        machine = _with_nodes(machine, cells)
    if machine.devices or any(map(cells.text, DEVICE_COLUMNS)):
        machine = replace(machine, devices=_devices(machine, cells))
    return machine


def _with_nodes(machine: Machine, cells: Cells) -> Machine:
    totals = dict(amounts_of(machine.capacity))
    parts = {
        name: cells.parts(column, name) if cells.has(column) else _parts(machine, name)
        for name, column in NODE_COLUMNS.items()
    }
    count = len(parts["cpu"])
    if not cells.number_text(NODE_COLUMNS[HUGE_PAGES]):
        total, kept = totals.get(HUGE_PAGES, 0), parts[HUGE_PAGES]
        if sum(kept) != total or len(kept) != count:  # Linux too spreads them evenly
            parts[HUGE_PAGES] = [total // count + (n < total % count) for n in range(count)]
    elif not cells.number_text(f"resource:{HUGE_PAGES}"):
        totals[HUGE_PAGES] = sum(parts[HUGE_PAGES])
    for name, column in NODE_COLUMNS.items():
        if len(parts[name]) != count:
            raise ValueError(
                f"numa_cpu has {count} nodes, but {column} has {len(parts[name])}:"
                " give each node's amount in both, as in 16+32"
            )
        if count and sum(parts[name]) != totals.get(name, 0):
            raise ValueError(
                f"{column} adds up to {describe(name, sum(parts[name]))}, but the machine has"
                f" {number_text(name, totals.get(name, 0))}"
                + ("" if cells.has(column) else f": give {column} too")
            )
    if count > MAX_NODES:
        raise ValueError(f"numa_cpu has {count} nodes, and a machine has at most {MAX_NODES}")
    nodes = (resources_of({name: parts[name][n] for name in parts}) for n in range(count))
    return replace(
        machine, capacity=resources_of(totals), numa_nodes=tuple(nodes) if count > 1 else ()
    )


def _parts(machine: Machine, resource: str) -> list[int]:
    return [dict(amounts_of(node)).get(resource, 0) for node in machine.numa_nodes]


def _devices(machine: Machine, cells: Cells) -> tuple[Device, ...]:
    size = machine.capacity
    # What the file does not mention stays, unless the machine no longer has the device.
    old = [d for d in machine.devices if d.index < _count(size, d.resource)]
    old += [
        Device(name, 0) for name in _others(machine.devices) - _others(old) if _count(size, name)
    ]
    nodes = {(d.resource, d.index): d.numa_node for d in old}
    if cells.has("devices"):
        nodes = {}
        for device in parse_devices("devices", cells.names("devices"), size):
            if nodes.setdefault(key := (device.resource, device.index), device.numa_node) != (
                device.numa_node
            ):
                raise ValueError(f"devices gives {key[0]}:{key[1]} two different nodes")
    resources = {"gpu", *(resource for resource, _ in nodes)}
    failed = [d for d in old if d.failed and d.resource in resources]
    if cells.has("failed_devices"):
        failed = list(parse_devices("failed_devices", cells.names("failed_devices"), size))
        for name in _others(failed) - resources:
            raise ValueError(f"failed_devices names {shown(name)}: list it in devices too")
    keys = {(device.resource, device.index) for device in failed}
    return in_normal_form(Device(*key, nodes.get(key, -1), key in keys) for key in {*nodes, *keys})


def _others(devices: Iterable[Device]) -> set[str]:
    return {device.resource for device in devices} - {"gpu"}


def _count(capacity: Resources, resource: str) -> int:
    return -(-dict(amounts_of(capacity)).get(resource, 0) // WHOLE)


def parse_devices(field: str, entries: Iterable[str], capacity: Resources) -> Iterator[Device]:
    """Reads `sriov` (all of them), `gpu:2` and `gpu:0-3`, each with a node after `@` or without."""
    for entry in entries:
        match = _ENTRY.fullmatch(entry)
        name = match[1] if match else ""
        name = name if _count(capacity, name) else name.lower()
        if not match or not (count := _count(capacity, name)):
            raise ValueError(
                f"{field} has {shown(entry)}, but the machine has no {shown(name)}:"
                " write a resource and its indexes, as in gpu:2 or gpu:0-3"
            )
        if count > MAX_DEVICES:
            raise ValueError(f"a machine has at most {MAX_DEVICES} devices, not {count}")
        first, last = int(match[2] or 0), int(match[3] or match[2] or count - 1)
        if not first <= last < count:
            raise ValueError(
                f"{field} has {shown(entry)}, but the machine's {name} counts from 0 to {count - 1}"
            )
        yield from (Device(name, n, int(match[4] or -1)) for n in range(first, last + 1))


def in_normal_form(devices: Iterable[Device]) -> tuple[Device, ...]:
    """Only the entries that say something, in order, so that equal hardware has equal records."""
    devices = list(devices)
    telling = [device for device in devices if device.failed or device.numa_node >= 0]
    telling += [Device(name, 0) for name in _others(devices) - _others(telling)]
    return tuple(sorted(telling, key=lambda d: (d.resource != "gpu", d.resource, d.index)))


def hardware_cells(machine: Machine) -> dict[str, object]:
    cells: dict[str, object] = {
        column: "+".join(exact_text(name, amount) for amount in _parts(machine, name))
        for name, column in NODE_COLUMNS.items()
        if machine.numa_nodes and (name != HUGE_PAGES or any(_parts(machine, name)))
    }
    devices = devices_of(machine) if machine.devices else []
    worth_listing = [d for d in devices if d.resource != "gpu" or d.numa_node >= 0]
    cells["devices"] = _runs(worth_listing, lambda d: f"@{d.numa_node}" if d.numa_node >= 0 else "")
    cells["failed_devices"] = _runs([d for d in devices if d.failed], lambda _: "")
    return cells


def _runs(devices: list[Device], suffix: Callable[[Device], str]) -> str:
    entries = []
    for (name, end, _), run in groupby(
        enumerate(devices), lambda at: (at[1].resource, suffix(at[1]), at[1].index - at[0])
    ):
        first, *rest = (device.index for _, device in run)
        entries.append(f"{name}:{first}{f'-{rest[-1]}' if rest else ''}{end}")
    return list_cell(entries)
