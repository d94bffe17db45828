import pytest

from schemas.inputs import Request
from schemas.model import Needs, Quota, Vm, VmType
from tests.allocator.bench import Bench, size, vm


def test_a_stale_proposal_that_is_still_valid_commits():
    bench = Bench(A=8, B=8)
    bench.create(vm("x"), proposed=["A"])
    assert bench.create(vm("y"), proposed=["B"]).vms[0].machine_id == "B"


def test_a_repeated_request_id_changes_nothing_until_it_is_forgotten():
    bench = Bench(A=8)
    first = bench.create(vm("x"), request_id="r")
    bench.at(7 * 86400)
    bench.create(vm("x"), request_id="r")
    assert (bench.batch.repeats, list(bench.where())) == ([first], ["x"])
    bench.at(7 * 86400 + 1)
    assert bench.create(vm("y"), request_id="r").vms[0].vm_id == "y"


def test_vm_ids_and_request_ids_belong_to_their_tenant():
    bench = Bench(A=8)
    bench.create(vm("x"), request_id="r")
    assert bench.create(vm("x")).code == "vm_exists"
    assert bench.delete("x", tenant="u").code == "unknown_vm"
    assert bench.create(vm("x"), request_id="r", tenant="u").outcome == "placed"


def test_a_delete_of_several_vms_is_whole_or_nothing():
    bench = Bench(A=8)
    bench.create(vm("x"))
    assert bench.delete("x", "ghost").code == "unknown_vm"
    assert list(bench.where()) == ["x"]


@pytest.mark.parametrize(
    ("machine", "needs", "code", "words"),
    [
        ({"hardware_generation": 4}, {"min_hardware_generation": 5}, "hardware_generation", "is 4"),
        ({}, {"requires": ("ssd",)}, "labels", "with 'ssd'"),
        ({"labels": ("spot",)}, {"forbids": ("spot",)}, "labels", "without 'spot'"),
        ({"reserved_for": "u"}, {}, "reserved", "another tenant"),
        ({}, {"machine_id": "B"}, "pinned", "'B'"),
        ({}, {"gpu": 1}, "enough_resources", "1 GPUs; the most on offer is 0"),
        ({"reserve": size(memory=63.5)}, {}, "enough_resources", "with 1 cores free is 0.5"),
    ],
)
def test_each_rejection_names_its_rule(machine, needs, code, words):
    bench = Bench()
    bench.machine("A", **machine)
    decision = bench.create(vm("x", **needs), proposed=["A"])
    assert (decision.code, words in decision.reason) == (code, True), decision.reason


def test_overcommit_applies_after_the_reserve():
    bench = Bench()
    bench.machine("A", 10, reserve=size(2), cpu_overcommit_percent=400)
    assert bench.free_cores("A") == 32


def test_a_type_supplies_its_size_and_needs():
    bench = Bench(old=8)
    bench.machine("new", hardware_generation=5)
    assert bench.create(Vm("x", type="v5")).code == "unknown_type"
    bench.config("put_type", vm_type=VmType("v5", size(3), Needs(min_hardware_generation=5)))
    assert bench.create(Vm("x", type="v5")).vms[0].machine_id == "new"
    assert bench.free_cores("new") == 5


@pytest.mark.parametrize("better", [{"images": ("linux",)}, {"maintenance_due": False}])
def test_machines_that_start_fast_or_stay_up_are_preferred(better):
    bench = Bench()
    bench.machine("A", maintenance_due="maintenance_due" in better)
    bench.machine("B", **better)
    assert bench.create(vm("x", image="linux")).vms[0].machine_id == "B"


@pytest.mark.parametrize(("rule", "wanted"), [("emptier", "B"), ("fuller", "A")])
def test_clusters_are_chosen_first_and_widened_when_they_have_no_room(rule, wanted):
    bench = Bench()
    bench.machine("A", 8, cluster="a")
    bench.machine("B", 4, cluster="b")
    bench.create(vm("filler", 2, machine_id="A"))
    preference = f'cluster_preferences = [{{rule = "{rule}", buckets = 10}}]'
    bench.config("put_policy", policy=f"clusters_kept = 1\n{preference}")
    decision = bench.create(vm("x", 1))
    assert (decision.vms[0].machine_id, decision.policy_version) == (wanted, 1)
    assert bench.create(vm("y", 5)).vms[0].machine_id == "A"


def test_a_machine_keeps_its_vms_and_its_state_when_changed():
    bench = Bench(A=8)
    bench.create(vm("x", 6))
    assert bench.inventory("remove", "A").code == "machine_in_use"
    bench.inventory("cordon", "A")
    bench.machine("A", 16)
    assert (bench.create(vm("y")).code, bench.free_cores("A")) == ("enabled", 10)


def test_mixed_sizes_backtrack_when_the_first_choice_fails():
    bench = Bench(A=10, B=10)
    decision = bench.create(*(vm(f"v{n}", cpu) for n, cpu in enumerate([3, 4, 3, 3, 4, 3])))
    assert decision.outcome == "placed"


def test_a_thousand_vms_are_placed_whole_or_not_at_all():
    bench = Bench(**{f"m{n}": 10 for n in range(100)})
    bench.create(vm("one"))
    many = [vm(f"v{n}") for n in range(1000)]
    assert "after 999 of 1000" in bench.create(*many).reason
    assert list(bench.where()) == ["one"]
    bench.delete("one")
    assert len(bench.create(*many).vms) == 1000


def test_quotas_count_requests_in_one_batch_exactly():
    bench = Bench(A=64)
    bench.create(vm("before", 2))
    bench.config("put_quota", quota=Quota("*", cpu_millis=7000))
    last = bench.send(*(Request("create", "", "t", (vm(f"v{n}", 2),)) for n in range(3)))
    assert last.reason == "asked for 2 cores more; the tenant's quota of 7 leaves 1"
    assert bench.request("resize", vm("v0", 4)).code == "quota"
    assert bench.request("resize", vm("v0", 3)).outcome == "resized"
    assert bench.create(vm("x", 7), tenant="u").outcome == "placed"


def test_a_resize_moves_only_if_allowed():
    bench = Bench(A=4)
    bench.create(vm("x", 2))
    bench.machine("B", 8)
    assert "no move is allowed" in bench.request("resize", vm("x", 6)).reason
    assert bench.request("resize", vm("x", 6), allow_move=True).vms[0].machine_id == "B"
    assert (bench.changes[-1].cause, bench.changes[-1].previous_machine_id) == ("moving", "A")


def test_a_vm_on_an_unreachable_machine_may_shrink_but_never_moves():
    bench = Bench(A=4, B=8)
    bench.create(vm("x", 2, machine_id="A"))
    bench.inventory("unreachable", "A")
    assert bench.request("resize", vm("x", 6, image="any"), allow_move=True).outcome == "rejected"
    assert bench.request("resize", vm("x", 1)).vms[0].machine_id == "A"
