"""`berth observer`."""

import logging
import sys
from pathlib import Path

import click

from berth.broker import data_folder
from berth.cli.options import FOLDER, with_connection
from berth.logs import start_logging
from streams.connection import Connection, check_zone_name
from streams.views import only_zone


@click.command()
@click.option(
    "--zone",
    "zones",
    multiple=True,
    envvar="BERTH_ZONE",
    show_default="$BERTH_ZONE, or the only zone",
    help="A zone to observe; repeat it for several.",
)
@click.option(
    "--state",
    type=FOLDER,
    default=lambda: data_folder() / "state",
    show_default="~/.local/share/berth/state",
    help="The folder for RocksDB.",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="Where the API listens.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=6066, show_default=True, help="Its port."
)
@click.option(
    "--log-format",
    type=click.Choice(["json", "text"]),
    default=lambda: "text" if sys.stderr.isatty() else "json",
    help="By default, text on a terminal and otherwise JSON.",
)
@with_connection
def observer(
    connection: Connection,
    zones: tuple[str, ...],
    state: Path,
    host: str,
    port: int,
    log_format: str,
) -> None:
    """Check each commit again as it lands, and serve figures for each minute as JSON.

    A commit that breaks capacity, a group rule or another hard rule raises an alert on the topic
    `alerts`. The API has no authentication.

    \b
    Example:
      berth observer --zone z1
      curl http://127.0.0.1:6066/zones/z1/windows?seconds=300
    """
    from streams.observer.app import observe  # Faust is slow to import

    start_logging("observer", "info", log_format == "json", connection.redact)
    # Faust's own chatter goes to the logger of whichever module subclasses it.
    logging.getLogger("streams.observer.driver").setLevel(logging.WARNING)
    names = [check_zone_name(zone) for zone in zones] or [only_zone(connection)]
    observe(connection, names, state, host, port)
