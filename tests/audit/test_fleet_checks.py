"""Forged ledgers of failures, moves, answers and adoption. Each fault is in the last record."""

import pytest
from msgspec.structs import replace

from schemas.inputs import InventoryChange
from schemas.ledger import Cleared, Held, Hold, Remnant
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
from tests.audit.test_ledger_checks import altered, evictable, full, member, zone


def without(s, kind):
    events = s.records[-1].events
    return altered(s, events=tuple(event for event in events if type(event) is not kind))


def move(s, vm_id="old", to="b"):
    return s.about("move", vm_id, to, s.change(vm_id, "moving", to))


def started(s, vm_id="old", on="b", **more):
    return s.about("started", vm_id, on, s.change(vm_id, "moved", on), **more)


def failed(s, on, to, *failed_on, cause="restarted"):
    return s.about("start_failed", "old", on, s.change("old", cause, to, failed_on=failed_on))


def cancelled(s, vm_id="old", to="a"):
    return s.about("cancel_move", vm_id, "", s.change(vm_id, "returned", to))


def confirming(s):
    return s.setting("confirm_release", True)


def stopped(s, machine_id="a", **more):
    generation = s.running[TENANT, "old"].generation
    return s.about("stopped", "old", machine_id, then=[Cleared("a", generation)], **more)


def last_remnant(s):
    return [event for record in s.records for event in record.events if type(event) is Remnant][-1]


def cleared(s):
    return Cleared(last_remnant(s).copy.machine_id, last_remnant(s).generation)


def back(s):
    return s.inventory("enable", "a", replace(last_remnant(s), kind="stopping"))


def fenced_with(s, on_failure):
    return s.create(vm("x", 8, on_failure=on_failure), "b").inventory("fenced", "b")


def stranded(s, on_failure=None, waits=True, **fields):
    """The VM `x` had all of b, and `y` has all of c."""
    s = fenced_with(s.create(vm("y", 8), "c"), on_failure)
    s.rule(EVACUATE, s.change("x", "stranded"))
    return s.waits("x", **fields) if waits else s


def mass_fence(s):
    return s.inventory("fenced", "b").inventory("fenced", "a", held=("a", "b"))


def preempting(s, priority=1):
    s = confirming(evictable(s))
    request = s.request("create", vm("new", 8), request_id="urgent", priority=priority)
    held = Held(TENANT, "urgent", (Hold("a", cores(8)),), s.time + 150)
    verdict = s.verdict(request, "waiting", code="preempting")
    return s.rule(verdict, s.change("old", "preempted"), then=[held])


def given_up(s):
    return s.reject(vm("new", 8), code="stop_unconfirmed", request_id="urgent", priority=1)


def apart(s, scope="machine"):
    return s.create(member("x", "apart", scope), "a")


def drained(s, *vms, **settings):
    for name, value in settings.items():
        s.setting(name, value)
    for one in vms:
        s.create(one, "a")
    return s.inventory("drain", "a")


def overfull(s):
    return s.adopt("d", vm("x", 6), vm("y", 6))


def clashing(s):
    return s.adopt("d", member("x", "apart"), member("y", "apart"))


def split(s):
    return s.adopt("a", member("x", "together")).adopt("b", member("y", "together"))


