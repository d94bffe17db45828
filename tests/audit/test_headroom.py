"""Ledgers that keep their failover headroom, and ledgers that break it in their last record."""

import random
from itertools import product

import pytest
from msgspec.structs import replace

from schemas.inputs import InventoryChange
from schemas.ledger import Held
from schemas.model import Group, Machine, Needs, Resources, Seat
from streams.audit.ledger import LedgerAudit
from streams.audit.promises import headroom
from streams.audit.promises.restarts import Restarts
from streams.audit.start import Start
from tests.audit.promise_script import Promises
from tests.audit.script import (
    EVACUATE,
    TENANT,
    assert_caught_in_last_record,
    cores,
    feed,
    violation_in,
    vm,
)

APART, TOGETHER = (Group("g", "apart"),), (Group("g", "together"),)
SSD = Needs(("ssd",))


def zone(failures=1, **machines):
    script = Promises(**machines or {"a": 8, "b": 8, "c": 8})
    return script.setting("failover_hold_percent", 100).setting("failover_headroom", failures)


def filled(script, **sizes):
    for machine_id, counts in sizes.items():
        for count in counts:
            script.create(vm(f"{machine_id}{script.sequence}", count), machine_id)
    return script


def full():
    return zone().create(vm("x", 8), "a").create(vm("y", 8), "b")


def in_racks():
    script = Promises().setting("failover_headroom_racks", 1)
    return script.machine("a", rack="r").machine("b", rack="r").machine("c", rack="s")


def with_ssd():
    return zone().machine("a", labels=("ssd",)).machine("b", labels=("ssd",))


def with_nodes(script, machine_id, *nodes):
    machine = Machine(machine_id, cores(sum(nodes)), numa_nodes=tuple(map(cores, nodes)))
    return script.commit(script.verdict(InventoryChange("put", machine=machine), "applied"))


def seated(script, asked, machine_id, seat):
    request = script.request("create", asked)
    change = replace(script.placed(request, asked, machine_id), seat=seat)
    return script.rule(script.verdict(request, "placed"), change)


def on_a_node(*nodes):
    script = with_nodes(with_nodes(zone(a=8), "a", 6, 2), "b", *nodes)
    return seated(script, vm("v", 6, needs=Needs(numa_nodes=1)), "a", Seat((0,)))


def with_a_gpu(script):
    machine = Machine("g", Resources(8000, gpu_millis=1000))
    script.commit(script.verdict(InventoryChange("put", machine=machine), "applied"))
    asked = replace(vm("v"), size=Resources(1000, gpu_millis=500))
    return seated(script, asked, "g", Seat(gpu_devices=(0,)))


def used_up():
    """Only `a` and `b` suit the VM on `a`, and `b` has been filled without asking."""
    return with_ssd().create(vm("x", 6, needs=SSD), "a").adopt("b", vm("y", 6, on_failure="stay"))


def stranded(script, vm_id, *fenced, until=None):
    for machine_id in fenced:
        script.inventory("fenced", machine_id)
    script.rule(EVACUATE, script.change(vm_id, "stranded")).waits(vm_id)
    held = Held(TENANT, script.requests[vm_id].request_id, (), until)
    return script.and_then(lambda _: script.commit(held))


def lent():
    """Its headroom is in use by a spot VM, which needs notice."""
    return full().setting("confirm_release", True).create(vm("s", 8), "c", priority=-1)


def vouched():
    script = zone().setting("confirm_release", True).create(vm("x", 8), "a")
    return script.create(vm("y", 8), "b").create(vm("s", 8), "c", priority=-1)


