"""Forged ledgers about victims, VMs that ask to come back, and room that is held or lent."""

import pytest
from msgspec.structs import replace

from schemas.ledger import Stranded
from schemas.model import Group, Quota
from tests.audit.script import (
    EVACUATE,
    TENANT,
    Script,
    assert_caught_in_last_record,
    violation_in,
    vm,
)
from tests.audit.test_safe_defaults import ends_wait, forced, joined, with_disk

TOGETHER = {"groups": (Group("g", "together"),)}


def with_spot(s, cores=8, **terms):
    return s.machine("a").machine("b").create(vm("spot", cores, **terms), "a", priority=-1)


def at_quota(s):
    return s.config("put_quota", quota=Quota(TENANT, vms=1))


def evicted(s):
    return with_spot(s, requeue=True).create(vm("x", 8), "a", victims=["spot"])


def with_held_room(s):
    return s.machine("a").create(vm("old", 4), "a").wait(vm("big", 8), "a", seconds=600)


def fenced_beside_held_room(s, priority):
    s = with_held_room(s).machine("b").create(vm("x", 4), "b", priority=priority)
    return s.inventory("fenced", "b").rule(EVACUATE, s.change("x", "stranded")).waits("x")


def renewed(s, patience, deadline):
    s.machine("a").setting("failover_wait_seconds", 100).create(vm("x"), "a")
    s.inventory("fenced", "a").rule(EVACUATE, s.change("x", "stranded")).waits("x", s.time + 100)
    note = next(event for event in s.records[-1].events if type(event) is Stranded)
    s.setting("failover_wait_seconds", patience)
    return joined(s.commit(replace(note, deadline=deadline and s.time + deadline)))


def restarts_mid_move(s):
    forced(with_disk(s)).inventory("fenced", "d")
    return s.rule(EVACUATE, replace(s.change("db", "restarted", "e"), previous_machine_id="d"))


SOUND = {
    "a victim for the quota": lambda s: at_quota(with_spot(s)).create(vm("x"), "b", ["spot"]),
    "a victim for a group": lambda s: with_spot(s, 1, **TOGETHER).create(
        vm("x", 8, **TOGETHER), "b", ["spot"]
    ),
    "a victim comes back": lambda s: ends_wait(
        evicted(s).waits("spot"), "placed", "placed", "b", "spot"
    ),
    "no room is lent to a long life": lambda s: with_held_room(s).reject(
        vm("x", lifetime_seconds=600)
    ),
    "a higher priority holds room": lambda s: fenced_beside_held_room(s, -1),
    "a deadline is lifted": lambda s: renewed(s, "null", None),
    "a deadline is put off": lambda s: renewed(s, 200, 200),
}
FORGED = {
    "a victim for nothing": ("preemption", lambda s: with_spot(s).create(vm("x"), "b", ["spot"])),
    "a stranger for the quota": (
        "preemption",
        lambda s: at_quota(with_spot(s)).create(vm("x"), "b", ["spot"], tenant="u"),
    ),
    "a victim is forgotten": ("failover", evicted),
    "a victim comes back past its quota": (
        "quota",
        lambda s: ends_wait(at_quota(evicted(s).waits("spot")), "placed", "placed", "b", "spot"),
    ),
    "a brief VM is refused held room": (
        "rejection",
        lambda s: with_held_room(s).reject(vm("x", lifetime_seconds=599)),
    ),
    "a failover yields to its equal": ("rejection", lambda s: fenced_beside_held_room(s, 0)),
    "a deadline is brought nearer": ("failover", lambda s: renewed(s, 50, 50)),
    "half a disk is started": ("failover", restarts_mid_move),
}


@pytest.mark.parametrize("name", SOUND)
def test_what_is_allowed_is_clean(name):
    assert violation_in(SOUND[name](Script()).records) is None


@pytest.mark.parametrize("name", FORGED)
def test_what_is_not_is_caught(name):
    check, forge = FORGED[name]
    assert_caught_in_last_record(forge(Script()), check)
