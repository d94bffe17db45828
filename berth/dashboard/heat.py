"""The heat map: a zone by cluster, a cluster by rack, or a rack by machine. Each is bounded."""

import math
import re
from collections.abc import Sequence
from statistics import mode
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from streams.observer.columns import STATES, Columns, Layout
from streams.observer.room import Floats

PAGE = 240
"""Clusters, racks, machines or VMs."""
MOST_CELLS = 24_000
_MOST_NAMED = 4_000
ABSENT = 255
"""The level of a machine that has none of the resource. The others are percentages."""

Item = TypeVar("Item")


class Measure(NamedTuple):
    """What a map's colours mean."""

    resource: str | None = None
    """None for whichever has the highest share."""
    stranded: bool = False
    """The share that is stranded, and not that which is allocated."""


class Group(NamedTuple):
    name: str
    machine_ids: Sequence[str]
    slots: NDArray[np.intp]


def natural(name: str) -> list[Any]:
    """A key by which r9 comes before r10."""
    parts = re.split(r"([0-9]{1,18})", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def paged(
    items: Sequence[Item], page: int, size: int = PAGE
) -> tuple[Sequence[Item], dict[str, int]]:
    """Pages count from 1. One past the end gives the last."""
    pages = max(math.ceil(len(items) / size), 1)
    page = min(max(page, 1), pages)
    paging = {"page": page, "pages": pages, "total": len(items)}
    return items[(page - 1) * size : page * size], paging


def zone_map(columns: Columns, by: Measure, page: int) -> dict[str, Any]:
    names, paging = paged(sorted(columns.zone.clusters, key=natural), page)
    groups = [Group(name, *columns.layout(name)[:2]) for name in names]
    mosaic = _mosaic(columns, groups, by)
    for tile in mosaic["groups"]:
        racks = columns.layout(tile["name"]).racks.values()
        tile["rack_size"] = mode(rack.stop - rack.start for rack in racks)
    return paging | mosaic


def cluster_map(columns: Columns, layout: Layout, by: Measure, page: int) -> dict[str, Any]:
    names, paging = paged(sorted(layout.racks, key=natural), page)
    return paging | _mosaic(columns, [_rack(layout, name) for name in names], by)


def rack_map(columns: Columns, layout: Layout, rack: str, by: Measure, page: int) -> dict[str, Any]:
    _, machine_ids, slots = _rack(layout, rack)
    places, paging = paged(range(len(slots)), page)
    groups = [Group(machine_ids[n], machine_ids[n : n + 1], slots[n : n + 1]) for n in places]
    mosaic = _mosaic(columns, groups, by)
    for tile, group in zip(mosaic["groups"], groups, strict=True):
        tile |= totals_of(columns, group.slots)
    return paging | mosaic


def totals_of(columns: Columns, slots: NDArray[np.intp] | slice) -> dict[str, Any]:
    """In the records' units. As for `berth status`, only enabled machines have `free` room.

    `stranded` is a part of that.
    """
    usable, left, vms = columns.usable[:, slots], columns.free[:, slots], columns.vms[slots]
    is_enabled, room = columns.states[slots] == 0, np.maximum(left, 0)
    amounts = {
        "usable": usable.sum(axis=1),
        "used": usable.sum(axis=1) - left.sum(axis=1),
        "free": room @ is_enabled,
        "stranded": columns.stranded()[:, slots] @ is_enabled,
        "out_of_service": room @ ~is_enabled,
    }
    resources = [
        {"name": name} | {kind: float(totals[row]) for kind, totals in amounts.items()}
        for name, row in columns.resources.items()
        if amounts["usable"][row]
    ]
    return {"resources": resources, "vms": int(vms.sum()), "in_use": int(np.count_nonzero(vms))}


def states_of(columns: Columns, slots: NDArray[np.intp] | slice) -> dict[str, int]:
    """How many machines are in each state but `enabled`."""
    counts = np.bincount(columns.states[slots], minlength=len(STATES)).tolist()
    return {state: count for state, count in zip(STATES[1:], counts[1:], strict=True) if count}


def _rack(layout: Layout, name: str) -> Group:
    return Group(name, layout.machine_ids[layout.racks[name]], layout.slots[layout.racks[name]])


def _mosaic(columns: Columns, groups: list[Group], by: Measure) -> dict[str, Any]:
    """A cell is a machine, or as many neighbours as it takes to stay within `MOST_CELLS`.

    It has their joint level, and the gravest of their states.
    """
    machines = sum(len(group.slots) for group in groups)
    per_cell = max(math.ceil(machines / MOST_CELLS), 1)
    names = list(columns.resources) if by.resource is None else [by.resource]
    rows = [columns.resources[name] for name in names]
    whole = columns.usable[rows]
    if by.stranded:
        part = columns.stranded()[rows] * (columns.states == 0)
    else:
        part = whole - columns.free[rows]
    tiles = []
    for name, machine_ids, slots in groups:
        starts = np.arange(0, len(slots), per_cell)
        parts, wholes = (
            np.add.reduceat(table[:, slots], starts, axis=1) for table in (part, whole)
        )
        cells, joint = _shares(parts, wholes), _shares(parts.sum(axis=1), wholes.sum(axis=1))
        tiles.append(
            {
                "name": name,
                "machines": len(slots),
                "vms": int(columns.vms[slots].sum()),
                "share": float(joint.max()) if wholes.any() else None,
                "resource": names[joint.argmax()],
                "states": states_of(columns, slots),
                "cell_levels": _levels(cells.max(axis=0), wholes.max(axis=0) > 0),
                "cell_resources": cells.argmax(axis=0).astype(np.uint8).tobytes(),
                "cell_states": np.maximum.reduceat(columns.states[slots], starts).tobytes(),
                "machine_ids": machine_ids if machines <= _MOST_NAMED else None,
            }
        )
    return {"by": by._asdict(), "names": names, "per_cell": per_cell, "groups": tiles}


def _shares(parts: Floats, wholes: Floats) -> Floats:
    shares: Floats = np.divide(parts, wholes, out=np.zeros(parts.shape), where=wholes > 0)
    return shares


def _levels(shares: Floats, are_present: NDArray[np.bool_]) -> bytes:
    """A percentage is 0 or 100 only if it is exactly so. A half goes up, as on the page."""
    nearest = np.floor(shares * 100 + 0.5).clip(1, 99)
    percents = np.select([shares < 1e-9, shares >= 1], [0, 100], nearest)
    levels: NDArray[np.uint8] = np.where(are_present, percents, ABSENT).astype(np.uint8)
    return levels.tobytes()
