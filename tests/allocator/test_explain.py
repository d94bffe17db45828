import random

import msgspec
import numpy as np
import pytest

from allocator.engine.full_scan import FullScanEngine
from allocator.placing.claims import claims_of
from allocator.placing.explain import explain
from allocator.placing.nearest import nearest
from schemas.explanations import Explanation, Findings
from schemas.inputs import Request
from schemas.ledger import Verdict
from schemas.model import Group
from tests.allocator.bench import Bench, size, vm


@pytest.fixture
def bench():
    bench = Bench()
    policy = 'clusters_kept = 1\npreferences = [{rule = "non_empty"}]'
    bench.config("put_policy", policy=policy)
    for name in ("empty", "used", "twin", "full", "off"):
        bench.machine(name, 8, labels=("ssd",))
    bench.machine("plain", 8)
    bench.machine("far", 8, cluster="far", labels=("ssd",))
    bench.machine("tiny", 1, cluster="tiny", labels=("ssd",))
    for name, cores in (("used", 1), ("twin", 1), ("full", 7)):
        bench.create(vm(f"on-{name}", cores, machine_id=name))
    bench.inventory("cordon", "off")
    return bench


def ask(bench, *vms, machine_id="", vm_id="", **fields):
    return explain(
        bench.allocator.creating,
        Request("create", "r", "t", vms, **fields),
        machine_id,
        vm_id=vm_id,
    )


def removed(removals):
    return {removal.rule: removal.removed for removal in removals if removal.removed}


def test_it_counts_what_each_rule_removed_and_changes_nothing(bench):
    before = bench.zone.fleet.machines.free.copy()
    found = ask(bench, vm("x", 2, requires=("ssd",)))
    assert removed(found.cluster_rules) == {"supports_type": 1, "clusters_kept": 1}
    assert removed(found.machine_rules) == {
        "enabled": 1,
        "labels": 1,
        "enough_resources": 2,
        "clusters_kept": 1,
    }
    assert (found.winner.machine_id, found.winner.buckets) == (
        "used",
        {"healthy": 0, "preferred_labels": 0, "non_empty": 0},
    )
    assert [standing.machine_id for standing in found.runners_up] == ["twin", "empty"]
    assert (bench.zone.fleet.machines.free == before).all()


@pytest.mark.parametrize(
    ("machine_id", "rule"),
    [
        ("used", ""),
        ("twin", "tie"),
        ("empty", "non_empty"),
        ("far", "clusters_kept"),
        ("full", "enough_resources"),
        ("plain", "labels"),
        ("off", "enabled"),
        ("ghost", "unknown_machine"),
    ],
)
def test_it_says_why_not_a_given_machine(bench, machine_id, rule):
    assert ask(bench, vm("x", 2, requires=("ssd",)), machine_id=machine_id).why_not.rule == rule


def test_a_request_of_several_is_explained_by_the_vm_that_got_stuck(bench):
    found = ask(bench, *(vm(f"v{n}", 8) for n in range(4)))
    assert (found.outcome, found.vm_id) == ("rejected", "v3")
    assert found.nearest_misses[0].reason == "asked for 8 cores; the most on offer is 7"


def test_a_dry_run_names_its_victims(bench):
    bench.settings(evictable_below=1)
    found = ask(bench, vm("x", 8, machine_id="full"), priority=1, machine_id="used")
    assert (found.victims, found.why_not.rule) == (["t/on-full"], "pinned")
    assert "on-full" in bench.where()


def test_any_vm_of_a_request_is_explained_with_those_before_it_in_place(bench):
    vms = vm("small", 1, requires=("ssd",)), vm("first", 7, requires=("ssd",)), vm("second", 7)
    assert ask(bench, *vms).vm_id == "first"
    found = ask(bench, *vms, vm_id="second", machine_id="used")
    assert (found.vm_id, found.winner.machine_id) == ("second", found.machines["second"])
    assert (found.machines["first"], found.why_not.rule) == ("used", "enough_resources")
    with pytest.raises(LookupError, match="the request has no VM 'ghost'"):
        ask(bench, *vms, vm_id="ghost")


