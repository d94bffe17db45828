"""`berth machines`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from berth.cli.options import (
    FILE,
    client_of,
    json_option,
    sender_options,
    with_client,
    with_connection,
    with_zone,
)
from berth.cli.output import REJECTED, print_json, print_table, print_tally
from berth.client import Client
from berth.client.operations import MachineChange
from berth.files import InputError, read_machines
from berth.progress import progress
from schemas.units import number_text, resources_of
from streams.connection import Connection, check_zone_name
from streams.views import DEFAULT_ZONE

_MACHINES_AT_A_TIME = 4096


@click.group()
def machines() -> None:
    """Add, change and list machines.

    \b
    Example:
      berth machines load machines.csv
    """


@machines.command()
@click.argument("file", type=FILE)
@click.option(
    "--zone",
    envvar="BERTH_ZONE",
    help="The zone of a file that names none; else load only this one.",
)
@sender_options
@with_connection
def load(connection: Connection, file: Path, zone: str | None, **settings: Any) -> None:
    """Add the machines of a CSV file, or change them. Their state and their VMs stay.

    \b
    Example:
      berth machines load machines.csv
    """
    fleet = read_machines(file)
    if zone and not (zone in fleet or list(fleet) == [DEFAULT_ZONE]):
        raise InputError(file, None, f"it has no machine in the zone {zone!r}")
    fleet = {zone: fleet.get(zone) or fleet[DEFAULT_ZONE]} if zone else fleet
    all_applied = True
    for name in [check_zone_name(name) for name in fleet]:
        found, firsts = fleet[name], range(0, len(fleet[name]), _MACHINES_AT_A_TIME)
        with client_of(connection, name, **settings) as client:
            decisions = [
                decision
                for first in progress(firsts, len(firsts), f"Loading {name}", "batches")
                for decision in client.load_machines(found[first : first + _MACHINES_AT_A_TIME])
            ]
        all_applied &= print_tally(
            [m.machine_id for m in found], decisions, f"machines loaded into {name}"
        )
    if not all_applied:
        raise click.exceptions.Exit(REJECTED)


@machines.command("list")
@json_option
@with_zone
def list_machines(connection: Connection, zone: str, as_json: bool) -> None:
    """List the machines, with what is free on each.

    \b
    Example:
      berth machines list --zone z1
    """
    from streams.history import zone_now  # loads Numba

    state = zone_now(connection, zone)
    fleet, listed, rows = state.fleet, [], []
    for machine_id, slot in sorted(fleet.slot_of.items()):
        machine, vms = fleet.records[slot], len(state.residents.get(slot, ()))
        free, usable = (
            dict(zip(fleet.resources, table[:, slot].clip(0).tolist(), strict=True))
            for table in (fleet.machines.free, fleet.machines.capacity)
        )
        figures = {"usable": resources_of(usable), "free": resources_of(free), "vms": vms}
        listed.append({**msgspec.structs.asdict(machine), "state": fleet.states[slot], **figures})
        shares = (f"{number_text(r, free[r])}/{number_text(r, usable[r])}" for r in fleet.resources)
        rows.append((machine_id, machine.cluster, machine.rack, fleet.states[slot], vms, *shares))
    header = (
        "MACHINE",
        "CLUSTER",
        "RACK",
        "STATE",
        "VMS",
        *(f"FREE {r.upper()}" for r in fleet.resources),
    )
    print_json(listed) if as_json else print_table(header, rows)


def _add_change_command(name: str, change: MachineChange, done: str, purpose: str) -> None:
    @machines.command(name, help=f"{purpose}\n\n\b\nExample:\n  berth machines {name} m7 m8")
    @click.argument("machine_ids", nargs=-1, required=True)
    @click.option("--reason", default="", help="Why; kept in the ledger as a claim.")
    @sender_options
    @with_client
    def command(client: Client, machine_ids: tuple[str, ...], reason: str) -> None:
        if not print_tally(
            machine_ids, client.change_machines(change, *machine_ids, reason=reason), done
        ):
            raise click.exceptions.Exit(REJECTED)


_add_change_command("cordon", "cordon", "cordoned", "Place no new VM on machines. Theirs stay.")
_add_change_command("enable", "enable", "enabled", "Let machines take VMs again.")
_add_change_command("remove", "remove", "removed", "Take empty machines out of the zone.")
