import copy
import random

import pytest

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from allocator.model import columns as col
from allocator.model.zone import Zone
from allocator.packing.forecasts import BRIEF, CHANCE_SHIFT
from allocator.placing.claims import claims_of
from allocator.policy import preset_text
from berth.analysis.generate import Recipe, generate
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Trace
from schemas.inputs import Request
from schemas.ledger import Tuned
from schemas.model import Group
from tests.allocator.bench import Bench, vm

HOUR, DAY = 3600, 86400


def hinted(vm_id, seconds, *groups, **needs):
    made = vm(vm_id, 1, 8, *groups, **needs)
    made.lifetime_seconds = seconds
    return made


def home(bench, made, **fields):
    machine_id = bench.create(made, **fields).vms[0].machine_id
    bench.delete(made.vm_id, **fields)
    return machine_id


def forecast(bench, tenant, cores=1):
    request = Request("create", "any", tenant, (vm("new", cores, 8 * cores),))
    return claims_of(bench.zone, request)[0].forecast


def with_history(tenant_of_brief, tenant_of_lasting, brief_cores=1):
    """For six hours, ten VMs a half hour that go after one census, and ten that stay."""
    bench = Bench()
    for number in range(40):
        bench.machine(f"m{number}", 16, 128)
    for turn in range(12):
        bench.at(turn * 1800 + 1)
        for n in range(10):
            if turn:
                bench.delete(f"b{turn - 1}-{n}", tenant=tenant_of_brief(turn - 1, n))
            brief = vm(f"b{turn}-{n}", brief_cores, 8 * brief_cores)
            bench.create(brief, tenant=tenant_of_brief(turn, n))
            bench.create(vm(f"l{turn}-{n}", 1, 8), tenant=tenant_of_lasting(turn, n))
    return bench


def test_a_hinted_vm_joins_the_machine_that_empties_soonest_after_it():
    bench = Bench(hour=8, day=8, month=8, empty=8)
    for name, seconds in (("hour", HOUR), ("day", DAY), ("month", 30 * DAY)):
        bench.create(hinted(name, seconds, machine_id=name))
    homes = [home(bench, hinted("new", s)) for s in (60, 5 * HOUR, 3 * DAY, 999 * DAY)]
    assert homes == ["hour", "day", "month", "month"]


def test_a_hint_counts_among_the_machines_that_a_group_allows():
    bench, apart = Bench(month=8, day=8, hour=8), Group("g", "apart")
    bench.create(hinted("month", 30 * DAY, machine_id="month"))
    bench.create(hinted("day", DAY, machine_id="day"))
    bench.create(hinted("hour", HOUR, apart, machine_id="hour"))
    assert home(bench, hinted("new", 60, apart)) == "day"


def test_a_vm_that_has_outlived_its_hint_is_expected_to_stay_the_longer_the_older_it_is():
    bench = Bench(soon=8, overdue=8)
    bench.create(hinted("overdue", 60, machine_id="overdue"))
    bench.at(2 * DAY)
    bench.create(hinted("soon", HOUR, machine_id="soon"))
    assert home(bench, hinted("new", 4 * HOUR)) == "overdue"
    assert "overdue" in bench.where()


def test_without_hints_a_vm_joins_old_vms_sooner_than_new_ones():
    bench = Bench(new=8, old=8)
    bench.create(*(vm(f"old{n}", machine_id="old") for n in range(4)))
    bench.at(DAY)
    bench.create(*(vm(f"new{n}", machine_id="new") for n in range(4)))
    assert home(bench, vm("next")) == "old"


def test_the_past_of_a_tenant_sets_its_vms_apart():
    bench = with_history(lambda *_: "ci", lambda *_: "db")
    assert forecast(bench, "ci") & BRIEF
    assert not forecast(bench, "db") & BRIEF
    chances = [forecast(bench, tenant) >> CHANCE_SHIFT for tenant in ("ci", "stranger", "db")]
    assert chances[0] < chances[1] < chances[2]


