import pytest

from allocator.engine.full_scan import FullScanEngine
from allocator.policy import PRESETS, check_policy, preset_text
from schemas.ledger import Tuned
from schemas.model import VmType
from tests.allocator.bench import Bench, size, vm


def bench_with(policy="", **machines):
    bench = Bench()
    if policy:
        text = preset_text(policy) if policy in PRESETS else f"preferences = [{policy}]"
        bench.config("put_policy", policy=text)
    for name, shape in machines.items():
        bench.machine(name, *shape)
    return bench


def home(bench, *shape, **more):
    """Where such a VM goes. It does not stay."""
    machine_id = bench.create(vm("probe", *shape, **more)).vms[0].machine_id
    bench.delete("probe")
    return machine_id


def test_every_preset_is_a_valid_policy():
    assert set(PRESETS) == {"pack", "spread", "first-fit", "best-fit", "protean", "shape"}
    for name in PRESETS:
        assert check_policy(preset_text(name)).preferences


@pytest.mark.parametrize(
    ("preset", "expected"),
    [("first-fit", "first"), ("spread", "roomy"), ("best-fit", "tight"), ("shape", "alike")],
)
def test_each_preset_has_its_own_choice(preset, expected):
    bench = bench_with(preset, first=(16, 16), roomy=(64, 999), tight=(4, 9), alike=(9, 33))
    bench.create(*(vm(name, 1, 1, machine_id=name) for name in ("first", "tight", "alike")))
    assert home(bench, 2, 8) == expected


@pytest.mark.parametrize(("scarce", "expected"), [((90, 10), "few_cores"), ((10, 90), "low_ram")])
def test_best_fit_follows_the_resource_that_is_scarce_in_the_zone(scarce, expected):
    rule = '{ rule = "best_fit", buckets = 100 }'
    bench = bench_with(rule, few_cores=(4, 16), low_ram=(16, 4), elsewhere=scarce)
    bench.machine("offset", 100 - scarce[0], 100 - scarce[1], reserved_for="other")
    bench.create(vm("load", *scarce))
    bench.at(1)
    assert home(bench, 2, 2) == expected


def test_scarcity_moves_in_recorded_steps_and_caches_last_in_between():
    bench = bench_with(m=(1000, 1000))
    bench.create(vm("first", 100, 50))
    bench.at(1)
    assert bench.zone.packing.tuning["scarcity:memory"][0] == 500
    bench.create(vm("slight", 1, 1))
    misses = bench.allocator.engine.cache_counts()["evaluations"][1]
    bench.at(1800)
    home(bench, 1, 1)
    assert bench.zone.packing.tuning["scarcity:memory"][0] == 500
    assert bench.allocator.engine.cache_counts()["evaluations"][1] == misses
    bench.create(vm("heavy", 99, 349))
    bench.events.clear()
    bench.at(3600)
    steps = {event.name: event.values for event in bench.events if type(event) is Tuned}
    assert (steps["scarcity:cpu"][0], steps["scarcity:memory"][0]) == (500, 1000)


def test_the_closest_shape_wins_though_none_is_exact_and_over_more_than_two_resources():
    rule = '{ rule = "shape", buckets = 50 }'
    bench = bench_with(rule, lean=(16, 32), gpus=(16, 128, 8), gpu=(16, 128, 2), rich=(16, 128))
    assert [home(bench, 1, gib) for gib in (1, 3, 5, 10)] == ["lean", "lean", "rich", "rich"]
    assert [home(bench, cores, 8 * cores, gpu=1) for cores in (3, 6)] == ["gpus", "gpu"]


def test_the_default_opens_a_machine_sooner_than_strand_the_cores_of_one_in_use():
    bench = bench_with(lean=(48, 96), rich=(32, 256))
    bench.create(vm("small", 2, 3.5))
    bench.at(1)
    assert (bench.where()["small"], home(bench, 8, 56)) == ("lean", "rich")


def test_the_default_keeps_plain_vms_off_machines_with_gpus():
    bench = bench_with(gpus=(16, 64, 4), more_gpus=(16, 64, 4), plain=(16, 256), too=(16, 256))
    bench.at(1)
    assert home(bench, 2, 8) == "plain"


def test_a_vm_goes_where_it_evens_out_what_is_left():
    bench = bench_with('{ rule = "keeps_balance" }', short_of_ram=(16, 64), short_of_cpu=(16, 64))
    bench.create(
        vm("a", 2, 32, machine_id="short_of_ram"), vm("b", 8, 8, machine_id="short_of_cpu")
    )
    bench.at(1)
    assert (home(bench, 1, 16), home(bench, 4, 4)) == ("short_of_cpu", "short_of_ram")


@pytest.mark.parametrize(("policy", "outcome"), [("pack", "placed"), ("first-fit", "rejected")])
def test_small_vms_do_not_spend_the_only_large_machine(policy, outcome):
    bench = bench_with(policy, large=(64, 256), a=(16, 64), b=(16, 64), c=(16, 64))
    bench.at(1)
    for number in range(20):
        bench.create(vm(f"small{number}", 2, 8))
    assert bench.create(vm("giant", 64, 256)).outcome == outcome


def test_the_last_room_for_a_type_of_the_catalog_is_spent_last():
    bench = bench_with(a=(32, 128), b=(32, 128), c=(32, 128))
    bench.create(*(vm(m, n, 4 * n, machine_id=m) for m, n in (("a", 16), ("b", 20), ("c", 30))))
    assert home(bench, 4, 16) == "a"
    bench.config("put_type", vm_type=VmType("half", size(16, 64)))
    bench.at(1)
    assert home(bench, 4, 16) == "b"
    assert home(bench, 14, 16) == "a"
    probe = next(iter(bench.zone.vms.values()))
    assert FullScanEngine(bench.zone).ask(probe).parameters[-1, 0] == 16_000
