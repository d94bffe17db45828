"""The Azure trace for packing (2020): a SQLite file in github.com/Azure/AzurePublicDataset.

The trace gives a VM type's size as a share of each kind of machine that can run it, and lists no
machines. So each type is assigned to one kind, each kind becomes a cluster, and every machine
offers 100 of each resource: amounts read as percentages.
"""

import math
import sqlite3
import sys
from array import array
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from berth.analysis.demand import peak_demand
from berth.analysis.trace import Trace
from berth.files import InputError, Profile, VmTable
from berth.files.errors import FilePath
from berth.files.values import MAX_TIME
from schemas.model import Machine, Needs, Resources
from schemas.units import per_unit, resources_of

ZONE = "azure"
DAY = 86400
RACK_SIZE = 20
_RESOURCE_OF = {"core": "cpu", "memory": "memory", "ssd": "disk", "hdd": "hdd", "nic": "nic"}
_WHOLE = {resource: 100 * per_unit(resource) for resource in _RESOURCE_OF.values()}
# In the trace, 0 is high and 1 is low.
_PRIORITY_OF = {0: 0, 1: -1}

Sizes = dict[int, dict[int, Resources]]
"""By kind of machine, then by VM type."""


def import_azure_packing(path: FilePath, kind: int | None = None, spare: float = 0.1) -> Trace:
    """With `kind`, keeps only the VMs that this machineId can run.

    Each cluster gets enough machines for its peak demand, and the share `spare` more.
    """
    try:
        with closing(sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)) as db:
            sizes = _read_sizes(db)
            counts = Counter(dict(db.execute("SELECT vmTypeId, COUNT(*) FROM vm GROUP BY 1")))
            kind_of = _assign_kinds(sizes, counts, kind)
            vms = _read_vms(db, sizes, kind_of, counts.total())
    except sqlite3.Error as error:
        raise InputError(path, None, f"not an Azure packing trace: {error}") from None
    except ValueError as error:
        raise InputError(path, None, str(error)) from None
    kinds = sorted(set(kind_of.values()))
    return Trace({ZONE: [m for each in kinds for m in _machines(each, vms, spare)]}, vms)


def _read_sizes(db: sqlite3.Connection) -> Sizes:
    sizes: Sizes = defaultdict(dict)
    rows = db.execute("SELECT vmTypeId, machineId, core, memory, ssd, hdd, nic FROM vmType")
    for vm_type, kind, *shares in rows:
        if not isinstance(kind, int):
            raise ValueError(f"vmTypeId {vm_type}: machineId must be a whole number, not {kind!r}")
        amounts = {}
        for (column, resource), share in zip(_RESOURCE_OF.items(), shares, strict=True):
            if share is not None and not (isinstance(share, int | float) and 0 <= share <= 1):
                raise ValueError(f"vmTypeId {vm_type}: {column} must be from 0 to 1, not {share!r}")
            # Rounded down, so that VMs which fill a machine in the trace still fit on one.
            amounts[resource] = math.floor(round((share or 0) * _WHOLE[resource], 3))
        if not any(amounts.values()):
            raise ValueError(f"vmTypeId {vm_type} asks for nothing on machineId {kind}")
        sizes[kind][vm_type] = resources_of(amounts)
    return sizes


def _assign_kinds(sizes: Sizes, counts: Counter[int], only: int | None) -> dict[int, int]:
    """Takes the kind that runs the most VMs still unassigned, until every type has one."""
    if unknown := set(counts).difference(*sizes.values()):
        raise ValueError(f"vmTypeId {min(map(str, unknown))} is not in the table vmType")
    if not counts:
        raise ValueError("the table vm is empty")
    if only is not None:
        if not counts.keys() & sizes.get(only, {}):
            known = ", ".join(map(str, sorted(sizes)))
            raise ValueError(f"no VM can run on machineId {only}; the trace has {known}")
        return dict.fromkeys(sizes[only], only)
    kind_of: dict[int, int] = {}
    while left := counts.keys() - kind_of:
        runs = {kind: sum(counts[t] for t in left & sizes[kind].keys()) for kind in sorted(sizes)}
        best = max(runs, key=runs.__getitem__)
        kind_of |= dict.fromkeys(left & sizes[best].keys(), best)
    return kind_of


def _read_vms(db: sqlite3.Connection, sizes: Sizes, kind_of: dict[int, int], total: int) -> VmTable:
    profile_of = {
        (vm_type, theirs): Profile(sizes[kind][vm_type], "", _needs(kind), zone=ZONE, priority=ours)
        for vm_type, kind in kind_of.items()
        for theirs, ours in _PRIORITY_OF.items()
    }
    vm_ids, tenants, profiles, starts, ends = [], [], [], array("d"), array("d")
    rows = db.execute(
        "SELECT vmId, tenantId, vmTypeId, priority, starttime, endtime FROM vm"
        " ORDER BY starttime, vmId"
    )
    for vm_id, tenant, vm_type, priority, start, end in tqdm(
        rows, "Reading VMs", total, leave=False, unit=" VMs", delay=2, disable=None
    ):
        if vm_type not in kind_of:
            continue
        if priority not in _PRIORITY_OF:
            raise ValueError(f"vmId {vm_id}: priority must be 0 or 1, not {priority!r}")
        starts.append(_seconds(vm_id, "starttime", start))
        ends.append(math.inf if end is None else _seconds(vm_id, "endtime", end))
        if end is not None and end < start:
            raise ValueError(f"vmId {vm_id}: endtime {end} is before starttime {start}")
        vm_ids.append(f"v{vm_id}")
        tenants.append(sys.intern(f"t{tenant}"))
        profiles.append(profile_of[vm_type, priority])
    if len(set(vm_ids)) < len(vm_ids):
        raise ValueError(f"vmId {Counter(vm_ids).most_common(1)[0][0][1:]} occurs twice")
    return VmTable(vm_ids, tenants, [""] * len(vm_ids), profiles, np.array(starts), np.array(ends))


def _seconds(vm_id: object, column: str, days: object) -> float:
    """A VM that was running when the trace began, at a negative time, starts at 0."""
    if not isinstance(days, int | float) or days * DAY > MAX_TIME:
        raise ValueError(f"vmId {vm_id}: {column} must be a number of days, not {days!r}")
    return round(max(days, 0) * DAY, 3)


def _needs(kind: int) -> Needs:
    return Needs(requires=(f"kind={kind}",))


def _machines(kind: int, vms: VmTable, spare: float) -> list[Machine]:
    needs, cluster = _needs(kind), f"kind{kind}"
    rows = [row for row, profile in enumerate(vms.profiles) if profile.needs == needs]
    sizes = [vms.profiles[row].size or Resources() for row in rows]
    peak = peak_demand(sizes, vms.starts[rows], vms.ends[rows])
    fewest = max(amount / _WHOLE[resource] for resource, amount in peak.items())
    capacity = resources_of(_WHOLE)
    return [
        Machine(f"{cluster}-m{n}", capacity, cluster, f"r{n // RACK_SIZE}", labels=needs.requires)
        for n in range(math.ceil(round(fewest * (1 + spare), 6)))
    ]