FLEET_FAULTS = {
    "capacity: the source of a move": lambda s: move(s).create(vm("new", 5), "a"),
    "capacity: the destination of a move": lambda s: move(s).create(vm("new", 5), "b"),
    "capacity: room that is not yet released": lambda s: (
        confirming(s).delete("old").create(vm("new", 5), "a")
    ),
    "capacity: a machine that is back, with its old copy": lambda s: back(
        confirming(s).inventory("fenced", "a").evacuate(old="b")
    ).create(vm("new", 5), "a"),
    "capacity: placed before its victim has stopped": lambda s: confirming(evictable(s)).create(
        vm("new", 8), "a", victims=["old"], priority=1
    ),
    "capacity: more on a source that has shrunk": lambda s: (
        move(s).machine("a", 4, rack="1").create(vm("z"), "a")
    ),
    "capacity: more on an inherited overfull machine": lambda s: overfull(s).create(vm("z"), "d"),
    "apart: the source of a move": lambda s: move(apart(s), "x").create(member("y", "apart"), "a"),
    "apart: an inherited clash grows": lambda s: clashing(s).create(member("z", "apart"), "d"),
    "domains: the source of a move": lambda s: move(
        s.create(member("x", "domains", fault_domain="1"), "a"), "x"
    ).create(member("y", "domains", fault_domain="2"), "a"),
    "together: an inherited split grows": lambda s: split(s).create(member("z", "together"), "c"),
    "enabled: restarted on a fenced destination": lambda s: (
        move(s.setting("failover_hold_percent", 100))
        .inventory("fenced", "a")
        .inventory("fenced", "b")
        .evacuate(old="b")
    ),
    "second_copy: restarted off an unreachable machine": lambda s: s.inventory(
        "unreachable", "a"
    ).rule(EVACUATE, s.change("old", "restarted", "b")),
    "second_copy: moved off a fenced machine": lambda s: move(s.inventory("fenced", "a")),
    "second_copy: restarted while its source may run": lambda s: move(s).rule(
        EVACUATE, s.change("old", "restarted", "b")
    ),
    "second_copy: restarted off a fenced destination": lambda s: (
        move(s).inventory("fenced", "b").evacuate(old="c")
    ),
    "second_copy: an id of an unreachable machine": lambda s: (
        s.inventory("unreachable", "a").delete("old").create(vm("old"), "b")
    ),
    "second_copy: an id that is stopping": lambda s: (
        confirming(s).delete("old").create(vm("old"), "b")
    ),
    "second_copy: a cancel with the destination unreachable": lambda s: cancelled(
        move(s).inventory("unreachable", "b")
    ),
    "second_copy: restarted where it still runs": lambda s: s.inventory(
        "unreachable", "a"
    ).inventory("enable", "a", s.change("old", "restarted", "a")),
    "second_copy: adopted twice": lambda s: s.adopt("b", vm("old")),
    "failover: while held": lambda s: mass_fence(s).evacuate(old="c"),
    "failover: a mass fence is not held": lambda s: s.inventory("fenced", "b").inventory(
        "fenced", "a"
    ),
    "failover: a later fence is not held": lambda s: (
        mass_fence(s.create(vm("x"), "c")).later(9999).inventory("fenced", "c")
    ),
    "failover: a VM that was to stay": lambda s: fenced_with(s, "stay").evacuate(x="c"),
    "failover: a VM that was to be lost": lambda s: fenced_with(s, "lose").evacuate(x="c"),
    "failover: lost, though it asked to wait": lambda s: fenced_with(
        s.create(vm("y", 8), "c"), "wait"
    ).evacuate(x=""),
    "failover: stranded, though it was to be lost": lambda s: stranded(s, "lose"),
    "failover: stranded with no request": lambda s: stranded(s, waits=False),
    "failover: Berth's request is for another VM": lambda s: stranded(s, vms=(vm("other", 8),)),
    "status: none": lambda s: s.commit(s.verdict(InventoryChange("cordon", "", "b"), "applied")),
    "status: untrue": lambda s: altered(s.inventory("cordon", "b"), 1, state="fenced"),
    "move: no room held at the source": lambda s: without(move(s), Remnant),
    "move: the source freed early": lambda s: move(s).commit(cleared(s)),
    "move: the source never freed": lambda s: without(started(move(s)), Cleared),
    "move: a smaller source": lambda s: altered(
        move(s), 2, copy=replace(last_remnant(s).copy, vm=vm("old", 1))
    ),
    "move: unconfirmed": lambda s: s.about("move", "old", "b", s.change("old", "moved", "b")),
    "move: completed by nobody": lambda s: move(s).rule(EVACUATE, s.change("old", "moved", "b")),
    "move: twice at once": lambda s: move(move(s), to="c"),
    "move: resized in flight": lambda s: move(s).resize("old", 2),
    "move: not migratable": lambda s: move(s.create(vm("x", migratable=False), "a"), "x"),
    "move: off a machine that does not drain": lambda s: s.evacuate(old="b"),
    "move_limit: from a machine": lambda s: drained(s, vm("x"), vm("y")).evacuate(
        old="b", x="c", y="c"
    ),
    "move_limit: to a machine": lambda s: move(
        move(s.setting("moves_per_machine", 1).create(vm("x"), "c")), "x"
    ),
    "move_limit: of a group": lambda s: drained(
        s, *(member(name, "domains") for name in "xy")
    ).evacuate(x="b", y="c"),
    "move_limit: of the zone": lambda s: drained(s, vm("x"), moves_per_zone=1).evacuate(
        old="b", x="c"
    ),
    "release: room freed at once": lambda s: without(confirming(s).delete("old"), Remnant),
    "release: written off unanswered": lambda s: confirming(s).delete("old").commit(cleared(s)),
    "release: written off while unreachable": lambda s: (
        s.inventory("unreachable", "a").delete("old").commit(cleared(s))
    ),
    "release: no record of a copy that is away": lambda s: without(
        s.inventory("fenced", "a").evacuate(old="b"), Remnant
    ),
    "release: no order for a machine that is back": lambda s: (
        s.inventory("fenced", "a").evacuate(old="b").inventory("enable", "a")
    ),
    "release: no order for the source of a deleted move": lambda s: altered(
        move(s).delete("old"), events=s.records[-1].events[:3]
    ),
    "release: an order for a running VM": lambda s: s.commit(
        Remnant(s.running[TENANT, "old"], 99, "released", "stopping")
    ),
    "release: of no copy": lambda s: s.commit(Cleared("a", 1)),
    "notice: too short": lambda s: altered(preempting(s), 2, stop_at=s.time + 29),
    "preemption: waiting, for an equal priority": lambda s: preempting(s, priority=0),
    "stale: an older generation": lambda s: started(move(s), generation=5),
    "stale: another machine": lambda s: failed(s, "b", "c", "a"),
    "stale: stopped by another machine": lambda s: stopped(confirming(s).delete("old"), "b"),
    "stale: a current answer is refused": lambda s: s.about("started", "old", "a", code="stale"),
    "stale: an answer has no effect": lambda s: move(s).about("started", "old", "b"),
    "stale: an answer about another VM": lambda s: s.create(vm("x"), "b").about(
        "start_failed", "x", "b", s.change("old", "restarted", "c", failed_on=("a",))
    ),
    "start_attempts: the same machine again": lambda s: failed(
        failed(s, "a", "b", "a"), "b", "a", "a", "b"
    ),
    "start_attempts: failures forgotten": lambda s: failed(failed(s, "a", "b", "a"), "b", "c", "b"),
    "start_attempts: one too many": lambda s: failed(s.setting("start_attempts", 1), "a", "b", "a"),
    "start_attempts: a drain keeps trying": lambda s: failed(
        drained(s, start_attempts=1).evacuate(old="b"), "b", "a", "b", cause="returned"
    ).evacuate(old="c"),
    "continuity: returned to a third machine": lambda s: cancelled(move(s), to="c"),
    "continuity: a source is removed": lambda s: move(s).inventory("remove", "a"),
    "as_asked: a move to another machine": lambda s: s.about(
        "move", "old", "b", s.change("old", "moving", "c")
    ),
    "as_asked: adopted at another size": lambda s: s.adopt("d", vm("x"), listed=[vm("x", 2)]),
    "as_asked: adopted in part": lambda s: s.adopt("d", vm("x"), listed=[vm("x"), vm("y")]),
    "as_asked: a rejected answer takes effect": lambda s: s.about(
        "start_failed", "old", "b", s.change("old", "released"), code="stale"
    ),
    "rejection: stranded with attempts left": lambda s: failed(
        s, "a", "", "a", cause="stranded"
    ).waits("old"),
    "rejection: room that a host has freed": lambda s: stopped(
        confirming(full(s)).delete("old").reject(vm("new"))
    ).reject(vm("new")),
    "rejection: given up on a host too soon": lambda s: given_up(preempting(s).later(149)),
    "rejection: not stopping": lambda s: s.reject(vm("new"), code="vm_stopping"),
    "rejection: not moving": lambda s: s.reject(vm("old", 2), op="resize", code="vm_moving"),
    "rejection: migratable": lambda s: s.about("move", "old", "b", code="not_migratable"),
    "one_answer: waits for a host for ever": lambda s: (
        preempting(s).later(151).commit().later(61).commit()
    ),
}

