"""A zone to try things on, in few words."""

import math
from itertools import count

from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from schemas.inputs import ConfigChange, InventoryChange, Request, VmRef
from schemas.keys import key_of
from schemas.ledger import Remnant, VmChange
from schemas.model import Machine, Needs, Vm
from schemas.units import resources_of, to_integer
from schemas.validation import check


def size(cpu=0, memory=0, **others):
    amounts = {"cpu": cpu, "memory": memory, **others}
    return resources_of({name: to_integer(name, amount) for name, amount in amounts.items()})


def vm(vm_id, cpu=1, memory=1, *groups, gpu=0, disk=0, on_failure=None, migratable=None, **needs):
    return Vm(
        vm_id,
        size(cpu, memory, gpu=gpu, disk=disk),
        needs=Needs(**needs) if needs else None,
        groups=groups,
        on_failure=on_failure,
        migratable=migratable,
    )


class Bench:
    may_fault = False

    def __init__(self, engine=None, zone=None, step=math.inf, **cores):
        self.zone, self.decisions, self.events = zone or Zone(), {}, []
        engine = engine and engine(self.zone)
        self.allocator = Allocator(self.zone, self.decisions.get, engine, step, consolidates=True)
        self._ids = (f"id{n}" for n in count())
        for machine_id, cpu in cores.items():
            self.machine(machine_id, cpu)

    def send(self, *records, proposed=()):
        """Handles the records as one batch, and gives the last one's decision, if it has one."""
        for record in records:
            record.request_id = record.request_id or next(self._ids)
            check(record)
        self.allocator.handle_all(records, [proposed] * len(records))
        self.commit()
        return self.decisions.get(key_of(getattr(record, "tenant", ""), record.request_id))

    def commit(self):
        self.batch = self.allocator.take_batch()
        assert self.may_fault or not self.batch.faults, self.batch.faults
        self.decisions.update(self.batch.decisions)
        self.events += self.batch.events

    def at(self, now):
        self.allocator.advance(now)
        self.commit()

    def machine(self, machine_id, cpu=8, memory=64, gpu=0, disk=0, **fields):
        machine = Machine(machine_id, size(cpu, memory, gpu=gpu, disk=disk), **fields)
        return self.send(InventoryChange("put", machine=machine))

    def inventory(self, op, *machine_ids):
        return self.send(*(InventoryChange(op, machine_id=name) for name in machine_ids))

    def config(self, op, **fields):
        return self.send(ConfigChange(op, **fields))

    def settings(self, **values):
        for name, value in values.items():
            assert self.config("put_setting", name=name, value=str(value).lower()).code == ""

    def about(self, op, vm_id, machine_id="", generation=0, tenant="t"):
        """A host's answer, a move or a cancel."""
        ref = VmRef(tenant, vm_id, generation)
        return self.send(InventoryChange(op, machine_id=machine_id, vm=ref))

    def moving(self):
        return {vm.vm.vm_id: vm.machine_id for vm in self.zone.vms.values() if vm.cause == "moving"}

    def confirm_moves(self):
        for vm_id, machine_id in self.moving().items():
            assert self.about("started", vm_id, machine_id).outcome == "applied"

    @property
    def orders(self):
        """Each stop order so far, as its machine and its VM."""
        stops = [e.copy for e in self.events if type(e) is Remnant and e.kind == "stopping"]
        return [(copy.machine_id, copy.vm.vm_id) for copy in stops]

    @property
    def changes(self):
        return [event for event in self.events if type(event) is VmChange]

    def request(self, op, *vms, request_id="", tenant="t", proposed=(), **fields):
        return self.send(Request(op, request_id, tenant, vms, **fields), proposed=proposed)

    def create(self, *vms, **fields):
        return self.request("create", *vms, **fields)

    def delete(self, *vm_ids, **fields):
        return self.request("delete", *map(Vm, vm_ids), **fields)

    def where(self):
        return {vm.vm.vm_id: vm.machine_id for vm in self.zone.vms.values()}

    def stranded(self):
        """The reason of each VM whose last change says so."""
        last = {(change.tenant, change.vm.vm_id): change for change in self.changes}
        return {vm.vm.vm_id: vm.reason for vm in last.values() if vm.cause == "stranded"}

    def causes(self, vm_id):
        return [change.cause for change in self.changes if change.vm.vm_id == vm_id]

    def free_cores(self, machine_id):
        return self.zone.fleet.machines.free[0, self.zone.fleet.slot_of[machine_id]] / 1000
