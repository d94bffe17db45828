"""`berth jobs scheduler`."""

from pathlib import Path

import click

from berth.cli.common.options import NumberRange, with_zone
from berth.cli.services.serving import become_service, port_options, probing, state_option
from berth.local.processes import end_with_stdin_option
from streams.jobs.monitor import DEFAULT_SERVER_TIMEOUT
from streams.kafka.connection import Connection
from streams.kafka.topics import DEFAULT_PARTITIONS


@click.command(context_settings={"show_default": True})
@state_option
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
@port_options
@end_with_stdin_option
@with_zone
def scheduler(
    connection: Connection,
    zone: str,
    state: Path,
    partitions: int,
    server_timeout: float,
    port: int | None,
    host: str,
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
    with probing(service.probes, host, port):
        service.run()
