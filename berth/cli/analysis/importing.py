"""`berth import`: public traces as machines.csv and vms.csv."""

from pathlib import Path

import click

from berth.cli.analysis.trace_output import force_option, out_option, save_trace
from berth.importers import import_alibaba_gpu, import_azure_packing

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group("import")
def import_trace() -> None:
    """Convert a public trace into files for `berth simulate` and `berth compare`.

    \b
    Example:
      berth import azure-packing packing_trace_zone_a_v1.sqlite --out azure
    """


@import_trace.command("azure-packing")
@click.argument("database", type=_FILE)
@out_option
@click.option("--kind", type=int, help="Keep only the VMs that this machineId can run.")
@click.option(
    "--spare",
    type=click.IntRange(0, 1000),
    default=10,
    show_default=True,
    help="Machines beyond peak demand, in percent.",
)
@force_option
def azure_packing(database: Path, out: Path, kind: int | None, spare: int, force: bool) -> None:
    """Convert the SQLite file of the Azure trace for packing (2020).

    Amounts become percentages of a machine. The trace lists no machines, so each kind of machine
    gets enough for its peak demand.

    \b
    Example:
      berth import azure-packing packing_trace_zone_a_v1.sqlite --out azure --kind 16
    """
    save_trace(lambda: import_azure_packing(database, kind, spare / 100), out, force)


@import_trace.command("alibaba-gpu")
@click.option("--nodes", required=True, type=_FILE, help="An openb_node_list CSV file.")
@click.option("--pods", required=True, type=_FILE, help="An openb_pod_list CSV file.")
@out_option
@force_option
def alibaba_gpu(nodes: Path, pods: Path, out: Path, force: bool) -> None:
    """Convert Alibaba's 2023 GPU trace.

    \b
    Example:
      berth import alibaba-gpu --nodes openb_node_list_all_node.csv \\
        --pods openb_pod_list_default.csv --out alibaba
    """
    save_trace(lambda: import_alibaba_gpu(nodes, pods), out, force)
