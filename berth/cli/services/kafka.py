"""`berth kafka`: a local broker that runs in the background."""

from pathlib import Path

import click

from berth.local.broker import BrokerError, data_folder, detached

DEFAULT_PORT = 9092

_folder_option = click.option(
    "--data",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=lambda: data_folder() / "kafka",
    show_default="~/.local/share/berth/kafka",
    help="The folder that holds the broker's data.",
)


@click.group()
def kafka() -> None:
    """Run Apache Kafka on this machine.

    \b
    Example:
      berth kafka up
    """


@kafka.command()
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    show_default=str(DEFAULT_PORT),
    help="The port on 127.0.0.1.",
)
@_folder_option
def up(port: int | None, folder: Path) -> None:
    """Start a broker in the background, on loopback.

    The first start fetches Kafka with Maven, unless KAFKA_HOME names a copy.

    \b
    Example:
      berth kafka up --port 19092
    """
    if broker := detached.running(folder):
        if port and not broker.bootstrap.endswith(f":{port}"):
            raise BrokerError(f"Kafka runs at {broker.bootstrap}: run `berth kafka down` first")
        click.echo(f"{broker.description} is already running at {broker.bootstrap}")
        return
    click.echo(f"Starting Kafka in {folder}...", err=True)
    broker = detached.up(folder, port or DEFAULT_PORT)
    click.echo(f"{broker.description} is running at {broker.bootstrap}")


@kafka.command()
@_folder_option
def down(folder: Path) -> None:
    """Stop the broker that `berth kafka up` started. Its data stays.

    \b
    Example:
      berth kafka down
    """
    stopped = detached.down(folder)
    click.echo(f"Kafka has stopped. Its data is in {folder}" if stopped else "Kafka is not running")
