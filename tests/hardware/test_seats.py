"""Where on its machine a VM sits, through all that can happen to it."""

import pytest

from allocator.defrag.planner import plan_room
from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from schemas.inputs import Adoptee, InventoryChange
from schemas.ledger import Seated, VmChange
from schemas.model import Device, Machine, Needs, VmType
from tests.allocator.bench import Bench, size, vm


def nodes(*cores):
    """A machine's fields, with 2 GiB for each core."""
    sizes = tuple(size(each, 2 * each) for each in cores)
    return {"cpu": sum(cores), "memory": 2 * sum(cores), "numa_nodes": sizes}


def seat(zone, vm_id, tenant="t"):
    return zone.zone.vms.named(tenant, vm_id).seat


@pytest.fixture
def zone():
    return Bench()


def test_a_vm_is_rejected_if_no_one_node_holds_it_and_told_how_much_one_has(zone):
    zone.machine("m", **nodes(5, 3))
    decision = zone.create(vm("a", 6, 1, numa_nodes=1))
    assert decision.code == "numa_nodes"
    assert "8 cores are free, but at most 5 on one node" in decision.reason
    assert zone.create(vm("b", 6, 2, numa_nodes=2)).outcome == "placed"
    assert seat(zone, "b").numa_nodes == (0, 1)
    assert "3 NUMA nodes" in zone.create(vm("c", 1, 1, numa_nodes=3)).reason


def test_a_vm_that_asks_for_no_node_gets_as_few_as_hold_it(zone):
    zone.machine("m", **nodes(4, 4, 4))
    zone.create(vm("small", 3, 2))
    zone.create(vm("large", 6, 2))
    zone.create(vm("rest", 3, 20))
    assert [len(seat(zone, name).numa_nodes) for name in ("small", "large", "rest")] == [1, 2, 3]
    assert sum(share.cpu_millis for share in seat(zone, "large").numa_shares) == 6000


def test_dedicated_cores_are_not_overcommitted(zone):
    zone.machine("m", 4, cpu_overcommit_percent=400)
    assert zone.create(vm("own", 3, dedicated_cores=True)).outcome == "placed"
    assert zone.create(vm("more", 2, dedicated_cores=True)).code == "dedicated_cores"
    assert zone.create(vm("shared", 4)).outcome == "placed"
    assert zone.create(vm("one-too-many", 1)).code == "enough_resources"


def test_a_share_needs_one_device_and_several_need_whole_ones(zone):
    zone.machine("m", gpu=2)
    zone.create(vm("a", gpu=0.6), vm("b", gpu=0.6))
    assert {seat(zone, name).gpu_devices for name in "ab"} == {(0,), (1,)}
    assert "at most 0.4 on one working device" in zone.create(vm("c", gpu=0.5)).reason
    zone.machine("m", gpu=3)
    zone.delete("a")
    zone.create(vm("d", gpu=0.5))
    assert zone.create(vm("e", gpu=1)).outcome == "placed"
    assert zone.create(vm("f", gpu=0.4)).outcome == "placed"


def test_a_bound_vm_gets_devices_of_its_nodes_and_none_that_has_failed(zone):
    devices = (Device("gpu", 0, 0, failed=True), Device("gpu", 1, 1))
    zone.machine("m", gpu=2, devices=devices, **nodes(8, 2))
    assert zone.create(vm("far", 4, gpu=1, numa_nodes=1)).code == "devices"
    zone.create(vm("near", 2, gpu=1, numa_nodes=1))
    assert (seat(zone, "near").numa_nodes, seat(zone, "near").gpu_devices) == ((1,), (1,))
    assert zone.create(vm("any", gpu=1)).code == "devices"


def test_the_reconciler_seats_a_proposal_itself_and_refuses_one_with_no_seat(zone):
    zone.machine("fragments", **nodes(3, 3))
    zone.machine("whole", **nodes(4, 4))
    zone.create(vm("a", 4, numa_nodes=1), proposed=["fragments"])
    assert zone.where() == {"a": "whole"}


def test_preemption_takes_the_victims_of_one_device(zone):
    zone.machine("m", gpu=2)
    for name, share, priority in (("a", 0.7, -1), ("b", 0.7, -2), ("c", 0.3, 0)):
        zone.create(vm(name, gpu=share), priority=priority)
    zone.create(vm("no-gpu"), priority=-3)
    neighbour = "a" if seat(zone, "a") == seat(zone, "c") else "b"
    assert zone.create(vm("whole", gpu=1)).outcome == "placed"
    assert set(zone.where()) == {"whole", "c", "no-gpu", neighbour}


def test_preemption_looks_past_machines_whose_victims_would_free_no_seat(zone):
    for number in range(41):
        zone.machine(name := f"m{number}", gpu=2)
        priority = -1 if number == 0 else 0
        zone.create(vm(f"a{number}", gpu=0.6, machine_id=name), priority=priority)
        zone.create(vm(f"b{number}", gpu=0.6, machine_id=name))
        zone.create(vm(f"idle{number}", machine_id=name), priority=-2)
    assert zone.create(vm("new", gpu=0.7)).outcome == "placed"
    assert [c.vm.vm_id for c in zone.changes if c.cause == "preempted"] == ["a0"]


