"""`berth compare`."""

import gc
from pathlib import Path

import click

from allocator.policy import DEFAULT_PRESET, PRESETS
from berth.analysis.compare.from_files import read_trace
from berth.analysis.compare.from_ledger import play_ledger
from berth.analysis.compare.from_trace import play_trace
from berth.analysis.compare.report import page_of, table_of
from berth.cli.common.options import FILE, json_option, with_connection, zone_option
from berth.cli.common.output import print_json, print_table, say, warn
from berth.cli.common.trace_options import quotas_in, reservations_option
from berth.files.policies import policy_text
from streams.client.views import only_zone
from streams.kafka.connection import Connection
from streams.runtime.memory import spare_the_collector


@click.command()
@click.option("--machines", type=FILE, help="The fleet, as CSV.")
@click.option("--vms", type=FILE, help="The VMs, as CSV.")
@click.option("--types", type=FILE, help="A catalog of VM types, as CSV.")
@click.option("--quotas", type=FILE, help="Tenants' quotas, as CSV.")
@reservations_option
@click.option("--lifetimes", type=click.Choice(["known"]), help="Tell the allocator each VM's end.")
@click.option(
    "--keep-pins", is_flag=True, help="Take machine_id as a pin even if all VMs have one."
)
@click.option("--ledger", is_flag=True, help="In place of files: what a zone has recorded.")
@zone_option
@with_connection
@click.option(
    "--policy",
    "names",
    multiple=True,
    metavar="NAME_OR_FILE",
    show_default="every preset",
    help="A preset or a TOML file. Give it once for each policy.",
)
@click.option("--out", type=FILE, default="compare.html", show_default=True, help="The report.")
@json_option
def compare(
    machines: Path | None,
    vms: Path | None,
    types: Path | None,
    quotas: Path | None,
    reservations: Path | None,
    lifetimes: str | None,
    keep_pins: bool,
    ledger: bool,
    zone: str | None,
    connection: Connection,
    names: tuple[str, ...],
    out: Path,
    as_json: bool,
) -> None:
    """Run policies side by side, print a table, and write an HTML report.

    \b
    Example:
      berth compare --machines machines.csv --vms vms.csv --out report.html
      berth compare --ledger --policy pack --policy mine.toml
    """
    if ledger and any((machines, vms, types, quotas, reservations, lifetimes, keep_pins)):
        raise click.UsageError("--ledger takes machines, VMs and settings from the zone, not files")
    if not ledger and not (machines and vms):
        raise click.UsageError("give --machines and --vms, or --ledger")
    policies = {name: policy_text(name) for name in names or (DEFAULT_PRESET, *PRESETS)}
    if out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the name must end in .html", param_hint="--out")
    out.parent.mkdir(parents=True, exist_ok=True)
    if machines and vms:
        trace, unpinned = read_trace(
            machines, vms, types, lifetimes == "known", keep_pins, reservations
        )
        if unpinned:
            warn("Every VM has a machine_id, so each is placed afresh; --keep-pins keeps it there.")
        limits, results = quotas_in(quotas), []
        spare_the_collector()
        for name, text in policies.items():
            results.append(play_trace(trace, name, text, limits))
            gc.collect()  # the last policy's zones
        fleet_size = sum(map(len, trace.machines.values()))
        source = f"{trace.vm_count:,} VMs of {vms.name} on {fleet_size:,} machines"
        source += f" of {machines.name}{', with lifetimes known' if lifetimes else ''}"
        source += ", placed afresh" if unpinned else ""
    else:
        zone = zone or only_zone(connection)
        results, source = play_ledger(connection, zone, policies), f"The ledger of zone {zone}"
    if as_json:
        print_json(results)
    else:
        print_table(*table_of(results))
    out.write_text(page_of(results, source), encoding="utf-8", errors="replace")
    if not as_json:
        say(f"Wrote {out}")
