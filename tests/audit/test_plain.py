"""The short way for plain entries finds what the general checks find, and leaves the same zone."""

import random
from functools import cache
from itertools import dropwhile

from msgspec.structs import replace

from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Fault, Held, Hold, LedgerRecord, Verdict, VmChange
from schemas.model import Amount, Group, Machine, Needs, Pair, Quota, Resources, Seat, Vm, VmType
from schemas.releases import FORMAT
from streams.audit.findings import Broken
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start
from tests.audit.histories import history
from tests.audit.script import cores, feed

ODD_MACHINES = {
    "tainted": {"taints": ("old",)},
    "reserved": {"reserved_for": "bank"},
    "gpu": {"capacity": Resources(2000, 1 << 40, 0, 1000)},
}
MACHINES = ["m0", "m1", "m2", *ODD_MACHINES]
APART = (Group("g", "apart", "machine"),)
FAULT = Fault("acme", "r1", "create", "")
IDS = ["", "r3", "r9", "r12", "r20", "new"]
VM_VALUES = {
    "vm_id": [f"v{number}" for number in range(8)],
    "size": [None, cores(1), cores(900), Resources(custom=(Amount("fpga", 1),))],
    "needs": [Needs(("ssd",)), Needs(dedicated_cores=True), Needs(numa_nodes=2)],
    "groups": [APART],
    "metadata": [(Pair("a", "b"),)],
    "stopped": [True],
    "type": ["t"],
    "reservation": ["launch"],
}
VALUES = {
    Verdict: {
        "tenant": ["bank"],
        "request_id": IDS,
        "op": ["create", "delete", "resize", "adopt"],
        "outcome": ["placed", "released", "rejected", "waiting", "applied"],
        "code": ["stop_unconfirmed", "too_many_waiting"],
        "input": [None],
    },
    Request: {"tenant": ["bank"], "request_id": IDS, "priority": [3], "vms": [()]},
    Vm: VM_VALUES,
    LedgerRecord: {
        "further event": [None, Held("acme", "r1", (Hold("m0", cores(1)),)), FAULT],
        "notes": ["dropped"] * 8,
    },
    VmChange: {
        "cause": ["placed", "released", "lost", "adopted"],
        "tenant": ["bank"],
        "machine_id": ["", "unknown", *MACHINES],
        "previous_machine_id": ["", *MACHINES],
        "request_id": IDS,
        "priority": [3],
        "generation": [1],
        "seat": [Seat((3,))],
    },
}


