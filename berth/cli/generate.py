"""`berth generate`: a made-up fleet and workload, as files."""

from pathlib import Path
from typing import Any

import click

from berth.files import InputError, write_machines, write_vms
from berth.generate import Recipe
from berth.generate import generate as generate_trace


@click.command(context_settings={"show_default": True})
@click.option(
    "--out",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for machines.csv and vms.csv.",
)
@click.option("--machines", default=Recipe.machines, help="Machines in all zones together.")
@click.option("--hours", type=float, default=Recipe.hours, help="How long VMs come and go.")
@click.option("--seed", default=Recipe.seed, help="The same seed gives the same files.")
@click.option("--zones", default=Recipe.zones, help="Zones, of equal size.")
@click.option("--cluster-size", default=Recipe.cluster_size, help="Machines in a cluster, roughly.")
@click.option("--fill", default=Recipe.fill, help="The share of cores that VMs hold.")
@click.option("--grouped", default=0.0, help="The share of VMs with a group constraint.")
@click.option("--ganged", default=0.0, help="The share of VMs in requests for several.")
@click.option("--urgent", default=0.0, help="The share of VMs with a higher priority.")
@click.option("--force", is_flag=True, help="Replace the files if they exist.")
def generate(out: Path, force: bool, **options: Any) -> None:
    """Write a seeded fleet and workload.

    The files are input for `berth simulate` and `berth run`.

    \b
    Example:
      berth generate --out fleet --machines 2000 --hours 12 --grouped 0.2
    """
    try:
        recipe = Recipe(**options)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    machines_file, vms_file = out / "machines.csv", out / "vms.csv"
    for file in (machines_file, vms_file):
        if file.exists() and not force:
            raise InputError(file, None, "already exists: give --force to replace it")
    trace = generate_trace(recipe)
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_machines(machines_file, trace.machines)
        write_vms(vms_file, trace.vms)
    except OSError as error:
        where = error.filename or out
        raise InputError(where, None, f"cannot be written: {error.strerror}") from None
    click.echo(f"{machines_file}: {recipe.machines:,} machines")
    click.echo(f"{vms_file}: {trace.vm_count:,} VMs over {recipe.hours:g} hours")
