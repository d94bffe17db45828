import os
import random
from collections import Counter
from itertools import combinations, islice

import pytest

from allocator.engine.cached import CachedEngine
from allocator.headroom import firm_view, proofs
from allocator.headroom.guard import Headroom
from allocator.headroom.survey import resilience_of
from allocator.model.columns import IN_MACHINE
from allocator.model.zone import Zone
from allocator.placing.explain import explain
from allocator.policy import preset_text
from allocator.questions.dry_runs import DryRuns
from schemas.inputs import Change, Request
from schemas.model import Group, Vm
from tests.allocator.bench import size, vm
from tests.audit.script import violation_in
from tests.promises.support import Promising, creates_of, filled, fleet_of, stranded_by

SEEDS = int(os.environ.get("BERTH_TEST_SEEDS", 1))
FEATURES = [(), ("nodes", "devices", "labels"), ("groups", "spot"), ("nodes", "groups", "labels")]


def three_hosts(headroom=1, **settings):
    zone = Promising(a=16, b=16, c=16)
    zone.settings(failover_headroom=headroom, **settings)
    return zone


def fill(zone, cpu=4, **fields):
    while (answer := zone.create(vm(f"v{len(zone.events)}", cpu), **fields)).outcome == "placed":
        pass
    return answer


@pytest.mark.parametrize("policy", ["pack", "spread"])
def test_three_hosts_take_the_vms_of_two_and_survive_any_one(policy):
    zone = three_hosts()
    zone.config("put_policy", policy=preset_text(policy))
    refused = fill(zone)
    assert len(zone.where()) == 8 and refused.code == "failover_headroom"
    assert "any machine" in refused.reason
    assert [stranded_by(zone, [name]) for name in "abc"] == [[]] * 3
    dry_run = explain(zone.allocator.creating, Request("create", "dry", "t", (vm("dry", 4),)))
    assert (dry_run.outcome, dry_run.code) == ("rejected", "failover_headroom")


def test_shapes_count_and_not_totals():
    zone = three_hosts()
    zone.create(vm("large", 12))
    assert zone.create(vm("fixed", 6, machine_id="b")).outcome == "placed"
    assert zone.create(vm("too", 6, machine_id="c")).code == "failover_headroom"


def test_a_vm_needs_a_second_machine_that_suits_it_unless_it_stays():
    zone = three_hosts()
    zone.machine("gpu", 16, gpu=2, labels=("ssd",))
    for needs in ({"gpu": 1}, {"requires": ("ssd",)}):
        assert zone.create(vm("x", **needs)).code == "failover_headroom"
    assert zone.create(vm("x", gpu=1, on_failure="stay")).outcome == "placed"
    change = Change(on_failure="restart")
    assert zone.request("change", Vm("x"), change=change).code == "failover_headroom"
    members = [vm(name, 1, 1, Group("g", "apart")) for name in "pqrs"]
    assert zone.create(*members).code == "failover_headroom"
    assert zone.create(*members[:3]).outcome == "placed"


def test_resizes_and_reservations_keep_it_too():
    zone = three_hosts()
    assert zone.reserve("launch", 12).could_promise == 8
    zone.reserve("launch", 4)
    fill(zone)
    name = next(iter(zone.where()))
    assert zone.request("resize", vm(name, 5), allow_move=True).code == "failover_headroom"
    assert zone.request("resize", vm(name, 2)).outcome == "resized"
    assert [stranded_by(zone, [name]) for name in "abc"] == [[]] * 3
    assert zone.draw("launch", *"wxyz").outcome == "placed"


@pytest.mark.parametrize("notice", [False, True])
def test_spot_vms_use_the_headroom_and_make_way(notice):
    zone = three_hosts(confirm_release=notice)
    fill(zone)
    assert fill(zone, priority=-1).code == "enough_resources" and len(zone.where()) == 12
    spot = next(v.vm.vm_id for v in zone.zone.vms.values() if v.priority < 0)
    assert zone.request("change", Vm(spot), change=Change(priority=0)).code == "failover_headroom"
    assert [stranded_by(zone, [name]) for name in "abc"] == [[]] * 3


def test_a_spot_vm_may_not_take_the_place_in_a_group_where_a_member_would_restart():
    zone, apart = three_hosts(), Group("g", "apart")
    zone.create(vm("firm", 1, 1, apart))
    assert zone.create(vm("second", 1, 1, apart), priority=-1).outcome == "placed"
    assert zone.create(vm("third", 1, 1, apart), priority=-1).code == "failover_headroom"
    (free,) = {*"abc"} - {*zone.where().values()}
    assert zone.create(vm("outsider", machine_id=free), priority=-1).outcome == "placed"
    joining = zone.request("change", Vm("outsider"), change=Change(groups=(apart,)))
    assert joining.code == "failover_headroom"
    assert violation_in(zone.ledger) is None