def test_the_past_of_a_type_holds_for_tenants_never_seen():
    bench = with_history(lambda *n: f"b{n}", lambda *n: f"l{n}", brief_cores=4)
    assert forecast(bench, "stranger", 4) & BRIEF
    assert not forecast(bench, "stranger", 1) & BRIEF


def test_a_brief_vm_leaves_the_gaps_among_lasting_vms_to_others():
    bench = with_history(lambda *_: "ci", lambda *_: "db")
    bench.delete("l0-0", tenant="db")
    gap = bench.decisions[next(reversed(bench.decisions))].vms[0].machine_id
    assert home(bench, vm("new", 1, 8), tenant="db") == gap
    assert home(bench, vm("new", 1, 8), tenant="ci") != gap


def events_of(trace, policy="", engine=CachedEngine):
    played = Simulation(trace, policy, engine=engine).play()
    return [(time, event) for time, _, events in played for event in events]


def test_no_choice_depends_on_the_future():
    trace = generate(Recipe(machines=20, hours=8))
    other = copy.deepcopy(trace.vms)
    other.ends[other.ends > 6 * HOUR] += 5000
    pasts = [
        [event for time, event in events_of(each) if time <= 6 * HOUR]
        for each in (trace, Trace(trace.machines, other))
    ]
    assert pasts[0] == pasts[1]
    assert sum(type(event) is Tuned for event in pasts[0]) > 12


@pytest.mark.parametrize("kept", [0, 2])
def test_the_shortlist_is_the_full_scans_even_where_hints_are_wrong_or_missing(kept):
    recipe = Recipe(machines=150, hours=3, cluster_size=50, fill=0.15, grouped=0.3, ganged=0.1)
    trace, rng = generate(recipe), random.Random(kept)
    steps = list(trace.steps())
    for step in steps:
        for made in step.record.vms if step.record.op == "create" else ():
            made.lifetime_seconds = rng.choice([None, 0.0, 10 ** rng.uniform(1, 7)])
    # Spread out first, so that far more machines tie than a shortlist holds.
    policy = f"""clusters_kept = {kept}
    preferences = [{{ rule = "most_free", buckets = 3 }},
        {{ rule = "ends_together", buckets = 24 }}, {{ rule = "settled", buckets = 8 }}]"""
    fast, plain = (
        [events for _, _, events in Simulation(trace, policy, engine=engine).play(steps)]
        for engine in (CachedEngine, FullScanEngine)
    )
    assert fast == plain
    assert not any(getattr(e, "code", "") == "internal_error" for events in fast for e in events)


def test_what_is_learnt_is_rebuilt_from_the_running_vms_and_the_last_steps():
    trace = generate(Recipe(machines=30, hours=20))
    simulation = Simulation(trace, preset_text())
    for _ in simulation.play(step for step in trace.steps() if step.time < 19 * HOUR):
        pass
    zone = simulation.allocators["z1"].zone
    rows, due = slice(col.AMONG_BRIEF, col.LAST_END + 1), (zone.now, 19 * HOUR, len(zone.vms), ())
    rebuilt = Zone()
    for machine in trace.machines["z1"]:
        rebuilt.put_machine(machine, "enabled", len(rebuilt.fleet.records))
    rebuilt.table.follow(list(zone.vms.values())[::-1])
    for name, values in sorted(zone.packing.tuning.items()):
        rebuilt.packing.tune(Tuned(name, values))
    assert (rebuilt.fleet.machines.facts[rows] == zone.fleet.machines.facts[rows]).all()
    assert rebuilt.packing.steps_due(*due) == zone.packing.steps_due(*due) != []


def test_where_lifetimes_are_pure_chance_no_vm_is_called_brief():
    events = events_of(generate(Recipe(machines=150, hours=16, seed=1)))
    placed = [event for _, event in events if getattr(event, "cause", "") == "placed"]
    assert sum(change.forecast & BRIEF for change in placed) < len(placed) / 100
