"""`berth machines`."""

from pathlib import Path
from typing import Any

import click
import msgspec

from berth.cli.common.changes import print_loaded, zone_before_change
from berth.cli.common.options import (
    FILE,
    client_of,
    json_option,
    sender_options,
    with_connection,
    with_zone,
)
from berth.cli.common.output import exit_unless, print_json, print_table
from berth.cli.fleet.devices import DEVICE_COMMANDS
from berth.cli.fleet.drain import drain, progress_of
from berth.cli.fleet.machine_show import show
from berth.cli.fleet.machine_states import STATE_COMMANDS, answer, confirm_failover
from berth.cli.fleet.maintenance import maintenance
from berth.files import InputError, MachinesFile
from berth.progress import progress
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant
from schemas.model import Machine
from schemas.units import number_text, resources_of
from streams.client.views import DEFAULT_ZONE, only_zone
from streams.kafka.connection import Connection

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
    """Add the machines of a CSV file, or change the columns that it has. Their state and VMs stay.

    \b
    Example:
      berth machines load machines.csv
    """
    source = MachinesFile(file)
    targets = _targets(connection, file, source.zones, zone)
    known = {named: _machines_of(connection, target) for named, target in targets.items()}
    all_applied = True
    for named, found in source.over(known).items():
        name, loaded = targets[named], {machine.machine_id: machine for machine in found}
        sent = [m for m in found if m != known[named].get(m.machine_id)]
        firsts = range(0, len(sent), _MACHINES_AT_A_TIME)
        with client_of(connection, name, **settings) as client:
            decisions = [
                decision
                for first in progress(firsts, len(firsts), f"Loading {name}", "batches")
                for decision in client.load_machines(sent[first : first + _MACHINES_AT_A_TIME])
            ]
        ids, done = [m.machine_id for m in sent], f"machines loaded into {name}"
        all_applied &= print_loaded(known[named], loaded, ids, decisions, done)
    exit_unless(all_applied)


def _targets(
    connection: Connection, file: Path, named: list[str], zone: str | None
) -> dict[str, str]:
    """For each zone of the file that is to be loaded, the zone that it goes to."""
    if named == [DEFAULT_ZONE]:
        return {DEFAULT_ZONE: zone or only_zone(connection)}
    if zone and zone not in named:
        raise InputError(file, None, f"it has no machine in the zone {zone!r}")
    return {name: name for name in ([zone] if zone else named)}


def _machines_of(connection: Connection, zone: str) -> dict[str, Machine]:
    records = zone_before_change(connection, zone).fleet.records.values()
    return {machine.machine_id: machine for machine in records}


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
        machine, vms = fleet.records[slot], state.residents.count(slot)
        free, usable = (
            dict(zip(fleet.resources, table[:, slot].clip(0).tolist(), strict=True))
            for table in (fleet.machines.free, fleet.machines.capacity)
        )
        figures = {"usable": resources_of(usable), "free": resources_of(free), "vms": vms}
        notes = _notes(machine, state.statuses.of(machine_id), state.remnants.on(machine_id))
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


def _notes(machine: Machine, status: MachineStatus, remnants: list[Remnant]) -> list[str]:
    stops = sum(remnant.kind != "source" for remnant in remnants)
    failed = [f"{device.resource}:{device.index}" for device in machine.devices if device.failed]
    notes = {
        "failover held": status.failover_held,
        progress_of(status): status.state == "draining",
        f"{stops:,} to stop": stops,
        "avoided": status.avoided_until is not None,
        "maintenance due": status.maintenance_due,
        f"failed {' '.join(failed)}": failed,
        f"tainted {' '.join(machine.taints)}": machine.taints,
    }
    return [note for note, applies in notes.items() if applies]


for _command in (
    *STATE_COMMANDS,
    *DEVICE_COMMANDS,
    answer,
    confirm_failover,
    drain,
    maintenance,
    show,
):
    machines.add_command(_command)
