"""`berth capacity`."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, takewhile
from pathlib import Path

import click
import numpy as np
from msgspec.structs import replace

from allocator.headroom.survey import resilience_of
from allocator.model.zone import Zone
from berth.analysis.forecast.from_ledger import growth_in_ledger
from berth.analysis.forecast.growth import Growth
from berth.analysis.room import room_in, types_of
from berth.analysis.simulate import Simulation
from berth.analysis.sizing import smallest_fleet
from berth.analysis.trace import Trace, load_trace
from berth.cli.analysis.capacity_output import print_counts, print_outlook
from berth.cli.common import options
from berth.cli.common.options import FILE
from berth.cli.common.output import print_json, print_table, say, size_text
from berth.cli.common.trace_options import reservations_option, set_option
from berth.files import (
    InputError,
    MachinesFile,
    VmTable,
    parse_seconds,
    parse_time,
    read_vm_types,
    write_machines,
)
from berth.files.policies import policy_text
from berth.progress import progress
from schemas.model import VmType
from schemas.settings import Setting
from streams.client.views import only_zone
from streams.kafka.connection import Connection
from streams.ledger.history import zone_now
from streams.runtime.memory import spare_the_collector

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
@reservations_option
@set_option
@click.option(
    "--history",
    metavar="LENGTH",
    show_default="28d of a ledger, or all of a file",
    help="Forecast from so much of the past. With 0 there is no forecast.",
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
    reservations: Path | None,
    settings: list[Setting],
    history: str | None,
    smallest: bool,
    out: Path | None,
    tenant: str,
    zone: str | None,
    as_json: bool,
) -> None:
    """Show how many more VMs of each type fit, when they will run out, and what a failure strands.

    \b
    Example:
      berth capacity
      berth capacity --machines machines.csv --vms vms.csv --smallest
    """
    if not (machines and vms) and (vms or at or policy or smallest):
        raise click.UsageError("--vms, --at, --policy and --smallest need --machines and --vms")
    if (reservations and not vms) or (settings and not machines):
        raise click.UsageError("--reservations needs --vms, and --set needs --machines")
    if (smallest and at) or (out and not smallest):
        raise click.UsageError("--out goes with --smallest, and --at does not")
    if out and out.exists():
        raise InputError(out, None, "already exists")
    catalog, text = read_vm_types(types) if types else [], policy_text(policy)
    seconds = None if history is None else parse_seconds("--history", history)
    if seconds is not None and seconds < 0:
        raise click.UsageError("--history must be 0 or more")
    spare_the_collector()
    if not machines:
        zone = zone or only_zone(connection)
        live = zone_now(connection, zone)
        live.now = max(live.now, time.time())  # a quiet spell is history too
        zones, catalog = {zone: live}, catalog or list(live.types.values())
        catalog = catalog or types_of(vm.vm for vm in live.vms.values())
        growths = (
            {}
            if seconds == 0
            else {zone: growth_in_ledger(connection, zone, live.now, live.sequence, seconds)}
        )
    else:
        if vms:
            trace = load_trace(machines, vms, types=catalog, reservations=reservations)
        else:
            file = MachinesFile(machines)
            trace = Trace(file.machines(), _NO_VMS, types=catalog, states=file.states)
        if smallest:
            _size_fleet(trace, text, settings, out, as_json)
            return
        until = trace.last_start if at is None else parse_time("--at", at)
        since = -math.inf if seconds is None else until - seconds
        growths = {name: Growth(since=since) for name in trace.machines if vms and seconds != 0}
        zones = zones_at(trace, text, until, settings, growths)
        catalog = catalog or types_of(trace.vms.profiles)
    if not catalog and not (catalog := _reserved_sizes(zones.values())):
        raise click.UsageError("there are no VM types to count, and no VMs: give --types")
    _report(zones, catalog, tenant, growths, as_json)


def zones_at(
    trace: Trace,
    policy: str,
    until: float,
    settings: Sequence[Setting] = (),
    growths: Mapping[str, Growth] | None = None,
) -> dict[str, Zone]:
    """It adds what it plays to the zones' `growths`."""
    simulation = Simulation(trace, policy, settings=settings)
    steps = takewhile(lambda step: step.time <= until, trace.steps())
    played = simulation.play(progress(steps, len(trace), "Placing", "requests"))
    for moment, zone, events in chain(played, simulation.run_until(until)):
        if growths:
            growths[zone].add(moment, events)
    return {name: allocator.zone for name, allocator in simulation.allocators.items()}


def _reserved_sizes(zones: Iterable[Zone]) -> list[VmType]:
    return types_of(booked.claim().vm for zone in zones for booked in zone.bookings.values())


def _report(
    zones: Mapping[str, Zone],
    types: Sequence[VmType],
    tenant: str,
    growths: Mapping[str, Growth],
    as_json: bool,
) -> None:
    rooms = {}
    for name, zone in zones.items():
        resilience, found = (
            resilience_of(zone),
            room_in(name, zone, types, tenant, growths.get(name)),
        )
        rooms[name] = [replace(room, resilience=resilience) for room in found]
    if as_json:
        print_json([*chain(*rooms.values())])
        return
    print_counts([*chain(*rooms.values())])
    for name, zone in zones.items():
        print_outlook(zone, rooms[name])


def _size_fleet(
    trace: Trace, policy: str, settings: Sequence[Setting], out: Path | None, as_json: bool
) -> None:
    fleets = [smallest_fleet(trace, zone, policy, settings) for zone in trace.machines]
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