def test_a_waiter_is_let_in_once_there_is_headroom_for_it():
    zone = three_hosts()
    fill(zone)
    assert zone.create(vm("waiter", 4), wait_seconds=60) is None
    zone.at(1)
    zone.delete(next(iter(zone.where())))
    assert "waiter" in zone.where()


def test_vms_that_lack_headroom_block_only_the_machines_that_could_save_them():
    zone = three_hosts(headroom=0)
    for name in ("g1", "g2"):
        zone.machine(name, 16, gpu=2)
    for name in "xyz":
        zone.create(vm(name, gpu=1))
    zone.settings(failover_headroom=1)
    assert zone.create(vm("more", gpu=1)).code == "failover_headroom"
    fill(zone)
    assert Counter(zone.where().values()) == {"a": 4, "b": 4, "c": 4, "g1": 2, "g2": 1}
    zone.delete("x", "y")
    assert zone.create(vm("more", gpu=1)).outcome == "placed"


def test_a_rack_may_fail():
    zone = filled(fleet_of(1, 12, ()), 1, ("groups",), failover_headroom_racks=1)
    assert len(zone.where()) > 20
    for rack in range(3):
        assert not stranded_by(zone, [f"m{4 * rack + n}" for n in range(4)])
    assert [(each.scope, each.survives) for each in resilience_of(zone.zone)][1] == ("rack", 1)


def test_a_proof_for_racks_outlasts_changes_to_machines_that_it_does_not_count_on(monkeypatch):
    zone, dealt = Promising(), []
    for number in range(24):
        zone.machine(f"m{number}", 16, rack=f"r{number // 4}")
    zone.settings(failover_headroom_racks=1)
    zone.create(vm("x", 4, machine_id="m5", on_failure="stay"), vm("y", 4))
    deal = proofs.dealt_lanes
    monkeypatch.setattr(proofs, "dealt_lanes", lambda *terms: dealt.append(1) or deal(*terms))
    zone.inventory("cordon", "m5")
    zone.inventory("remove", "m9")
    assert zone.create(vm("z", 4)).outcome == "placed" and not dealt
    zone.machine("m9", 16, rack="r3")  # in the same slot, and so in the lane of its old rack
    assert zone.create(vm("w", 4)).outcome == "placed" and dealt


@pytest.mark.parametrize("racks", [1, 2])
def test_racks_may_fail_after_machines_have_come_gone_and_changed(racks, monkeypatch):
    monkeypatch.setattr(proofs, "_MOST_EFFORT", 0)
    for seed in range(2 * SEEDS):
        zone, rng, creates = Promising(), random.Random(seed), creates_of(seed, ("groups",))
        zone.settings(failover_headroom_racks=racks, failover_hold_percent=100)
        for number in range(30):
            zone.machine(f"m{number}", 24, 192, rack=f"r{number // 3}")
        for _ in range(60):
            name, act = f"m{rng.randrange(34)}", rng.choice(["cordon", "enable", "remove", "put"])
            if act != "put":
                zone.inventory(act, name)
            elif name not in zone.zone.fleet.slot_of:
                zone.machine(name, 24, 192, rack=f"r{rng.randrange(10)}")
            if (
                zone.send(*islice(creates, 3)).outcome != "placed"
                or zone.allocator.creating.headroom.firm.exposed
            ):
                continue
            failing = rng.sample([f"r{n}" for n in range(10)], racks)
            names = [m.machine_id for m in zone.zone.fleet.records.values() if m.rack in failing]
            assert not (names and stranded_by(zone, names)), (seed, failing)
        assert len(zone.where()) > 30


def test_dry_runs_on_a_follower_keep_their_proof_and_say_what_the_leader_does(monkeypatch):
    monkeypatch.setattr(proofs, "_MOST_EFFORT", 0)
    leader, copy, dealt = Promising(), Zone(), []
    leader.settings(failover_headroom=1)
    for number in range(12):
        leader.machine(f"m{number}", 16)
    deal, dry_runs, codes = proofs.dealt_lanes, DryRuns(CachedEngine(copy)), Counter()
    monkeypatch.setattr(
        proofs, "dealt_lanes", lambda firm, *terms: dealt.append(firm.zone) or deal(firm, *terms)
    )
    for number in range(48):
        while leader.ledger:
            copy.apply_all(leader.ledger.pop(0).events)
        request = Request("create", f"c{number}", "t", (vm(f"v{number}", 4),))
        told = dry_runs.explain(request).code
        assert told == leader.send(request).code
        codes[told] += 1
        assert number > 30 or dealt.count(copy) == 1
    assert codes == {"": 44, "failover_headroom": 4}


def test_a_large_reservation_costs_few_proofs(monkeypatch):
    zone, allows, proved = Promising(**{f"m{n}": 64 for n in range(20)}), Headroom.allows, []
    zone.settings(failover_headroom=1)
    monkeypatch.setattr(Headroom, "allows", lambda *terms: proved.append(1) or allows(*terms))
    assert zone.reserve("launch", 2000, 1, 1).could_promise == 19 * 64
    assert len(proved) < 100
    assert zone.reserve("launch", 19 * 64, 1, 1).outcome == "applied"
    assert not stranded_by(zone, ["m0"])


