"""A zone in this process, whose commits go straight into both indexes' tables."""

import sqlite3

from schemas.inputs import Change
from schemas.ledger import LedgerRecord
from schemas.metadata import pairs_of
from schemas.model import Vm
from schemas.snapshots import Checkpoint
from streams.views import spans, vm_rows, vms
from streams.views.usage import totals
from tests.allocator.bench import Bench, vm

HOUR = 3600.0


def tagged(vm_id, cpu=1, **metadata):
    asked = vm(vm_id, cpu)
    asked.metadata = pairs_of(metadata)
    return asked


def database():
    sql = sqlite3.connect(":memory:")
    sql.executescript(vm_rows.TABLES + spans.TABLES)
    vm_rows.VmRows(sql, "z").load(Checkpoint(), ())
    spans.Spans(sql).load(0.0, ())
    return sql


class Watched(Bench):
    def __init__(self, **cores):
        self.sql = database()
        super().__init__(**cores)
        self.settings(failover_hold_percent=100)

    def commit(self):
        super().commit()
        if self.batch.events:
            record = LedgerRecord(self.batch.sequence, self.zone.now, tuple(self.batch.events))
            vm_rows.VmRows(self.sql, "z").apply([record])
            spans.Spans(self.sql).apply([record])

    def act(self, op, *vm_ids, tenant="t", **terms):
        change = Change(**terms) if terms else None
        return self.request(op, *map(Vm, vm_ids), tenant=tenant, change=change)

    def show(self, vm_id, tenant="t"):
        return vms.show(self.sql, self.zone.now, tenant, vm_id)

    def state(self, vm_id):
        return self.show(vm_id).state

    def page(self, tenant="t", after="", limit=100, states=(), machine="", **metadata):
        return vms.page(self.sql, self.zone.now, tenant, after, limit, states, metadata, machine)

    def listed(self, *arguments, **named):
        return [each.vm_id for each in self.page(*arguments, **named).vms]

    def core_hours(self, since, until, by="tenant"):
        rows = totals(self.sql, since * HOUR, until * HOUR, [by], None)
        return {row.group[by]: row.core_hours for row in rows}
