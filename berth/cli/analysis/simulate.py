"""`berth simulate`."""

from pathlib import Path

import click

from berth.analysis.simulate import Simulation, write_results
from berth.analysis.trace import load_trace
from berth.cli.common.options import FILE
from berth.cli.common.trace_options import (
    print_summary,
    quotas_in,
    reservations_option,
    trace_options,
)
from berth.files.policies import policy_text
from berth.progress import progress
from schemas.settings import Setting
from streams.runtime.memory import spare_the_collector


@click.command()
@trace_options
@click.option(
    "--seed", type=click.IntRange(0, 2**63 - 1), help="Break ties by a hash; 0 is file order."
)
@click.option("--lifetimes", type=click.Choice(["known"]), help="Tell the allocator each VM's end.")
@click.option("--changes", type=FILE, help="Machines to cordon, drain or fence on the way, as CSV.")
@reservations_option
def simulate(
    machines: Path,
    vms: Path,
    out: Path,
    edits: Path | None,
    policy: str | None,
    types: Path | None,
    quotas: Path | None,
    settings: list[Setting],
    seed: int | None,
    lifetimes: str | None,
    changes: Path | None,
    reservations: Path | None,
) -> None:
    """Place a file of VMs on a file of machines, with no broker.

    \b
    Example:
      berth simulate --machines machines.csv --vms vms.csv --out out
    """
    text = policy_text(policy, seed)
    trace = load_trace(machines, vms, changes, lifetimes == "known", types, edits, reservations)
    spare_the_collector()
    simulation = Simulation(trace, text, quotas_in(quotas), settings=settings)
    out.mkdir(parents=True, exist_ok=True)
    steps = progress(trace.steps(), len(trace), "Placing", "requests")
    print_summary(write_results(simulation, steps, out), out)