def test_every_sequence_is_played_without_starting_over_for_each_kind_of_vm(monkeypatch):
    zone, calls, perform = Promising(a=64, b=64, c=64), [], firm_view._perform
    zone.create(*(vm(f"v{n}", 1, 0.01 * (n + 1)) for n in range(50)))
    monkeypatch.setattr(firm_view, "_perform", lambda *terms: calls.append(1) or perform(*terms))
    assert not proofs.worst_sequence(zone.allocator.creating.headroom.firm, IN_MACHINE, 1, False)
    assert len(calls) < 5


def test_a_failover_is_planned_whole_where_one_by_one_would_strand_a_vm():
    zone = Promising(a=10)
    for name, cpu in (("p", 3), ("q", 3), ("r", 4)):
        zone.create(vm(name, cpu))
    zone.machine("b", 4)
    zone.machine("c", 6)
    assert resilience_of(zone.zone)[0].survives == 1
    zone.inventory("fenced", "a")
    assert zone.where() == {"p": "c", "q": "c", "r": "b"}


def test_the_survey_names_the_vms_that_the_worst_failure_strands():
    zone = Promising(a=16, b=8, c=8)
    assert resilience_of(zone.zone)[0].survives == 3
    for name, priority in zip("pqrs", (0, 5, 0, 5), strict=True):
        zone.create(vm(name, 4), priority=priority, proposed=["a"])
    (found,) = resilience_of(zone.zone)
    assert (found.survives, found.at_least, len(found.worst)) == (1, False, 2)
    zone.create(vm("filler", 8), proposed=["b"])
    (found,) = resilience_of(zone.zone)
    assert (found.survives, found.worst, found.stranded) == (0, ("a",), ("t/p", "t/r"))
    assert stranded_by(zone, ["a"]) == ["p", "r"]


@pytest.mark.parametrize("by_lanes", [False, True])
@pytest.mark.parametrize("headroom", [1, 2])
def test_full_zones_strand_no_vm_whichever_machines_fail(headroom, by_lanes, monkeypatch):
    if by_lanes:
        monkeypatch.setattr(proofs, "_MOST_EFFORT", 0)
    for seed in range(SEEDS * len(FEATURES)):
        features, rng = FEATURES[seed % len(FEATURES)], random.Random(seed)
        fleet = fleet_of(seed, 12 if by_lanes else 7, features)
        zone = filled(fleet, seed, features, 10, failover_headroom=headroom)
        assert zone.zone.cpu_allocated > 0.2 * sum(m.capacity.cpu_millis for m in fleet)
        failures = list(combinations((machine.machine_id for machine in fleet), headroom))
        for names in rng.sample(failures, min(len(failures), 7 * SEEDS)):
            for in_turn in (False, True)[:headroom]:
                assert not stranded_by(zone, names, in_turn), (seed, names, in_turn)


def test_no_member_of_a_spread_group_restarts_ahead_of_the_one_that_evens_it_out():
    zone = Promising()
    zone.settings(failover_headroom=1, confirm_release=True, failover_hold_percent=100)
    zone.machine("old", 16, rack="old")
    members = [vm(name, 2, 1, Group("g", "spread", "rack"), on_failure="stay") for name in "xyz"]
    zone.create(*members)
    for name in "ab":
        zone.machine(name, 4, rack=name)
    zone.create(vm("batch", 4, machine_id="b"), priority=-1)
    zone.settings(failover_headroom=0)
    zone.request("change", *map(Vm, "xyz"), change=Change(on_failure="restart"))
    zone.settings(failover_headroom=1)
    zone.inventory("fenced", "old")
    assert [*zone.where().values()] == ["a"]
    zone.stop_all()
    assert sorted(zone.where()) == [*"xyz"] and violation_in(zone.ledger) is None


def test_nodes_count_and_not_only_machines():
    zone = Promising()
    zone.settings(failover_headroom=1)
    zone.machine("whole", 16, 64)
    zone.machine("halves", 16, 64, numa_nodes=(size(8, 32),) * 2)
    assert zone.create(vm("x", 12, numa_nodes=1)).code == "failover_headroom"
    assert zone.create(vm("x", 12)).outcome == "placed"


def test_a_failover_goes_ahead_of_a_waiter_for_room_that_a_spot_vm_is_leaving():
    zone = Promising(a=8, b=8)
    zone.settings(confirm_release=True, failover_headroom=1, evictable_below=5)
    zone.create(vm("firm", 8), priority=5)
    zone.create(vm("spot", 8))
    zone.delete("spot")
    zone.create(vm("rival", 8), priority=5, wait_seconds=600)
    zone.inventory("fenced", zone.where()["firm"])
    zone.stop_all()
    assert set(zone.where()) == {"firm"}
