"""`berth capacity`."""

from collections import Counter, defaultdict, deque
from itertools import takewhile
from pathlib import Path

import click
import numpy as np

from allocator.model.zone import Zone
from berth.analysis.capacity import Room, room_in, smallest_fleet, types_of
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Trace, load_trace
from berth.cli.common import options
from berth.cli.common.hardware import hardware_text
from berth.cli.common.options import FILE
from berth.cli.common.output import print_json, print_table, say, size_text
from berth.files import (
    InputError,
    MachinesFile,
    VmTable,
    parse_time,
    read_vm_types,
    write_machines,
)
from berth.files.policies import policy_text
from berth.progress import progress
from schemas.units import per_unit, resources_of
from streams.client.views import only_zone
from streams.kafka.connection import Connection
from streams.ledger.history import zone_now
from streams.runtime.service import spare_the_collector

_NO_VMS = VmTable([], [], [], [], np.zeros(0), np.zeros(0))


@click.command()
@click.option("--machines", type=FILE, help="A fleet, as CSV, in place of a live zone.")
@click.option("--vms", type=FILE, help="VMs to place on that fleet first.")
@click.option("--at", metavar="TIME", show_default="the last start", help="Stop the VMs here.")
@click.option("--policy", metavar="NAME_OR_FILE", help="Places the VMs: a preset or a TOML file.")
@click.option(
    "--types",
    type=FILE,
    show_default="the zone's catalog, or else the sizes of its VMs",
    help="The VM types to count, as CSV.",
)
@click.option("--smallest", is_flag=True, help="Find the smallest fleet that rejects no VM.")
@click.option("--out", type=FILE, help="With --smallest: write that fleet to a new CSV file.")
@options.tenant_option
@options.zone_option
@options.json_option
@options.with_connection
def capacity(
    connection: Connection,
    machines: Path | None,
    vms: Path | None,
    at: str | None,
    policy: str | None,
    types: Path | None,
    smallest: bool,
    out: Path | None,
    tenant: str,
    zone: str | None,
    as_json: bool,
) -> None:
    """Show how many more VMs of each type fit, what runs out first, and what is stranded.

    \b
    Example:
      berth capacity
      berth capacity --machines machines.csv --vms vms.csv --smallest
    """
    if not (machines and vms) and (vms or at or policy or smallest):
        raise click.UsageError("--vms, --at, --policy and --smallest need --machines and --vms")
    if (smallest and at) or (out and not smallest):
        raise click.UsageError("--out goes with --smallest, and --at does not")
    if out and out.exists():
        raise InputError(out, None, "already exists")
    catalog, text = read_vm_types(types) if types else [], policy_text(policy)
    if not machines:
        zone = zone or only_zone(connection)
        live = zone_now(connection, zone)
        zones, catalog = {zone: live}, catalog or list(live.types.values())
        catalog = catalog or types_of(vm.vm for vm in live.vms.values())
    else:
        if vms:
            trace = load_trace(machines, vms, types=catalog)
        else:
            file = MachinesFile(machines)
            trace = Trace(file.machines(), _NO_VMS, types=catalog, states=file.states)
        spare_the_collector()
        if smallest:
            _size_fleet(trace, text, out, as_json)
            return
        zones = zones_at(trace, text, trace.last_start if at is None else parse_time("--at", at))
        catalog = catalog or types_of(trace.vms.profiles)
    if not catalog:
        raise click.UsageError("there are no VM types to count, and no VMs: give --types")
    rooms = [room for name, each in zones.items() for room in room_in(name, each, catalog, tenant)]
    _print_rooms(rooms, as_json)


def zones_at(trace: Trace, policy: str, time: float) -> dict[str, Zone]:
    simulation = Simulation(trace, policy)
    steps = takewhile(lambda step: step.time <= time, trace.steps())
    deque(simulation.play(progress(steps, len(trace), "Placing", "requests")), maxlen=0)
    return {name: allocator.zone for name, allocator in simulation.allocators.items()}


def _print_rooms(rooms: list[Room], as_json: bool) -> None:
    if as_json:
        print_json(rooms)
        return
    rows = (
        (room.zone, room.type or "-", _shape_text(room), f"{room.fits:,}", room.runs_out_first)
        for room in rooms
    )
    print_table(("zone", "type", "size", "more that fit", "runs out first"), rows)
    stranded: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for room in rooms:
        for name, amount in room.stranded.items():
            stranded[room.zone][name] = round(amount * per_unit(name))
    for zone, amounts in stranded.items():
        if text := size_text(resources_of(amounts)):
            say(f"Stranded in {zone}, which no size can use: {text}")


def _shape_text(room: Room) -> str:
    terms = hardware_text(room.numa_nodes, room.dedicated_cores, room.tolerates)
    return size_text(room.size) + (f" ({terms})" if terms else "")


def _size_fleet(trace: Trace, policy: str, out: Path | None, as_json: bool) -> None:
    fleets = [smallest_fleet(trace, zone, policy) for zone in trace.machines]
    summaries = []
    for fleet in fleets:
        shapes = Counter(machine.capacity for machine in fleet.machines)
        summaries.append(
            {
                "zone": fleet.zone,
                "machines": len(fleet.machines),
                "given": fleet.given,
                "lower_bound": fleet.lower_bound,
                "shapes": [{"capacity": size, "machines": n} for size, n in shapes.items()],
            }
        )
        if not as_json:
            say(
                f"Zone {fleet.zone}: {len(fleet.machines):,} machines reject nothing."
                f" The file has {fleet.given:,}; peak demand alone needs {fleet.lower_bound:,}."
            )
            rows = ((f"{n:,}", size_text(size)) for size, n in shapes.items())
            print_table(("machines", "each with"), rows, indent="  ")
    if as_json:
        print_json(summaries)
    if out:
        write_machines(out, {fleet.zone: fleet.machines for fleet in fleets})
