"""`berth run`."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import click

from berth.analysis.regional import check_regional_requests
from berth.analysis.trace import load_trace
from berth.cli.common.options import (
    FILE,
    kafka_config_option,
    prefix_option,
    schema_registry_option,
)
from berth.cli.common.trace_options import print_summary, quotas_in, trace_options
from berth.client.connecting import connection_from, kafka_settings
from berth.files.policies import policy_text
from berth.local.broker import LocalKafka
from berth.local.run import is_prefix_used, run_trace, unused_prefix
from schemas.settings import Setting
from streams.kafka.connection import check_zone_name
from streams.runtime.memory import spare_the_collector


@click.command()
@trace_options
@click.option(
    "--agents", type=click.IntRange(1, 64), default=1, show_default=True, help="How many to run."
)
@click.option("--bootstrap", metavar="HOST:PORT", help="Use this Kafka, and start none.")
@click.option("--reservations", type=FILE, hidden=True)
@prefix_option
@kafka_config_option
@schema_registry_option
def run(
    machines: Path,
    vms: Path,
    out: Path,
    edits: Path | None,
    policy: str | None,
    types: Path | None,
    quotas: Path | None,
    settings: list[Setting],
    agents: int,
    bootstrap: str | None,
    reservations: Path | None,
    prefix: str | None,
    kafka_config: Path | None,
    schema_registry: str | None,
) -> None:
    """Place a file of VMs through real Kafka, agents and a reconciler.

    It starts a private broker unless given one. There it leaves its topics, under a new prefix if
    the usual one is in use.

    \b
    Example:
      berth run --machines machines.csv --vms vms.csv --out out
    """
    text, limits = policy_text(policy), quotas_in(quotas)
    trace = load_trace(machines, vms, types=types, edits=edits, reservations=reservations)
    if reservations or trace.vms.draws_on_reservations:
        raise ValueError(
            "a reservation has a period, but `berth run` sends the VMs at once and plays no clock: "
            "use `berth simulate --reservations`"
        )
    check_regional_requests(trace)
    try:
        for zone in trace.machines:
            check_zone_name(zone)
    except ValueError as error:
        raise ValueError(f"{machines}: {error}") from None
    out.mkdir(parents=True, exist_ok=True)
    spare_the_collector()
    with ExitStack() as stack:
        broker = f"kafka at {bootstrap}"
        of_kafka = kafka_settings(kafka_config) if bootstrap else {}
        if not bootstrap:
            click.echo("Starting Kafka...", err=True)
            local = stack.enter_context(LocalKafka())
            bootstrap, broker = local.bootstrap, local.description
        connection = connection_from(bootstrap, prefix, of_kafka, schema_registry)
        if prefix and is_prefix_used(connection):
            raise ValueError(f"the broker already has topics with the prefix {prefix!r}")
        connection = replace(connection, prefix=unused_prefix(connection))
        summary = run_trace(connection, broker, trace, out, text, limits, agents, settings)
    print_summary(summary, out)
