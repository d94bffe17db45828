"""What the commands that run until they are stopped have in common."""

import signal
import sys
import threading
from contextlib import AbstractContextManager, nullcontext

import click

from berth.cli.common.options import FOLDER, together
from berth.cli.services.logs import start_logging
from berth.local.broker import data_folder
from streams.jobs.probes import Probes
from streams.kafka.connection import Connection
from streams.runtime.endpoints import serving

state_option = click.option(
    "--state",
    type=FOLDER,
    default=lambda: data_folder() / "state",
    show_default="~/.local/share/berth/state",
    help="The folder for RocksDB. Two processes of one kind need one each.",
)

port_options = together(
    click.option(
        "--port",
        type=click.IntRange(0, 65535),
        help="Serve /metrics, /healthz and /readyz on this port.",
    ),
    click.option("--host", default="127.0.0.1", show_default=True, help="Where --port listens."),
)


def stop_on_signals(stopping: threading.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        # On a thread, since the handler may interrupt one that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())


def become_service(role: str, connection: Connection, stopping: threading.Event) -> None:
    """For a service that has no options for its log."""
    start_logging(role, "info", not sys.stderr.isatty(), connection.redact)
    stop_on_signals(stopping)


def probing(probes: Probes, host: str, port: int | None) -> AbstractContextManager[object]:
    if port is None:
        return nullcontext()
    return serving(probes, probes.ailments, probes.obstacles, host, port)
