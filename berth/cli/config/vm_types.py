"""`berth types`."""

from pathlib import Path
from typing import Any

import click

from berth.cli.common.changes import print_loaded, zone_before_change
from berth.cli.common.hardware import hardware_text
from berth.cli.common.options import FILE, client_of, json_option, sender_options
from berth.cli.common.output import exit_unless, print_answer, size_text
from berth.cli.common.zones import Zones, with_zones
from berth.files import read_vm_types
from schemas.model import Needs, VmType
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
@with_zones
def load(zones: Zones, file: Path, **sender: Any) -> None:
    """Add the types of a CSV file, or change the columns that it has. Running VMs stay as they are.

    \b
    Example:
      berth types load vm-types.csv
    """
    known = {zone: zone_before_change(zones.connection, zone).types for zone in zones.names}
    read = {zone: {each.name: each for each in read_vm_types(file, known[zone])} for zone in known}
    carried_out = True
    for zone, loaded in read.items():
        sent = [name for name, entry in loaded.items() if entry != known[zone].get(name)]
        with client_of(zones.connection, zone, **sender) as client:
            decisions = client.load_types(loaded[name] for name in sent)
        done = f"types loaded into {zone}" if zones.region else "types loaded"
        carried_out &= print_loaded(known[zone], loaded, sent, decisions, done, zones.prefix(zone))
    exit_unless(carried_out)


@types.command()
@click.argument("name")
@sender_options
@with_zones
def remove(zones: Zones, name: str, **sender: Any) -> None:
    """Take a type out of the catalog. Its running VMs stay.

    \b
    Example:
      berth types remove Standard_A1_v2
    """
    connection, carried_out = zones.connection, True
    having = [z for z in zones.names if zones.region and name in zone_now(connection, z).types]
    for zone in having or zones.names:
        with client_of(connection, zone, **sender) as client:
            decision = client.remove_type(name)
        carried_out &= print_answer(decision, f"removed the type {name}", zones.prefix(zone))
    exit_unless(carried_out)


@types.command("list")
@json_option
@with_zones
def list_types(zones: Zones, as_json: bool) -> None:
    """List the catalog.

    \b
    Example:
      berth types list --json
    """
    catalogs = {
        zone: [entry for _, entry in sorted(zone_now(zones.connection, zone).types.items())]
        for zone in zones.names
    }
    header = ("TYPE", "SIZE", "GENERATION", "REQUIRES", "ON FAILURE", "MIGRATABLE", "HARDWARE")
    if as_json:
        zones.print_json(catalogs)
    else:
        zones.print_table(header, {zone: map(_row, catalogs[zone]) for zone in catalogs})


def _row(entry: VmType) -> tuple[object, ...]:
    needs = entry.needs or Needs()
    hardware = needs.min_hardware_generation, " ".join(needs.requires)
    migratable = {None: "", True: "yes", False: "no"}[entry.migratable]
    parts = hardware_text(needs.numa_nodes, needs.dedicated_cores, needs.tolerates)
    return entry.name, size_text(entry.size), *hardware, entry.on_failure or "", migratable, parts
