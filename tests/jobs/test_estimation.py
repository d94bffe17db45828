import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from allocator.jobs import bookings
from allocator.jobs.settings import MIB
from allocator.jobs.waits import MAX_STEPS, expected_wait, forecast
from berth.jobs.explain import explain
from schemas.jobs import StageSpec, TaskInput, TaskSpec, WaitStep
from tests.jobs.support import load, scheduler_of, spec_of, tell, view_of


def reading(*inputs, seconds=None):
    return TaskSpec(seconds=seconds, inputs=tuple(TaskInput(mib * MIB, on) for mib, on in inputs))


def test_worked_example_prefers_a_short_wait_near_the_data():
    # A holds 100 MB and C holds 5,000 MB. B shares A's rack, and D shares C's.
    view = view_of(
        load("A", rack="1"),
        load("B", rack="1"),
        load("C", rack="2", wait=40),
        load("D", rack="2", wait=5),
    )
    stage = StageSpec("s", tasks=(reading((100, ("A",)), (5000, ("C",))),), seconds=0)
    rates = {"local_rate": 160.0 * MIB, "rack_rate": 100.0 * MIB, "remote_rate": 80.0 * MIB}
    scheduler = scheduler_of(spec_of(stage), view, **rates)

    assert [order.server for order in scheduler.dispatch(0.0)] == ["D"]
    reads = [scheduler.placer.read_seconds(0, server) for server in range(4)]
    assert reads == pytest.approx([63.13, 63.5, 32.5, 51.25], abs=0.006)
    (task,) = scheduler.take_changes()
    ranking = [(e.server, e.wait) for e in task.copies[0].estimates]
    assert ranking == [("D", 5), ("A", 0), ("B", 0)]
    rows = [line.split() for line in explain(task).splitlines()]
    assert ["D", "0.00", "5.00", "51.26", "56.26", "56.26", "chosen"] in rows


def test_an_unreliable_server_loses_to_a_short_wait():
    view = view_of(load("flaky", failure_rate=0.2), load("sound", wait=10))
    (long,) = scheduler_of(spec_of(StageSpec("s", seconds=100)), view).dispatch(0.0)
    (short,) = scheduler_of(spec_of(StageSpec("s", seconds=5)), view).dispatch(0.0)
    assert (long.server, short.server) == ("sound", "flaky")


def test_a_server_that_has_the_program_saves_initialization():
    view = view_of(*(load(f"s{n}") for n in range(20)))
    spec = spec_of(StageSpec("a"), StageSpec("b", after=("a",)), startup_seconds=30.0)
    scheduler = scheduler_of(spec, view)
    (first,) = scheduler.dispatch(0.0)
    tell(scheduler, first, "started", 0.0)
    (second,) = tell(scheduler, first, "finished", 31.0, 31.0)
    assert (first.run.seconds, second.run.seconds, second.server) == (31, 1, first.server)


def test_finished_tasks_refine_the_run_time_of_their_stage_only():
    spec = spec_of(StageSpec("a", 9, seconds=1), StageSpec("b", seconds=1))
    scheduler = scheduler_of(spec, view_of(load("s", cores=16)))
    for order in [order for order in scheduler.dispatch(0.0) if order.task < 8]:
        tell(scheduler, order, "finished", 20.0, 20.0)
    assert scheduler.placer.compute_seconds(8) == pytest.approx(20, rel=0.1)
    assert scheduler.placer.compute_seconds(9) == 1


def test_in_a_batch_the_contested_server_goes_to_the_task_that_gains_most():
    view = view_of(load("near", cores=1), load("far", cores=1))
    tasks = (reading((10, ("near",))), reading((1000, ("near",))))
    orders = scheduler_of(spec_of(StageSpec("s", 2, seconds=60, tasks=tasks)), view).dispatch(0.0)
    assert {order.task: order.server for order in orders} == {0: "far", 1: "near"}


def test_the_critical_path_goes_first():
    stages = StageSpec("leaf", seconds=10), StageSpec("head"), StageSpec("tail", seconds=50)
    stages[2].after = ("head",)
    view = view_of(load("s"))
    (order,) = scheduler_of(spec_of(*stages, cores=1), view, opportunistic_factor=0).dispatch(0.0)
    assert order.run.stage == "head"


