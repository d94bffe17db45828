"""How `berth jobs` prints jobs and servers."""

import time

import click
from tqdm import tqdm

from allocator.jobs.waits import expected_wait
from berth.cli.common.output import print_json, print_table, printable, say
from berth.jobs.client import JobClient
from schemas.jobs import JobStatus, ServerLoad
from schemas.units import GIB, number_text


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def seconds_of(status: JobStatus) -> float:
    return (status.ended or time.time()) - status.submitted


def print_status(status: JobStatus, as_json: bool) -> None:
    if as_json:
        print_json(status)
    else:
        progress = (
            f"{status.tasks_finished} of {status.tasks} tasks after {seconds_of(status):.1f} s"
        )
        say(f"{status.state}: {progress}" + (f"; {status.reason}" if status.reason else ""))


def print_result(client: JobClient, job: str, as_json: bool) -> None:
    with tqdm(unit="task", leave=False, disable=None) as bar:
        for status in client.watch(job):
            bar.total = status.tasks
            bar.set_postfix_str(printable(status.reason[:60]))
            bar.update(status.tasks_finished - bar.n)
    outputs = client.result(job)
    if as_json:
        print_json(outputs)
    else:
        # As the tasks wrote it: this is the job's data.
        click.echo("".join(outputs.values()), nl=False, color=True)


def server_row(load: ServerLoad) -> tuple[object, ...]:
    room = load.waits[-1]
    return (
        load.server,
        load.rack,
        number_text("cpu", room.cpu_millis),
        number_text("memory", room.memory_bytes),
        load.running,
        load.queued,
        f"{load.failure_rate:.0%}",
        f"{max(time.time() - load.time, 0):.0f} s ago",
    )


def print_matrix(load: ServerLoad) -> None:
    room = load.waits[-1]
    cores = [2**power for power in range(max(room.cpu_millis // 1000, 1).bit_length())]
    sizes = [2**power for power in range(max(room.memory_bytes // GIB, 1).bit_length())]
    rows = [
        (f"{n} cores", *(f"{expected_wait(load.waits, n * 1000, m * GIB):.1f}" for m in sizes))
        for n in cores
    ]
    print_table(("WAIT, S", *(f"{size} GiB" for size in sizes)), rows)
