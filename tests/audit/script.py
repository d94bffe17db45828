"""Writes ledgers by hand, right or wrong: a script records whatever it is told."""

from msgspec.structs import replace

from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Held, Hold, LedgerRecord, Verdict, VmChange
from schemas.model import Machine, Resources, Vm
from streams.audit.findings import Broken
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start

TENANT = "acme"


def cores(count, **more):
    return Resources(cpu_millis=int(count * 1000), **more)


def vm(vm_id, count=1, **more):
    return Vm(vm_id, None if "type" in more else cores(count), **more)


class Script:
    """Each step is a commit of one record, so a step's index is its offset."""

    def __init__(self, time=1_000_000.0):
        self.records, self.running = [], {}
        self.sequence, self.time = 0, time

    def commit(self, *events, **more):
        for sequence, event in enumerate(events, self.sequence):
            if isinstance(event, VmChange):
                event.generation = event.generation or sequence + 1
                self.running[event.tenant, event.vm.vm_id] = event
        self.records.append(LedgerRecord(self.sequence, self.time, events, **more))
        self.sequence += len(events)
        return self

    def later(self, seconds):
        self.time += seconds
        return self

    def verdict(self, given, outcome, **more):
        given.request_id = given.request_id or f"r{self.sequence}"
        tenant = getattr(given, "tenant", "")
        return Verdict(tenant, given.request_id, given.op, outcome, given, **more)

    def machine(self, machine_id, count=8, **more):
        change = InventoryChange("put", machine=Machine(machine_id, cores(count), **more))
        return self.commit(self.verdict(change, "applied"))

    def inventory(self, op, machine_id):
        return self.commit(self.verdict(InventoryChange(op, machine_id=machine_id), "applied"))

    def config(self, op, **fields):
        return self.commit(self.verdict(ConfigChange(op, **fields), "applied"))

    def request(self, op, *vms, request_id="", tenant=TENANT, **more):
        return Request(op, request_id or f"r{self.sequence}", tenant, vms, **more)

    def placed(self, request, asked, machine_id):
        tenant, request_id, priority = request.tenant, request.request_id, request.priority
        return VmChange("placed", tenant, asked, machine_id, "", request_id, priority, 0, self.time)

    def change(self, vm_id, cause, machine_id="", tenant=TENANT, **vm_fields):
        before = self.running[tenant, vm_id]
        return replace(
            before,
            cause=cause,
            vm=replace(before.vm, **vm_fields),
            machine_id=machine_id,
            previous_machine_id=before.machine_id,
            generation=0,
        )

    def create(self, asked, machine_id, victims=(), contested=False, **more):
        request = self.request("create", asked, **more)
        return self.commit(
            self.verdict(request, "placed", contested=contested),
            *(self.change(victim, "preempted") for victim in victims),
            self.placed(request, asked, machine_id),
        )

    def delete(self, vm_id):
        verdict = self.verdict(self.request("delete", Vm(vm_id)), "released")
        return self.commit(verdict, self.change(vm_id, "released"))

    def resize(self, vm_id, count, machine_id=None, **more):
        verdict = self.verdict(self.request("resize", vm(vm_id, count), **more), "resized")
        home = self.running[TENANT, vm_id].machine_id
        cause = "moved" if machine_id else "resized"
        return self.commit(
            verdict, self.change(vm_id, cause, machine_id or home, size=cores(count))
        )

    def reject(self, *vms, op="create", code="enough_resources", reason="no room", **more):
        request = self.request(op, *vms, **more)
        return self.commit(self.verdict(request, "rejected", code=code, reason=reason))

    def wait(self, asked, hold_on, seconds=600, **more):
        request = self.request("create", asked, wait_seconds=seconds, **more)
        held = Held(request.tenant, request.request_id, (Hold(hold_on, asked.size),))
        return self.commit(self.verdict(request, "waiting"), held)

    def evacuate(self, **destinations):
        changes = [
            self.change(vm_id, "moved" if machine_id else "lost", machine_id)
            for vm_id, machine_id in destinations.items()
        ]
        return self.commit(Verdict("", "", "evacuate", "applied"), *changes)


def violation_in(records):
    audit = LedgerAudit(Start())
    try:
        for offset, record in enumerate(records):
            audit.check(offset, record)
        audit.check_end(len(records))
    except Broken as broken:
        return broken.violation
    return None