def test_a_shuffle_is_read_where_most_of_it_lies():
    view = view_of(load("big", cores=3), load("small", cores=1), load("other", wait=1e3))
    stages = StageSpec("map", 4, output_bytes=160 * MIB), StageSpec("sum", after=("map",))
    scheduler = scheduler_of(spec_of(*stages), view)
    (order,) = [o for each in scheduler.dispatch(0.0) for o in tell(scheduler, each, "finished", 1)]
    assert (order.server, order.run.seconds) == ("big", 1 + 3 * 1 + 4)


def test_a_scheduler_counts_its_own_dispatches_but_leaves_the_shared_view_alone():
    view = view_of(*(load(f"s{n}", cores=1) for n in range(4)))
    before = [column.copy() for column in view.loads]
    stages = StageSpec("a", 2, seconds=9), StageSpec("b", 2, seconds=9, after_each=("a",))
    scheduler = scheduler_of(spec_of(*stages, StageSpec("long", 2, seconds=99)), view)
    orders = scheduler.dispatch(0.0)
    assert len({order.server for order in orders}) == 4
    first = next(order for order in orders if order.task == 0)
    assert [order.server for order in tell(scheduler, first, "finished", 1.0, 1.0)] == [
        first.server
    ]
    assert all(map(np.array_equal, before, view.loads))


@pytest.mark.parametrize("wanted", ["holder", "rack", "idle", "large"])
def test_a_large_cluster_is_searched_where_it_matters(wanted):
    special = {"holder": "s7", "rack": "s19", "idle": "s555", "large": "s901"}[wanted]
    loads = [load(f"s{n}", rack=f"r{n // 20}", wait=500) for n in range(1000)]
    number = int(special[1:])
    loads[number] = load(special, rack=f"r{number // 20}", cores=64, wait=900 * (wanted == "large"))
    if wanted == "idle":
        loads[500:600] = [load(f"s{n}", rack="idle") for n in range(500, 600)]
    cpu = 32_000 if wanted == "large" else 1000
    stage = StageSpec("s", cpu_millis=cpu, tasks=(reading((1000, ("s7",))),))
    (order,) = scheduler_of(spec_of(stage), view_of(*loads)).dispatch(0.0)
    assert order.server == special or (wanted == "idle" and 500 <= int(order.server[1:]) < 600)


def test_the_matrix_gives_each_size_its_own_wait():
    steps = forecast(4, 16, running=[(10, 1, 8), (30, 2, 2)], queued=[(5, 2, 4)])
    sizes = [(1, 1), (2, 14), (3, 1), (1, 15), (5, 1)]
    assert [expected_wait(steps, *size) for size in sizes] == [15, 15, 30, 30, float("inf")]


demands = st.tuples(st.integers(1, 50).map(float), st.integers(1, 8), st.integers(0, 8))


@given(st.lists(demands, max_size=30), st.integers(1, 8), st.integers(0, 8))
def test_booking_a_task_predicts_what_the_server_will_report(queue, cpu, memory):
    report = load("s")
    report.waits = (WaitStep(0.0, 8, 8),)
    view = view_of(report)
    table = np.array([(0, c, m, seconds, 0, np.inf) for seconds, c, m in queue]).reshape(-1, 6)
    bookings.lay_over(view.loads, table, 0)
    rows = zip(view.loads.step_time[0], view.loads.step_room[0], strict=True)
    booked = [WaitStep(time, *room) for time, room in rows]
    reported = forecast(8, 8, [], queue)
    assert expected_wait(booked, cpu, memory) == expected_wait(reported, cpu, memory)


def test_a_long_matrix_is_thinned_without_promising_too_much():
    steps = forecast(100, 100, [(float(n), 1, 1) for n in range(1, 101)], [])
    waits = [expected_wait(steps, cpu, 0) for cpu in range(1, 101)]
    assert len(steps) == MAX_STEPS
    assert all(cpu <= wait <= 100 for cpu, wait in enumerate(waits, 1))
    assert waits[:3] == [1, 2, 3]


def test_a_server_that_joins_late_is_known_to_hold_its_data():
    view = view_of(load("early"))
    scheduler = scheduler_of(spec_of(StageSpec("s", tasks=(reading((900, ("late",))),))), view)
    view.update(load("late", wait=1), 0.0)
    assert [order.server for order in scheduler.dispatch(0.0)] == ["late"]
