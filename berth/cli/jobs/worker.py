"""`berth worker`."""

import os
import socket
from pathlib import Path

import click

from berth.cli.common.options import FOLDER, with_connection, zone_option
from berth.cli.services.serving import become_service, port_options, probing
from berth.files import parse_amount
from berth.local.broker import data_folder
from schemas.validation import check_name
from streams.client.views import only_zone
from streams.jobs.worker import Host, TaskWorker
from streams.kafka.connection import Connection


@click.command()
@click.option(
    "--run-commands",
    is_flag=True,
    help="Required. Whoever can write to the zone's job topics can then run code as this user.",
)
@click.option(
    "--name",
    default=socket.gethostname,
    show_default="the host's name",
    help="The machine's id. VMs that are placed on it take their room from the tasks.",
)
@click.option("--rack", show_default="a rack of its own", help="Unique in the zone.")
@click.option("--cpu", show_default="all", help="Cores, for VMs and tasks together.")
@click.option("--memory", show_default="all", help="GiB, or with a unit, such as 512Mi.")
@click.option(
    "--data",
    type=FOLDER,
    default=lambda: data_folder() / "jobs",
    show_default="~/.local/share/berth/jobs",
    help="Where tasks write. Workers must share it if tasks read each other's files.",
)
@click.option("--suspend", is_flag=True, help="Suspend opportunistic tasks, rather than end them.")
@port_options
@zone_option
@with_connection
def worker(
    connection: Connection,
    zone: str | None,
    run_commands: bool,
    name: str,
    rack: str | None,
    cpu: str | None,
    memory: str | None,
    data: Path,
    suspend: bool,
    port: int | None,
    host: str,
) -> None:
    """Queue and run the tasks of batch jobs on this machine.

    \b
    Example:
      berth worker --run-commands --name m1 --rack r1 --cpu 16 --memory 64 --data /mnt/jobs
    """
    if not run_commands:
        raise ValueError(
            "a worker runs whatever commands arrive on the zone's job topics, as this user: "
            "give --run-commands to allow that"
        )
    check_name("--name", name)
    check_name("--rack", rack or name)
    cpu_millis = parse_amount("cpu", cpu or str(os.cpu_count() or 1))
    if not cpu_millis:
        raise ValueError("--cpu must be more than 0")
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    memory_bytes = parse_amount("memory", memory) if memory else installed
    machine = Host(name, rack or name, cpu_millis, memory_bytes, data, suspend)
    server = TaskWorker(connection, zone or only_zone(connection), machine)
    become_service("job-worker", connection, server.stopping)
    with probing(server.probes, host, port):
        server.run()
