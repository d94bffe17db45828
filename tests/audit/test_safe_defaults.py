"""Forged ledgers in which a default, a slip or a fault costs a VM, and those of format 1."""

import pytest
from msgspec.structs import replace

from schemas.ledger import Cleared, Fault, Stranded, Verdict
from schemas.model import Vm, VmType
from schemas.settings import Setting
from streams.audit.findings import Broken
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start
from tests.audit.script import (
    EVACUATE,
    TENANT,
    assert_caught_in_last_record,
    cores,
    violation_in,
    vm,
)
from tests.audit.test_fleet_checks import (
    audited,
    confirming,
    failed,
    fenced_with,
    last_remnant,
    move,
    stranded,
    without,
)
from tests.audit.test_ledger_checks import altered, answer, full, limited, zone

HOLD_ROOM = Setting("confirm_release", "true")


def with_disk(s, **terms):
    """The VM `db` has a disk on d, and e could take it."""
    for name in "de":
        s.machine(name, disk_bytes=100)
    return s.create(Vm("db", cores(1, disk_bytes=80), **terms), "d")


def fails_to_start(s, *changes):
    return s.about("start_failed", "db", "d", *changes)


def moved_by_failure(s):
    return fails_to_start(s, s.change("db", "restarted", "e", failed_on=("d",)))


def started(s):
    s.about("started", "db", "d")
    s.running[TENANT, "db"] = replace(s.running[TENANT, "db"], unstarted=False)
    return s


def forced(s):
    return s.about("move", "db", "e", s.change("db", "moving", "e"), with_disk=True)


def beside_spot(s, priority=-1):
    """The machine of `x` is fenced, and only by evicting `spot` would it fit on c."""
    return fenced_with(s.create(vm("spot", 8), "c", priority=priority), None)


def evicts(s, to="c"):
    return s.rule(EVACUATE, s.change("spot", "preempted"), s.change("x", "restarted", to))


def ends_wait(s, outcome, cause=None, machine_id="", vm_id="x", **fields):
    """Berth's own request for the VM gets its final verdict."""
    verdict = s.verdict(
        s.requests[vm_id], outcome, code="apart" * (outcome != "placed"), reason="no"
    )
    if cause is None:
        return s.commit(verdict)
    failed_on = s.running[TENANT, vm_id].failed_on
    change = replace(s.change(vm_id, cause, machine_id, failed_on=failed_on), **fields)
    return s.commit(verdict, change)


def joined(s, count=2):
    """Makes one commit of the last few."""
    events = tuple(event for record in s.records[-count:] for event in record.events)
    s.records[-count:] = [replace(s.records[-count], events=events)]
    return s


def comes_home(s):
    """The copy that `x` left on b is written off, and it is placed there at once."""
    copy = Cleared("b", last_remnant(s).generation)
    return s.inventory("enable", "b").commit(copy)


def cancel(s, target, *changes):
    return s.rule(s.verdict(s.request("cancel", cancels=target), "applied"), *changes)


def forgotten(s):
    verdict = Verdict(TENANT, "first", "", "cancelled", None, "cancelled", "by a cancel")
    return s.later(8 * 86400).commit(verdict)


def paused(s):
    s.setting("start_attempts", 1)
    return failed(s, "a", "", "a", cause="stranded").waits("old")


def forgiven(s):
    note = next(e for r in s.records[::-1] for e in r.events if type(e) is Stranded)
    s.running[TENANT, "old"] = replace(note.vm, failed_on=())
    return s.commit(replace(note, vm=s.running[TENANT, "old"], retry_at=None))


def impatient(s):
    s = fenced_with(s.setting("failover_wait_seconds", 50).create(vm("y", 8), "c"), None)
    return s.rule(EVACUATE, s.change("x", "stranded"))


def unexplained(s):
    stranded(s).running[TENANT, "x"].reason = ""
    return s


def back_with_room(s):
    """Both b, which `x` had, and c are empty."""
    order, gone = (
        replace(last_remnant(s), kind="stopping"),
        Cleared("b", last_remnant(s).generation),
    )
    return s.inventory("enable", "b", order, gone).delete("y")


