"""`berth agent` and `berth reconciler`."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import click

from berth.cli.common.options import together, with_connection
from berth.cli.services.logs import start_logging
from berth.cli.services.serving import port_options, state_option, stop_on_signals
from berth.local.processes import end_with_stdin_option
from streams.agent.agent import Agent
from streams.kafka.connection import Connection, check_zone_name
from streams.kafka.topics import DEFAULT_PARTITIONS
from streams.reconciler.reconciler import Reconciler
from streams.runtime.endpoints import serving
from streams.runtime.metrics import Metrics
from streams.runtime.service import Service
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

service_options = together(
    click.option(
        "--zone",
        "zones",
        multiple=True,
        help="A zone to serve; repeat it for several. Without it, every zone that has topics.",
    ),
    state_option,
    click.option(
        "--partitions",
        type=click.IntRange(1, 1024),
        default=DEFAULT_PARTITIONS,
        show_default=True,
        help="Of `requests`, if the zone is new. It bounds the number of busy agents for good.",
    ),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="info",
        show_default=True,
        help="The least that is logged.",
    ),
    click.option(
        "--log-format",
        type=click.Choice(["json", "text"]),
        default=lambda: "text" if sys.stderr.isatty() else "json",
        show_default="text on a terminal, else json",
        help="Of the log, which goes to stderr.",
    ),
    port_options,
    end_with_stdin_option,
    with_connection,
)


@click.command()
@service_options
def agent(**options: Any) -> None:
    """Choose machines for requests, and propose them to the reconciler.

    Run as many as you like: they share each zone's partitions.

    \b
    Example:
      berth agent --zone z1 --bootstrap kafka-1:9092 --state /var/lib/berth
    """
    serve(Agent.role, Agent, **options)


@click.command()
@service_options
def reconciler(**options: Any) -> None:
    """Check proposals against the true state, and commit the answers.

    Run two or more: for each zone one leads, and the others stand by.

    \b
    Example:
      berth reconciler --zone z1 --bootstrap kafka-1:9092 --state /var/lib/berth
    """
    serve(Reconciler.role, Reconciler, **options)


def serve(
    role: str,
    kind: Callable[[Connection, str, Path, int], Worker],
    connection: Connection,
    zones: tuple[str, ...],
    state: Path,
    partitions: int,
    log_level: str,
    log_format: str,
    port: int | None,
    host: str,
    beside: Callable[[Service], AbstractContextManager[object]] = nullcontext,
) -> None:
    start_logging(role, log_level, log_format == "json", connection.redact)
    names = [check_zone_name(zone) for zone in zones]
    service = Service(connection, names, lambda zone: kind(connection, zone, state, partitions))
    stop_on_signals(service.stopping)
    served = Metrics(connection, service), service.ailments, service.obstacles
    try:
        health = nullcontext() if port is None else serving(*served, host, port)
        with health, beside(service):
            service.run()
    except Exception as error:
        if log_format == "text":
            raise
        log.critical("%s", error)
        raise click.exceptions.Exit(1) from None
    log.info("stopped")
