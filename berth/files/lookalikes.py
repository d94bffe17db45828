"""Tells a header cell that stands for one of Berth's columns from an unrelated one.

Such a cell is never taken for the column. It stops the file, with advice on what to write.
"""

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from berth.files.errors import shown

_SIZE = r"(?P<unit>[kmgt]i?b|[kmgt]i|bytes)?"
_COUNT = r"(?P<unit>milli(?:s|cores)?)?"
_TIME = r"(?P<unit>[mun]?s|millis|(?:milli|micro|nano)?sec(?:ond)?s?|min(?:ute)?s?|hours?|days?)?"
_CORES = r"v?cpus?|(?:cpu|v)?cores?|(?:cpu)?threads|processors?"
_MEMORY = r"mem|memory|ram"
_MOMENT = r"(?:at|on|date|time|timestamp|epoch|utc|in)*"


def _amount(names: str, unit: str) -> str:
    before = "total|num|number|no|of|local|physical|logical|allocatable"
    return rf"(?:{before})*(?:{names})(?:total|size|count|capacity|space|in)*{unit}"


# Other names of columns, as `letters` gives them. To skip one of these would change the result.
_OTHER_NAMES = {
    "cpu": _amount(rf"{_CORES}|(?=millicores)", _COUNT),
    "memory_gib": _amount(_MEMORY, _SIZE),
    "disk_gib": _amount("disk", _SIZE),
    "gpu": _amount("v?gpus?", _COUNT),
    "vms": _amount("vms?|instances", ""),
    "reserve_cpu": _amount(rf"reserved?(?:host)?(?:{_CORES})", _COUNT),
    "reserve_memory_gib": _amount(rf"reserved?(?:host)?(?:{_MEMORY})", _SIZE),
    "reserve_disk_gib": _amount("reserved?(?:host)?disk", _SIZE),
    "start": rf"start(?:ed)?{_MOMENT}{_TIME}",
    "end": rf"end(?:ed)?{_MOMENT}{_TIME}",
    "time": rf"(?:time|date){_MOMENT}(?:stamp)?{_TIME}",
    "wait_seconds": rf"wait(?:time|in)*{_TIME}",
    "lifetime_seconds": rf"lifetime(?:in)?{_TIME}",
    "priority": "prio",
    "tolerates": "tolerations?",
    "numa_cpu": _amount(rf"numa(?:node)?(?:{_CORES})", _COUNT),
    "numa_memory_gib": _amount(rf"numa(?:node)?(?:{_MEMORY})", _SIZE),
    "machine_id": "machine(?:name)?",
    "request_id": "request",
    **{
        f"{name}_overcommit": rf"(?:{names})(?:overcommit|allocationratio)(?:ratio)?"
        "(?P<unit>percent)?"
        for name, names in (("cpu", "cpu"), ("memory", _MEMORY), ("disk", "disk"))
    },
    **{
        name: f"{name}(?:id|name|no|number)"
        for name in ("region", "zone", "datacenter", "cluster", "rack", "tenant")
    },
}
# Too common to stop a file, but worth a hint if it lacks a column that it must have.
_LOOSE_NAMES = {
    "machine_id": "(?:host|node|server|hypervisor)*(?:name|id|uuid)?",
    "vm_id": "(?:vm|instance|server|guest)?(?:name|id|uuid)?",
    "vm_type": "(?:instance)?(?:type|flavou?r)?(?:name)?",
    "tenant": "(?:project|namespace)(?:name|id)?",
}
_TO_GIB = {"k": "divide them by 1048576", "m": "divide them by 1024", "t": "multiply them by 1024"}


def letters(name: str) -> str:
    """What is left of a name without case, spaces and punctuation. `CPU %` is not `cpu`."""
    return "".join(_words(name))


@lru_cache(4096)
def _words(name: str) -> tuple[str, ...]:
    plain = unicodedata.normalize("NFKC", name).casefold().replace("%", " percent ")
    return tuple(re.findall(r"[^\W_]+", plain))


def stands_for(cell: str, column: str, is_required: bool) -> bool:
    name = letters(cell)
    is_loose = is_required and name and re.fullmatch(_LOOSE_NAMES.get(column, ""), name)
    return bool(is_loose or _other_name(cell, column)) or is_misspelt(cell, column)


def _other_name(cell: str, column: str) -> re.Match[str] | None:
    return re.fullmatch(_OTHER_NAMES[column], letters(cell)) if column in _OTHER_NAMES else None


def is_misspelt(cell: str, column: str) -> bool:
    """Word by word, so that `free_memory_gib` does not pass for `reserve_memory_gib`."""
    given, meant = _words(cell), _words(column)
    if len(given) == 1:
        meant = (letters(column),)
    return len(given) == len(meant) and all(map(_is_close, given, meant))


def _is_close(given: str, meant: str) -> bool:
    if sorted(given) == sorted(meant):
        return True
    return given[0] == meant[0] and SequenceMatcher(None, given, meant).ratio() > 0.82


def advice(cells: Sequence[str], column: str) -> str:
    """What to do about the cells that stand for a column. A new name converts no values."""
    what = " It must count all the cores, not sockets." if column == "cpu" else ""
    if what and any(letters(cell) == "cpu" for cell in cells):
        what += " In RVTools, '# CPU' counts sockets."
    if len(cells) > 1:
        if column.endswith("_gib"):
            what = " Its values must be in GiB, or have a unit, as in 512 MiB."
        return f"unknown columns {', '.join(map(shown, cells))}: call one {column!r}.{what}"
    found = _other_name(cells[0], column)
    unit = found and found.groupdict().get("unit")
    if found and column.endswith("_gib") and unit not in ("gi", "gib"):
        return f"the column {shown(cells[0])} {_size_advice(unit, column)}"
    if unit and not unit.startswith(("s", "gi")):
        return f"the column {shown(cells[0])} {_unit_advice(unit, column)}"
    return f"unknown column {shown(cells[0])}: did you mean {column!r}?{what}"


def _size_advice(unit: str | None, column: str) -> str:
    if not unit:
        return f"names no unit: call it {column}, with values in GiB or with a unit, as in 512 MiB"
    if unit == "gb":
        return (
            f"is in GB, which may count in 1000s or 1024s: call it {column} if its values are GiB,"
            " as in vCenter and Nova, and otherwise multiply them by 0.931 too"
        )
    if unit == "bytes":
        return f"is in bytes, not GiB: call it {column}, and write B after each value"
    binary = f"{unit[0].upper()}iB"
    return (
        f"is in {binary if 'i' in unit else unit.upper()}, not GiB: call it {column}, and if its"
        f" values are {binary}, write {binary} after each or {_TO_GIB[unit[0]]}"
    )


def _unit_advice(unit: str, column: str) -> str:
    if unit == "percent":
        return f"is in percent: call it {column}, and write % after each value"
    if column.endswith(("cpu", "gpu")):
        return f"is in thousandths: call it {column}, and write m after each value, as in 500m"
    return f"is in {unit}: call it {column}, and convert its values to seconds"
