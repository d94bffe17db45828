"""Reserved room is tied to no machine, and moves as VMs and machines need."""

import pytest

from schemas.inputs import InventoryChange, VmRef
from schemas.model import Group, Needs
from tests.allocator.bench import size, vm
from tests.audit.script import violation_in
from tests.promises.support import Promising


def test_earmarks_shift_for_a_vm_that_fits_nowhere_else():
    zone = Promising(a=8, b=8)
    zone.create(vm("small", 4))
    zone.reserve("launch", 1)
    assert zone.create(vm("large", 8), tenant="u").outcome == "placed"
    assert zone.draw("launch", "x").outcome == "placed"


def test_earmarks_shift_for_a_resize_a_drain_and_a_failover():
    for act in ("resize", "drain", "fenced"):
        zone = Promising(a=8, b=8, c=8)
        zone.settings(confirm_moves=False)
        zone.create(vm("large", 4 if act == "resize" else 8, machine_id="a" * (act == "resize")))
        zone.create(vm("small", 4, machine_id="b"))
        zone.reserve("launch", 1)
        if act == "resize":
            zone.inventory("cordon", "c")
            assert zone.request("resize", vm("large", 8)).outcome == "resized"
        else:
            zone.inventory(act, zone.where()["large"])
            assert zone.where()["large"] == "c"
        assert zone.draw("launch", "x").outcome == "placed"


def blocked_by_an_earmark():
    """Room for `large` would come of moving the earmark to where `leaving` runs."""
    zone = Promising(a=8, b=8)
    zone.create(vm("staying", 4, machine_id="b"), vm("leaving", 4, machine_id="b"))
    zone.reserve("launch", 1)
    return zone


def test_earmarks_shift_for_a_waiter_as_soon_as_they_can():
    zone = blocked_by_an_earmark()
    assert zone.create(vm("large", 8), wait_seconds=3600) is None
    zone.delete("leaving")
    assert zone.where()["large"] == "a"
    assert zone.draw("launch", "x").outcome == "placed"


def test_earmarks_shift_for_a_stranded_vm_as_soon_as_they_can():
    zone = Promising(c=8)
    zone.create(vm("large", 8))
    zone.machine("b", 8)
    zone.create(vm("staying", 4), vm("leaving", 4))
    zone.machine("a", 8)
    zone.reserve("launch", 1)
    zone.inventory("fenced", "c")
    assert zone.firm_stranded() == ["large"]
    zone.delete("leaving")
    assert zone.where()["large"] == "a"


def test_a_waiter_far_down_the_queue_gets_its_shift_within_seconds():
    zone = blocked_by_an_earmark()
    zone.machine("c", 8)
    zone.create(vm("whole", 8, machine_id="c"))
    for number in range(20):
        zone.create(vm(f"w{number}", 5, number + 1, machine_id="c"), wait_seconds=3600)
    zone.create(vm("large", 8), wait_seconds=3600)
    zone.delete("leaving")
    assert "large" not in zone.where()
    while (due := zone.allocator.next_deadline) < 60:
        zone.at(due)
    assert zone.where()["large"] == "a" and zone.zone.now < 10


def test_reservations_cost_no_packing():
    zone = Promising(a=8, b=8, c=8)
    zone.create(vm("first", 4))
    zone.reserve("launch", 2)
    zone.create(vm("second", 2))
    zone.reserve("small", 1, cpu=2)
    zone.draw("small", "x")
    assert set(zone.where().values()) == {"a"}


def test_no_spot_vm_gets_notice_if_the_earmarks_can_go_elsewhere():
    zone = Promising(a=8, b=8)
    zone.settings(confirm_release=True)
    zone.reserve("launch", 2, start=1000)
    zone.create(vm("brief", 8))
    zone.create(vm("spot", 8), tenant="u", priority=-1)
    zone.delete("brief")
    zone.stop_all()
    zone.at(1000)
    assert zone.draw("launch", "x", "y").outcome == "placed" and "spot" in zone.where()


def test_an_earmark_with_dedicated_cores_is_seated_anew_when_the_overcommit_changes():
    zone, nodes = Promising(), (size(4, 32),) * 2
    zone.machine("a", 8, 64, numa_nodes=nodes)
    zone.reserve("launch", 1, 6, needs=Needs(dedicated_cores=True))
    zone.machine("a", 8, 64, numa_nodes=nodes, cpu_overcommit_percent=200)
    (earmark,) = zone.zone.bookings["t", "launch"].earmarks.values()
    assert sum(share.cpu_millis for share in earmark.seat.numa_shares) == 12_000
    assert zone.create(vm("other", 5), tenant="u").outcome == "rejected"


def test_a_refused_move_does_not_upset_earmarks_that_have_to_shift():
    zone = Promising(a=8, b=8)
    zone.reserve("launch", 1)
    move = InventoryChange("move", vm=VmRef("t", "none", 0))
    assert zone.send(InventoryChange("cordon", machine_id="b"), move).code == "unknown_vm"
    assert zone.draw("launch", "x").vms[0].machine_id == "a"


def test_earmarks_do_not_shift_for_a_resize_that_is_pinned_elsewhere():
    zone = Promising(a=8, b=8)
    zone.reserve("launch", 1, 2, needs=Needs(machine_id="a"))
    zone.create(vm("v", machine_id="a"))
    assert zone.request("resize", vm("v", 2, machine_id="b")).code == "pinned"


def test_a_smaller_count_keeps_the_earmarks_that_even_out_its_group():
    zone = Promising(a=8, b=4)
    zone.reserve("launch", 3, 4, 4, Group("g", "spread"))
    zone.draw("launch", "x")
    zone.amend("launch", count=2)
    assert zone.draw("launch", "y").outcome == "placed"


@pytest.mark.parametrize("act", ["drain", "fenced"])
def test_a_reservations_vms_stay_spread_when_they_leave_their_machine(act):
    zone = Promising()
    zone.settings(confirm_moves=False, failover_hold_percent=100)
    zone.machine("old", 32, rack="r0")
    zone.reserve("launch", 5, 2, 1, Group("g", "spread", "rack"))
    zone.draw("launch", "x", "y")
    zone.inventory("cordon", "old")
    for name in "ab":
        zone.machine(name, 32, rack=name)
    zone.inventory(act, "old")
    assert sorted(zone.where().values()) == ["a", "b"]
    assert zone.draw("launch", *"pqr").outcome == "placed"
    assert violation_in(zone.ledger) is None


def test_earmarks_follow_a_spread_group_to_a_new_domain():
    zone = Promising(a=16)
    zone.reserve("launch", 4, 4, 4, Group("g", "spread"))
    zone.machine("b", 8)
    assert zone.create(vm("other", 1, machine_id="b"), tenant="u").outcome == "rejected"
    assert zone.draw("launch", *"wxyz").outcome == "placed"


def test_an_earmark_leaves_the_rack_that_a_member_of_its_group_is_moved_to():
    zone, group = Promising(), Group("g", "apart", "rack")
    for name in "abc":
        zone.machine(name, 4, rack=name)
    zone.create(vm("member", 4, 4, group))
    zone.reserve("launch", 1, 4, 4, group)
    zone.machine("a", 4, rack="b")
    zone.create(vm("other", 4), tenant="u")
    assert zone.draw("launch", "x").vms[0].machine_id == "c"
