from collections import Counter

import pytest

from allocator.model.summary import summary_of
from allocator.placing.explain import explain
from schemas.inputs import Change, Request
from schemas.model import Group, Needs, Quota, Vm, VmType
from schemas.reservations import Reservation
from schemas.validation import InvalidInput, check
from tests.allocator.bench import size, vm
from tests.promises.support import WEEK, Promising


def test_reserved_room_is_kept_from_others_and_given_to_its_owner():
    zone = Promising(a=8, b=8)
    assert zone.reserve("launch", 3, start=100).outcome == "applied"
    assert zone.create(vm("first", 4), tenant="u").outcome == "placed"
    refused = zone.create(vm("second", 1), tenant="u", priority=99)
    assert refused.code == "enough_resources" and "held for reservations" in refused.reason
    assert zone.draw("launch", "early").code == "reservation_not_started"
    zone.at(100)
    assert zone.draw("launch", "x", tenant="u").code == "unknown_reservation"
    assert zone.draw("launch", "x", "y", "z").outcome == "placed"
    assert zone.draw("launch", "more").code == "reservation_in_use"
    assert zone.booking("launch").drawn == 3


def test_the_summary_tells_reserved_room_from_free_room():
    zone = Promising(a=16)
    assert summary_of(zone.zone).reserved is None
    zone.reserve("launch", 3)
    zone.draw("launch", "x")
    summary = summary_of(zone.zone)
    assert (summary.reserved, summary.free.cpu_millis) == (size(8, 8), 4000)


def test_a_refusal_says_how_many_could_be_promised_and_holds_nothing():
    zone = Promising(a=8, b=10)
    refused = zone.reserve("launch", 5)
    assert (refused.code, refused.could_promise) == ("enough_resources", 4)
    assert zone.free_cores("a") + zone.free_cores("b") == 18
    assert zone.reserve("launch", 4).outcome == "applied"
    assert zone.reserve("launch", 1).code == "reservation_exists"


def test_each_reserved_vm_counts_once_against_quota():
    zone = Promising(a=64)
    zone.config("put_quota", quota=Quota("t", cpu_millis=14_000))
    refused = zone.reserve("launch", 5)
    assert (refused.code, refused.could_promise) == ("quota", 3)
    zone.reserve("launch", 3)
    assert zone.create(vm("own", 3)).code == "quota"
    assert zone.draw("launch", "x", "y").outcome == "placed"
    assert zone.create(vm("own", 2)).outcome == "placed"
    zone.unreserve("launch")
    assert zone.zone.quotas.used("t", "cpu") == 10_000


def test_a_deleted_vm_gives_its_room_back_ahead_of_waiters():
    zone = Promising(a=4)
    zone.reserve("launch", 1)
    zone.draw("launch", "x")
    zone.create(vm("waiter", 4), tenant="u", priority=9, wait_seconds=2 * WEEK)
    zone.delete("x")
    assert zone.where() == {}
    assert zone.draw("launch", "y").outcome == "placed"
    zone.delete("y")
    zone.at(WEEK)
    assert zone.where() == {"waiter": "a"}


def test_at_the_end_its_vms_go_on_as_ordinary_ones():
    zone = Promising(a=8)
    zone.reserve("launch", 2)
    zone.draw("launch", "x", priority=-1)
    assert zone.create(vm("urgent", 8), priority=5).outcome == "rejected"
    assert zone.request("resize", vm("x", 1)).code == "reservation_mismatch"
    zone.at(WEEK)
    assert zone.booking("launch").state == "ended" and zone.where() == {"x": "a"}
    assert zone.draw("launch", "y").code == "unknown_reservation"
    assert zone.create(vm("urgent", 8), priority=5).outcome == "placed"
    assert zone.causes("x") == ["placed", "changed", "preempted"]


