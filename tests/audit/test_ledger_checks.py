"""Each fault is the last record of its ledger, so all before it must pass and it must not."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from schemas.inputs import InventoryChange
from schemas.ledger import Held, Hold, Position, Tuned, Verdict
from schemas.model import Amount, Group, Machine, Needs, Quota, Resources, Vm, VmType
from tests.audit.script import TENANT, Script, assert_caught_in_last_record, cores, violation_in, vm


def zone(**options):
    """Machines of 8 cores: a and b in rack 1, c in rack 2. The VM `old` has 4 cores of a."""
    script = Script(**options).machine("a", rack="1", labels=("ssd",)).machine("b", rack="1")
    return script.machine("c", rack="2").create(vm("old", 4), "a", request_id="first")


def member(vm_id, rule, scope="machine", count=1, **more):
    return vm(vm_id, count, groups=(Group("g", rule, scope, **more),))


def needing(**needs):
    return vm("new", needs=Needs(**needs))


def full(s):
    return s.create(vm("x", 4), "a").create(vm("y", 8), "b").create(vm("z", 8), "c")


def answer(s, outcome, asked, *placed_on, op="create", **more):
    """A request for `asked`, followed by placements of (VM, machine)."""
    request = s.request(op, *asked, **more)
    verdict = s.verdict(request, outcome, code="code", reason="reason")
    return s.commit(verdict, *(s.placed(request, *pair) for pair in placed_on))


def altered(s, index=None, **fields):
    """Changes the last record, or one of its events."""
    record = s.records[-1]
    if index is not None:
        events = list(record.events)
        events[index] = replace(events[index], **fields)
        fields = {"events": tuple(events)}
    s.records[-1] = replace(record, **fields)
    return s


def limited(s, tenant=TENANT, **limits):
    return s.config("put_quota", quota=Quota(tenant, **limits))


def evictable(s):
    return s.setting("evictable_below", 1)


def typed(s):
    return s.config("put_type", vm_type=VmType("t", cores(2), Needs(requires=("ssd",))))


FPGA = Vm("new", Resources(custom=(Amount("fpga", 1000),)))
OWN_VALIDATOR = 'validators = [{ rule = "mine" }]'

FAULTS = {
    "capacity: too many cores": lambda s: s.create(vm("new", 4.001), "a"),
    "capacity: a resource the machine lacks": lambda s: s.create(FPGA, "a"),
    "capacity: the host's reserve": lambda s: s.machine("d", reserve=cores(1)).create(
        vm("new", 8), "d"
    ),
    "capacity: past the overcommit": lambda s: s.machine("d", cpu_overcommit_percent=150).create(
        vm("new", 12.001), "d"
    ),
    "capacity: a resize": lambda s: s.resize("old", 9),
    "capacity: a move": lambda s: (
        s.create(vm("x", 5), "b").inventory("drain", "a").evacuate(old="b")
    ),
    "capacity: more on a machine that has shrunk": lambda s: s.machine("a", 3, rack="1").create(
        vm("new"), "a"
    ),
    "machine: unknown": lambda s: s.create(vm("new"), "nowhere"),
    "machine: removed": lambda s: s.inventory("remove", "b").create(vm("new"), "b"),
    "enabled: cordoned": lambda s: s.inventory("cordon", "b").create(vm("new"), "b"),
    "enabled: a put keeps the state": lambda s: (
        s.inventory("fenced", "b").machine("b").create(vm("new"), "b")
    ),
    "enabled: growth": lambda s: s.inventory("cordon", "a").resize("old", 5),
    "labels: required": lambda s: s.create(needing(requires=("ssd",)), "b"),
    "labels: forbidden": lambda s: s.create(needing(forbids=("ssd",)), "a"),
    "hardware_generation: too old": lambda s: s.create(needing(min_hardware_generation=2), "a"),
    "pinned: elsewhere": lambda s: s.create(needing(machine_id="b"), "a"),
    "reserved: for another": lambda s: s.machine("d", reserved_for="bank").create(vm("new"), "d"),
    "apart: one machine": lambda s: s.create(member("x", "apart"), "b").create(
        member("y", "apart"), "b"
    ),
    "apart: one rack": lambda s: s.create(member("x", "apart", "rack"), "a").create(
        member("y", "apart", "rack"), "b"
    ),
    "apart: two drains at once": lambda s: (
        s.create(member("x", "apart"), "a")
        .create(member("y", "apart"), "b")
        .inventory("drain", "a")
        .inventory("drain", "b")
        .setting("moves_per_group", 2)
        .evacuate(x="c", y="c")
    ),
    "together: two racks": lambda s: s.create(member("x", "together", "rack"), "a").create(
        member("y", "together", "rack"), "c"
    ),
    "together: half a move": lambda s: (
        s.create(member("x", "together"), "b").create(member("y", "together"), "b").evacuate(x="c")
    ),
    "domains: shared": lambda s: s.create(
        member("x", "domains", "rack", fault_domain="1"), "a"
    ).create(member("y", "domains", "rack", fault_domain="2"), "b"),
    "spread: skewed": lambda s: s.create(member("x", "spread", "rack"), "a").create(
        member("y", "spread", "rack"), "b"
    ),
    "spread: skewed by a pin": lambda s: s.create(member("x", "spread"), "a").create(
        replace(member("y", "spread"), needs=Needs(machine_id="a")), "a"
    ),
    "group_conflict: a soft member": lambda s: s.create(member("x", "apart"), "b").create(
        member("y", "apart", hard=False), "b"
    ),
    "quota: cores": lambda s: limited(s, cpu_millis=5000).create(vm("new", 2), "b"),
    "quota: the default one": lambda s: limited(s, "*", vms=1).create(vm("new"), "b"),
    "quota: a resize": lambda s: limited(s, cpu_millis=5000).resize("old", 6),
    "preemption: an equal priority": lambda s: evictable(s).create(
        vm("n", 8), "a", victims=["old"]
    ),
    "second_copy: placed twice": lambda s: s.create(vm("old"), "b"),
    "second_copy: off an unreachable machine": lambda s: s.inventory("unreachable", "a").evacuate(
        old="b"
    ),
    "second_copy: lost but not fenced": lambda s: full(s).inventory("drain", "a").evacuate(old=""),
    "continuity: released twice": lambda s: s.delete("old").delete("old"),
    "continuity: the wrong previous machine": lambda s: altered(
        s.delete("old"), 1, previous_machine_id="b"
    ),
    "continuity: released to a machine": lambda s: altered(s.delete("old"), 1, machine_id="a"),
    "continuity: a machine in use is removed": lambda s: s.inventory("remove", "a"),
    "generation: reused": lambda s: altered(s.delete("old"), 1, generation=5),
    "one_answer: two": lambda s: s.create(vm("new"), "b", request_id="first"),
    "one_answer: waits twice": lambda s: s.wait(vm("w", 8), "a", request_id="w").wait(
        vm("w", 8), "a", request_id="w"
    ),
    "one_answer: waits for ever": lambda s: (
        s.wait(vm("w", 8), "a").later(601).commit().later(61).commit()
    ),
    "holds: for nobody": lambda s: s.commit(Held(TENANT, "first", (Hold("b", cores(1)),))),
    "as_asked: half a gang": lambda s: answer(s, "placed", [vm("x"), vm("y")], (vm("x"), "b")),
    "as_asked: placed with no VM": lambda s: answer(s, "placed", [vm("x")]),
    "as_asked: another VM": lambda s: answer(s, "placed", [vm("x")], (vm("y"), "b")),
    "as_asked: another size": lambda s: answer(s, "placed", [vm("x", 2)], (vm("x"), "b")),
    "as_asked: a need dropped": lambda s: answer(
        s, "placed", [needing(requires=("ssd",))], (vm("new"), "b")
    ),
    "as_asked: a type's need dropped": lambda s: answer(
        typed(s), "placed", [vm("x", type="t")], (Vm("x", cores(2), "t"), "b")
    ),
    "as_asked: a group dropped": lambda s: answer(
        s, "placed", [member("x", "apart")], (vm("x"), "b")
    ),
    "as_asked: rejected yet placed": lambda s: answer(s, "rejected", [vm("x")], (vm("x"), "b")),
    "as_asked: a delete that leaves the VM": lambda s: answer(
        s, "released", [Vm("old")], op="delete"
    ),
    "as_asked: a delete of another tenant's VM": lambda s: s.commit(
        s.verdict(s.request("delete", Vm("old"), tenant="bank"), "released"),
        s.change("old", "released"),
    ),
    "as_asked: a cancel of another request's VM": lambda s: s.commit(
        s.verdict(s.request("cancel", cancels="other"), "applied"), s.change("old", "released")
    ),
    "as_asked: a move that was not allowed": lambda s: s.resize("old", 6, "b"),
    "as_asked: a change with no verdict": lambda s: s.commit(s.change("old", "released")),
    "rejection: no reason": lambda s: s.reject(vm("new", 9), reason=""),
    "rejection: there is room": lambda s: s.reject(vm("new", 8)),
    "rejection: room for all of a gang": lambda s: s.reject(*(vm(f"v{n}", 4) for n in range(5))),
    "rejection: room freed since the last one": lambda s: (
        full(s).reject(vm("new")).delete("x").reject(vm("new"))
    ),
    "rejection: a machine added since the last one": lambda s: (
        full(s).reject(vm("new")).machine("d").reject(vm("new"))
    ),
    "rejection: a machine reserved for the tenant": lambda s: (
        full(s).machine("d", reserved_for="bank").reject(vm("v")).reject(vm("v"), tenant="bank")
    ),
    "rejection: room held for a lower priority": lambda s: (
        full(s).delete("x").wait(vm("w", 8), "a").reject(vm("new"), priority=1)
    ),
    "rejection: a resize that fits": lambda s: s.reject(vm("old", 8), op="resize"),
    "rejection: a resize that could move": lambda s: s.create(vm("x", 4), "a").reject(
        vm("old", 8), op="resize", allow_move=True
    ),
    "rejection: within the quota": lambda s: limited(s, vms=2).reject(vm("new"), code="quota"),
    "rejection: a known VM": lambda s: s.reject(Vm("old"), op="delete", code="unknown_vm"),
    "rejection: a known type": lambda s: typed(s).reject(vm("x", type="t"), code="unknown_type"),
    "sequence: events missing": lambda s: altered(s.commit(), sequence=s.sequence + 1),
    "sequence: events repeated": lambda s: altered(s.commit(), sequence=s.sequence - 2),
    "sequence: half a commit": lambda s: s.commit(ends_commit=False),
    "time: backwards": lambda s: s.later(-1).commit(),
    "position: backwards": lambda s: s.commit(positions=(Position("requests", 0, 5),)).commit(
        positions=(Position("requests", 0, 4),)
    ),
}

NO_FAULTS = {
    "a machine filled exactly": lambda s: s.create(vm("new", 4), "a"),
    "overcommit": lambda s: s.machine("d", cpu_overcommit_percent=150).create(vm("new", 12), "d"),
    "a resize counts once": lambda s: s.resize("old", 8),
    "shrinking on a cordoned machine": lambda s: s.inventory("cordon", "a").resize("old", 2),
    "shrinking while over a lowered quota": lambda s: limited(s, cpu_millis=1).resize("old", 2),
    "moving while over a lowered quota": lambda s: (
        limited(s, vms=0).inventory("drain", "a").evacuate(old="b")
    ),
    "a quota of its own replaces the default": lambda s: limited(limited(s, "*", vms=1)).create(
        vm("new"), "b"
    ),
    "preempting a lower priority": lambda s: evictable(s).create(
        vm("n", 8), "a", victims=["old"], priority=1
    ),
    "groups are private to a tenant": lambda s: s.create(member("x", "apart"), "b").create(
        member("x", "apart"), "b", tenant="bank"
    ),
    "a soft group gives way": lambda s: s.create(member("x", "apart", hard=False), "b").create(
        member("y", "apart", hard=False), "b"
    ),
    "rack names count within a cluster": lambda s: (
        s.machine("d", rack="1", cluster="other")
        .create(member("x", "apart", "rack"), "a")
        .create(member("y", "apart", "rack"), "d")
    ),
    "a group moves one member at a time": lambda s: (
        s.create(member("x", "together"), "b")
        .create(member("y", "together"), "b")
        .evacuate(x="c", y="c")
    ),
    "spread ignores a domain that cannot serve": lambda s: (
        s.machine("c", 0.5, rack="2")
        .create(member("x", "spread", "rack"), "a")
        .create(member("y", "spread", "rack"), "b")
    ),
    "a forgotten id is used again": lambda s: s.later(7 * 86400 + 1).create(
        vm("new"), "b", request_id="first"
    ),
    "a policy shortens the memory of ids": lambda s: (
        s.config("put_policy", policy="request_id_seconds = 10")
        .later(11)
        .create(vm("new"), "b", request_id="first")
    ),
    "no room for the whole gang": lambda s: s.reject(*(vm(f"v{n}", 4) for n in range(6))),
    "room only on a cordoned machine": lambda s: (
        full(s).delete("z").inventory("cordon", "c").reject(vm("new"))
    ),
    "room held for another": lambda s: full(s).delete("x").wait(vm("w", 8), "a").reject(vm("new")),
    "a user's validator may have ruled it out": lambda s: s.config(
        "put_policy", policy=OWN_VALIDATOR
    ).reject(vm("new")),
    "a rejected change has no effect": lambda s: s.commit(
        s.verdict(
            InventoryChange("put", machine=Machine("a", cores(1))), "rejected", code="x", reason="y"
        )
    ).create(vm("new", 4), "a"),
    "ops, outcomes, causes and events of a later release": lambda s: s.commit(
        Verdict(TENANT, "later", "hibernate", "hibernated"),
        s.change("old", "suspended", "a"),
        Tuned("weights", (1, 2)),
        object(),
    ).delete("old"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_caught_at_its_offset(name):
    assert_caught_in_last_record(FAULTS[name](zone()), name.split(":")[0])


@pytest.mark.parametrize("name", NO_FAULTS)
def test_what_only_looks_like_a_fault_passes(name):
    assert violation_in(NO_FAULTS[name](zone()).records) is None


def test_a_fault_in_a_commit_of_several_records_is_found_in_its_own():
    s = zone()
    request = s.request("create", vm("x", 4), vm("y", 8), vm("z"))
    s.commit(s.verdict(request, "placed"), s.placed(request, vm("x", 4), "a"), ends_commit=False)
    s.commit(s.placed(request, vm("y", 8), "a"), ends_commit=False)
    s.commit(s.placed(request, vm("z"), "b"))
    violation = violation_in(s.records)
    assert (violation.check, violation.offset) == ("capacity", len(s.records) - 2)
    assert "machine 'a' to 16 cores; it offers 8 cores" in violation.message


def test_the_audit_and_the_observer_import_nothing_from_the_allocator():
    program = """
import importlib, pkgutil, sys
import streams.audit, streams.observer
for package in (streams.audit, streams.observer):
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        importlib.import_module(module.name)
assert "streams.audit.safety" in sys.modules and "streams.observer.watch" in sys.modules
print([name for name in sys.modules if name.partition(".")[0] == "allocator"])
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
