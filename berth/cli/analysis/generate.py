"""`berth generate`: a made-up fleet and workload, as files."""

from pathlib import Path
from typing import Any

import click

from berth.analysis.generate import Recipe
from berth.analysis.generate import generate as generate_trace
from berth.cli.analysis.trace_output import force_option, out_option, save_trace


@click.command(context_settings={"show_default": True})
@out_option
@click.option("--machines", default=Recipe.machines, help="Machines in all zones together.")
@click.option("--hours", type=float, default=Recipe.hours, help="How long VMs come and go.")
@click.option("--seed", default=Recipe.seed, help="The same seed gives the same files.")
@click.option("--zones", default=Recipe.zones, help="Zones, of equal size.")
@click.option("--cluster-size", default=Recipe.cluster_size, help="Machines in a cluster, roughly.")
@click.option("--fill", default=Recipe.fill, help="The share of cores that VMs hold.")
@click.option("--grouped", default=0.0, help="The share of VMs with a group constraint.")
@click.option("--ganged", default=0.0, help="The share of VMs in requests for several.")
@click.option(
    "--urgent", default=0.0, help="The share of VMs that may evict the rest, which are then spot."
)
@force_option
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
    save_trace(lambda: generate_trace(recipe), out, force)
