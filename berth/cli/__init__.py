"""The `berth` command. A command's module is imported only when it is used."""

import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click
from confluent_kafka import KafkaException

from berth.files import InputError
from berth.local.broker import BrokerError
from state.folder import FolderInUse
from state.layout import NewerFormat
from streams.kafka.errors import StreamError

# Each command's module in this package, and its name there.
COMMANDS = {
    "adopt": "fleet.adopt:adopt",
    "agent": "services.allocators:agent",
    "apply": "config.folder:apply",
    "audit": "zone.audit:audit",
    "capacity": "analysis.capacity:capacity",
    "compare": "analysis.compare:compare",
    "defrag": "fleet.defrag:defrag",
    "diff": "config.folder:diff",
    "dispatcher": "access.dispatcher:dispatcher",
    "explain": "vms.explain:explain",
    "export": "config.folder:export",
    "gateway": "services.gateway:gateway",
    "generate": "analysis.generate:generate",
    "import": "analysis.importing:import_trace",
    "jobs": "jobs:jobs",
    "kafka": "services.kafka:kafka",
    "machines": "fleet.machines:machines",
    "maintenance": "fleet.maintenance:maintenance",
    "moves": "fleet.moves:moves",
    "observer": "services.observer:observer",
    "policy": "config.policy:policy",
    "quota": "config.quota:quota",
    "reconciler": "services.allocators:reconciler",
    "replay": "zone.replay:replay",
    "reservation": "vms.reservation:reservation",
    "run": "analysis.run:run",
    "settings": "config.settings:settings",
    "shadow": "analysis.shadow:shadow",
    "simulate": "analysis.simulate:simulate",
    "snapshot": "zone.trim:snapshot",
    "status": "zone.status:status",
    "tenant": "access.tenant:tenant",
    "token": "access.token:token",
    "topics": "zone.topics:topics",
    "trim": "zone.trim:trim",
    "types": "config.vm_types:types",
    "up": "services.up:up",
    "usage": "vms.usage:usage",
    "vm": "vms.vm:vm",
    "watch": "vms.watch:watch",
    "worker": "jobs.worker:worker",
}
_BAD_INPUT = (InputError, ValueError)
_FAILURES = (BrokerError, StreamError, NewerFormat, FolderInUse, KafkaException, OSError)


class _Berth(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, name = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(import_module(f"berth.cli.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise click.exceptions.Exit(0) from None
        except (*_BAD_INPUT, *_FAILURES) as error:
            failure = click.ClickException(str(error))
            failure.exit_code = 2 if isinstance(error, _BAD_INPUT) else 1
            raise failure from None


@click.group(cls=_Berth, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="berth")
def cli() -> None:
    """Berth decides which machine each VM runs on.

    It exits 0 on success, 1 on a failure, 2 on bad input, 3 if a request was rejected, 4 if an
    audit found a violation, and 5 if a zone differs from what it was compared with.

    \b
    Example:
      berth up
      berth machines load machines.csv
      berth vm create web-1 --cpu 2 --memory 4Gi
    """


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    logging.getLogger("berth.librdkafka").setLevel(logging.CRITICAL)  # errors are worded by Berth
    for number in (
        signal.SIGTERM,
        signal.SIGHUP,
    ):  # unwinds as Ctrl-C does, so children are stopped
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    cli(prog_name="berth")
