"""The commands of `berth jobs` that speak to a live zone."""

import functools
from pathlib import Path
from typing import Any

import click

from berth.cli.common.options import (
    FILE,
    FOLDER,
    Command,
    NumberRange,
    json_option,
    with_connection,
    with_zone,
    zone_option,
)
from berth.cli.common.output import print_json, print_table
from berth.cli.jobs.output import (
    print_matrix,
    print_result,
    print_status,
    printable_lines,
    seconds_of,
    server_row,
)
from berth.cli.jobs.scheduler import scheduler
from berth.cli.jobs.simulate import simulate
from berth.jobs.client import JobClient, JobFailed
from berth.jobs.explain import explain as explanation
from berth.jobs.timeline import timeline_svg
from streams.kafka.connection import Connection

job_argument = click.argument("job")


@click.group(commands=[scheduler, simulate])
def jobs() -> None:
    """Run batch jobs on the capacity that VMs leave.

    \b
    Example:
      berth jobs scheduler &
      berth worker --run-commands &
      berth jobs submit examples/word-count/job.toml --wait
    """


def with_job_client(command: Command) -> Command:
    @functools.wraps(command)
    def with_it(connection: Connection, zone: str, timeout: float = 30, **arguments: Any) -> Any:
        try:
            return command(client=_client(connection, zone, timeout), **arguments)
        except JobFailed as error:
            raise click.ClickException(printable_lines(str(error))) from None

    return with_zone(with_it)


timeout_option = click.option(
    "--timeout",
    type=NumberRange(0, 1e6),
    default=30.0,
    show_default=True,
    help="Seconds to wait for a scheduler to answer.",
)


@jobs.command()
@click.argument("file", type=FILE)
@click.option("--wait", is_flag=True, help="Wait for the job, and print its result.")
@click.option("--no-commands", is_flag=True, help="Tasks only hold their room for their run time.")
@timeout_option
@with_job_client
def submit(client: JobClient, file: Path, wait: bool, no_commands: bool) -> None:
    """Submit a job, given as TOML, JSON or WfFormat, and print its id.

    \b
    Example:
      berth jobs submit job.toml --wait
    """
    job = client.submit(file, commands=not no_commands)
    click.echo(job, err=wait)
    if wait:
        print_result(client, job, as_json=False)


@jobs.command()
@job_argument
@json_option
@with_job_client
def watch(client: JobClient, job: str, as_json: bool) -> None:
    """Print a job's status as it changes. Exit 1 unless it succeeds.

    \b
    Example:
      berth jobs watch word-count-1f0c2d9e77ab
    """
    for status in client.watch(job):
        print_status(status, as_json)
    if status.state != "succeeded":
        raise click.exceptions.Exit(1)


@jobs.command()
@job_argument
@json_option
@with_job_client
def result(client: JobClient, job: str, as_json: bool) -> None:
    """Wait for a job, and print the standard output of its last tasks.

    \b
    Example:
      berth jobs result word-count-1f0c2d9e77ab > top.txt
    """
    print_result(client, job, as_json)


@jobs.command()
@job_argument
@json_option
@timeout_option
@with_job_client
def cancel(client: JobClient, job: str, as_json: bool) -> None:
    """Stop a job and its tasks.

    \b
    Example:
      berth jobs cancel word-count-1f0c2d9e77ab
    """
    print_status(client.cancel(job), as_json)


@jobs.command("list")
@json_option
@with_job_client
def list_jobs(client: JobClient, as_json: bool) -> None:
    """List running jobs, and those that ended in the last week.

    \b
    Example:
      berth jobs list --json
    """
    statuses = client.jobs()
    if as_json:
        return print_json(statuses)
    rows = [
        (s.job, s.state, f"{s.tasks_finished}/{s.tasks}", f"{seconds_of(s):.1f}", s.reason[:100])
        for s in statuses
    ]
    return print_table(("JOB", "STATE", "TASKS", "SECONDS", "REASON"), rows)


@jobs.command()
@click.argument("server", required=False)
@json_option
@with_job_client
def servers(client: JobClient, server: str | None, as_json: bool) -> None:
    """List the servers or, for one of them, show its wait-time matrix.

    \b
    Example:
      berth jobs servers m1
    """
    loads = [load for load in client.servers() if server in (None, load.server)]
    if server is not None and not loads:
        raise ValueError(f"no server named {server!r} has reported")
    if as_json:
        print_json(loads)
    elif server is not None:
        print_matrix(loads[0])
    else:
        header = ("SERVER", "RACK", "CORES", "GIB", "RUNNING", "QUEUED", "FAILING", "HEARD")
        print_table(header, map(server_row, loads))


@jobs.command()
@job_argument
@click.argument("task")
@click.option("--simulated", type=FOLDER, help="Read what `berth jobs simulate` wrote here.")
@json_option
@zone_option
@with_connection
def explain(
    connection: Connection,
    zone: str | None,
    job: str,
    task: str,
    simulated: Path | None,
    as_json: bool,
) -> None:
    """Show a task's I, W and R on the chosen server and the runners-up.

    \b
    Example:
      berth jobs explain word-count-1f0c2d9e77ab aggregate.0
    """
    if simulated:
        from berth.jobs.results import read_tasks

        tasks = read_tasks(simulated, job)
    else:
        tasks = _client(connection, zone).tasks(job)
    found = next((status for status in tasks if status.id == task), None)
    if found is None:
        example = f"; one that has is {tasks[0].id!r}" if tasks else ""
        raise ValueError(f"no task {task!r} of job {job!r} has been dispatched{example}")
    if as_json:
        print_json(found)
    else:
        click.echo(printable_lines(explanation(found)))


@jobs.command()
@job_argument
@click.option("--out", required=True, type=FILE, help="The SVG file to write.")
@with_job_client
def timeline(client: JobClient, job: str, out: Path) -> None:
    """Draw a job's finished tasks by server and time.

    \b
    Example:
      berth jobs timeline word-count-1f0c2d9e77ab --out timeline.svg
    """
    out.write_text(timeline_svg(client.tasks(job), client.status(job).submitted), encoding="utf-8")


def _client(connection: Connection, zone: str | None, timeout: float = 30) -> JobClient:
    bootstrap, prefix, settings = connection.bootstrap, connection.prefix, connection.settings
    return JobClient(bootstrap, zone=zone, prefix=prefix, kafka_settings=settings, timeout=timeout)
