"""`berth observer`."""

import logging
import os
import sys
from functools import partial
from pathlib import Path

import click

from berth.cli.common.options import FILE, FOLDER, with_connection
from berth.cli.services.logs import start_logging
from berth.local.broker import data_folder
from berth.local.processes import end_with_stdin_option
from streams.client.views import only_zone
from streams.kafka.connection import Connection, check_zone_name

DASHBOARD_PORT = 6066
TOKEN_VARIABLE = "BERTH_DASHBOARD_TOKEN"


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
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="Where the dashboard and the API listen. Any address but loopback needs a token.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=DASHBOARD_PORT,
    show_default=True,
    help="Their port.",
)
@click.option(
    "--token-file",
    type=FILE,
    show_default=f"the token is ${TOKEN_VARIABLE}, or there is none",
    help="A file with the token that visitors must give.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="info",
    show_default=True,
    help="The least that is logged.",
)
@click.option(
    "--log-format",
    type=click.Choice(["json", "text"]),
    default=lambda: "text" if sys.stderr.isatty() else "json",
    help="By default, text on a terminal and otherwise JSON.",
)
@end_with_stdin_option
@with_connection
def observer(
    connection: Connection,
    zones: tuple[str, ...],
    state: Path,
    host: str,
    port: int,
    token_file: Path | None,
    log_level: str,
    log_format: str,
) -> None:
    """Check each commit again as it lands, and serve the dashboard, figures and metrics.

    A commit that breaks capacity, a group rule or another hard rule raises an alert on the topic
    `alerts`.

    \b
    Example:
      berth observer --zone z1
      curl http://127.0.0.1:6066/zones/z1/windows?seconds=300
    """
    # Faust and aiohttp are slow to import.
    from berth.dashboard.server import add_dashboard
    from streams.observer.app import observe
    from streams.observer.guard import Listener

    token = (
        token_file.read_text("utf-8-sig") if token_file else os.environ.get(TOKEN_VARIABLE) or None
    )
    if token is None and connection.signs_in:
        raise ValueError(
            "Kafka asks for credentials, so the observer must too, on loopback as well: "
            f"set {TOKEN_VARIABLE}, or give --token-file"
        )
    listener = Listener(host, port, token and token.strip())
    start_logging("observer", log_level, log_format == "json", connection.redact)
    # Faust's own chatter goes to the logger of whichever module subclasses it.
    logging.getLogger("streams.observer.driver").setLevel(logging.WARNING)
    names = [check_zone_name(zone) for zone in zones] or [only_zone(connection)]
    observe(connection, names, state, listener, partial(add_dashboard, connection, state))
