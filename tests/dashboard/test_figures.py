import asyncio
import threading

import msgspec
import numpy as np
import pytest

from berth.dashboard import fleet, heat, readings, tasks
from berth.dashboard.heat import Measure
from berth.dashboard.latency import Matcher, quantile
from berth.dashboard.series import series_of
from berth.dashboard.upkeep import consolidation_in
from schemas.codec import codec
from schemas.inputs import InventoryChange
from schemas.jobs import JobStatus, TaskStatus
from schemas.ledger import LedgerRecord, Position, Verdict
from schemas.model import Machine, Resources, Vm
from schemas.units import GIB
from streams.audit.zone import Zone
from streams.observer.columns import STATES, Columns
from streams.observer.watch import ZoneWatch
from tests.audit.histories import history
from tests.audit.script import Script, cores, vm


def watching(records):
    watch = ZoneWatch("z")
    for offset, record in enumerate(records):
        watch.read(offset, codec(LedgerRecord).encode(record))
        yield watch


def columns_of(zone):
    columns = Columns(zone)
    columns.refresh()
    return columns


def contents(columns):
    found = {}
    for cluster in columns.zone.clusters:
        layout = columns.layout(cluster)
        for name, slot in zip(layout.machine_ids, layout.slots, strict=True):
            amounts = {
                resource: (columns.usable[row, slot], columns.free[row, slot])
                for resource, row in columns.resources.items()
                if columns.usable[row, slot]
            }
            found[name] = cluster, layout.racks, amounts, columns.vms[slot], columns.states[slot]
    return found, columns.vms.sum(), columns.usable.sum()


@pytest.mark.parametrize("seed", range(8))
def test_columns_that_catch_up_equal_new_ones_and_agree_with_the_engine(seed):
    records, engines = history(seed)
    for watch in watching(records):
        columns = watch.windows.columns()
        assert contents(columns) == contents(columns_of(watch.zone))
        for name in watch.zone.hosts:
            msgspec.json.encode(fleet.machine_of(columns, name))
        msgspec.json.encode([fleet.machines_to_watch(columns, 1), fleet.overview_of(columns)])
    last = watch.windows.series("", 60, 0)[-1]
    assert last.density == pytest.approx(engines.packing_density)


def test_what_is_stranded_is_what_no_running_size_can_use():
    script = Script()
    for name in "abc":
        put = InventoryChange("put", machine=Machine(name, Resources(8000, 32 * GIB)))
        script.commit(script.verdict(put, "applied"))
    script.create(Vm("x", Resources(8000, 8 * GIB)), "a").create(
        Vm("y", Resources(4000, 16 * GIB)), "b"
    )
    *_, watch = watching(script.records)
    # Another y would use all that b has free.
    assert watch.windows.series("", 60, 0)[-1].stranded == {"cpu": 0, "memory": 24 * GIB}
    (tile,) = heat.zone_map(watch.windows.columns(), Measure(stranded=True), 1)["groups"]
    assert list(tile["cell_levels"]) == [75, 0, 0]


def test_levels_are_empty_or_full_only_when_exactly_so():
    script = Script()
    for name, used in {"m1": 0, "m2": 1, "m9": 500, "m10": 999, "m11": 1000}.items():
        script.machine(name, 1000)
        if used:
            script.create(vm(f"on-{name}", used), name)
    *_, watch = watching(script.inventory("cordon", "m9").records)
    (tile,) = heat.zone_map(watch.windows.columns(), Measure("cpu"), 1)["groups"]
    assert list(tile["cell_levels"]) == [0, 1, 50, 99, 100]
    assert [STATES[state] for state in tile["cell_states"]].index("cordoned") == 2
    assert (tile["share"], tile["states"], tile["vms"]) == (0.5, {"cordoned": 1}, 4)