def test_spot_vms_use_the_room_until_it_is_claimed():
    zone = Promising(a=8)
    zone.reserve("launch", 2)
    for name in ("old", "young"):
        assert zone.create(vm(name, 4), tenant="u", priority=-1).outcome == "placed"
        zone.at(zone.zone.now + 1)
    assert zone.create(vm("third", 4), tenant="u", priority=-1).outcome == "rejected"
    assert zone.request("change", Vm("old"), tenant="u", change=Change(priority=0)).code
    assert zone.draw("launch", "x", priority=-5).outcome == "placed"
    assert set(zone.where()) == {"old", "x"}
    assert not len(zone.allocator.flaws.look_at_all())


def test_spot_vms_get_their_notice_in_time_for_the_start():
    zone = Promising(a=8)
    zone.settings(confirm_release=True)
    zone.reserve("launch", 2, start=1000)
    assert zone.create(vm("spot", 8), tenant="u", priority=-1).outcome == "placed"
    assert zone.allocator.next_deadline == 850
    zone.at(850)
    assert zone.orders == [("a", "spot")]
    zone.stop_all()
    assert zone.create(vm("late", 1), tenant="u", priority=-1).outcome == "rejected"
    zone.at(1000)
    assert zone.draw("launch", "x", "y").outcome == "placed"


def test_creates_that_may_wait_each_evict_their_own_spot_vm_at_once():
    zone = Promising(a=4, b=4, c=4)
    zone.settings(confirm_release=True)
    zone.reserve("launch", 3, may_wait=True)
    for name in "pqr":
        assert zone.create(vm(name, 4), tenant="u", priority=-1).outcome == "placed"
    assert [zone.draw("launch", name) for name in "xyz"] == [None] * 3
    assert len(zone.orders) == 3 and zone.draw("launch", "more").code == "reservation_in_use"
    zone.stop_all()
    assert set(zone.where()) == set("xyz")


def test_periods_share_room_only_where_the_earlier_vms_end():
    zone = Promising(a=8)
    zone.reserve("open", 1, start=0, end=10)
    zone.reserve("monday", 1, start=100, end=200, ends_vms=True)
    assert zone.reserve("tuesday", 2, start=200, end=300).could_promise == 1
    assert zone.reserve("tuesday", 1, start=200, end=300).outcome == "applied"
    assert zone.amend("monday", end=201).outcome == "rejected"
    zone.at(100)
    assert zone.create(vm("other", 4), tenant="u").outcome == "placed"
    assert zone.draw("monday", "x").outcome == "placed"
    zone.unreserve("monday")
    assert zone.booking("monday").state == "closing" and "x" in zone.where()
    zone.at(200)
    assert zone.booking("monday").state == "cancelled" and zone.causes("x")[-1] == "released"
    assert zone.draw("tuesday", "y").outcome == "placed"


def test_an_amendment_takes_effect_whole_or_not_at_all():
    zone = Promising(a=16)
    zone.reserve("launch", 2)
    zone.draw("launch", "x", "y")
    assert zone.amend("launch", count=5).could_promise == 4
    assert zone.amend("launch", count=1).code == "reservation_in_use"
    assert zone.amend("launch", start=50).code == "reservation_in_use"
    assert zone.free_cores("a") == 8
    assert zone.amend("launch", count=4, end=2 * WEEK).outcome == "applied"
    zone.at(WEEK)
    assert zone.free_cores("a") == 0 and zone.amend("launch", count=3).outcome == "applied"
    assert zone.free_cores("a") == 4


@pytest.mark.parametrize("loss", ["fenced", "drain", "unreachable", "remove", "shrink", "taint"])
def test_lost_room_is_found_again_or_is_first_in_line(loss):
    def lose(name):
        if loss in ("shrink", "taint"):
            zone.machine(name, **({"cpu": 2} if loss == "shrink" else {"taints": ("x",)}))
        else:
            zone.inventory(loss, name)

    zone = Promising(a=8, b=8, c=8)
    zone.create(vm("other", 8), tenant="u")
    zone.reserve("launch", 2)
    lose("c")
    assert zone.booking("launch").state == "confirmed"
    lose("b")
    booking = zone.booking("launch")
    assert (booking.state, booking.missing) == ("at_risk", 2) and booking.reason
    assert zone.draw("launch", "x").code == "reservation_at_risk"
    zone.create(vm("waiter", 8), tenant="u", priority=9, wait_seconds=60)
    zone.delete("other", tenant="u")
    assert zone.booking("launch").state == "confirmed"
    assert zone.draw("launch", "x", "y").outcome == "placed"


