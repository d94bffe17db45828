"""`berth replay`."""

import functools
import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import click
from msgspec import Struct, structs

from berth.analysis.replay.bars import ledger_progress
from berth.analysis.replay.export import SUFFIXES, export, iso
from berth.analysis.replay.recording import Until
from berth.analysis.replay.region import Recordings
from berth.analysis.replay.rows import (
    EventRow,
    MachineRow,
    VmRow,
    for_its_request,
    machine_rows,
    moment,
    vm_rows,
)
from berth.analysis.replay.what_if import Comparison
from berth.cli.common.options import FILE, Command, Decorator, json_option, together
from berth.cli.common.output import print_json, print_table, say
from berth.cli.common.zones import Zones, with_zones
from berth.files import parse_time
from berth.files.policies import policy_text

_DIFFERENCES_SHOWN = 10
_WITH_A_REASON = ("", "status", "setting", "fault", "stranded", "lost", "reservation")


def _time(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
    try:
        return None if text is None else parse_time("the time", text)
    except ValueError as error:
        raise click.BadParameter(str(error), param=option) from None


def _table_file(_: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
    if path and not path.name.lower().endswith(SUFFIXES):
        raise click.BadParameter(f"the name must end in {', '.join(SUFFIXES)}", param=option)
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"there is no folder {path.parent}", param=option)
    return path


_out_option = click.option(
    "--out", type=FILE, callback=_table_file, help="Write a .csv, .csv.gz or .parquet file."
)
_since_option = click.option(
    "--since", metavar="TIME", callback=_time, help="Leave out what came before this time."
)


def _with_recording(time_flag: str) -> Decorator:
    """Passes `zones`, their `recordings` and `until`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def recorded(zones: Zones, time: float | None, offset: int | None, **rest: Any) -> None:
            if zones.region and offset is not None:
                raise click.UsageError(f"each zone has its own offsets: give {time_flag} or --zone")
            until = Until(*(math.inf if limit is None else limit for limit in (time, offset)))
            with ledger_progress() as progress:
                recordings = Recordings(zones.connection, zones.names, progress, bool(zones.region))
                command(zones=zones, recordings=recordings, until=until, **rest)

        time_help = "Stop at this ISO date (UTC unless it says otherwise), or seconds since 1970."
        return together(
            click.option(time_flag, "time", metavar="TIME", callback=_time, help=time_help),
            click.option("--offset", type=click.IntRange(0), help="Stop at this ledger offset."),
            with_zones,
        )(recorded)

    return decorate


@click.group()
def replay() -> None:
    """Read the past out of a zone's ledger, or those of a region. It changes nothing.

    \b
    Example:
      berth replay history --vm web-1
    """


@replay.command()
@click.option("--vms", is_flag=True, help="List the VMs, and not the machines.")
@_out_option
@json_option
@_with_recording("--at")
def zone(
    zones: Zones, recordings: Recordings, until: Until, vms: bool, out: Path | None, as_json: bool
) -> None:
    """Show the machines or the VMs as of a time or an offset.

    \b
    Example:
      berth replay zone --at 2025-01-31T09:30:00Z --vms
    """
    pasts = {name: recording.zone_at(until) for name, recording in recordings.by_zone.items()}
    rows_of = vm_rows if vms else machine_rows
    found = ((name, row) for name, past in pasts.items() for row in rows_of(past.zone))
    kind, rows = recordings.table(VmRow if vms else MachineRow, found)
    if out or as_json:
        _deliver(kind, rows, out, as_json)
        return
    print_table(kind.__struct_fields__, ([*map(_cell, structs.astuple(row))] for row in rows))
    for name, (past, point) in pasts.items():
        when = (
            f"offset {point.ledger_offset}, {iso(moment(point.time))}"
            if point.sequence
            else "the start"
        )
        stranded = f" and {len(past.stranded):,} stranded" if past.stranded else ""
        counts = f"{len(past.vms):,} VMs on {len(past.hosts):,} machines{stranded}"
        say(f"{zones.prefix(name)}{counts}, as of {when}")


@replay.command()
@click.option("--vm", "vm_id", help="Only this VM id. Add --tenant if several tenants use it.")
@click.option("--machine", help="Only this machine, and the VMs that came to it or left it.")
@click.option("--tenant", help="Only this tenant's requests and VMs.")
@_since_option
@_out_option
@json_option
@_with_recording("--until")
def history(
    zones: Zones,
    recordings: Recordings,
    until: Until,
    vm_id: str | None,
    machine: str | None,
    tenant: str | None,
    since: float | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """List what happened to a VM, a machine or a tenant.

    The reason is the sender's claim. So is the actor, unless it is marked as proven by a gateway.

    \b
    Example:
      berth replay history --vm web-1 --tenant acme
    """
    if vm_id is None and machine is None and tenant is None:
        raise click.UsageError("give --vm, --machine or --tenant; `replay export` writes all")
    rows = (
        (name, row if tenant in (None, row.tenant) else for_its_request(row))
        for name, row in _events(recordings, since, until)
        if vm_id in (None, row.vm_id)
        and machine in (None, row.machine_id, row.previous_machine_id)
        and (tenant in (None, row.tenant) or (vm_id is None and tenant == row.request_tenant))
    )
    if out or as_json:
        _deliver(*recordings.table(EventRow, rows), out, as_json)
        return
    header = (
        "time",
        "offset",
        "tenant",
        "vm",
        "what",
        "machine",
        "request",
        "sender claims",
        "why",
    )
    if lines := [(name, *_story(row)) for name, row in rows]:
        zones.print_rows(("zone", *header), lines)
    else:
        say("No event matches.")


@replay.command("export")
@click.argument("file", type=FILE, callback=_table_file)
@_since_option
@_with_recording("--until")
def export_events(
    zones: Zones, recordings: Recordings, until: Until, file: Path, since: float | None
) -> None:
    """Write the whole ledger to FILE, a .csv, .csv.gz or .parquet, with a row for each event.

    \b
    Example:
      berth replay export january.parquet --since 2025-01-01 --until 2025-02-01
    """
    _deliver(*recordings.table(EventRow, _events(recordings, since, until)), file, as_json=False)


@replay.command("what-if")
@click.option("--policy", required=True, metavar="NAME_OR_FILE", help="A preset or a policy file.")
@json_option
@_with_recording("--until")
def what_if(zones: Zones, recordings: Recordings, until: Until, policy: str, as_json: bool) -> None:
    """Decide the recorded requests again under another policy, beside what happened.

    \b
    Example:
      berth replay what-if --policy spread
    """
    text = policy_text(policy)
    _mention_trim(recordings)
    found = {name: each.what_if(text, until) for name, each in recordings.by_zone.items()}
    if as_json:
        comparisons = list(recordings.table(Comparison, found.items())[1])
        print_json(comparisons if zones.region else comparisons[0])
        return
    for name, comparison in found.items():
        if zones.region:
            say(f"Zone {name}")
        _print_comparison(comparison, policy)


def _events(
    recordings: Recordings, since: float | None, until: Until
) -> Iterator[tuple[str, EventRow]]:
    if since is not None and since > until.time:
        raise click.UsageError("--since is after --until")
    _mention_trim(recordings)
    return recordings.events(-math.inf if since is None else since, until)


def _mention_trim(recordings: Recordings) -> None:
    for recording in recordings.by_zone.values():
        if recording.trimmed:
            click.echo(f"Note: {recording.trimmed}.", err=True)


def _deliver(kind: type[Struct], rows: Iterable[Struct], out: Path | None, as_json: bool) -> None:
    if out is None:
        print_json(list(rows))
    elif as_json:
        print_json({"file": str(out), "rows": export(out, kind, rows)})
    else:
        say(f"{export(out, kind, rows):,} rows written to {out}")


def _cell(value: Any) -> object:
    if isinstance(value, float):
        return f"{value:,.3f}".rstrip("0").rstrip(".")
    return "" if value is None else iso(value) if isinstance(value, datetime) else value


def _story(row: EventRow) -> tuple[object, ...]:
    places = dict.fromkeys(filter(None, (row.previous_machine_id, row.machine_id)))
    request = row.request_id or row.op
    if row.request_tenant not in ("", row.tenant):
        request += f" of {row.request_tenant}"
    actor = f"{row.proven_actor} (proven)" if row.proven_actor else row.claimed_actor
    claims = ": ".join(filter(None, (actor, row.claimed_reason)))
    what = row.change or f"{row.op} {row.outcome}".strip()
    why = row.reason if row.change in _WITH_A_REASON else ""
    return (
        iso(row.time),
        row.offset,
        row.tenant,
        row.vm_id,
        what,
        " -> ".join(places),
        request,
        claims,
        why,
    )


def _print_comparison(comparison: Comparison, policy: str) -> None:
    recorded, other = structs.asdict(comparison.recorded), structs.asdict(comparison.what_if)
    lines = [
        (name.replace("_", " "), _cell(recorded[name]), _cell(other[name])) for name in recorded
    ]
    print_table(("", "recorded", policy), lines)
    say(f"{comparison.differing:,} requests have another outcome")
    if shown := comparison.differences[:_DIFFERENCES_SHOWN]:
        header = ("tenant", "request", "op", "recorded", policy)
        print_table(header, map(structs.astuple, shown), indent="  ")