@pytest.mark.parametrize("clusters", [1, 50, 50_000])
def test_a_map_is_bounded_whatever_the_shape_and_hides_no_fenced_machine(clusters):
    zone = Zone()
    for number in range(50_000):
        machine = Machine(f"machine-{number}", cores(8), f"c{number % clusters}")
        zone.put_machine(machine, "enabled" if number != 150 else "fenced")
    columns = columns_of(zone)
    whole = heat.zone_map(columns, Measure(), 1)
    rack = heat.rack_map(columns, columns.layout("c0"), "", Measure(stranded=True), 10**9)
    assert max(len(msgspec.json.encode(found)) for found in (whole, rack)) < 100_000
    assert rack["page"] == rack["pages"] and rack["groups"][-1]["vms"] == 0
    states = np.frombuffer(b"".join(tile["cell_states"] for tile in whole["groups"]), np.uint8)
    assert [STATES[state] for state in states[states > 0]] == ["fenced"]


def test_a_quiet_step_keeps_the_zones_standing_and_counts_nothing():
    script = Script(time=600).machine("a").create(vm("x", 2), "a")
    *_, watch = watching(script.later(1800).create(vm("y", 2), "a", contested=True).records)
    points = series_of(watch.windows, Matcher({}), 15, now=2470)["points"]
    assert [point["start"] for point in points] == list(range(1620, 2520, 60))
    assert [point["density"] for point in points] == [0.25] * 13 + [0.5] * 2
    assert [point["conflicts"] for point in points] == [0] * 13 + [1, 0]


@pytest.mark.parametrize("commits_first", [False, True])
def test_latency_is_the_same_whichever_topic_is_read_first(commits_first):
    matcher = Matcher({})

    def requests():
        for offset, sent in enumerate([60_000] * 98 + [59_000, 119_990]):
            matcher.request(0, offset, sent)
            matcher.match()

    def commits():
        matcher.commit((Position("inventory", 0, 500), Position("requests", 0, 98)), 60_050)
        matcher.match()
        matcher.commit((Position("requests", 0, 99),), 120_000)
        matcher.match()

    for step in (commits, requests) if commits_first else (requests, commits):
        step()
    first, second = matcher.between(60, 120), matcher.between(120, 180)
    assert (sum(first.values()), sum(second.values()), matcher.unmatched) == (99, 1, 0)
    found = quantile(first, 0.5), quantile(first, 1), quantile(second, 0.5)
    assert found == pytest.approx((0.05, 1.05, 0.01), rel=0.05)
    assert quantile(matcher.between(0, 60), 0.5) is None


@pytest.mark.parametrize(
    ("state", "reason", "shown"),
    [
        ("running", "", ["waiting", "waiting"]),
        ("cancelled", "", ["cancelled", "cancelled"]),
        ("failed", "task 's.0' failed 3 times, last on m: task 's.1'", ["failed", "cancelled"]),
        ("failed", "3 servers died under task 's.1'", ["cancelled", "failed"]),
    ],
)
def test_only_the_task_that_ends_a_job_has_failed(state, reason, shown):
    job = JobStatus("j", "j", state, 2, 0, reason=reason)
    both = [TaskStatus("j", n, f"s.{n}", "s", failures=1, losses=1) for n in range(2)]
    assert [tasks.state_of(task, job) for task in both] == shown


def test_consolidation_counts_the_moves_of_the_last_hour():
    script = Script(time=600).setting("consolidate_moves_per_hour", 9)
    for moves in (1, 2, 4):
        script.later(2000).commit(Verdict("", "", "consolidate", "applied", moves=moves))
    *_, watch = watching(script.records)
    found = consolidation_in(watch.windows, script.time)
    assert (found["moves"], found["moves_per_hour"]) == (6, 9)


def test_a_slow_reading_is_taken_once_and_holds_up_no_page(monkeypatch):
    monkeypatch.setattr(readings, "_PATIENCE_SECONDS", 0.05)
    slow, gate, calls = readings.Readings(), threading.Event(), []

    def read():
        calls.append(gate.wait(30))
        return "done"

    async def ask():
        early = [await slow.get("key", read) for _ in range(2)]
        gate.set()
        while not (late := await slow.get("key", read)):
            pass
        return early, late

    assert (asyncio.run(ask()), calls) == (([None, None], "done"), [True])