NO_FAULTS = {
    "a confirmed move frees the source": lambda s: started(move(s)).create(vm("new", 8), "a"),
    "a cancelled move frees the destination": lambda s: cancelled(move(s)).create(vm("n", 8), "b"),
    "a deleted move frees both": lambda s: (
        move(s).delete("old").create(vm("x", 8), "a").create(vm("y", 8), "b")
    ),
    "a return to a cordoned machine": lambda s: cancelled(move(s).inventory("cordon", "a")),
    "a return off a fenced destination": lambda s: (
        move(s).inventory("fenced", "b").rule(EVACUATE, s.change("old", "returned", "a"))
    ),
    "a restart on the destination": lambda s: (
        move(s).inventory("fenced", "a").rule(EVACUATE, s.change("old", "restarted", "b"))
    ),
    "a VM is not apart from itself": lambda s: move(apart(s, "rack"), "x"),
    "a move at once, if none is confirmed": lambda s: s.setting("confirm_moves", False).about(
        "move", "old", "b", s.change("old", "moved", "b")
    ),
    "members that move together pass the limits": lambda s: drained(
        s, *(member(name, "together") for name in "xyz")
    ).evacuate(x="b", y="b", z="b"),
    "a tenant moves its own unmigratable VM": lambda s: s.create(
        vm("x", migratable=False), "a"
    ).resize("x", 6, "b", allow_move=True),
    "a second attempt to start": lambda s: failed(failed(s, "a", "b", "a"), "b", "c", "a", "b"),
    "stranded with room only where it failed": lambda s: failed(
        s.create(vm("x", 8), "b").create(vm("y", 8), "c"), "a", "", "a", cause="stranded"
    ).waits("old"),
    "a late answer": lambda s: move(s).about("started", "old", "a", generation=5, code="stale"),
    "an id of a fenced machine": lambda s: (
        s.inventory("fenced", "a").delete("old").create(vm("old"), "b")
    ),
    "room and id after the host's answer": lambda s: stopped(confirming(s).delete("old")).create(
        vm("old", 8), "a"
    ),
    "held room counts as used": lambda s: confirming(full(s)).delete("old").reject(vm("new")),
    "a wait for a host": lambda s: given_up(preempting(s).later(100).commit().later(61).commit()),
    "a VM that stayed starts again with its machine": lambda s: fenced_with(s, "stay").inventory(
        "cordon", "b", s.change("x", "restarted", "b")
    ),
    "a stranded VM waits": stranded,
    "lost as it asked": lambda s: fenced_with(s, "lose").evacuate(x=""),
    "a confirmed failover": lambda s: (
        mass_fence(s).inventory("confirm_failover", "a").evacuate(old="c")
    ),
    "two fences far apart": lambda s: (
        s.inventory("fenced", "b").later(601).inventory("fenced", "a").evacuate(old="c")
    ),
    "a fenced machine is removed with what remains": lambda s: altered(
        s.inventory("fenced", "a").evacuate(old="b").inventory("remove", "a"),
        events=(cleared(s), *s.records[-1].events),
    ),
    "an inherited overfull machine grows a little": lambda s: overfull(s).machine("d", 9),
    "a member preempts one half of an inherited split": lambda s: split(evictable(s)).create(
        member("z", "together", count=8), "b", victims=["y"], priority=1
    ),
    "a member joins one half of an inherited split": lambda s: split(s).create(
        member("z", "together"), "b"
    ),
}


