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

FULLEST, STRANDED = "fullest", "stranded"
PAGE = 240
"""Clusters, racks, machines or VMs."""
MOST_CELLS = 24_000
_MOST_NAMED = 4_000
ABSENT = 255
"""The level of a machine that has none of the resource. The others are percentages."""

Item = TypeVar("Item")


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


def zone_map(columns: Columns, by: str, page: int) -> dict[str, Any]:
    names, paging = paged(sorted(columns.zone.clusters, key=natural), page)
    groups = [Group(name, *columns.layout(name)[:2]) for name in names]
    mosaic = _mosaic(columns, groups, by)
    for tile in mosaic["groups"]:
        racks = columns.layout(tile["name"]).racks.values()
        tile["rack_size"] = mode(rack.stop - rack.start for rack in racks)
    return paging | mosaic


def cluster_map(columns: Columns, layout: Layout, by: str, page: int) -> dict[str, Any]:
    names, paging = paged(sorted(layout.racks, key=natural), page)
    return paging | _mosaic(columns, [_rack(layout, name) for name in names], by)


def rack_map(columns: Columns, layout: Layout, rack: str, by: str, page: int) -> dict[str, Any]:
    _, machine_ids, slots = _rack(layout, rack)
    places, paging = paged(range(len(slots)), page)
    groups = [Group(machine_ids[n], machine_ids[n : n + 1], slots[n : n + 1]) for n in places]
    mosaic = _mosaic(columns, groups, by)
    for tile, group in zip(mosaic["groups"], groups, strict=True):
        tile |= totals_of(columns, group.slots)
    return paging | mosaic


def totals_of(columns: Columns, slots: NDArray[np.intp] | slice) -> dict[str, Any]:
    """Amounts are in the records' units."""
    usable, vms = columns.usable[:, slots], columns.vms[slots]
    offered, free = usable.sum(axis=1), columns.free[:, slots].sum(axis=1)
    stranded = columns.stranded()[:, slots].sum(axis=1)
    resources = [
        {
            "name": name,
            "usable": float(offered[row]),
            "used": float(offered[row] - free[row]),
            "stranded": float(stranded[row]),
        }
        for name, row in columns.resources.items()
        if offered[row]
    ]
    return {"resources": resources, "vms": int(vms.sum()), "in_use": int(np.count_nonzero(vms))}


def states_of(columns: Columns, slots: NDArray[np.intp] | slice) -> dict[str, int]:
    """How many machines are in each state but `enabled`."""
    counts = np.bincount(columns.states[slots], minlength=len(STATES)).tolist()
    return {state: count for state, count in zip(STATES[1:], counts[1:], strict=True) if count}


def _rack(layout: Layout, name: str) -> Group:
    return Group(name, layout.machine_ids[layout.racks[name]], layout.slots[layout.racks[name]])


def _mosaic(columns: Columns, groups: list[Group], by: str) -> dict[str, Any]:
    """A cell is a machine, or as many neighbours as it takes to stay within `MOST_CELLS`.

    It has their joint level, and the gravest of their states.
    """
    machines = sum(len(group.slots) for group in groups)
    per_cell = max(math.ceil(machines / MOST_CELLS), 1)
    rows = slice(None) if by in (FULLEST, STRANDED) else [columns.resources[by]]
    whole = columns.usable[rows]
    part = columns.stranded() if by == STRANDED else whole - columns.free[rows]
    tiles = []
    for name, machine_ids, slots in groups:
        starts = np.arange(0, len(slots), per_cell)
        parts, wholes = (
            np.add.reduceat(table[:, slots], starts, axis=1) for table in (part, whole)
        )
        (level,) = _levels(parts.sum(axis=1, keepdims=True), wholes.sum(axis=1, keepdims=True))
        tiles.append(
            {
                "name": name,
                "machines": len(slots),
                "vms": int(columns.vms[slots].sum()),
                "level": level,
                "states": states_of(columns, slots),
                "cell_levels": _levels(parts, wholes),
                "cell_states": np.maximum.reduceat(columns.states[slots], starts).tobytes(),
                "machine_ids": machine_ids if machines <= _MOST_NAMED else None,
            }
        )
    return {"by": by, "per_cell": per_cell, "groups": tiles}


def _levels(parts: Floats, wholes: Floats) -> bytes:
    """The highest percentage among the resources. It is 0 or 100 only if it is exactly so."""
    shares = np.divide(parts, wholes, out=np.zeros(parts.shape), where=wholes > 0).max(axis=0)
    percents = np.select([shares < 1e-9, shares >= 1], [0, 100], np.rint(shares * 100).clip(1, 99))
    levels: NDArray[np.uint8] = np.where(wholes.any(axis=0), percents, ABSENT).astype(np.uint8)
    return levels.tobytes()
