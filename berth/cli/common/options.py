"""Options that many commands share."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from berth.client import Client
from berth.client.connecting import REGISTRY_VARIABLE, connection_from, kafka_settings
from berth.client.operations import os_user
from streams.client.views import only_zone
from streams.kafka.connection import DEFAULT_BOOTSTRAP, DEFAULT_PREFIX, Connection

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


class NumberRange(click.FloatRange):
    """click's own range lets NaN through."""

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number: float = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail("it must be a number", param, ctx)
        return number


def together(*decorators: Decorator) -> Decorator:
    return lambda command: functools.reduce(lambda c, d: d(c), reversed(decorators), command)


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
reason_option = click.option("--reason", default="", help="Why; kept in the ledger as a claim.")
bootstrap_option = click.option(
    "--bootstrap",
    metavar="HOST:PORT",
    show_default=f"$BERTH_BOOTSTRAP, or {DEFAULT_BOOTSTRAP}",
    help="Where Kafka is.",
)
prefix_option = click.option(
    "--prefix",
    show_default=f"$BERTH_PREFIX, or {DEFAULT_PREFIX}",
    help="The start of every topic's name.",
)
kafka_config_option = click.option(
    "--kafka-config",
    type=FILE,
    show_default="$BERTH_KAFKA_CONFIG",
    help="A file of librdkafka settings as name=value, such as TLS and SASL.",
)
schema_registry_option = click.option(
    "--schema-registry",
    metavar="URL",
    envvar=REGISTRY_VARIABLE,
    show_default=f"${REGISTRY_VARIABLE}, or none",
    help="Read and write the Confluent wire format, with this registry.",
)
zone_option = click.option(
    "--zone", envvar="BERTH_ZONE", show_default="$BERTH_ZONE, or the only zone", help="The zone."
)
tenant_option = click.option(
    "--tenant",
    envvar="BERTH_TENANT",
    default="default",
    show_default="$BERTH_TENANT, or default",
    help="Whose request it is.",
)
tenant_options = together(
    tenant_option,
    click.option("--region", help="In place of --zone: any zone of this region."),
)
sender_options = together(
    click.option(
        "--actor",
        default=os_user,
        show_default="the OS user",
        help="Who asks; kept in the ledger as a claim.",
    ),
    click.option(
        "--timeout",
        type=NumberRange(0, 1e6, min_open=True),
        default=30.0,
        show_default=True,
        help="Seconds to wait for an answer.",
    ),
)


def with_connection(command: Command) -> Command:
    """Adds the options that say where Kafka and its registry are, and passes `connection`."""

    @functools.wraps(command)
    def connected(
        bootstrap: str | None,
        prefix: str | None,
        kafka_config: Path | None,
        schema_registry: str | None,
        **arguments: Any,
    ) -> Any:
        connection = connection_from(
            bootstrap, prefix, kafka_settings(kafka_config), schema_registry
        )
        return command(connection=connection, **arguments)

    where = together(bootstrap_option, prefix_option, kafka_config_option, schema_registry_option)
    return where(connected)


def with_zone(command: Command) -> Command:
    """Adds --zone too, and passes `connection` and `zone`."""

    @functools.wraps(command)
    def zoned(connection: Connection, zone: str | None, **arguments: Any) -> Any:
        return command(connection=connection, zone=zone or only_zone(connection), **arguments)

    return together(zone_option, with_connection)(zoned)


def with_client(command: Command) -> Command:
    """Passes `client`, made from these options and any of `tenant_options` and `sender_options`."""

    @functools.wraps(command)
    def with_it(connection: Connection, zone: str | None, **arguments: Any) -> Any:
        names = ("tenant", "region", "actor", "timeout")
        settings = {name: arguments.pop(name) for name in names if name in arguments}
        with client_of(connection, zone, **settings) as client:
            return command(client=client, **arguments)

    return together(zone_option, with_connection)(with_it)


def client_of(connection: Connection, zone: str | None, **settings: Any) -> Client:
    return Client(**client_settings(connection, zone), **settings)


def client_settings(connection: Connection, zone: str | None) -> dict[str, Any]:
    return {
        "bootstrap": connection.bootstrap,
        "zone": zone,
        "prefix": connection.prefix,
        "kafka_settings": connection.settings,
    }
