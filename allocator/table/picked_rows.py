"""Rows for the changes of a picked ledger record. What like VMs share is packed only once."""

from itertools import filterfalse

import numpy as np

from allocator.model.columns import NOWHERE
from allocator.table import layout as at
from allocator.table.layout import ROW
from allocator.table.table import Table
from schemas.ledger import VmChange
from schemas.picked import PickedRecord, Rest, changes_like

_MOST_BYTES, _BYTES_FOR_AN_ENTRY = 8 << 20, 1000


class PickedRows:
    def __init__(self, table: Table) -> None:
        self._table, self._numbering, self._size = table, -1, 0
        self._known: dict[Rest, tuple[VmChange, bytes]] = {}

    def follow(self, record: PickedRecord) -> list[list[int]]:
        """As `Table.follow`."""
        table, columns = self._table, record.columns
        likes, packed = zip(*self._look_up(record), strict=True)
        vm_ids, tenants, creates = columns["vm.vm_id"], columns["tenant"], columns["request_id"]
        machine_ids, previous = columns["machine_id"], columns["previous_machine_id"]
        rows, slot_of = np.frombuffer(bytearray().join(packed), ROW), table.fleet.slot_of
        rows["name"] = list(map(hash, vm_ids))
        rows["name_check"] = [hash(vm_id + "/") for vm_id in vm_ids]
        rows["request"] = np.array(list(map(hash, creates))) & at.SHORT_HASH
        rows["tenant"] = list(map(table.tenants.__getitem__, tenants))
        rows["slot"] = [slot_of[name] if name else NOWHERE for name in machine_ids]
        rows["flags"] |= np.array([at.HAS_MOVED if name else 0 for name in previous], np.uint8)
        for name in ("generation", "created", "forecast"):
            rows[name] = columns[name]
        for n in np.flatnonzero(table.state().shapes["grouped"][rows["shape"]]).tolist():
            rows["shape"][n] = table.shape_of(likes[n].vm, likes[n].priority, tenants[n])
        names = zip(vm_ids, creates, machine_ids, previous, strict=True)
        return table.follow_rows(rows, likes, names)

    def has_draws(self, record: PickedRecord) -> bool:
        """Whether any of its VMs belongs to a reservation."""
        return any(like.vm.reservation for like, _ in self._look_up(record))

    def _look_up(self, record: PickedRecord) -> list[tuple[VmChange, bytes]]:
        known, table = self._known, self._table
        if self._numbering != table.numbering or self._size > _MOST_BYTES:
            known.clear()
            self._numbering, self._size = table.numbering, 0
        if new := list(dict.fromkeys(filterfalse(known.__contains__, record.rests))):
            for rest, like in zip(new, changes_like(new), strict=True):
                known[rest] = like, table.pack(like, 0)
                self._size += _BYTES_FOR_AN_ENTRY + sum(map(len, rest))
        return list(map(known.__getitem__, record.rests))
