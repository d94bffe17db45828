"""`berth jobs scheduler`."""

import signal
import sys
import threading
from pathlib import Path

import click

from berth.broker import data_folder
from berth.cli.jobs_simulate import NumberRange
from berth.cli.options import FOLDER, with_zone
from berth.processes import end_with_stdin_option
from streams.connection import Connection
from streams.jobs.monitor import DEFAULT_SERVER_TIMEOUT
from streams.topics import DEFAULT_PARTITIONS


@click.command(context_settings={"show_default": True})
@click.option(
    "--state",
    type=FOLDER,
    default=lambda: data_folder() / "state",
    show_default="~/.local/share/berth/state",
    help="The folder for RocksDB. Two schedulers need one each.",
)
@click.option(
    "--partitions",
    type=click.IntRange(1, 1024),
    default=DEFAULT_PARTITIONS,
    help="Of the job topics, if they are new. It bounds the number of busy schedulers for good.",
)
@click.option(
    "--server-timeout",
    type=NumberRange(3, 3600),
    default=DEFAULT_SERVER_TIMEOUT,
    help="Seconds of silence after which a server's tasks run elsewhere.",
)
@end_with_stdin_option
@with_zone
def scheduler(
    connection: Connection, zone: str, state: Path, partitions: int, server_timeout: float
) -> None:
    """Schedule a zone's jobs. Run as many as you like: they share the jobs.

    \b
    Example:
      berth jobs scheduler --zone z1 --state /var/lib/berth
    """
    from streams.jobs.service import JobService

    service = JobService(
        connection, zone, state, partitions=partitions, server_timeout=server_timeout
    )
    become_service("job-scheduler", connection, service.stopping)
    service.run()


def become_service(role: str, connection: Connection, stopping: threading.Event) -> None:
    """Log as the other services do, and set `stopping` on SIGTERM or Ctrl-C."""
    from berth.logs import start_logging

    start_logging(role, "info", not sys.stderr.isatty(), connection.redact)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
