import xml.etree.ElementTree as ET

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from allocator.jobs.graph import JobGraph
from benchmarks.jobs_workload import cluster, stream
from berth.jobs.simulator import STRATEGIES, Simulation
from berth.jobs.timeline import timeline_svg
from berth.jobs.world import Arrival, Luck, Server, World
from schemas.jobs import JobSpec, StageSpec, TaskInput, TaskSpec
from schemas.units import GIB


def random_job(random, name):
    tasks = []
    for number in range(random.integers(1, 25)):
        parents = {f"t{parent}" for parent in random.integers(0, number or 1, 2) if number}
        tasks.append(
            TaskSpec(
                f"t{number}",
                float(random.choice([0, 0.5, 5, 20])),
                int(random.integers(1, 4)) * 1000,
                int(random.integers(0, 9)) * GIB,
                inputs=tuple(TaskInput(GIB // 8, parent=parent) for parent in sorted(parents)),
            )
        )
    return JobSpec(name, (StageSpec("all", len(tasks), tasks=tuple(tasks)),), startup_seconds=0.5)


@settings(max_examples=30)
@given(st.integers(0, 10**6), st.sampled_from(["apollo", *STRATEGIES]), st.booleans())
def test_each_task_counts_once_after_its_parents_through_crashes_and_vms(seed, strategy, suspend):
    random = np.random.default_rng(seed)
    specs = {name: random_job(random, name) for name in "abc"}
    arrivals = [Arrival(name, JobGraph(spec), random.uniform(0, 9)) for name, spec in specs.items()]
    world = World(seed, straggler_rate=0.2, suspend=suspend)
    simulation = Simulation(cluster(4, 4, 2), arrivals, STRATEGIES[strategy], world)
    crash, vm = random.uniform(0, 40, 2)
    simulation.crash_server(crash, "m0")
    simulation.set_vm_usage(vm, "m1", 4000, 0)
    outcome = simulation.run()

    assert {job.state for job in outcome.jobs} == {"succeeded"}
    done = {(task.job, task.id): task.finished for task in outcome.tasks}
    assert len(done) == len(outcome.tasks) == sum(arrival.graph.size for arrival in arrivals)
    for name, spec in specs.items():
        for task in spec.stages[0].tasks:
            copy = done[name, task.id]
            assert copy.ended - copy.started >= task.seconds - 1e-6
            assert all(done[name, item.parent].ended <= copy.started for item in task.inputs)
            assert copy.ended <= {"m0": crash, "m1": vm}.get(copy.server, np.inf) + 0.011


def test_estimates_beat_least_loaded_on_a_busy_cluster_and_runs_repeat():
    servers = cluster(20, 8, 5)
    arrivals = [a for a in stream(1, servers, 5, 20, load=0.9) if a.graph.size < 150]
    first, again, baseline = (
        Simulation(servers, arrivals, STRATEGIES[name]).run().mean_job_seconds
        for name in ("apollo", "apollo", "least-loaded")
    )
    assert first == again < 0.75 * baseline


def test_schedulers_are_told_wrong_run_times():
    graph = JobGraph(JobSpec("job", (StageSpec("s", 500, seconds=10),)))
    believed = Luck(Arrival("job", graph), World(estimate_error=0.3)).believed
    assert np.log(believed.seconds).std() == pytest.approx(0.3, rel=0.2)
    assert set(graph.seconds) == {10}


def test_a_stale_view_lets_two_schedulers_collide_and_correction_mends_it():
    task = TaskSpec(inputs=(TaskInput(GIB // 10, ("m0",)),))
    graph = JobGraph(JobSpec("job", (StageSpec("s", seconds=100, tasks=(task,)),)))
    arrivals = [Arrival("a", graph), Arrival("b", graph, 0.5)]
    outcome = Simulation(cluster(2, 1, 1), arrivals, world=World(straggler_rate=0)).run()
    assert outcome.duplicates == 1
    assert outcome.mean_job_seconds < 110


def test_a_job_whose_servers_are_all_gone_ends_with_the_cause():
    graph = JobGraph(JobSpec("job", (StageSpec("s", seconds=100),)))
    simulation = Simulation(cluster(1, 1, 1), [Arrival("job", graph)])
    simulation.crash_server(5, "m0")
    (job,) = simulation.run().jobs
    assert (job.state, job.reason) == ("failed", "no live server has room for tasks")


def test_the_timeline_has_a_bar_for_each_task_and_keeps_names_as_text():
    name = '<script>"&\x01'
    tasks = tuple(TaskSpec(f"{name}{number}") for number in range(3))
    graph = JobGraph(JobSpec("job", (StageSpec("s", 3, tasks=tasks),)))
    outcome = Simulation([Server(name, "r", 2000, 0)], [Arrival("job", graph)]).run()
    picture = ET.fromstring(timeline_svg(outcome.tasks, 0.0))
    tags = [element.tag.rpartition("}")[2] for element in picture.iter()]
    assert (tags.count("title"), set(tags)) == (3, {"svg", "rect", "text", "title"})
    assert '<script>"&\ufffd' in picture.itertext()
