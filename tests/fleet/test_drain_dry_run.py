import pytest

from allocator.model.zone import Zone
from allocator.questions.draining import rehearse_drain
from allocator.reconcile import Allocator
from berth import Group, Reservation, Vm, size
from schemas.inputs import ConfigChange, InventoryChange, Request, VmRef
from tests.fleet.support import applied, host


def zone_of(*hosts, then=()):
    allocator = Allocator(Zone("z"))
    for number, record in enumerate([*(each.record() for each in hosts), *then]):
        record.request_id = str(number)
        allocator.handle(record)
        applied(allocator.take_batch().decisions.values())
    return allocator.zone


def move(vm_id, to):
    return InventoryChange("move", machine_id=to, vm=VmRef("t", vm_id, 0))


def codes(plan):
    return {vm.vm_id: vm.code for vms in plan.left.values() for vm in vms}


@pytest.mark.parametrize("confirm_moves", ["true", "false"])
def test_it_plays_past_the_limits_and_names_each_move_once(confirm_moves):
    names = [f"v{n}" for n in range(7)]
    setting = ConfigChange("put_setting", name="confirm_moves", value=confirm_moves)
    plan = rehearse_drain(zone_of(host("A", 8, *names), host("B", 8), then=[setting]), ["A"])
    assert plan.can_be_emptied
    assert sorted((m.vm_id, m.destination) for m in plan.moves) == [(n, "B") for n in names]


def test_room_that_a_move_in_flight_will_free_counts():
    large, small = Vm("large", size(4, 1)), Vm("small", size(1, 1))
    hosts = host("A", 4, large), host("B", 4, small), host("C", 1)
    assert codes(rehearse_drain(zone_of(*hosts), ["A"])) == {"large": "enough_resources"}
    plan = rehearse_drain(zone_of(*hosts, then=[move("small", "C")]), ["A"])
    assert [(m.vm_id, m.destination) for m in plan.moves] == [("large", "B")]


def test_a_vm_on_its_way_in_must_leave_again_and_one_on_its_way_out_is_in_flight():
    zone = zone_of(
        host("A", 4, "out"), host("B", 4, "in"), then=[move("out", "B"), move("in", "A")]
    )
    moves = [(m.vm_id, m.source, m.in_flight) for m in rehearse_drain(zone, ["A"]).moves]
    assert moves == [("out", "A", True), ("in", "A", False)]


def test_a_move_to_an_unreachable_machine_never_ends_and_holds_up_its_group():
    web = (Group("web", "spread", hard=False),)
    first, second = (Vm(name, size(1, 1), groups=web) for name in ("first", "second"))
    silence = InventoryChange("unreachable", machine_id="B")
    hosts = host("A", 4, first, second), host("B", 4), host("C", 4)
    plan = rehearse_drain(zone_of(*hosts, then=[move("first", "B"), silence]), ["A"])
    assert codes(plan) == {"first": "unreachable", "second": "too_many_moves"}


def test_every_vm_that_is_left_is_named():
    plan = rehearse_drain(zone_of(host("A", 99, *(f"v{n}" for n in range(70)))), ["A"])
    assert (plan.can_be_emptied, len(codes(plan))) == (False, 70)


def test_it_names_the_reservations_that_would_lose_room_and_no_others():
    def reserving(name, count):
        return Request("reserve", "", "t", reservation=Reservation(name, count, 9, 99, size(2, 1)))

    hosts = host("A", 4), host("B", 4), host("C", 4)
    assert rehearse_drain(zone_of(*hosts, then=[reserving("r", 4)]), ["A"]).at_risk == []
    (booking,) = rehearse_drain(zone_of(*hosts, then=[reserving("r", 5)]), ["A"]).at_risk
    assert (booking.reservation.reservation_id, booking.missing) == ("r", 1)
    already = zone_of(*hosts, then=[reserving("r", 5), InventoryChange("cordon", machine_id="A")])
    assert already.bookings.at_risk and rehearse_drain(already, ["A"]).at_risk == []
