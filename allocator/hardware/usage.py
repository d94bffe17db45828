"""A machine's NUMA nodes and devices, with what is used of each."""

from allocator.hardware import parts as p
from allocator.hardware.fitting import parts_on
from allocator.model.fleet import Fleet
from schemas.hardware import devices_of
from schemas.zone_questions import PartUsage


def usage_of_parts(fleet: Fleet, slot: int) -> list[PartUsage]:
    rows = parts_on(fleet, slot).tolist()
    devices = [f"{d.resource}:{d.index}" for d in devices_of(fleet.records[slot])]
    names = [f"node:{row[p.NODE]}" for row in rows[: len(rows) - len(devices)]] + devices
    return [
        PartUsage(
            name,
            fleet.resources[row[p.RESOURCE]],
            row[p.NODE],
            row[p.CAPACITY],
            row[p.CAPACITY] - row[p.FREE],
            bool(row[p.FAILED]),
        )
        for name, row in zip(names, rows, strict=True)
        if row[p.CAPACITY] or row[p.FREE]
    ]
