"""`berth up`: all of Berth on one machine."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import click

from allocator.warm_up import warm_up
from berth.cli.common.options import (
    FOLDER,
    kafka_config_option,
    prefix_option,
    schema_registry_option,
)
from berth.cli.services.gateway import API_PORT
from berth.cli.services.kafka import DEFAULT_PORT
from berth.cli.services.observer import DASHBOARD_PORT, TOKEN_VARIABLE
from berth.client.connecting import connection_from, kafka_settings
from berth.local.broker import LocalKafka, data_folder, detached
from berth.local.broker.settings import free_port, is_free
from berth.local.processes import Processes
from berth.local.supervisor import LOOPBACK, Supervisor, is_listening
from streams.kafka.connection import check_zone_name
from streams.kafka.topics import create_zone, list_zones


@click.command()
@click.option(
    "--zone", "zones", multiple=True, help="A zone to make. Loading machines makes one too."
)
@click.option(
    "--data",
    type=FOLDER,
    default=data_folder,
    show_default="~/.local/share/berth",
    help="The folder for the broker's data and the state.",
)
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=DEFAULT_PORT,
    show_default=True,
    help="The broker's port on 127.0.0.1.",
)
@click.option("--bootstrap", metavar="HOST:PORT", help="Use this Kafka, and start none.")
@click.option(
    "--dashboard-port",
    type=click.IntRange(1, 65535),
    show_default=f"{DASHBOARD_PORT}, or any if that is taken",
    help="The dashboard's port on 127.0.0.1.",
)
@click.option("--no-dashboard", is_flag=True, help="Start no observer, as when one runs elsewhere.")
@click.option(
    "--api-port",
    type=click.IntRange(1, 65535),
    show_default=f"{API_PORT}, or any if that is taken",
    help="The gateway's port on 127.0.0.1.",
)
@click.option("--no-gateway", is_flag=True, help="Start no gateway.")
@prefix_option
@kafka_config_option
@schema_registry_option
def up(
    zones: tuple[str, ...],
    data: Path,
    port: int,
    bootstrap: str | None,
    dashboard_port: int | None,
    no_dashboard: bool,
    api_port: int | None,
    no_gateway: bool,
    prefix: str | None,
    kafka_config: Path | None,
    schema_registry: str | None,
) -> None:
    """Run a broker, an agent, a reconciler, a gateway and the dashboard until Ctrl-C.

    The data stays. If `berth kafka up` has started a broker, that one is used. A zone that has
    batch jobs gets a job scheduler.

    \b
    Example:
      berth up
    """
    names = [check_zone_name(zone) for zone in zones]
    settings = kafka_settings(kafka_config) if bootstrap else {}
    dashboard_port = (
        None if no_dashboard else _port_to_use(dashboard_port, DASHBOARD_PORT, "--dashboard-port")
    )
    api_port = None if no_gateway else _port_to_use(api_port, API_PORT, "--api-port")
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        click.echo("Starting...", err=True)
        checks: list[Callable[[], None]] = []
        if not bootstrap and (running := detached.running(data / "kafka")):
            bootstrap, checks = running.bootstrap, [partial(detached.check, data / "kafka")]
        elif not bootstrap:
            kafka = stack.enter_context(LocalKafka(data / "kafka", port))
            bootstrap, checks = kafka.bootstrap, [kafka.check]
        connection = connection_from(bootstrap, prefix, settings, schema_registry)
        if dashboard_port and connection.signs_in and not os.environ.get(TOKEN_VARIABLE):
            click.echo(
                f"There is no dashboard: with this Kafka it needs {TOKEN_VARIABLE}.", err=True
            )
            dashboard_port = None
        for zone in names or list_zones(connection):
            create_zone(connection, zone)
        warm_up()  # once here, so that the children find it compiled
        processes = stack.enter_context(Processes(connection, data / "up", ["--log-level=warning"]))
        processes.start("reconciler")
        processes.start("agent")
        beside = stack.enter_context(Processes(connection, data / "up"))
        supervisor = stack.enter_context(closing(Supervisor(beside, dashboard_port, api_port)))
        supervisor.tend()
        for zone in list_zones(connection):
            processes.await_agents(zone, 1)
        supervisor.await_gateway()
        click.echo(f"Berth is up at {bootstrap}. Press Ctrl-C to stop.")
        if api_port and is_listening(api_port):
            click.echo(
                f"The API is at http://{LOOPBACK}:{api_port}/v1, for tenants with a token.",
                err=True,
            )
        while True:
            if dashboard_port and is_listening(dashboard_port):
                click.echo(f"The dashboard is at http://{LOOPBACK}:{dashboard_port}/")
                dashboard_port = None
            time.sleep(0.5)
            for check in (*checks, processes.check):
                check()
            supervisor.tend()


def _port_to_use(asked: int | None, usual: int, option: str) -> int:
    if is_free(port := asked or usual):
        return port
    if asked:
        raise click.ClickException(f"port {asked} is taken; give another {option}")
    return free_port()
