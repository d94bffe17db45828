import pytest

from allocator.placing.explain import explain
from schemas.inputs import Request
from tests.allocator.bench import Bench, vm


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


def ask(bench, *vms, machine_id="", **fields):
    return explain(bench.allocator, Request("create", "r", "t", vms, **fields), machine_id)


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
