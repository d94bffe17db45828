"""For commands that write a trace as machines.csv and vms.csv."""

from collections.abc import Callable
from pathlib import Path

import click

from berth.analysis.trace import Trace
from berth.files import InputError, write_machines, write_vms

out_option = click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for machines.csv and vms.csv.",
)
force_option = click.option("--force", is_flag=True, help="Replace the files if they exist.")


def save_trace(make: Callable[[], Trace], out: Path, force: bool) -> None:
    """Refuses existing files before `make` is called, since that may take long."""
    machines_file, vms_file = out / "machines.csv", out / "vms.csv"
    for file in (machines_file, vms_file):
        if file.exists() and not force:
            raise InputError(file, None, "already exists: give --force to replace it")
    trace = make()
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_machines(machines_file, trace.machines)
        write_vms(vms_file, trace.vms)
    except OSError as error:
        where = error.filename or out
        raise InputError(where, None, f"cannot be written: {error.strerror}") from None
    click.echo(f"{machines_file}: {sum(map(len, trace.machines.values())):,} machines")
    click.echo(f"{vms_file}: {trace.vm_count:,} VMs")
