"""Compiles the scheduler's loops, or loads them from the cache, before any job waits for them."""

from allocator.jobs.graph import JobGraph
from allocator.jobs.scheduler import JobScheduler
from allocator.jobs.settings import Settings
from allocator.jobs.view import ClusterView
from schemas.codec import use_bulk
from schemas.jobs import JobSpec, JobStatus, ServerLoad, StageSpec, TaskReport, WaitStep


def warm_up() -> None:
    use_bulk()
    view = ClusterView()
    view.update(ServerLoad("s", "r", 0, 0.0, 4000, 0, 4000, 0, (WaitStep(0.0, 4000, 0),)), 0.0)
    stages = StageSpec("first", 2), StageSpec("second", after=("first",))
    graph = JobGraph(JobSpec("warm-up", stages, guaranteed_cpu_millis=1000))
    status = JobStatus("warm-up", graph.name, "running", graph.size, 0.0)
    scheduler = JobScheduler(status, graph, view, Settings())
    while orders := scheduler.dispatch(0.0):
        for order in orders:
            scheduler.hear(TaskReport(order.job, order.task, order.copy, "finished", 0.0), 0.0)
