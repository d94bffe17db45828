"""`berth import`: public traces as machines.csv and vms.csv."""

from collections.abc import Callable
from pathlib import Path

import click

from berth.files import InputError, write_machines, write_vms
from berth.importers import import_alibaba_gpu, import_azure_packing
from berth.trace import Trace

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_out_option = click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for machines.csv and vms.csv.",
)
_force_option = click.option("--force", is_flag=True, help="Replace the files if they exist.")


@click.group("import")
def import_trace() -> None:
    """Convert a public trace into files for `berth simulate` and `berth compare`.

    \b
    Example:
      berth import azure-packing packing_trace_zone_a_v1.sqlite --out azure
    """


@import_trace.command("azure-packing")
@click.argument("database", type=_FILE)
@_out_option
@click.option("--kind", type=int, help="Keep only the VMs that this machineId can run.")
@click.option(
    "--spare",
    type=click.IntRange(0, 1000),
    default=10,
    show_default=True,
    help="Machines beyond peak demand, in percent.",
)
@_force_option
def azure_packing(database: Path, out: Path, kind: int | None, spare: int, force: bool) -> None:
    """Convert the SQLite file of the Azure trace for packing (2020).

    Amounts become percentages of a machine. The trace lists no machines, so each kind of machine
    gets enough for its peak demand.

    \b
    Example:
      berth import azure-packing packing_trace_zone_a_v1.sqlite --out azure --kind 16
    """
    _save(lambda: import_azure_packing(database, kind, spare / 100), out, force)


@import_trace.command("alibaba-gpu")
@click.option("--nodes", required=True, type=_FILE, help="An openb_node_list CSV file.")
@click.option("--pods", required=True, type=_FILE, help="An openb_pod_list CSV file.")
@_out_option
@_force_option
def alibaba_gpu(nodes: Path, pods: Path, out: Path, force: bool) -> None:
    """Convert Alibaba's 2023 GPU trace.

    \b
    Example:
      berth import alibaba-gpu --nodes openb_node_list_all_node.csv \\
        --pods openb_pod_list_default.csv --out alibaba
    """
    _save(lambda: import_alibaba_gpu(nodes, pods), out, force)


def _save(read: Callable[[], Trace], out: Path, force: bool) -> None:
    machines_file, vms_file = out / "machines.csv", out / "vms.csv"
    for file in (machines_file, vms_file):
        if file.exists() and not force:
            raise InputError(file, None, "already exists: give --force to replace it")
    trace = read()
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_machines(machines_file, trace.machines)
        write_vms(vms_file, trace.vms)
    except OSError as error:
        where = error.filename or out
        raise InputError(where, None, f"cannot be written: {error.strerror}") from None
    click.echo(f"{machines_file}: {sum(map(len, trace.machines.values())):,} machines")
    click.echo(f"{vms_file}: {trace.vm_count:,} VMs")