DEFAULTS_FAULTS = {
    "preemption: an ordinary VM": lambda s: s.create(vm("n", 8), "a", victims=["old"], priority=1),
    "preemption: an ordinary VM, for a failover": lambda s: evicts(beside_spot(s, priority=0)),
    "preemption: for a failover to another machine": lambda s: evicts(
        beside_spot(s).machine("d"), to="d"
    ),
    "preemption: for no failover": lambda s: beside_spot(s).rule(
        EVACUATE, s.change("spot", "preempted")
    ),
    "rejection: stranded beside a spot VM": lambda s: (
        beside_spot(s).rule(EVACUATE, s.change("x", "stranded")).waits("x")
    ),
    "rejection: stranded beside an empty machine": lambda s: (
        fenced_with(s, None).rule(EVACUATE, s.change("x", "stranded")).waits("x")
    ),
    "failover: lost for lack of room": lambda s: full(s).inventory("fenced", "a").evacuate(old=""),
    "failover: lost by a failed start": lambda s: failed(full(s), "a", "", "a", cause="lost"),
    "failover: lost with no deadline": lambda s: ends_wait(
        stranded(s).later(10**6), "rejected", "lost"
    ),
    "failover: lost before its deadline": lambda s: ends_wait(
        impatient(s).waits("x", s.time + 50).later(49), "rejected", "lost"
    ),
    "failover: a deadline that nobody set": lambda s: stranded(s, deadline=s.time + 86400),
    "failover: a deadline that is too near": lambda s: impatient(s).waits("x", s.time + 49),
    "failover: no reason": unexplained,
    "failover: no record of a stranded VM": lambda s: without(stranded(s), Stranded),
    "failover: a record of a VM that runs": lambda s: s.commit(
        Stranded("first", s.running[TENANT, "old"])
    ),
    "failover: its wait ends, and it is left": lambda s: ends_wait(stranded(s), "cancelled"),
    "failover: not on its own machine": lambda s: ends_wait(
        back_with_room(stranded(s)), "placed", "placed", "c"
    ),
    "failover: a pause cut short": lambda s: forgiven(paused(s).later(3599)),
    "failover: parted from its disk": lambda s: (
        with_disk(s).inventory("fenced", "d").evacuate(db="e")
    ),
    "failover: parted from its disk by a failed start": lambda s: moved_by_failure(
        started(with_disk(s))
    ),
    "move: drained without its disk": lambda s: (
        with_disk(s).inventory("drain", "d").evacuate(db="e")
    ),
    "move: moved without its disk": lambda s: move(with_disk(s), "db", "e"),
    "move: with its disk, against its owner's word": lambda s: forced(
        with_disk(s, migratable=False)
    ),
    "continuity: a used disk is taken for empty": lambda s: altered(
        forced(started(with_disk(s))), 1, unstarted=True
    ),
    "continuity: placed again under a new id": lambda s: ends_wait(
        stranded(s).delete("y"), "placed", "placed", "c", request_id="other"
    ),
    "continuity: placed again as a younger VM": lambda s: ends_wait(
        stranded(s).delete("y"), "placed", "placed", "c", created=s.time + 1
    ),
    "continuity: the id of a stranded VM is taken": lambda s: stranded(s).create(vm("x"), "a"),
    "start_attempts: no pause": lambda s: ends_wait(paused(s), "placed", "placed", "b", "old"),
    "quota: a stranded VM's share is taken": lambda s: limited(stranded(s), vms=3).create(
        vm("new"), "a"
    ),
    "release: a copy is written off for a VM that goes elsewhere": lambda s: joined(
        ends_wait(comes_home(confirming(stranded(s).delete("y"))), "placed", "placed", "c"), 3
    ),
    "setting: hosts report, and no room is held": lambda s: without(
        s.about("started", "old", "a"), Setting
    ),
    "setting: no host has reported": lambda s: s.commit(HOLD_ROOM),
    "setting: against an operator's word": lambda s: s.setting("confirm_release", False).about(
        "started", "old", "a", then=[HOLD_ROOM]
    ),
    "stale: a failed start of a VM with no disk is ignored": lambda s: s.about(
        "start_failed", "old", "a"
    ),
    "as_asked: a type's terms dropped": lambda s: answer(
        s.config("put_type", vm_type=VmType("t", cores(1), on_failure="stay")),
        "placed",
        [vm("x", type="t")],
        (Vm("x", cores(1), "t"), "b"),
    ),
    "as_asked: a delete that leaves the VM stranded": lambda s: answer(
        stranded(s), "released", [Vm("x")], op="delete"
    ),
    "as_asked: a cancel that leaves the VM running": lambda s: cancel(s, "first"),
    "as_asked: a cancel that leaves an old VM running": lambda s: cancel(forgotten(s), "first"),
    "as_asked: a cancel that leaves the VM stranded": lambda s: cancel(
        stranded(s), s.running[TENANT, "x"].request_id
    ),
    "as_asked: a cancel that leaves the request waiting": lambda s: cancel(
        s.wait(vm("w", 8), "a", request_id="w"), "w"
    ),
    "rejection: a fault as a verdict": lambda s: s.reject(vm("new"), code="internal_error"),
    "rejection: a stranded VM is unknown": lambda s: stranded(s).reject(
        Vm("x"), op="delete", code="unknown_vm"
    ),
    "rejection: not too many": lambda s: stranded(s).reject(vm("n", 9), code="too_many_waiting"),
    "format: back to the old rules": lambda s: s.upgraded(1).commit(),
}