def test_a_vm_that_fits_is_explained_though_its_request_is_rejected(bench):
    vms = vm("small", 2), vm("huge", 99), vm("large", 8)
    assert ask(bench, *vms).vm_id == "huge"
    found = ask(bench, *vms, vm_id="small", machine_id="twin")
    assert (found.outcome, found.machines) == ("rejected", {})
    assert (found.vm_id, found.winner.machine_id, found.why_not.rule) == ("small", "used", "tie")


def kept_with(bench):
    verdict = [event for event in bench.events if type(event) is Verdict][-1]
    findings = msgspec.json.decode(verdict.findings, type=Findings)
    kept = Explanation(verdict.outcome, verdict.code, verdict.reason)
    kept.vm_id = verdict.input.vms[findings.position].vm_id
    findings.add_to(kept)
    return kept


def varied_zone(dice):
    bench = Bench()
    bench.config("put_policy", policy="clusters_kept = 2")
    for n in range(24):
        labels, gpus = ("ssd",) * dice.randrange(2), dice.choice((0, 0, 2))
        bench.machine(f"m{n}", dice.choice((4, 8)), gpu=gpus, cluster=f"c{n % 6}", labels=labels)
    return bench


def varied_vm(dice, name):
    needs = dice.choice(({}, {}, {"requires": ("ssd",)}, {"requires": ("x",)}, {"gpu": 1}))
    groups = [Group("g", "apart", "cluster")] * (dice.random() < 0.2)
    return vm(name, dice.choice((1, 3, 6)), dice.choice((1, 40)), *groups, **needs)


@pytest.mark.parametrize("seed", range(3))
def test_a_rejection_keeps_just_what_a_dry_run_would_have_said(seed):
    dice, codes = random.Random(seed), set()
    bench = varied_zone(dice)
    for step in range(150):
        if dice.random() < 0.2:
            bench.inventory(dice.choice(("cordon", "enable")), f"m{dice.randrange(24)}")
        if dice.random() < 0.2 and bench.where():
            bench.delete(dice.choice(sorted(bench.where())))
        vms = [varied_vm(dice, f"v{step}-{n}") for n in range(dice.choice((1, 1, 3)))]
        foreseen = ask(bench, *vms)
        if bench.create(*vms).outcome == "rejected":
            assert kept_with(bench) == foreseen
            codes.add(foreseen.code)
    assert codes >= {"labels", "enough_resources", "apart"}


def test_a_request_that_waited_in_vain_keeps_its_findings(bench):
    bench.create(vm("x", 9), wait_seconds=5.0)
    bench.at(6)
    kept = kept_with(bench)
    assert kept.reason.endswith("waited 5 s")
    assert kept.nearest_misses[0].reason == "asked for 9 cores; the most on offer is 8"


@pytest.mark.parametrize("seed", range(3))
def test_it_counts_the_clusters_that_the_engine_keeps_though_some_are_a_last_resort(seed):
    bench = varied_zone(random.Random(seed))
    scan, free = FullScanEngine(bench.zone), bench.zone.fleet.machines.free
    for step in range(40):
        request = Request("create", "r", "t", (vm(f"v{step}", 2),))
        (claim,) = claims_of(bench.zone, request)
        kept = scan.in_kept_clusters(
            claim, np.flatnonzero(scan.suitable(claim) & (free[0] >= 2000))
        )
        assert explain(bench.allocator.creating, request).machine_rules[-1].left == len(kept) > 0
        bench.create(*request.vms)


def test_the_nearest_misses_lack_the_least_of_their_scarcest_resource():
    bench = Bench()
    for name, cpu, memory in (("a", 2, 64), ("b", 7, 8), ("c", 6, 12), ("d", 4, 64), ("e", 6, 64)):
        bench.machine(name, cpu, memory)
    fleet = bench.zone.fleet
    slots = nearest(fleet, np.array([*fleet.records][::-1]), size(8, 16), 3)
    assert [fleet.records[slot].machine_id for slot in slots] == ["c", "e", "b"]