@cache
def mostly_plain(seed):
    """Lone creates and deletes on a few small machines, with now and then something else."""
    rng, decisions, records = random.Random(seed), {}, []
    allocator = Allocator(Zone(), decisions.get)
    usual = Machine("", cores(3), cpu_overcommit_percent=150)
    machines = (replace(usual, machine_id=m, **ODD_MACHINES.get(m, {})) for m in MACHINES)
    inputs = [InventoryChange("put", machine=machine) for machine in machines]
    inputs.append(ConfigChange("put_type", vm_type=VmType("t", cores(1))))
    for _ in range(60):
        vm = Vm(rng.choice(VM_VALUES["vm_id"]), cores(rng.choice((1, 2, 2, 4))))
        state = rng.choice(("cordon", "unreachable", "fenced", "enable"))
        kinds = [
            (40, Request("create", "", "acme", (vm,), wait_seconds=rng.choice((None, None, 99.0)))),
            (30, Request("delete", "", "acme", (Vm(vm.vm_id),))),
            (4, Request("create", "", "acme", (replace(vm, groups=APART),))),
            (4, Request("create", "", "acme", (replace(vm, needs=Needs(dedicated_cores=True)),))),
            (4, Request("create", "", "acme", (replace(vm, size=Resources(1000, 0, 0, 1000)),))),
            (2, Request("cancel", "", "acme", cancels=f"r{rng.randrange(len(inputs))}")),
            (14, InventoryChange(state, machine_id=rng.choice(MACHINES))),
            (1, ConfigChange("put_setting", name="confirm_release", value="true")),
            (0.5, ConfigChange("put_quota", quota=Quota("acme", 3))),
        ]
        weights, choices = zip(*kinds, strict=True)
        inputs += rng.choices(choices, weights)
    for number, record in enumerate(inputs):
        allocator.advance(now := 1_700_000_000.0 + number // 3)
        allocator.handle(replace(record, request_id=f"r{number}"))
        if number % 3 == 2:
            batch = allocator.take_batch()
            decisions |= batch.decisions
            records.append(LedgerRecord(batch.sequence, now, tuple(batch.events), format=FORMAT))
    return records


def corrupted(records, rng, kind, name, value):
    """Changes a field of a verdict that changes a VM, or of that change, or of both alike."""
    changes = [
        (at, index)
        for at, record in enumerate(records)
        for index, event in enumerate(record.events)
        if type(event) is VmChange
    ]
    at, index = rng.choice(changes)
    events, is_alike = list(records[at].events), rng.random() < 0.5

    def changed(record):
        if type(record) is Verdict and type(record.input) is Request:
            record = replace(record, input=changed(record.input))
        elif type(record) is Request:
            record = replace(record, vms=tuple(map(changed, record.vms)))
        elif type(record) is VmChange:
            record = replace(record, vm=changed(record.vm))
        is_hit = type(record) is kind or (is_alike and kind is Request and hasattr(record, name))
        return replace(record, **{name: value}) if is_hit else record

    if name == "notes":
        events[index + 1 :] = dropwhile(lambda e: type(e) is not Verdict, events[index + 1 :])
    elif kind is LedgerRecord:
        events[index : index + 1] = [events[index], value or events[index]]
    else:
        hit = slice(index - (is_alike or kind is not Vm), index + 1)
        events[hit] = map(changed, events[hit])
    return [*records[:at], replace(records[at], events=tuple(events)), *records[at + 1 : at + 3]]


def outcome_of(records, has_short_way):
    audit, violation = LedgerAudit(Start()), None
    try:
        feed(audit, records, whole_from=len(records) * has_short_way)
    except Broken as broken:
        violation = broken.violation
    zone, answers = audit.zone, audit.answers
    hosts = {name: (host.free, host.parts.free, host.vms) for name, host in zone.hosts.items()}
    state = zone.vms, zone.stranded, zone.usage, set(zone.groups), hosts
    memory = answers.rejections.room._gained, answers.cancels._made, answers.faults
    return violation, state, answers.answered, answers.outcomes, answers.waiting, memory


def both_ways(records):
    general = outcome_of(records, has_short_way=False)
    assert outcome_of(records, has_short_way=True) == general
    return general[0]


def test_sound_ledgers_leave_the_same_zone_either_way():
    for seed in range(2):
        assert both_ways(history(seed, commits=30)[0]) is None
    for seed in range(20):
        assert both_ways(mostly_plain(seed)) is None


def test_corrupted_ledgers_give_the_same_finding_either_way():
    rng = random.Random(0)
    found = [
        both_ways(corrupted(mostly_plain(rng.randrange(20)), rng, kind, name, value))
        for kind, fields in VALUES.items()
        for name, values in fields.items()
        for value in values * 6
    ]
    checks = {violation.check for violation in found if violation}
    assert checks >= {"capacity", "enabled", "taints", "reserved", "machine", "generation"}
    assert checks >= {"as_asked", "one_answer", "continuity", "second_copy", "labels"}


def test_a_made_up_create_of_any_vm_gives_the_same_finding_either_way():
    """The VM may be running or stranded, have left a copy, or lack its type's size."""
    found = set()
    for records in map(mostly_plain, range(20)):
        end, time = records[-1].sequence + len(records[-1].events), records[-1].time
        for vm in (*(Vm(name, Resources(1)) for name in VM_VALUES["vm_id"]), Vm("x", None, "t")):
            request = Request("create", "new", "acme", (vm,))
            change = VmChange("placed", "acme", vm, "m0", "", "new", 0, end + 2, time)
            events = Verdict("acme", "new", "create", "placed", request), change
            violation = both_ways([*records, LedgerRecord(end, time, events, format=FORMAT)])
            found.add(violation and violation.check)
    assert found >= {None, "second_copy", "continuity", "as_asked"}


def test_a_lone_create_and_its_delete_skip_the_general_checks(monkeypatch):
    seen, audit = [], LedgerAudit(Start())
    check = audit.answers.check
    monkeypatch.setattr(audit.answers, "check", lambda entry: (seen.append(entry), check(entry)))
    feed(audit, mostly_plain(0))
    for outcome in ("placed", "released"):
        general = sum(entry.verdict.outcome == outcome for entry in seen)
        assert general < audit.answers.outcomes[outcome]