NO_FAULTS = {
    "a failover evicts a spot VM": lambda s: evicts(beside_spot(s)),
    "a stranded VM waits for ever": lambda s: stranded(s).later(10**7).commit().later(99).commit(),
    "lost when its wait has run out": lambda s: ends_wait(
        impatient(s).waits("x", s.time + 50).later(50), "rejected", "lost"
    ),
    "placed again over a lowered quota": lambda s: ends_wait(
        limited(stranded(s), vms=0).delete("y"), "placed", "placed", "c"
    ),
    "back on its own machine, with no stop": lambda s: joined(
        ends_wait(comes_home(confirming(stranded(s))), "placed", "placed", "b"), 3
    ),
    "a stranded VM is deleted": lambda s: joined(ends_wait(stranded(s), "cancelled").delete("x")),
    "tried again after a pause": lambda s: ends_wait(
        forgiven(paused(s).later(3600)), "placed", "placed", "a", "old"
    ),
    "an empty disk is left behind": lambda s: moved_by_failure(with_disk(s)),
    "a used disk keeps its VM": lambda s: fails_to_start(started(with_disk(s))),
    "an owner lets a VM leave its disk": lambda s: (
        with_disk(s, on_failure="restart").inventory("fenced", "d").evacuate(db="e")
    ),
    "an operator moves a VM with its disk": lambda s: forced(with_disk(s)),
    "a cancel of an id in new use spares the old VM": lambda s: cancel(
        s.later(8 * 86400).create(vm("new"), "b", request_id="first"),
        "first",
        s.change("new", "released"),
    ),
    "an id is free after a fault": lambda s: s.commit(Fault(TENANT, "r", "create", "why")).create(
        vm("new"), "b", request_id="r"
    ),
}

# Each is the fault of that name under today's rules.
RIGHT_IN_FORMAT_1 = (
    "preemption: an ordinary VM",
    "failover: lost for lack of room",
    "failover: lost by a failed start",
    "failover: parted from its disk",
    "failover: parted from its disk by a failed start",
    "move: drained without its disk",
    "setting: hosts report, and no room is held",
    "as_asked: a cancel that leaves an old VM running",
    "rejection: a fault as a verdict",
)


def stranded_in_format_1():
    return stranded(zone(version=1), "wait", wait_seconds=86400.0)


@pytest.mark.parametrize("name", DEFAULTS_FAULTS)
def test_a_fault_is_caught_at_its_offset(name):
    assert_caught_in_last_record(DEFAULTS_FAULTS[name](zone()), name.split(":")[0])


@pytest.mark.parametrize("name", NO_FAULTS)
def test_what_only_looks_like_a_fault_passes(name):
    assert violation_in(NO_FAULTS[name](zone()).records) is None


@pytest.mark.parametrize("name", RIGHT_IN_FORMAT_1)
def test_each_event_is_judged_by_the_rules_of_its_format(name):
    assert violation_in(DEFAULTS_FAULTS[name](zone(version=1)).records) is None
    upgraded = DEFAULTS_FAULTS[name](zone(version=1).upgraded().commit())
    assert_caught_in_last_record(upgraded, name.split(":")[0])


def test_format_1_had_faults_of_its_own():
    assert_caught_in_last_record(stranded(zone(version=1)), "failover")
    assert_caught_in_last_record(evicts(beside_spot(zone(version=1))), "preemption")
    with_room = zone(version=1).inventory("fenced", "a").evacuate(old="")
    assert_caught_in_last_record(with_room, "rejection")
    asked_to_wait = fenced_with(zone(version=1).create(vm("y", 8), "c"), "wait").evacuate(x="")
    assert_caught_in_last_record(asked_to_wait, "failover")
    late = stranded_in_format_1().later(86401).commit().later(61).commit()
    assert_caught_in_last_record(late, "one_answer")


def test_a_vm_that_was_stranded_in_format_1_is_in_its_quota_only_after_the_upgrade():
    script = limited(stranded_in_format_1(), vms=3).create(vm("new"), "a").delete("new")
    note = Stranded(script.requests["x"].request_id, script.running[TENANT, "x"])
    script.upgraded().commit(note, HOLD_ROOM).later(10**6).commit().later(99).commit()
    assert_caught_in_last_record(script.create(vm("again"), "a"), "quota")
    assert_caught_in_last_record(stranded_in_format_1().upgraded().commit(), "failover")


def test_an_upgrade_brings_the_safe_defaults():
    script = zone(version=1).setting("failover_wait_seconds", 86400)
    settings = audited(script.setting("confirm_release", False).upgraded().commit()).zone.settings
    assert (settings.failover_wait_seconds, settings.confirm_release) == (None, None)


def test_only_a_time_that_is_far_ahead_of_the_brokers_is_a_jump():
    (record,) = zone().records[:1]
    for stored_at in (record.time + 10**6, record.time - 119, -1):
        assert LedgerAudit(Start()).check(0, record, stored_at)
    with pytest.raises(Broken, match="jumps 121 s ahead"):
        LedgerAudit(Start()).check(0, record, record.time - 121)
