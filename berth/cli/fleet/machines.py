"""`berth machines`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
from berth.files import InputError, MachinesFile
from berth.progress import progress
from schemas.hosts import MachineStatus
from schemas.ledger import Remnant
from schemas.model import Machine
from schemas.units import amounts_of, number_text, resources_of
from streams.client.views import DEFAULT_ZONE
from streams.kafka.connection import Connection

if TYPE_CHECKING:
    from allocator.model.zone import Zone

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
    from streams.ledger.history import zone_now  # loads Numba

    listed, others = {}, set()
    for zone in zones.names:
        state = zone_now(zones.connection, zone)
        listed[zone] = list(_records(state))
        others.update(state.fleet.resources[2:])
    if as_json:
        zones.print_json(listed)
        return
    resources = ["cpu", "memory", *sorted(others)]
    header = ("MACHINE", "CLUSTER", "RACK", "STATE", "VMS")
    zones.print_table(
        (*header, *(f"FREE {r.upper()}" for r in resources), "NOTES"),
        {zone: [_row(record, resources) for record in listed[zone]] for zone in listed},
    )


def _records(state: "Zone") -> Iterator[dict[str, Any]]:
    from allocator.flaws.overfull import overfull_slots  # loads Numba
    from allocator.table.trial import Trial

    fleet = state.fleet
    with Trial(state.table) as trial:
        overfull = set(overfull_slots(state, trial).tolist())
    for machine_id, slot in sorted(fleet.slot_of.items()):
        machine, vms = fleet.records[slot], state.residents.count(slot)
        free, usable = (
            dict(zip(fleet.resources, table[:, slot].clip(0).tolist(), strict=True))
            for table in (fleet.machines.free, fleet.machines.capacity)
        )
        figures = {"usable": resources_of(usable), "free": resources_of(free), "vms": vms}
        notes = _notes(machine, state.statuses.of(machine_id), state.remnants.on(machine_id))
        condition = {
            "state": fleet.states[slot],
            "notes": ["overfull"] * (slot in overfull) + notes,
        }
        yield {**msgspec.structs.asdict(machine), **condition, **figures}


def _row(record: dict[str, Any], resources: Sequence[str]) -> tuple[object, ...]:
    free, usable = (dict(amounts_of(record[key])) for key in ("free", "usable"))
    shares = (
        f"{number_text(r, free.get(r, 0))}/{number_text(r, usable.get(r, 0))}" for r in resources
    )
    facts = (record[key] for key in ("machine_id", "cluster", "rack", "state", "vms"))
    return *facts, *shares, "; ".join(record["notes"])


def _notes(machine: Machine, status: MachineStatus, remnants: list[Remnant]) -> list[str]:
    stops = sum(remnant.kind != "source" for remnant in remnants)
    failed = [f"{device.resource}:{device.index}" for device in machine.devices if device.failed]
    notes = {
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
