"""Writes ledgers by hand, right or wrong: a script records whatever it is told."""

import math
from typing import NamedTuple, get_args

from msgspec.structs import replace

from schemas.codec import codec
from schemas.hosts import MachineStatus
from schemas.inputs import (
    STATE_AFTER,
    Adoptee,
    ConfigChange,
    HostAnswer,
    InventoryChange,
    Request,
    VmRef,
)
from schemas.ledger import Cleared, Held, Hold, LedgerRecord, Remnant, Stranded, Verdict, VmChange
from schemas.model import Machine, Resources, Vm
from schemas.releases import FORMAT
from schemas.settings import Setting
from streams.audit.expected import Expected
from streams.audit.feed import Feed
from streams.audit.findings import Broken
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start

TENANT = "acme"
EVACUATE = Verdict("", "", "evacuate", "applied")


def cores(count, **more):
    return Resources(cpu_millis=int(count * 1000), **more)


def vm(vm_id, count=1, **more):
    return Vm(vm_id, None if "type" in more else cores(count), **more)


class Script:
    """Each step is a commit of one record, so a step's index is its offset."""

    def __init__(self, time=1_000_000.0, version=FORMAT):
        self.records, self.running, self.states, self.sources = [], {}, {}, {}
        self.requests = {}
        """Berth's own, by the VM that each stands for."""
        self.confirms_release, self.version = None, version
        self.sequence, self.time = 0, time

    def commit(self, *events, **more):
        for sequence, event in enumerate(events, self.sequence):
            if isinstance(event, VmChange):
                event.generation = event.generation or sequence + 1
                self.running[event.tenant, event.vm.vm_id] = event
        self.records.append(
            LedgerRecord(self.sequence, self.time, events, format=self.version, **more)
        )
        self.sequence += len(events)
        return self

    def rule(self, verdict, *changes, then=()):
        """Commits the changes with the remnants that they imply."""
        events = [verdict]
        for change in changes:
            change.generation = self.sequence + len(events) + 1
            events += [change, *self._implied(verdict, change)]
        return self.commit(*events, *then)

    def _implied(self, verdict, change):
        before = self.running.get((change.tenant, change.vm.vm_id))
        if before is None or (change.cause == "placed"):
            return
        if source := self.sources.pop(change.vm.vm_id, None):
            yield Cleared(source.copy.machine_id, source.generation)
            if change.cause not in ("moved", "returned"):
                yield from self._left(source.copy, change, order=True)
        if change.cause == "moving":
            self.sources[change.vm.vm_id] = Remnant(before, change.generation, "moving", "source")
            yield self.sources[change.vm.vm_id]
        elif before.machine_id not in ("", change.machine_id) and change.cause != "moved":
            yield from () if verdict.op == "start_failed" else self._left(before, change)

    def _left(self, copy, change, order=False):
        if self.states.get(copy.machine_id) in ("unreachable", "fenced"):
            yield Remnant(copy, change.generation, change.cause, "away")
        elif self.confirms_release or order:
            stop_at = self.time + 30 * (change.cause == "preempted")
            yield Remnant(copy, change.generation, change.cause, "stopping", stop_at)
            if not self.confirms_release:
                yield Cleared(copy.machine_id, change.generation)

    def upgraded(self, version=FORMAT):
        self.version = version
        return self

    def later(self, seconds):
        self.time += seconds
        return self

    def verdict(self, given, outcome, **more):
        given.request_id = given.request_id or f"r{self.sequence}"
        tenant = getattr(given, "tenant", "")
        return Verdict(tenant, given.request_id, given.op, outcome, given, **more)

    def machine(self, machine_id, count=8, disk_bytes=0, **more):
        machine = Machine(machine_id, cores(count, disk_bytes=disk_bytes), **more)
        change = InventoryChange("put", machine=machine)
        return self.commit(self.verdict(change, "applied"))

    def inventory(self, op, machine_id, *then, held=()):
        """`held` names the machines whose statuses say so."""
        verdict = self.verdict(InventoryChange(op, machine_id=machine_id), "applied")
        self.states[machine_id] = (STATE_AFTER | {"remove": "removed"}).get(op, "fenced")
        statuses = [
            MachineStatus(
                name,
                self.states[name],
                fenced_at=self.time if op == "fenced" else None,
                failover_held=name in held,
                sequence=self.sequence + 1 + len(then) + place,
            )
            for place, name in enumerate(dict.fromkeys((machine_id, *held)))
        ]
        return self.commit(verdict, *then, *statuses)

    def setting(self, name, value):
        self.confirms_release = value if name == "confirm_release" else self.confirms_release
        return self.config("put_setting", name=name, value=str(value).lower())

    def about(self, op, vm_id, machine_id, *changes, generation=None, code="", then=(), **more):
        """A host's answer, a move or a cancel, which is rejected if it has a code."""
        ref = VmRef(TENANT, vm_id, generation or self.running[TENANT, vm_id].generation)
        given = InventoryChange(op, "", machine_id, vm=ref, **more)
        verdict = self.verdict(given, "rejected" if code else "applied", code=code, reason=code)
        is_report = op in get_args(HostAnswer) and not (code or (op == "started" and changes))
        is_first = is_report and self.confirms_release is None and self.version > 1
        self.rule(verdict, *changes, then=[*then, *[Setting("confirm_release", "true")] * is_first])
        self.confirms_release = is_first or self.confirms_release
        return self

    def waits(self, vm_id, deadline=None, **fields):
        """Adds to the last commit what follows a stranding. `fields` alter Berth's request."""
        change, last = self.running[TENANT, vm_id], self.records[-1]
        request = Request("create", f"failover@{change.generation}", TENANT, (change.vm,))
        request = replace(request, **{"priority": change.priority, "actor": "berth", **fields})
        events = [self.verdict(request, "waiting", code="failover")]
        if self.version > 1:
            retry_at = self.time + 3600 if change.failed_on else None
            events.append(Stranded(request.request_id, change, deadline, retry_at))
        self.requests[vm_id] = request
        self.records[-1] = replace(last, events=(*last.events, *events))
        self.sequence += len(events)
        return self

    def adopt(self, machine_id, *vms, listed=None):
        adoptees = tuple(Adoptee(TENANT, one) for one in listed or vms)
        machine = Machine(machine_id, cores(8))
        verdict = self.verdict(
            InventoryChange("adopt", machine=machine, adoptees=adoptees), "applied"
        )
        placed = (self.placed(self.request("create"), one, machine_id) for one in vms)
        return self.commit(
            verdict, *(replace(change, cause="adopted", unstarted=False) for change in placed)
        )

    def config(self, op, **fields):
        return self.commit(self.verdict(ConfigChange(op, **fields), "applied"))

    def request(self, op, *vms, request_id="", tenant=TENANT, **more):
        return Request(op, request_id or f"r{self.sequence}", tenant, vms, **more)

    def placed(self, request, asked, machine_id):
        tenant, request_id, priority = request.tenant, request.request_id, request.priority
        change = VmChange(
            "placed", tenant, asked, machine_id, "", request_id, priority, 0, self.time
        )
        return replace(change, unstarted=asked.has_disk and self.version > 1)

    def change(self, vm_id, cause, machine_id="", tenant=TENANT, failed_on=(), **vm_fields):
        before = self.running[tenant, vm_id]
        origin = self.sources[vm_id].copy if cause == "moved" and vm_id in self.sources else before
        return replace(
            before,
            cause=cause,
            vm=replace(before.vm, **vm_fields),
            machine_id=machine_id,
            previous_machine_id=origin.machine_id,
            failed_on=failed_on,
            generation=0,
            reason="no room" * (cause in ("lost", "stranded") and self.version > 1),
        )

    def create(self, asked, machine_id, victims=(), contested=False, **more):
        request = self.request("create", asked, **more)
        return self.rule(
            self.verdict(request, "placed", contested=contested),
            *(self.change(victim, "preempted") for victim in victims),
            self.placed(request, asked, machine_id),
        )

    def delete(self, vm_id):
        verdict = self.verdict(self.request("delete", Vm(vm_id)), "released")
        return self.rule(verdict, self.change(vm_id, "released"))

    def resize(self, vm_id, count, machine_id=None, **more):
        verdict = self.verdict(self.request("resize", vm(vm_id, count), **more), "resized")
        home = self.running[TENANT, vm_id].machine_id
        cause = "moving" if machine_id else "resized"
        return self.rule(verdict, self.change(vm_id, cause, machine_id or home, size=cores(count)))

    def reject(self, *vms, op="create", code="enough_resources", reason="no room", **more):
        request = self.request(op, *vms, **more)
        return self.commit(self.verdict(request, "rejected", code=code, reason=reason))

    def wait(self, asked, hold_on, seconds=600, **more):
        request = self.request("create", asked, wait_seconds=seconds, **more)
        held = Held(request.tenant, request.request_id, (Hold(hold_on, asked.size),))
        return self.commit(self.verdict(request, "waiting"), held)

    def evacuate(self, **destinations):
        changes = []
        for vm_id, machine_id in destinations.items():
            fenced = self.states.get(self.running[TENANT, vm_id].machine_id) == "fenced"
            cause = "lost" if not machine_id else "restarted" if fenced else "moving"
            changes.append(self.change(vm_id, cause, machine_id))
        return self.rule(EVACUATE, *changes)


class Stored(NamedTuple):
    """Stands in for a message from Kafka."""

    place: int
    data: bytes

    def offset(self):
        return self.place

    def value(self):
        return self.data

    def partition(self):
        return 0

    def timestamp(self):
        return 0, 0


def feed(audit, records, whole_from=math.inf):
    """Checks them as they are checked when they come from Kafka. Some may be given as bytes."""
    encode, expected = codec(LedgerRecord).encode, Expected(Start())
    stored = (Stored(n, r if type(r) is bytes else encode(r)) for n, r in enumerate(records))
    list(Feed(audit, expected, whole_from).commits(stored, len(records)))
    return expected


def violation_in(records):
    audit = LedgerAudit(Start())
    try:
        for offset, record in enumerate(records):
            audit.check(offset, record)
        audit.check_end(len(records))
    except Broken as broken:
        return broken.violation
    return None


def assert_caught_in_last_record(script, check):
    violation = violation_in(script.records)
    assert violation is not None, "nothing is caught"
    assert (violation.check, violation.offset) == (check, len(script.records) - 1), violation
