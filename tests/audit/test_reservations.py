"""Ledgers that keep a reservation's promise, and ledgers that break it in their last record."""

import pytest
from msgspec.structs import replace

from schemas.inputs import InventoryChange
from schemas.model import Group, Machine, Needs, Quota, Resources, Seat, Vm
from schemas.reservations import Reservation
from schemas.snapshots import Checkpoint, StoredMachine
from streams.audit.findings import Broken
from streams.audit.ledger import LedgerAudit
from streams.audit.snapshots import difference_from
from streams.audit.start import Start, start_of
from tests.audit.promise_script import HOUR, Promises, mark
from tests.audit.script import EVACUATE, TENANT, cores, feed, violation_in, vm

APART, TOGETHER = (Group("g", "apart"),), (Group("g", "together"),)
ONE_NODE = Needs(numa_nodes=1)


def zone():
    return Promises(a=8, b=8)


def reserved(**terms):
    return zone().reserve("a", "a", **terms)


def with_quota(count):
    return zone().config("put_quota", quota=Quota(TENANT, count))


def with_parts():
    machine = Machine("n", Resources(8000, gpu_millis=2000), numa_nodes=(cores(4), cores(4)))
    script = Promises()
    return script.commit(script.verdict(InventoryChange("put", machine=machine), "applied"))


def with_spot(**terms):
    return reserved(**terms).create(vm("spot", 8), "a", priority=-1)


def with_notice():
    script = zone().setting("confirm_release", True).reserve("a", after=HOUR)
    return script.create(vm("spot", 8), "a", priority=-1)


def cordoned(script, *then):
    return script.inventory("cordon", "a", *then)


def at_risk(script):
    lacking = script.booked(state="at_risk", missing=2, reason="no room")
    return mark(0), mark(1), lacking


def ended(script, cause, **fields):
    change = script.change("d", cause, "a" * (cause == "changed"), **fields)
    return script.close(change, numbers=[1])


def cancelled(script):
    gone = script.booked(state="cancelled")
    return script.asks("unreserve", Reservation("k"), mark(0), mark(1), gone)


def amended(script, count, *then, given=None):
    terms = replace(script.bookings["k"].reservation, count=given or count)
    return script.asks("amend", Reservation("k", count), script.booked(reservation=terms), *then)


def on_node(node, gpus=()):
    return Seat((node,), gpu_devices=gpus)


def stranded_draw():
    script = Promises(a=4).reserve("a").draw("d", "a").inventory("fenced", "a")
    lacking = script.booked(state="at_risk", drawn=0, missing=1, reason="no room")
    stranding = script.change("d", "stranded")
    return script.rule(EVACUATE, stranding, then=[lacking]).waits("d")


SOUND = {
    "a draw elsewhere": lambda: reserved().draw("d", "b"),
    "a spot VM in reserved room": with_spot,
    "a draw of low priority evicts": lambda: with_spot().draw("d", "a", 0, "k", ["spot"], -5),
    "a rejection for reserved room": lambda: reserved().create(vm("v", 8), "b").reject(vm("w")),
    "a rejection for reserved quota": lambda: (
        with_quota(2).reserve("a", "a").reject(vm("v"), code="quota")
    ),
    "a draw under a quota that has shrunk": lambda: (
        reserved().config("put_quota", quota=Quota(TENANT, 0)).draw("d", "a")
    ),
    "periods that share room": lambda: (
        reserved(ends_vms=True).draw("d", "a").reserve("a", "a", name="later", after=HOUR)
    ),
    "earmarks that shift": lambda: cordoned(reserved(), mark(0, "b"), mark(1, "b")),
    "one at risk refuses": lambda: cordoned(
        script := reserved().create(vm("v", 8), "b"), *at_risk(script)
    ).refuse_draw("reservation_at_risk"),
    "VMs go on": lambda: ended(reserved().draw("d", "a").later(HOUR), "changed", reservation=""),
    "VMs end": lambda: ended(reserved(ends_vms=True).draw("d", "a").later(HOUR), "released"),
    "a cancel": lambda: cancelled(reserved()).create(vm("v", 8), "a"),
    "an amend": lambda: amended(reserved(), 3, mark(2, "b")),
    "notice in time": lambda: with_notice().later(HOUR - 150).reclaim("spot"),
    "an early draw is refused": lambda: reserved(after=9).refuse_draw("reservation_not_started"),
    "a seat on each node": lambda: (
        with_parts()
        .reserve("n", needs=ONE_NODE, seat=on_node(0))
        .reserve("n", name="other", needs=ONE_NODE, seat=on_node(1))
    ),
    "a stranded VM of one at risk": stranded_draw,
}

