"""What the commands that run until they are stopped have in common."""

import signal
import sys
import threading

import click

from berth.cli.common.options import FOLDER
from berth.cli.services.logs import start_logging
from berth.local.broker import data_folder
from streams.kafka.connection import Connection

state_option = click.option(
    "--state",
    type=FOLDER,
    default=lambda: data_folder() / "state",
    show_default="~/.local/share/berth/state",
    help="The folder for RocksDB. Two processes of one kind need one each.",
)


def stop_on_signals(stopping: threading.Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        # On a thread, since the handler may interrupt one that holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stopping.set).start())


def become_service(role: str, connection: Connection, stopping: threading.Event) -> None:
    """For a service that has no options for its log."""
    start_logging(role, "info", not sys.stderr.isatty(), connection.redact)
    stop_on_signals(stopping)