def test_a_waiter_holds_a_device_so_that_shares_cannot_starve_it(zone):
    zone.machine("m", gpu=2)
    zone.create(vm("a", gpu=0.6), vm("b", gpu=0.6))
    assert zone.create(vm("waiter", gpu=1), wait_seconds=60) is None
    (hold,) = zone.zone.waitlist.in_order[0].holds
    zone.delete("a" if seat(zone, "a").gpu_devices == hold.seat.gpu_devices else "b")
    assert seat(zone, "waiter") == hold.seat


def test_a_resize_keeps_the_seat_while_that_holds_it(zone):
    zone.machine("m", **nodes(4, 8))
    zone.create(vm("big", 7, numa_nodes=1))
    zone.create(vm("a", 2, numa_nodes=1))
    zone.delete("big")
    for cores, node in ((4, 0), (6, 1), (1, 1)):
        assert zone.request("resize", vm("a", cores)).outcome == "resized"
        assert seat(zone, "a").numa_nodes == (node,)
    assert zone.request("resize", vm("a", 9)).code == "numa_nodes"


def test_a_move_holds_both_seats_and_a_return_finds_the_old_one(zone):
    zone.settings(confirm_moves=True)
    zone.machine("m", gpu=2)
    zone.create(vm("first", gpu=1), vm("a", gpu=1))
    before = seat(zone, "a")
    zone.machine("n", gpu=1)
    zone.about("move", "a", "n")
    assert seat(zone, "a").gpu_devices == (0,) != before.gpu_devices
    assert zone.create(vm("b", gpu=0.1)).outcome == "rejected"
    zone.about("cancel_move", "a")
    assert (zone.where()["a"], seat(zone, "a")) == ("m", before)


def test_a_failover_passes_over_a_machine_with_room_only_in_fragments(zone):
    zone.machine("m", **nodes(4, 4))
    zone.create(vm("a", 4, numa_nodes=1))
    zone.machine("fragments", **nodes(2, 2))
    zone.inventory("fenced", "m")
    assert "numa_nodes" in zone.stranded()["a"]
    zone.machine("n", **nodes(2, 6))
    assert (zone.where()["a"], seat(zone, "a").numa_nodes) == ("n", (1,))


def test_a_vm_keeps_what_is_left_of_its_seat_when_its_machine_loses_parts(zone):
    zone.machine("m", gpu=4, **nodes(4, 4))
    zone.create(vm("a", 3, gpu=1, numa_nodes=1), vm("b", 3, gpu=2, numa_nodes=1))
    had = {name: {*seat(zone, name).gpu_devices} for name in "ab"}
    assert zone.machine("m", gpu=2, **nodes(8)).outcome == "applied"
    for name, count in (("a", 1), ("b", 2)):
        assert seat(zone, name).numa_nodes == (0,)
        assert had[name] & {0, 1} <= {*seat(zone, name).gpu_devices} <= {0, 1}
        assert len(seat(zone, name).gpu_devices) == count
    assert zone.create(vm("c", gpu=0.1)).outcome == "rejected"


def test_vms_get_seats_once_their_machines_nodes_are_known_even_if_one_is_overfilled(zone):
    zone.machine("m", 8, 16)
    zone.create(vm("a", 5, numa_nodes=1), vm("b", 2))
    assert zone.machine("m", **nodes(4, 4)).outcome == "applied"
    assert (seat(zone, "a").numa_nodes, seat(zone, "b").numa_nodes) == ((0,), (1,))
    zone.create(vm("c", 1, numa_nodes=1))
    assert seat(zone, "c").numa_nodes == (1,)


def test_adopted_vms_are_seated_even_if_no_device_holds_them(zone):
    adoptees = tuple(Adoptee("t", vm(name, gpu=0.6)) for name in "abc")
    zone.send(InventoryChange("adopt", machine=Machine("m", size(8, 8, gpu=2)), adoptees=adoptees))
    assert sorted(seat(zone, name).gpu_devices for name in "abc") == [(0,), (0,), (1,)]


def test_an_upgrade_seats_the_vms_of_format_1():
    zone = Zone()
    zone.format = 1
    zone.put_machine(Machine("m", size(8, 8, gpu=4)), "enabled", 0)
    for number, amount in enumerate((0.5, 1.5, 0.5)):
        zone.apply(VmChange("placed", "t", vm(f"v{number}", gpu=amount), "m", "", "", 0, number, 0))
    allocator = Allocator(zone)
    allocator.advance(1)
    seated = [event for event in allocator.take_batch().events if type(event) is Seated]
    assert [event.seat.gpu_devices for event in seated] == [(0, 1), (2,), (2,)]


def test_defragmentation_frees_a_whole_device_where_only_fragments_are_free(zone):
    for name in "mn":
        zone.machine(name, gpu=2)
        shares = [vm(f"{name}{n}", gpu=0.3 if n % 2 else 0.7) for n in range(4)]
        for share in shares:
            zone.create(share, proposed=[name])
        zone.delete(f"{name}0", f"{name}2")
    whole = VmType("whole", size(1, 1, gpu=1), Needs())
    plan = plan_room(zone.zone, 4, whole, 2, "t")
    assert (plan.room.before, plan.room.after) == (0, 2)
    for move in plan.moves:
        assert zone.about("move", move.vm_id, move.destination).outcome == "applied"
        zone.confirm_moves()
    assert zone.create(vm("x", gpu=1), vm("y", gpu=1)).outcome == "placed"
