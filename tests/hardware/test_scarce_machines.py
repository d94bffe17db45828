"""GPU hosts are kept for VMs that need them, and gangs stay close together."""

from collections import Counter

import pytest

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from schemas.model import Group
from tests.allocator.bench import Bench, vm


@pytest.fixture(params=[CachedEngine, FullScanEngine])
def zone(request):
    return Bench(request.param)


def racks(zone, **hosts):
    for rack, count in hosts.items():
        for n in range(count):
            zone.machine(f"{rack}-{n}", gpu=8 * rack.startswith("g"), rack=rack, cluster=rack[0])


def by_rack(zone, prefix=""):
    found = [at.split("-")[0] for name, at in zone.where().items() if name.startswith(prefix)]
    return dict(Counter(found))


@pytest.mark.parametrize("hard", [True, False])
@pytest.mark.parametrize("rule", ["spread", "together"])
def test_a_group_takes_a_gpu_host_only_when_no_other_has_room(zone, rule, hard):
    racks(zone, g1=4, g2=4, a=1, b=1)
    zone.create(vm("trainer", gpu=1))
    group = Group("web", rule, "rack", hard)
    count = 8 if rule == "together" and hard else 16
    for name in range(count):
        assert zone.create(vm(f"w{name}", 1, 1, group)).outcome == "placed"
    assert not any(rack.startswith("g") for rack in by_rack(zone, "w"))
    assert zone.create(*(vm(f"x{n}") for n in range(9))).outcome == "placed"


def test_a_failover_spares_gpu_hosts_however_many_clusters_have_them(zone):
    for number in range(40):
        zone.machine(f"g{number}", gpu=1, cluster=f"g{number}")
        zone.create(vm(f"trainer{number}", 4, gpu=1))
    zone.machine("m", cluster="plain")
    zone.create(vm("db"))
    zone.machine("n", cluster="spare")
    zone.inventory("fenced", "m")
    assert zone.where()["db"] == "n"


def test_a_taint_keeps_off_all_that_do_not_tolerate_it_and_spread_does_not_count_it(zone):
    zone.machine("lab", rack="lab", taints=("lab", "old"))
    assert "'old'" in zone.create(vm("a", tolerates=("lab",))).reason
    racks(zone, a=1)
    web = [vm(f"w{n}", 1, 1, Group("web", "spread", "rack")) for n in range(8)]
    assert zone.create(*web).outcome == "placed"
    zone.create(vm("b", tolerates=("lab", "old")))
    assert by_rack(zone) == {"a": 8, "lab": 1}


def test_a_preferred_label_wins_over_packing_and_never_rejects(zone):
    zone.machine("used")
    zone.create(vm("first"))
    zone.machine("fast", 1, labels=("ssd",))
    for name in "ab":
        zone.create(vm(name, prefers=("ssd",)))
    assert zone.where() == {"first": "used", "a": "fast", "b": "used"}


def gang(count, scope="rack", hard=False):
    return [vm(f"w{n}", 8, 1, Group("job", "together", scope, hard)) for n in range(count)]


def occupy(zone, *machine_ids):
    for name in machine_ids:
        zone.create(vm(f"on-{name}", machine_id=name))


def test_a_gang_takes_the_fewest_racks(zone):
    racks(zone, r1=4, r2=4, r3=4, r4=4)
    occupy(zone, "r1-0", "r1-1", "r3-0")
    zone.create(*gang(8))
    assert by_rack(zone, "w") == {"r2": 4, "r4": 4}


@pytest.mark.parametrize(
    ("count", "hard", "expected"),
    [(3, True, {"r3": 3}), (2, False, {"r1": 2}), (6, False, {"r2": 4, "r1": 2})],
)
def test_among_equals_a_gang_takes_the_fullest_that_fit(zone, count, hard, expected):
    racks(zone, r1=4, r2=4, r3=4, r4=4)
    occupy(zone, "r1-0", "r1-1", "r3-0")
    zone.create(*gang(count, hard=hard))
    assert by_rack(zone, "w") == expected


def test_a_gang_is_close_at_the_levels_above_and_below_its_own(zone):
    racks(zone, a1=3, b1=3, c1=1, c2=3, c3=2, d1=3, d2=3, d3=3)
    zone.create(*gang(5))
    assert by_rack(zone, "w") == {"c2": 3, "c3": 2}
    zone.delete(*zone.where())
    zone.create(*gang(4, "cluster", hard=True))
    assert by_rack(zone, "w") == {"c2": 3, "c1": 1}


def test_a_gang_of_two_sizes_goes_where_both_fit(zone):
    racks(zone, r1=2, r2=3, r3=4)
    launcher = vm("w-launcher", 1, 1, Group("job", "together", "rack", False))
    zone.create(launcher, *gang(2))
    assert by_rack(zone, "w") == {"r2": 3}
