"""What counts as usage."""

import pytest

from schemas.model import Pair
from schemas.views import UsageRow
from streams.views.usage import totals
from tests.allocator.bench import vm
from tests.vms.support import HOUR, Watched, tagged


def test_each_resource_counts_for_the_part_of_the_period_in_which_it_was_held():
    zone = Watched()
    zone.machine("a", gpu=1, disk=10)
    zone.at(HOUR)
    zone.create(vm("v", 2, 4, gpu=0.5, disk=10))
    zone.create(vm("v"), tenant="other")
    zone.at(3 * HOUR)
    zone.act("stop", "v")
    zone.at(4 * HOUR)
    zone.delete("v")
    assert totals(zone.sql, 0, 9 * HOUR, ["tenant", "vm"], "t") == [
        UsageRow({"tenant": "t", "vm": "v"}, 3, 6, 12, 1.5, 30, 1)
    ]
    assert zone.core_hours(1.5, 2) == {"t": 1, "other": 0.5}
    assert zone.core_hours(4, 9) == {"other": 5}
    assert zone.core_hours(0, 1) == {}
    assert zone.core_hours(0, 4, "state") == {"running": 7, "stopped": 2}


def test_a_resize_and_new_metadata_count_from_their_own_moments():
    zone = Watched(a=8)
    zone.create(tagged("v", 1, **{"cost.'centre": "A"}), vm("bare"))
    zone.at(HOUR)
    zone.request("resize", vm("v", 4))
    zone.at(2 * HOUR)
    zone.act("change", "v", metadata=(Pair("cost.'centre", "B"),))
    assert zone.core_hours(0, 3, "metadata.cost.'centre") == {"": 3, "A": 5, "B": 4}


def test_a_move_counts_once_and_time_with_no_machine_not_at_all():
    zone = Watched(a=2)
    zone.create(vm("moved"), vm("kept", on_failure="stay"))
    zone.create(vm("late", 9), wait_seconds=99 * HOUR)
    zone.machine("b", 1)
    for hour, step in enumerate(
        (
            lambda: zone.about("move", "moved"),
            zone.confirm_moves,
            lambda: zone.inventory("fenced", "a", "b"),
            lambda: zone.inventory("enable", "b"),
            lambda: zone.inventory("enable", "a"),
        ),
        1,
    ):
        zone.at(hour * HOUR)
        assert not getattr(step(), "code", "")
    assert zone.core_hours(0, 6, "vm") == {"moved": 5, "kept": 4}


def test_time_that_a_wrong_clock_invented_is_not_counted():
    zone = Watched(a=8)
    zone.create(vm("v"))
    zone.at(1000 * HOUR)
    zone.request("resize", vm("v", 2))
    zone.at(HOUR)
    zone.machine("b")
    assert zone.core_hours(0, 2) == {"t": 3}


@pytest.mark.parametrize("by", ["metadata.", "tenant, 1", "colour"])
def test_an_unknown_grouping_is_refused(by):
    with pytest.raises(ValueError, match=r"or metadata\.KEY"):
        Watched().core_hours(0, 1, by)