@pytest.mark.parametrize("name", FLEET_FAULTS)
def test_a_fault_is_caught_at_its_offset(name):
    assert_caught_in_last_record(FLEET_FAULTS[name](zone()), name.split(":")[0])


@pytest.mark.parametrize("name", NO_FAULTS)
def test_what_only_looks_like_a_fault_passes(name):
    assert violation_in(NO_FAULTS[name](zone()).records) is None


def audited(script):
    audit = LedgerAudit(Start())
    for offset, record in enumerate(script.records):
        audit.check(offset, record)
    return audit


def test_inherited_flaws_are_reported_until_they_are_mended():
    script = clashing(zone()).adopt("e", vm("big", 9))
    assert [flaw.message for flaw in audited(script).inherited.standing()] == [
        "machine 'e' is at 9 cores; it offers 8 cores",
        "group 'g' of tenant 'acme' has 2 members in one machine",
    ]
    assert [flaw.check for flaw in audited(script.delete("big")).inherited.standing()] == ["apart"]
    assert audited(script.delete("x")).inherited.standing() == []


def test_a_failover_is_unfinished_unless_it_is_held_or_the_vm_stays():
    assert "'old'" in audited(zone().inventory("fenced", "a")).unfinished_failover()
    assert not audited(mass_fence(zone())).unfinished_failover()
    assert not audited(fenced_with(zone(), "stay")).unfinished_failover()


def test_a_failover_is_unfinished_while_a_stranded_vm_would_fit():
    script = stranded(zone())
    assert not audited(script).unfinished_failover()
    assert "'c' has room for it" in audited(script.delete("y")).unfinished_failover()
