"""Rows as changes of VMs, a column at a time."""

from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from allocator.model.columns import Ints
from allocator.table import layout as at
from allocator.table.layout import CAUSES, FIRST_GONE, NO_HINT, Records
from allocator.table.table import Table
from schemas.columns import Columns
from schemas.ledger import VmChange
from schemas.model import Vm

_FLAGS = {"unstarted": at.UNSTARTED, "ganged": at.GANGED, "confirmed": at.CONFIRMED}
_id_of = attrgetter("machine_id")


def changes_in(
    table: Table, rows: Records, seats: Records, vms: list[Vm], request_ids: list[str]
) -> Columns[VmChange]:
    """For copies of rows that have not moved. One that is gone has the slot that it left."""
    causes, slots, flags = rows["cause"].tolist(), rows["slot"].tolist(), rows["flags"]
    ends = list(zip(causes, map(_id_of, map(table.fleet.records.__getitem__, slots)), strict=True))
    shapes, tenants = table.shapes, table.tenants.keys_by_number
    changes = Columns(
        VmChange,
        cause=[CAUSES[cause] for cause in causes],
        tenant=[tenants[tenant] for tenant in rows["tenant"].tolist()],
        vm=vms,
        machine_id=[name if cause < FIRST_GONE else "" for cause, name in ends],
        previous_machine_id=["" if cause < FIRST_GONE else name for cause, name in ends],
        request_id=request_ids,
        priority=[shapes[shape].priority for shape in rows["shape"].tolist()],
        generation=rows["generation"].tolist(),
        created=rows["created"].tolist(),
        forecast=rows["forecast"].tolist(),
    )
    in_use = int(np.bitwise_or.reduce(flags))
    for name, flag in _FLAGS.items():
        if in_use & flag:
            changes.fields[name] = (flags & flag > 0).tolist()
    if in_use & at.SEATED:
        each = zip(slots, seats.tolist(), (flags >= at.SEATED).tolist(), strict=True)
        changes.fields["seat"] = [
            table.seats.record(slot, words) if is_seated else None
            for slot, words, is_seated in each
        ]
    return changes


def running_in(table: Table, numbers: Ints) -> Columns[VmChange]:
    """As `Table.vm` gives them one by one."""
    state, listed, shapes, metadata = table.state(), numbers.tolist(), table.shapes, table.metadata
    rows, (vm_ids, request_ids) = state.rows.take(numbers), table.names[numbers].T.tolist()
    each = zip(listed, vm_ids, rows["shape"].tolist(), rows["lifetime"].tolist(), strict=True)
    vms = [
        replace(
            shapes[shape].vm,
            vm_id=vm_id,
            lifetime_seconds=None if lifetime == NO_HINT else lifetime,
            metadata=metadata.get(row, ()),
        )
        for row, vm_id, shape, lifetime in each
    ]
    changes = changes_in(table, rows, state.seats[numbers], vms, request_ids)
    if any(has_moved := (rows["flags"] & at.HAS_MOVED).tolist()):
        moves = [
            table.moves[r] if on else ("", ()) for r, on in zip(listed, has_moved, strict=True)
        ]
        previous, failed_on = map(list, zip(*moves, strict=True))
        changes.fields.update(previous_machine_id=previous, failed_on=failed_on)
    return changes
