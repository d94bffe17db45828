from allocator.jobs.graph import JobGraph
from allocator.jobs.scheduler import JobScheduler
from allocator.jobs.settings import Settings
from allocator.jobs.view import ClusterView
from schemas.jobs import JobSpec, JobStatus, ServerLoad, TaskReport, WaitStep
from schemas.units import GIB


def load(name, *, rack=None, cores=4, gib=16, wait=0.0, time=0.0, incarnation=0, failure_rate=0.0):
    """A server that is empty, or full for `wait` seconds."""
    size = (cores * 1000, gib * GIB)
    waits = (WaitStep(0.0, 0, 0), WaitStep(wait, *size)) if wait else (WaitStep(0.0, *size),)
    idle = (0, 0) if wait else size
    return ServerLoad(name, rack or name, incarnation, time, *size, *idle, waits, failure_rate)


def view_of(*loads):
    view = ClusterView()
    for each in loads:
        view.update(each, each.time)
    return view


def spec_of(*stages, cores=1000, **options):
    return JobSpec("job", stages, cores * 1000, **options)


def scheduler_of(spec, view, saved=(), status=None, **settings):
    graph = JobGraph(spec)
    status = status or JobStatus("job", "job", "running", graph.size, 0.0)
    return JobScheduler(status, graph, view, Settings(**settings), saved=saved)


def tell(scheduler, order, event, now, seconds=0.0, **details):
    """Report on an order as its server would, and return the orders that follow."""
    report = TaskReport(order.job, order.task, order.copy, event, now, seconds, **details)
    scheduler.hear(report, now)
    return scheduler.dispatch(now)


def review(scheduler, now):
    scheduler.review(now)
    return scheduler.dispatch(now)


def actions(orders):
    return [(order.action, order.server) for order in orders]