def test_its_own_vm_restarts_ahead_of_others_and_in_its_spare_room():
    zone = Promising(a=8, b=4)
    zone.reserve("launch", 2)
    zone.draw("launch", "x")
    zone.create(vm("other", 4), tenant="u", priority=9)
    zone.inventory("fenced", zone.where()["x"])
    assert "x" in zone.where() and zone.booking("launch").missing == 1


@pytest.mark.parametrize("rule", ["apart", "together", "spread"])
def test_a_group_rule_holds_for_every_vm_that_is_drawn(rule):
    zone = Promising()
    for number in range(6):
        zone.machine(f"m{number}", 8, rack=f"r{number // 2}")
    group, count = Group("g", rule, "rack"), {"apart": 3, "together": 4, "spread": 6}[rule]
    if rule != "spread":
        assert zone.reserve("launch", count + 1, 4, 4, group).could_promise == count
    assert zone.reserve("launch", count, 4, 4, group).outcome == "applied"
    while zone.create(vm(f"fill{len(zone.where())}", 2), tenant="u").outcome == "placed":
        pass
    assert zone.create(vm("member", 0, 1, group)).outcome == "placed" or rule != "together"
    racks = Counter(dict.fromkeys(range(3), 0))
    for number in range(count):
        racks[int(zone.draw("launch", f"x{number}").vms[0].machine_id[1]) // 2] += 1
        spread = max(racks.values()) - min(racks.values())
        assert len(+racks) == 1 if rule == "together" else spread <= 1


def test_reserved_nodes_and_devices_are_counted_by_shape():
    zone = Promising()
    zone.machine("a", 12, 64, gpu=2, numa_nodes=(size(6, 32),) * 2)
    terms = Reservation("train", 3, end=WEEK, size=size(4, 4, gpu=0.6), needs=Needs(numa_nodes=1))
    assert zone.request("reserve", reservation=terms).could_promise == 2
    terms.count = 2
    zone.request("reserve", reservation=terms)
    assert zone.create(vm("share", 1, gpu=0.5), tenant="u").outcome == "rejected"
    assert zone.create(vm("node", 3, numa_nodes=1), tenant="u").outcome == "rejected"
    assert zone.draw("train", "x", "y").outcome == "placed"


def test_a_vm_gets_its_reservations_terms_and_may_not_ask_for_more():
    zone = Promising()
    zone.machine("a", 16, labels=("ssd", "fast"))
    zone.config("put_type", vm_type=VmType("db", size(4, 4), Needs(requires=("ssd",))))
    zone.request("reserve", reservation=Reservation("launch", 3, end=WEEK, type="db"))
    zone.config("put_type", vm_type=VmType("db", size(8, 8), Needs(requires=("fast",))))
    assert zone.draw("launch", "bare").outcome == "placed"
    for asked in (
        Vm("x", size(2, 4)),
        Vm("x", needs=Needs(requires=("fast",))),
        Vm("x", groups=(Group("g", "apart"),)),
    ):
        asked.reservation = "launch"
        assert zone.create(asked).code == "reservation_mismatch"
    zone.create(Vm("x", type="db", needs=Needs(image="linux"), reservation="launch"))
    placed = zone.changes[-1].vm
    assert (placed.size, placed.needs) == (size(4, 4), Needs(requires=("ssd",), image="linux"))


@pytest.mark.parametrize(
    ("op", "terms", "cause"),
    [
        ("reserve", None, "needs a reservation"),
        ("reserve", Reservation("r", 1, size=size(1)), "a count and an end"),
        ("reserve", Reservation("r", 1, end=5), "a size or a type"),
        ("reserve", Reservation("r", 10_001, end=5, size=size(1)), "count must be from 1 to"),
        ("reserve", Reservation("r", 1, 5, 5, size(1)), "end after it starts"),
        ("reserve", Reservation("r", 1, None, float("nan"), size(1)), "end must be from"),
        ("amend", Reservation("r", 2, size=size(1)), "nothing else"),
        ("unreserve", Reservation("r", 2), "only the reservation_id"),
    ],
)
def test_bad_terms_name_their_cause(op, terms, cause):
    with pytest.raises(InvalidInput, match=cause):
        check(Request(op, "id", reservation=terms))


def test_spot_vms_get_notice_once_a_host_is_first_heard_from():
    zone = Promising(a=8)
    zone.reserve("launch", 2)
    zone.create(vm("spot", 8), priority=-1)
    zone.about("started", "spot", "a")
    assert zone.orders == [("a", "spot")]


def test_a_draw_waits_for_the_one_that_evens_out_its_group():
    zone = Promising(a=8, b=4)
    zone.settings(confirm_release=True)
    zone.reserve("launch", 3, 4, 4, Group("g", "spread"))
    zone.draw("launch", "p", "q")
    zone.delete(next(name for name, machine in zone.where().items() if machine == "b"))
    assert [zone.draw("launch", name) for name in "xy"] == [None, None]
    zone.stop_all()
    assert Counter(zone.where().values()) == {"a": 2, "b": 1}


def test_small_vms_cannot_starve_a_reservation_at_risk():
    zone = Promising(a=8, b=8, c=8)
    zone.reserve("launch", 1, cpu=8)
    for number in range(8):
        zone.create(vm(f"v{number}", 2), tenant="u")
    zone.inventory("fenced", "c")
    for number in range(4):
        zone.delete(f"v{number}", tenant="u")
        flood = [Request("create", "", "u", (vm(f"new{number}-{n}", 2),)) for n in range(9)]
        assert zone.send(*flood).code == (
            "kept_for_reservation" if number < 3 else "enough_resources"
        )
        assert zone.reserve("newcomer", 1, cpu=2, tenant="u").outcome == "rejected"
    assert zone.draw("launch", "x").outcome == "placed"


def test_a_new_reservation_does_not_take_the_room_that_is_held_for_a_waiter():
    zone = Promising(a=8)
    zone.create(vm("first", 4))
    zone.create(vm("waiter", 8), wait_seconds=60)
    assert zone.reserve("launch", 1, tenant="u").could_promise == 0


def test_a_dry_run_of_a_draw_finds_its_room():
    zone = Promising(a=4)
    zone.reserve("launch", 1)
    asked = Request("create", "dry", "t", (Vm("x", reservation="launch"),))
    assert explain(zone.allocator.creating, asked).machines == {"x": "a"}


def test_a_stranded_vm_outwaits_a_stop_in_its_reservations_room():
    zone = Promising(a=4, b=4)
    zone.settings(confirm_release=True, failover_wait_seconds=0, failover_hold_percent=100)
    zone.reserve("launch", 1)
    zone.draw("launch", "x")
    zone.create(vm("other", 4))
    zone.delete("other")
    zone.inventory("fenced", zone.where()["x"])
    zone.stop_all()
    assert "x" in zone.where()


def test_a_draw_pushes_no_spot_vm_into_room_that_is_not_lent():
    zone = Promising(a=8)
    zone.settings(confirm_release=True)
    zone.reserve("firm", 1, 2)
    zone.reserve("lends", 1, 4, may_wait=True)
    zone.create(vm("spot", 4), priority=-1)
    zone.draw("lends", "x")
    assert zone.draw("firm", "y").outcome == "placed"
    zone.stop_all()
    assert set(zone.where()) == {"x", "y"}


def test_quota_that_is_given_back_lets_a_preempted_vm_return():
    zone = Promising(a=8, b=4)
    zone.create(Vm("spot", size(8, 1), requeue=True), priority=-1)
    zone.config("put_quota", quota=Quota("t", vms=1))
    zone.create(vm("x", 8), tenant="u")
    zone.reserve("launch", 1)
    zone.machine("c")
    zone.unreserve("launch")
    assert "spot" in zone.where()
