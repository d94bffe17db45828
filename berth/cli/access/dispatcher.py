"""`berth dispatcher`."""

from typing import Any

import click

from berth.cli.access.topics import make_own_topics
from berth.cli.common.changes import print_changes, values_of
from berth.cli.common.options import client_of, json_option, sender_options, with_zone
from berth.cli.common.output import print_decision, print_json, print_table
from schemas.access import Dispatcher
from streams.kafka.connection import Connection
from streams.kafka.own_topics import DISPATCHER
from streams.ledger.history import zone_now


@click.group()
def dispatcher() -> None:
    """Say which machines each dispatcher hears of, and may answer for, through a gateway.

    \b
    Example:
      berth dispatcher add rack7 'r7-*'
    """


@dispatcher.command()
@click.argument("name")
@click.argument("machines", nargs=-1, required=True)
@sender_options
@with_zone
def add(
    connection: Connection, zone: str, name: str, machines: tuple[str, ...], **sender: Any
) -> None:
    """Add a dispatcher, or give it more machines. An id that ends in * is all that start so.

    \b
    Example:
      berth dispatcher add rack7 m1 m2 'r7-*'
    """
    before = zone_now(connection, zone).access.dispatchers.get(name)
    after = Dispatcher(
        name, tuple(dict.fromkeys((*(before.machines if before else ()), *machines)))
    )
    with client_of(connection, zone, **sender) as client:
        decision = client.put_dispatcher(after)
    if before and not decision.code:
        print_changes(name, values_of(before), values_of(after))
    else:
        print_decision(decision, False, f"{name} answers for {' '.join(after.machines)}.")
        make_own_topics(connection, zone, DISPATCHER, name)


@dispatcher.command("list")
@json_option
@with_zone
def list_dispatchers(connection: Connection, zone: str, as_json: bool) -> None:
    """List the dispatchers and their machines.

    \b
    Example:
      berth dispatcher list
    """
    found = [each for _, each in sorted(zone_now(connection, zone).access.dispatchers.items())]
    if as_json:
        print_json(found)
    else:
        print_table(("NAME", "MACHINES"), ((each.name, " ".join(each.machines)) for each in found))


@dispatcher.command()
@click.argument("name")
@sender_options
@with_zone
def remove(connection: Connection, zone: str, name: str, **sender: Any) -> None:
    """Remove a dispatcher. It hears of nothing more, and its answers are refused.

    \b
    Example:
      berth dispatcher remove rack7
    """
    with client_of(connection, zone, **sender) as client:
        print_decision(client.remove_dispatcher(name), False, f"{name} is removed")
