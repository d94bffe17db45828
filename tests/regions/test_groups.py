"""Each group rule holds across the zones of a region, or is refused with the way that works."""

import pytest
from msgspec.structs import replace

from berth import Group, InvalidInput, Needs, Vm, size
from tests.regions.support import Region, request, vm


@pytest.fixture
def region():
    """By room alone, everything would go to the first zone."""
    return Region(a=[64] * 4, b=[16] * 2, c=[16])


@pytest.mark.parametrize("hard", [True, False])
def test_spread_keeps_the_zones_even(region, hard):
    for number in range(30):
        region.create(vm(f"v{number}", "spread:zone", hard=hard))
        assert max(region.counts()) - min(region.counts()) <= 1
    assert region.counts() == [10, 10, 10]


@pytest.mark.parametrize(("hard", "counts"), [(True, [2, 1]), (False, [4, 1])])
def test_a_full_zone_stops_a_hard_spread_and_not_a_preferred_one(hard, counts):
    region = Region(a=[8], b=[1])
    for number in range(5):
        region.create(vm(f"v{number}", "spread:zone", hard=hard))
    assert region.counts() == counts


def test_a_zone_that_could_never_take_a_member_does_not_count_in_its_spread(region):
    region.tell("c", "cordon", "c0")
    for number in range(6):
        region.create(vm(f"v{number}", "spread:zone"))
    assert region.counts() == [3, 3, 0]


def test_spread_over_racks_counts_the_racks_of_every_zone(region):
    for number in range(14):
        region.create(vm(f"v{number}", "spread:rack"))
    assert region.counts() == [8, 4, 2]
    assert region.create(*(vm(f"w{n}", "spread:rack") for n in range(4))).zone == "a"
    refused = region.create(*(vm(f"x{n}", "spread:rack") for n in range(3)))
    assert refused.code == "spread" and "a request of its own" in refused.reason


@pytest.mark.parametrize(("hard", "counts"), [(True, [1, 1, 1]), (False, [2, 1, 1])])
def test_apart_takes_each_zone_once_and_gives_way_only_if_preferred(region, hard, counts):
    for number in range(4):
        region.create(vm(f"v{number}", "apart:zone", hard=hard))
    assert region.counts() == counts


def test_a_preferred_apart_takes_the_free_racks_of_other_zones_before_it_gives_way(region):
    for number in range(7):
        region.create(vm(f"v{number}", "apart:rack", hard=False))
    assert region.counts() == [4, 2, 1]


@pytest.mark.parametrize("hard", [True, False])
def test_each_fault_domain_keeps_to_its_own_zone(hard):
    region = Region(a=[8], b=[8], c=[8])
    zones = [
        region.create(vm(f"v{n}", "domains:zone", hard=hard, fault_domain=str(n % 3))).zone
        for n in range(6)
    ]
    assert zones == ["a", "b", "c"] * 2
    fourth = region.create(vm("w", "domains:zone", hard=hard, fault_domain="3"))
    assert fourth.code == ("domains" if hard else "")


@pytest.mark.parametrize("scope", ["machine", "zone"])
@pytest.mark.parametrize("hard", [True, False])
def test_together_follows_a_member_that_was_sent_to_a_zone(region, scope, hard):
    region.deliver("c", request("create", vm("first", f"together:{scope}", hard=hard)))
    assert region.create(vm("second", f"together:{scope}", hard=hard)).zone == "c"
    too_large = region.create(vm("third", f"together:{scope}", cpu=16, hard=hard))
    assert too_large.outcome == ("rejected" if hard else "placed")


def test_a_new_together_group_may_start_in_any_zone_that_has_room():
    for large in "abc":
        region = Region(**{name: [8] if name == large else [4] * 4 for name in "abc"})
        assert region.create(vm("x", "together:rack", cpu=8)).zone == large


def test_a_vm_cannot_be_together_with_groups_of_two_zones(region):
    groups = Group("g", "together", "zone"), Group("h", "together", "zone")
    for zone, group in zip("ab", groups, strict=True):
        region.deliver(zone, request("create", Vm(group.name, size(1), groups=(group,))))
    assert region.create(Vm("both", size(1), groups=groups)).code == "together"


def test_a_group_has_one_rule_in_the_whole_region(region):
    region.deliver("c", request("create", vm("first", "apart:rack")))
    assert region.create(vm("second", "apart:machine")).code == "group_conflict"


def test_members_that_wait_or_are_stranded_keep_their_zone(region):
    region.deliver("c", request("create", vm("stranded", "apart:zone")))
    region.tell("c", "fenced", "c0")
    pinned = replace(vm("waiter", "apart:zone"), needs=Needs(machine_id="absent"))
    region.deliver("a", request("create", pinned, wait_seconds=600))
    assert region.create(vm("x", "apart:zone")).zone == "b"
    assert "zones a, b, c" in region.create(vm("y", "apart:zone")).reason


@pytest.mark.parametrize("hard", [True, False])
@pytest.mark.parametrize("rule", ["apart", "spread", "domains"])
def test_a_request_that_needs_several_zones_is_refused_before_anything_is_sent(region, rule, hard):
    vms = [vm(f"v{n}", f"{rule}:zone", hard=hard, fault_domain=str(n)) for n in range(3)]
    before = region.received
    with pytest.raises(InvalidInput, match="in a request of its own"):
        region.create(*vms)
    assert region.received == before
    assert {region.create(each).zone for each in vms} == {"a", "b", "c"}
