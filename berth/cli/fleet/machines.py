"""`berth machines`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from berth.cli.common.options import (
    FILE,
    client_of,
    json_option,
    sender_options,
    with_connection,
    with_zone,
)
from berth.cli.common.output import exit_unless, print_json, print_table, print_tally
from berth.cli.fleet.drain import drain, progress_of
from berth.cli.fleet.machine_show import show
from berth.cli.fleet.machine_states import STATE_COMMANDS, answer, confirm_failover
from berth.cli.fleet.maintenance import maintenance
from berth.files import InputError, read_machines
from berth.progress import progress
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant
from schemas.units import number_text, resources_of
from streams.client.views import DEFAULT_ZONE
from streams.kafka.connection import Connection, check_zone_name
from streams.kafka.topics import list_zones

_MACHINES_AT_A_TIME = 4096


@click.group()
def machines() -> None:
    """Add, list, drain and fence machines.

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
    if not zone and list(fleet) == [DEFAULT_ZONE] and len(known := list_zones(connection)) == 1:
        zone = known[0]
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
    exit_unless(all_applied)


@machines.command("list")
@json_option
@with_zone
def list_machines(connection: Connection, zone: str, as_json: bool) -> None:
    """List the machines, with what is free on each.

    \b
    Example:
      berth machines list --zone z1
    """
    from streams.ledger.history import zone_now  # loads Numba

    state = zone_now(connection, zone)
    fleet, listed, rows = state.fleet, [], []
    for machine_id, slot in sorted(fleet.slot_of.items()):
        machine, vms = fleet.records[slot], len(state.residents.get(slot, ()))
        free, usable = (
            dict(zip(fleet.resources, table[:, slot].clip(0).tolist(), strict=True))
            for table in (fleet.machines.free, fleet.machines.capacity)
        )
        figures = {"usable": resources_of(usable), "free": resources_of(free), "vms": vms}
        notes = _notes(state.statuses.of(machine_id), state.remnants.on(machine_id))
        condition = {"state": fleet.states[slot], "notes": notes}
        listed.append({**msgspec.structs.asdict(machine), **condition, **figures})
        shares = (f"{number_text(r, free[r])}/{number_text(r, usable[r])}" for r in fleet.resources)
        place = (machine_id, machine.cluster, machine.rack)
        rows.append((*place, fleet.states[slot], vms, *shares, "; ".join(notes)))
    header = (
        "MACHINE",
        "CLUSTER",
        "RACK",
        "STATE",
        "VMS",
        *(f"FREE {r.upper()}" for r in fleet.resources),
        "NOTES",
    )
    print_json(listed) if as_json else print_table(header, rows)


def _notes(status: MachineStatus, remnants: list[Remnant]) -> list[str]:
    stops = sum(remnant.kind != "source" for remnant in remnants)
    notes = {
        "failover held": status.failover_held,
        progress_of(status): status.state == "draining",
        f"{stops:,} to stop": stops,
        "avoided": status.avoided_until is not None,
        "maintenance due": status.maintenance_due,
    }
    return [note for note, applies in notes.items() if applies]


for _command in (*STATE_COMMANDS, answer, confirm_failover, drain, maintenance, show):
    machines.add_command(_command)