SOUND = {
    "one machine is spare": full,
    "a spot VM uses the headroom": lent,
    "a create is rejected for it": lambda: full().reject(vm("v"), code="failover_headroom"),
    "and a spot VM that would shift an earmark": lambda: (
        zone().reserve("a").reject(vm("v"), code="failover_headroom", priority=-1)
    ),
    "VMs that stay need none": lambda: zone(a=8).create(vm("v", 8, on_failure="stay"), "a"),
    "nor do pinned ones": lambda: zone(a=8).create(vm("v", needs=Needs(machine_id="a")), "a"),
    "only one packing fits": lambda: filled(zone(a=12, b=7, c=5, d=1), a=[4, 3, 3, 2]),
    "another rack is spare": lambda: filled(in_racks(), a=[4], b=[4]),
    "a node is large enough": lambda: on_a_node(2, 6),
    "it is used up, but not here": lambda: used_up().create(vm("v"), "c"),
    "a VM waits for a spot VM's notice": lambda: stranded(vouched(), "x", "a", until=2e6),
    "more machines fail than it covers": lambda: stranded(vouched(), "x", "b", "a"),
    "a cordon has used it up": lambda: stranded(vouched().inventory("cordon", "c"), "x", "a"),
    "it was set after the last admission": lambda: stranded(lent(), "x", "a"),
}
BROKEN = {
    "totals": lambda: full().create(vm("v"), "c"),
    "a VM that stays takes it": lambda: full().create(vm("v", on_failure="stay"), "c"),
    "shapes": lambda: filled(zone(), a=[5], b=[5], c=[4]),
    "no packing fits": lambda: filled(zone(a=12, b=6, c=6), a=[5, 4, 3]),
    "two failures": lambda: filled(zone(2), a=[8], b=[1]),
    "a rack": lambda: filled(in_racks(), a=[4], b=[5]),
    "labels": lambda: with_ssd().create(vm("x", 6, needs=SSD), "a").create(vm("v", 3), "b"),
    "nodes": lambda: on_a_node(4, 4),
    "devices": lambda: with_a_gpu(zone()),
    "apart": lambda: (
        zone(a=8, b=8).create(vm("x", groups=APART), "a").create(vm("y", groups=APART), "b")
    ),
    "together": lambda: (
        zone(a=8, b=4, c=4)
        .create(vm("x", 3, groups=TOGETHER), "a")
        .create(vm("y", 3, groups=TOGETHER), "a")
    ),
    "a resize": lambda: (
        zone(a=8, b=8).create(vm("x", 4), "a").create(vm("y", 4), "b").resize("y", 5)
    ),
    "a reservation": lambda: full().reserve("c"),
    "reserved room": lambda: zone().reserve("a", "a", "b", "b", after=99).create(vm("v"), "c"),
    "it is used up, and here": lambda: used_up().create(vm("v"), "b"),
    "a VM is stranded": lambda: stranded(vouched(), "x", "a"),
    "by a machine that was unreachable first": lambda: stranded(
        vouched().inventory("unreachable", "a"), "x", "a"
    ),
}


@pytest.mark.parametrize("name", SOUND)
def test_headroom_that_is_kept_is_no_violation(name):
    assert violation_in(SOUND[name]().records) is None


@pytest.mark.parametrize("name", BROKEN)
def test_headroom_that_is_not_kept_is_caught(name):
    assert_caught_in_last_record(BROKEN[name](), "headroom")


@pytest.mark.parametrize(("failures", "priority"), [(0, 0), (1, -1)])
def test_a_rejection_for_headroom_that_does_not_apply_is_caught(failures, priority):
    script = zone(failures).reject(vm("v"), code="failover_headroom", priority=priority)
    assert_caught_in_last_record(script, "rejection")


def test_the_search_agrees_with_trying_every_assignment():
    rng, answers = random.Random(0), set()
    for _ in range(150):
        rooms = {name: rng.randint(4, 9) for name in "abc"}
        script, audit = Promises(**rooms), LedgerAudit(Start())
        assert all(audit.check(0, record) for record in script.records)
        asked = [
            vm(str(n), rng.randint(2, 5), groups=rng.choice(((), (), APART))) for n in range(5)
        ]
        vms = [script.placed(script.request("create"), one, "failed") for one in asked]

        def fits(homes, asked=asked, rooms=rooms):
            lots = {
                n: [v for v, home in zip(asked, homes, strict=True) if home == n] for n in rooms
            }
            return all(
                sum(v.size.cpu_millis for v in lot) <= 1000 * rooms[name]
                and sum(bool(v.groups) for v in lot) < 2
                for name, lot in lots.items()
            )

        found = Restarts(audit.zone, dict.fromkeys(rooms, ())).are_impossible({"failed"}, vms)
        assert found == (not any(map(fits, product(rooms, repeat=len(asked)))))
        answers.add(found)
    assert answers == {True, False}


def test_a_large_zone_has_a_sample_of_its_admissions_examined(monkeypatch):
    monkeypatch.setattr(headroom, "_FREE_LOOKS", 0)
    names = [f"m{number}" for number in range(300)]
    script = zone(2, **dict.fromkeys(names, 8)).later(100)
    filled(script, **dict.fromkeys(names[:298], (8,)))
    feed(audit := LedgerAudit(Start()), script.records)
    assert 0 < audit.headroom.examined < audit.headroom.admissions / 20
    sound = len(script.records)
    violation = violation_in(filled(script, m298=[0.01] * 799).records)
    assert violation.check == "headroom" and violation.offset >= sound
