"""`berth types`."""

from pathlib import Path
from typing import Any

import click

from berth.cli.common.changes import print_loaded, zone_before_change
from berth.cli.common.hardware import hardware_text
from berth.cli.common.options import (
    FILE,
    client_of,
    json_option,
    sender_options,
    with_client,
    with_zone,
)
from berth.cli.common.output import exit_unless, print_decision, print_json, print_table, size_text
from berth.client import Client
from berth.files import read_vm_types
from schemas.model import Needs, VmType
from streams.kafka.connection import Connection
from streams.ledger.history import zone_now


@click.group()
def types() -> None:
    """Keep a zone's catalog of VM types.

    \b
    Example:
      berth types load vm-types.csv
    """


@types.command()
@click.argument("file", type=FILE)
@sender_options
@with_zone
def load(connection: Connection, zone: str, file: Path, **sender: Any) -> None:
    """Add the types of a CSV file, or change the columns that it has. Running VMs stay as they are.

    \b
    Example:
      berth types load vm-types.csv
    """
    known = zone_before_change(connection, zone).types
    loaded = {entry.name: entry for entry in read_vm_types(file, known)}
    differing = [name for name, entry in loaded.items() if entry != known.get(name)]
    with client_of(connection, zone, **sender) as client:
        decisions = client.load_types(loaded[name] for name in differing)
    exit_unless(print_loaded(known, loaded, differing, decisions, "types loaded"))


@types.command()
@click.argument("name")
@sender_options
@with_client
def remove(client: Client, name: str) -> None:
    """Take a type out of the catalog. Its running VMs stay.

    \b
    Example:
      berth types remove Standard_A1_v2
    """
    print_decision(client.remove_type(name), False, f"removed the type {name}")


@types.command("list")
@json_option
@with_zone
def list_types(connection: Connection, zone: str, as_json: bool) -> None:
    """List the catalog.

    \b
    Example:
      berth types list --json
    """
    catalog = [entry for _, entry in sorted(zone_now(connection, zone).types.items())]
    header = ("TYPE", "SIZE", "GENERATION", "REQUIRES", "ON FAILURE", "MIGRATABLE", "HARDWARE")
    print_json(catalog) if as_json else print_table(header, map(_row, catalog))


def _row(entry: VmType) -> tuple[object, ...]:
    needs = entry.needs or Needs()
    hardware = needs.min_hardware_generation, " ".join(needs.requires)
    migratable = {None: "", True: "yes", False: "no"}[entry.migratable]
    parts = hardware_text(needs.numa_nodes, needs.dedicated_cores, needs.tolerates)
    return entry.name, size_text(entry.size), *hardware, entry.on_failure or "", migratable, parts
