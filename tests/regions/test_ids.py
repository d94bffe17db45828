"""A VM id means one VM in a region, whoever sends what and whenever."""

import random

import pytest

from allocator.routing.turns import OVERLAP_SECONDS, PERIOD_SECONDS
from tests.regions.support import Region, Sender, race, request, vm


@pytest.fixture
def region():
    """Small VMs go to a, and those of 8 cores only fit in b."""
    return Region(a=[4] * 8, b=[16])


def test_an_id_that_runs_waits_or_is_stranded_in_any_zone_is_taken(region):
    region.deliver("b", request("create", vm("stranded", cpu=8)))
    region.tell("b", "fenced", "b0")
    region.deliver("b", request("create", vm("waiter", cpu=8), wait_seconds=600))
    region.create(vm("running"))
    for name, zone in ("stranded", "b"), ("waiter", "b"), ("running", "a"):
        refused = region.create(vm("other"), vm(name))
        assert refused.code == "vm_exists" and refused.reason.endswith(f"{name!r}, in zone {zone}")
        assert region.ask(request("delete", name)).zone == zone
    assert region.counts() == [0, 0]


def test_an_id_is_not_used_elsewhere_while_its_old_copy_may_still_run(region):
    region.create(vm("x", cpu=8))
    region.tell("b", "unreachable", "b0")
    region.ask(request("delete", "x"))
    assert region.create(vm("x")).code == "vm_stopping"


@pytest.mark.parametrize("op", ["delete", "resize", "cancel"])
def test_no_request_guesses_which_of_two_vms_is_meant(region, op):
    for zone in "ab":
        region.deliver(zone, request("create", vm("x"), request_id="same"))
    asked = request(op, cancels="same") if op == "cancel" else request(op, vm("x", cpu=2))
    refused = region.ask(asked)
    assert refused.code == "ambiguous" and refused.reason.endswith("; name the zone")
    assert [each.zone.cpu_allocated for each in region.zones.values()] == [1000, 1000]


def test_a_delete_across_zones_deletes_none_and_says_how_to_split_it(region):
    region.create(vm("x"), vm("y"))
    region.create(vm("z", cpu=8))
    refused = region.ask(request("delete", "x", "z", "y"))
    assert refused.code == "several_zones" and refused.reason.endswith("a has 'x', 'y'; b has 'z'")
    assert region.ask(request("delete", "x", "absent")).code == "unknown_vm"
    assert region.counts() == [2, 1]


def test_a_cancel_finds_the_zone_that_placed_the_request(region):
    region.create(vm("x", cpu=8), request_id="r")
    assert region.ask(request("cancel", cancels="r")).vms[0].machine_id == "b0"


def test_a_retry_gets_its_first_answer_whatever_has_become_of_the_id(region):
    requests = [request("create", vm("x")), request("create", vm("x")), request("delete", "x")]
    requests += [request("delete", "x"), request("create", vm("x", cpu=8))]
    first = [region.ask(each) for each in requests]
    assert [answer.code for answer in first] == ["", "vm_exists", "", "unknown_vm", ""]
    assert [region.ask(each) for each in requests] == first
    assert region.homes("x") == ["b"]
    region.ask(request("delete", "x"))
    assert [region.ask(each) for each in requests] == first
    assert region.homes("x") == []


def test_a_request_id_with_other_content_is_refused_by_the_region(region):
    region.create(vm("x", cpu=8), request_id="r")
    region.create(vm("y"))
    assert region.ask(request("delete", "y", request_id="r")).code == "request_id_reused"
    assert region.create(vm("z"), request_id="r").code == "request_id_reused"
    assert region.counts() == [1, 1]


@pytest.mark.parametrize("start", [1000, PERIOD_SECONDS - 0.01, PERIOD_SECONDS + 119.99])
def test_of_senders_that_race_for_an_id_exactly_one_gets_it(region, start):
    for seed in range(15):
        region.now = start + seed * 2 * PERIOD_SECONDS
        asked = [request("create", vm("x", cpu=cpu)) for cpu in (1, 8, 8)]
        answers = race(region, [*asked, *asked[:2]], random.Random(seed))
        assert sorted(answer.code for answer in answers[:3]) == ["", "vm_exists", "vm_exists"]
        assert answers[3:] == answers[:2]
        assert region.ask(request("delete", "x")).outcome == "released"


@pytest.mark.parametrize("seed", range(5))
def test_members_that_are_sent_at_once_keep_their_rule(region, seed):
    rng, even = random.Random(seed), Region(a=[64], b=[64], c=[64])
    even.now = PERIOD_SECONDS - 0.005 * seed
    race(even, [request("create", vm(f"v{n}", "spread:zone")) for n in range(9)], rng)
    assert even.counts() == [3, 3, 3]
    race(region, [request("create", vm(f"v{n}", "together:zone", cpu=n)) for n in (1, 8)], rng)
    assert min(region.counts()) == 0 < max(region.counts())


@pytest.mark.parametrize("pause", [0, PERIOD_SECONDS + OVERLAP_SECONDS])
def test_a_sender_that_died_stops_nobody_and_its_retry_places_no_second_vm(region, pause):
    asked = request("create", vm("x"))
    Sender(region, asked).run_up_to_its_create()
    region.now += pause
    assert region.create(vm("x", cpu=8)).zone == "b"
    assert region.ask(asked).code == "overtaken"
    assert region.homes("x") == ["b"]


def test_a_sender_that_was_only_slow_is_overtaken(region):
    slow = Sender(region, request("create", vm("x"))).run_up_to_its_create()
    region.create(vm("x", cpu=8))
    while slow.step():
        pass
    assert (slow.answer.code, region.homes("x")) == ("overtaken", ["b"])


def test_a_sender_that_a_zone_kept_waiting_for_hours_looks_again(region):
    late = Sender(region, request("create", vm("x", cpu=8))).run_up_to_its_create()
    region.now += 3 * PERIOD_SECONDS
    late.step()  # a rejects it, and b would be next
    region.create(vm("x"))
    while late.step():
        pass
    assert (late.answer.code, region.homes("x")) == ("overtaken", ["a"])


def test_an_id_that_is_used_again_and_again_costs_few_more_records(region):
    costs = []
    for _ in range(130):
        before = region.received
        region.create(vm("x", cpu=99))
        costs.append(region.received - before)
    assert max(costs) < 40
