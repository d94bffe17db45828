"""A job scheduler and one worker beside a live zone."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from berth.jobs.client import JobClient
from streams.jobs.service import JobService
from streams.jobs.worker import Host, TaskWorker


@contextmanager
def running_jobs(live, server):
    """The scheduler stops first, so the worker's last reports wait in Kafka."""
    connection, host = live.connection, Host(server, "rack", 2000, 2**32, live.folder / "data")
    worker = TaskWorker(connection, live.name, host)
    scheduler = JobService(connection, live.name, live.folder / "jobs")
    with ThreadPoolExecutor() as pool, ExitStack() as stops:
        for service in (worker, scheduler):
            stops.callback(pool.submit(service.run).result)
            stops.callback(service.stopping.set)
        yield JobClient(connection.bootstrap, zone=live.name, prefix=connection.prefix)
