"""`berth types`."""

from pathlib import Path

import click

from berth.cli.common.options import FILE, json_option, sender_options, with_client, with_zone
from berth.cli.common.output import (
    REJECTED,
    print_decision,
    print_json,
    print_table,
    print_tally,
    size_text,
)
from berth.client import Client
from berth.files import read_vm_types
from schemas.model import Needs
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
@with_client
def load(client: Client, file: Path) -> None:
    """Add the types of a CSV file, or change them. Running VMs keep their size.

    \b
    Example:
      berth types load vm-types.csv
    """
    catalog = read_vm_types(file)
    if not print_tally(
        [entry.name for entry in catalog], client.load_types(catalog), "types loaded"
    ):
        raise click.exceptions.Exit(REJECTED)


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
    print_decision(client.remove_type(name), False, "removed")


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
    rows = (
        (entry.name, size_text(entry.size), needs.min_hardware_generation, " ".join(needs.requires))
        for entry in catalog
        for needs in [entry.needs or Needs()]
    )
    print_json(catalog) if as_json else print_table(
        ("TYPE", "SIZE", "GENERATION", "REQUIRES"), rows
    )
