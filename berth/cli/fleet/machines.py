"""`berth machines`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from berth.cli.common.changes import print_loaded, zone_before_change
from berth.cli.common.options import FILE, client_of, json_option, sender_options
from berth.cli.common.output import exit_unless, warn
from berth.cli.common.zones import Zones, with_zones
from berth.cli.fleet.devices import DEVICE_COMMANDS
from berth.cli.fleet.drain import drain, progress_of
from berth.cli.fleet.machine_show import show
from berth.cli.fleet.machine_states import STATE_COMMANDS, answer, confirm_failover
from berth.cli.fleet.maintenance import maintenance
from berth.client.asking import ask_once
from berth.files import InputError, MachinesFile
from berth.progress import progress
from schemas.hosts import MachineStatus
from schemas.model import Machine
from schemas.units import amounts_of, number_text
from schemas.zone_questions import AllMachines, ListedMachine, MachineList
from streams.client.views import DEFAULT_ZONE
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
@sender_options
@with_zones
def load(zones: Zones, file: Path, **settings: Any) -> None:
    """Add the machines of a CSV file, or change the columns that it has. Their state and VMs stay.

    If the file names zones, --zone or --region chooses among them.

    \b
    Example:
      berth machines load machines.csv
    """
    source, connection = MachinesFile(file), zones.connection
    targets = _targets(zones, source)
    known = {named: _machines_of(connection, target) for named, target in targets.items()}
    read = source.over(known, zones.region or "")
    for named in [n for n in read if zones.region not in (None, read[n][0].region)]:
        warn(f"The zone {targets[named]} is left out: the file has it in another region.")
        del read[named]
    if not read:
        raise InputError(file, None, f"it has no machine in the region {zones.region!r}")
    all_applied = True
    for named, found in read.items():
        name, loaded = targets[named], {machine.machine_id: machine for machine in found}
        sent = [m for m in found if m != known[named].get(m.machine_id)]
        states = {m: s for m, s in source.states[named].items() if m not in known[named]}
        firsts = range(0, len(sent), _MACHINES_AT_A_TIME)
        with client_of(connection, name, **settings) as client:
            decisions = [
                decision
                for first in progress(firsts, len(firsts), f"Loading {name}", "batches")
                for decision in client.load_machines(
                    sent[first : first + _MACHINES_AT_A_TIME], states
                )
            ]
        ids, done = [m.machine_id for m in sent], f"machines loaded into {name}"
        all_applied &= print_loaded(known[named], loaded, ids, decisions, done, zones.prefix(name))
    exit_unless(all_applied)


def _targets(zones: Zones, source: MachinesFile) -> dict[str, str]:
    """For each zone of the file that is to be read, the zone that it goes to."""
    if not source.names_zones:
        if zones.names[1:]:
            cause = f"it needs the column zone, since the region has {', '.join(zones.names)}"
            raise InputError(source.path, None, cause)
        return {DEFAULT_ZONE: zones.names[0]}
    if zones.zone and zones.zone not in source.zones:
        raise InputError(source.path, None, f"it has no machine in the zone {zones.zone!r}")
    return {name: name for name in ([zones.zone] if zones.zone else source.zones)}


def _machines_of(connection: Connection, zone: str) -> dict[str, Machine]:
    records = zone_before_change(connection, zone).fleet.records.values()
    return {machine.machine_id: machine for machine in records}


@machines.command("list")
@json_option
@with_zones
def list_machines(zones: Zones, as_json: bool) -> None:
    """List the machines, with what is free on each.

    \b
    Example:
      berth machines list --zone z1
    """
    found = {z: ask_once(zones.connection, z, AllMachines(), MachineList) for z in zones.names}
    if as_json:
        zones.print_json({zone: map(_as_json, found[zone].machines) for zone in found})
        return
    others = {name for listing in found.values() for name in listing.resources[2:]}
    resources = ["cpu", "memory", *sorted(others)]
    header = ("MACHINE", "CLUSTER", "RACK", "STATE", "VMS")
    zones.print_table(
        (*header, *(f"FREE {r.upper()}" for r in resources), "NOTES"),
        {zone: [_row(listed, resources) for listed in found[zone].machines] for zone in found},
    )


def _as_json(listed: ListedMachine) -> dict[str, object]:
    """The machine's own fields, with the rest beside them."""
    condition = {"state": listed.state, "notes": _notes(listed)}
    figures = {"usable": listed.usable, "free": listed.free, "vms": listed.vms}
    return {**msgspec.structs.asdict(listed.machine), **condition, **figures}


def _row(listed: ListedMachine, resources: Sequence[str]) -> tuple[object, ...]:
    machine = listed.machine
    free, usable = dict(amounts_of(listed.free)), dict(amounts_of(listed.usable))
    shares = (
        f"{number_text(r, free.get(r, 0))}/{number_text(r, usable.get(r, 0))}" for r in resources
    )
    facts = machine.machine_id, machine.cluster, machine.rack, listed.state, listed.vms
    return *facts, *shares, "; ".join(_notes(listed))


def _notes(listed: ListedMachine) -> list[str]:
    machine, stops = listed.machine, listed.stops
    status = listed.status or MachineStatus(machine.machine_id)
    failed = [f"{device.resource}:{device.index}" for device in machine.devices if device.failed]
    notes = {
        "overfull": listed.is_overfull,
        "failover held": status.failover_held,
        progress_of(status): status.state == "draining",
        f"{stops:,} to stop": stops,
        "avoided": status.avoided_until is not None,
        "maintenance due": status.maintenance_due,
        f"roll {status.roll and status.roll.name}: {status.roll and status.roll.step}": status.roll,
        "empty": status.empty and status.state != "draining",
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