# The check that must fail, and words of its message.
BROKEN = {
    "earmarks: yet to give, but room for 1": lambda: zone().reserve("a", count=2),
    "earmarks: but room for 3": lambda: reserved().commit(mark(2, "b")),
    "earmarks: but room for 2": lambda: reserved().draw("d", "b", number=7),
    "earmarks: says that 1 of its VMs run": lambda: (s := reserved()).commit(s.booked(drawn=1)),
    "earmarks: is confirmed, and lacks": lambda: (s := reserved()).commit(
        mark(0), s.booked(missing=1)
    ),
    "earmarks: no reservation": lambda: zone().commit(mark(0, "a")),
    "earmarks: lacks 4 cores": lambda: zone().reserve("a", "a", "a"),
    "earmarks: lacks 1 cores": lambda: reserved().create(vm("v"), "a"),
    "earmarks: lacks 2 cores": lambda: reserved().machine("a", 6),
    "earmarks: lacks 8 cores": lambda: with_spot().setting("evictable_below", -1),
    "earmarks: on 'a', which lacks 4": lambda: reserved().reserve("a", name="later", after=HOUR),
    "earmarks: which lacks 4 cores for it": lambda: reserved(ends_vms=True).reserve(
        "a", name="later", after=HOUR - 1
    ),
    "earmarks: is cordoned": lambda: cordoned(reserved()),
    "earmarks: is unknown": lambda: zone().reserve("z"),
    "earmarks: lacks the label": lambda: reserved(needs=Needs(("ssd",))),
    "earmarks: NUMA node 0 of 'n', which is overfull": lambda: with_parts().reserve(
        "n", "n", needs=ONE_NODE, seat=on_node(0)
    ),
    "earmarks: is not split evenly": lambda: with_parts().reserve("n", needs=ONE_NODE),
    "earmarks: gpu 1 of 'n', which is overfull": lambda: with_parts().reserve(
        "n", "n", size=Resources(1000, gpu_millis=1000), seat=on_node(1, (1,))
    ),
    "earmarks: break the rule of group 'g'": lambda: reserved(groups=APART),
    "earmarks: the rule of group 'g'": lambda: zone().reserve("a", "b", groups=TOGETHER),
    "earmarks: rule of group 'g'": lambda: (
        zone().reserve("a", groups=APART).create(vm("v", groups=APART), "a")
    ),
    "earmarks: lack their notice": lambda: with_notice().later(HOUR - 150).commit(),
    "reservation: none on its machine is wanted yet": lambda: with_notice().reclaim("spot"),
    "rejection: enough_resources": lambda: with_spot().refuse_draw("enough_resources"),
    "rejection: at_risk": lambda: reserved().refuse_draw("reservation_at_risk"),
    "rejection: in_use": lambda: reserved().draw("d", "a").refuse_draw("reservation_in_use"),
    "rejection: not_started": lambda: reserved().refuse_draw("reservation_not_started"),
    "rejection: mismatch": lambda: reserved().refuse_draw("reservation_mismatch"),
    "rejection: unknown_reservation": lambda: reserved().refuse_draw("unknown_reservation"),
    "rejection: but none is": lambda: reserved().reject(vm("v"), code="kept_for_reservation"),
    "rejection: as quota": lambda: with_quota(2).reserve("a", "a").refuse_draw("quota"),
    "rejection: there is room on 'b'": lambda: reserved().reject(vm("v", 8)),
    "rejection: there is room on 'a'": lambda: cancelled(
        reserved().create(vm("v", 8), "b").reject(vm("w"))
    ).reject(vm("w")),
    "rejection: there is room on 'a', 'b'": lambda: zone().asks(
        "reserve", Reservation("k", 4, None, 2e6, cores(4)), code="enough_resources"
    ),
    "reservation: beyond its count": lambda: zone().reserve("a").draw("d", "a").draw("e", "a"),
    "reservation: outside its period": lambda: reserved(after=9).draw("d", "a"),
    "reservation: 'acme' outside": lambda: reserved().later(HOUR).draw("d", "a"),
    "reservation: does not have": lambda: zone().create(vm("v", reservation="k"), "a"),
    "reservation: another size": lambda: reserved().draw("d", "a", size=cores(2)),
    "reservation: is preempted": lambda: (
        reserved().draw("d", "b", priority=-1).create(vm("v", 8), "b", victims=["d"])
    ),
    "reservation: is resized": lambda: reserved().draw("d", "b").resize("d", 5),
    "reservation: given up before its end": lambda: (s := reserved()).commit(
        s.booked(state="ended")
    ),
    "reservation: changes its terms": lambda: amended(reserved(), 3, mark(1), given=1),
    "reservation: not made as it was asked": lambda: reserved(given={"ends_vms": True}),
    "reservation: has no effect": lambda: reserved().asks("unreserve", Reservation("k")),
    "reservation: does not end its VMs": lambda: ended(
        reserved().draw("d", "a").later(HOUR), "released"
    ),
    "reservation: must end its VMs": lambda: ended(
        reserved(ends_vms=True).draw("d", "a").later(HOUR), "changed", reservation=""
    ),
    "reservation: VMs still draw on it": lambda: (
        reserved().draw("d", "a").later(HOUR).close(numbers=[1])
    ),
    "reservation: after its end": lambda: reserved().later(HOUR + 1).commit().later(60).commit(),
    "reservation: though 'b' has room": lambda: cordoned(s := reserved(), *at_risk(s)),
    "reservation: the fleet has not changed": lambda: (
        (s := reserved().create(vm("v", 8), "b"))
        .commit(*at_risk(s))
        .and_then(lambda _: s.create(vm("w", 8), "a"))
    ),
    "quota: passes its quota of vms": lambda: with_quota(1).reserve("a", "a"),
    "quota: what it has reserved": lambda: with_quota(2).reserve("a", "a").create(vm("v"), "b"),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_promise_that_is_kept_is_no_violation(name):
    assert violation_in(SOUND[name]().records) is None


@pytest.mark.parametrize("name", BROKEN)
def test_a_promise_that_is_broken_is_caught(name):
    records, (check, words) = BROKEN[name]().records, name.split(": ")
    with pytest.raises(Broken) as caught:
        feed(LedgerAudit(Start()), records)
    violation = caught.value.violation
    assert (violation.check, violation.offset) == (check, len(records) - 1), violation
    assert words in violation.message


def test_a_snapshot_holds_reservations_and_an_audit_can_start_from_one():
    script, audit = reserved().draw("d", "a"), LedgerAudit(Start())
    feed(audit, script.records)
    checkpoint = Checkpoint(0, script.sequence, script.time, format=script.version)
    checkpoint.settings = audit.zone.settings
    machines = [StoredMachine(host.machine, "enabled", 0) for host in audit.zone.hosts.values()]
    items = [checkpoint, *machines, script.running[TENANT, "d"], script.bookings["k"], mark(1, "a")]
    assert not difference_from(audit, items)
    assert "0 earmarks" in difference_from(audit, items[:-1])
    assert "earmark 1" in difference_from(audit, [*items[:-1], mark(1, "b")])
    assert "reservation 'k'" in difference_from(audit, [*items, script.booked(drawn=0)])
    with pytest.raises(Broken, match="lacks 1 cores"):
        LedgerAudit(start_of(items)).check(0, script.create(Vm("v", cores(1)), "a").records[-1])
