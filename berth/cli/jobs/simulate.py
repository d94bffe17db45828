"""`berth jobs simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from berth.cli.common.options import FILE, FOLDER, NumberRange
from berth.files import InputError, MachinesFile
from schemas.model import Machine, Resources

if TYPE_CHECKING:
    from berth.jobs.world import Server


@click.command(options_metavar="[OPTIONS]", context_settings={"show_default": True})
@click.argument("more", nargs=-1, type=FILE, metavar="")
@click.option(
    "--workflow",
    multiple=True,
    required=True,
    type=FILE,
    metavar="FILE...",
    help="Job files: TOML, JSON or WfFormat. All are submitted at time 0.",
)
@click.option("--machines", required=True, type=FILE, help="The servers, as machines.csv.")
@click.option("--zone", help="Needed only if the machines file has several.")
@click.option("--out", required=True, type=FOLDER, help="The folder for the results.")
@click.option(
    "--scheduler", type=click.Choice(["apollo", "random", "least-loaded"]), default="apollo"
)
@click.option("--seed", type=click.IntRange(0), default=0)
@click.option(
    "--estimate-error",
    type=NumberRange(0, 3),
    default=0.3,
    help="The sigma of the log-normal errors in run time estimates.",
)
@click.option(
    "--stragglers",
    type=NumberRange(0, 1),
    default=0.02,
    help="The part of tasks that run 2 to 10 times slower.",
)
@click.option(
    "--report-seconds",
    type=NumberRange(0.05, 3600),
    default=1.0,
    help="Schedulers see load that is one to two times this old.",
)
@click.option("--suspend", is_flag=True, help="Suspend opportunistic tasks, rather than end them.")
def simulate(
    more: tuple[Path, ...],
    workflow: tuple[Path, ...],
    machines: Path,
    zone: str | None,
    out: Path,
    scheduler: str,
    seed: int,
    estimate_error: float,
    stragglers: float,
    report_seconds: float,
    suspend: bool,
) -> None:
    """Simulate jobs on a cluster. It needs no broker, and runs no command.

    Writes tasks.csv, tasks.jsonl, summary.json and timeline.svg.

    \b
    Example:
      berth jobs simulate --workflow a.json b.toml --machines machines.csv --out run
    """
    # Imported here, so that other commands do not wait for Numba.
    import numpy as np
    from tqdm import tqdm

    from allocator.jobs.graph import JobGraph
    from allocator.jobs.validation import InvalidJob
    from berth.jobs.files import job_name, read_job
    from berth.jobs.results import summary_of, write_results
    from berth.jobs.simulator import STRATEGIES, Simulation
    from berth.jobs.world import Arrival, World

    servers = _servers(machines, zone)
    sizes = np.array([(server.cpu, server.memory) for server in servers]).T
    arrivals: dict[str, Arrival] = {}
    for path in (*workflow, *more):
        name, graph = job_name(path), JobGraph(read_job(path))
        if name in arrivals:
            raise InputError(path, None, f"another file already gives the job name {name!r}")
        try:
            graph.check_fits(*sizes)
        except InvalidJob as error:
            raise InputError(path, None, str(error)) from None
        arrivals[name] = Arrival(name, graph)

    world = World(seed, estimate_error, stragglers, report_seconds=report_seconds, suspend=suspend)
    simulation = Simulation(servers, list(arrivals.values()), STRATEGIES[scheduler], world)
    total = sum(arrival.graph.size for arrival in arrivals.values())
    try:
        out.mkdir(parents=True, exist_ok=True)
        with tqdm(total=total, unit="task", delay=1, disable=None) as bar:
            outcome = simulation.run(progress=bar.update)
        summary = summary_of(outcome, scheduler, world)
        write_results(out, outcome, summary)
    except OSError as error:
        where = error.filename or out
        raise InputError(where, None, f"cannot be written: {error.strerror}") from None
    click.echo(
        f"{summary['tasks_finished']:,} tasks finished, {summary['duplicates']:,} duplicates, "
        f"mean job time {summary['mean_job_seconds']:,.1f} s. Results are in {out}"
    )


def _servers(path: Path, zone: str | None) -> list["Server"]:
    zones = (file := MachinesFile(path)).machines()
    if not zones:
        raise InputError(path, None, "it has no machines")
    if zone is None and len(zones) == 1:
        (zone,) = zones
    if zone is None or zone not in zones:
        raise InputError(path, None, f"give --zone, as one of {', '.join(zones)}")
    states = file.states[zone]
    return [_server(m) for m in zones[zone] if states.get(m.machine_id, "enabled") == "enabled"]


def _server(machine: Machine) -> "Server":
    from berth.jobs.world import Server

    size, reserve = machine.capacity, machine.reserve or Resources()
    rack = (machine.cluster, machine.rack) if machine.rack else (machine.machine_id,)
    cpu, memory = size.cpu_millis - reserve.cpu_millis, size.memory_bytes - reserve.memory_bytes
    return Server(machine.machine_id, repr(rack), cpu, memory)
