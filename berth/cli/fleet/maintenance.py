"""`berth maintenance`, which is also under `berth machines`."""

import time

import click

from berth.cli.common.options import json_option, with_client
from berth.cli.common.output import (
    exit_unless,
    print_json,
    print_table,
    print_tally,
    say,
    time_text,
)
from berth.cli.common.periods import end_of, moment, period_options
from berth.cli.fleet.machine_choice import Choice, statuses_by_id, with_machines
from berth.cli.fleet.roll import ROLL_COMMANDS
from berth.client import Client
from schemas.model import Window


@click.group()
def maintenance() -> None:
    """Roll an upgrade through machines, or plan windows in which new VMs avoid them.

    \b
    Examples:
      berth maintenance roll --cluster c1 --racks 1 --run ./upgrade.sh
      berth maintenance add m7 --start 2031-03-01T22:00Z --for 4h
    """


for _command in ROLL_COMMANDS:
    maintenance.add_command(_command)


@maintenance.command()
@period_options
@with_machines()
def add(
    client: Client,
    choice: Choice,
    reason: str,
    start: str | None,
    end: str | None,
    length: str | None,
) -> None:
    """Give machines one more window. It moves no VM.

    \b
    Example:
      berth machines maintenance add --rack r7 --start 2d --for 90min
    """
    now = time.time()
    begins = now if start is None else moment("--start", start, now)
    window = Window(begins, end_of(begins, end, length, now))
    if window.end <= max(begins, now):
        raise ValueError("the window must end after it starts, and in the future")
    known = {status.machine_id: status.windows for status in client.machine_statuses()}
    windows = {
        machine_id: [*(other for other in known.get(machine_id, ()) if other != window), window]
        for machine_id in choice.resolve()
    }
    decisions = client.set_maintenance(windows, reason=reason)
    exit_unless(print_tally(list(windows), decisions, f"to be maintained {window_text(window)}"))


@maintenance.command()
@with_machines()
def clear(client: Client, choice: Choice, reason: str) -> None:
    """Remove all the windows of machines.

    \b
    Example:
      berth machines maintenance clear m7
    """
    machine_ids, before = choice.resolve(), statuses_by_id(client)
    decisions = client.set_maintenance(dict.fromkeys(machine_ids, ()), reason=reason)
    for name, decision in zip(machine_ids, decisions, strict=True):
        for window in before[name].windows if name in before and not decision.code else ():
            say(f"{name}: removed the window {window_text(window)}")
    exit_unless(print_tally(machine_ids, decisions, "cleared"))


@maintenance.command("list")
@json_option
@with_client
def list_windows(client: Client, as_json: bool) -> None:
    """List the windows that have not ended, the earliest first.

    \b
    Example:
      berth machines maintenance list
    """
    statuses = client.machine_statuses()
    rows = sorted(
        (w.start, w.end, status.machine_id) for status in statuses for w in status.windows
    )
    if as_json:
        print_json([{"machine_id": name, "start": start, "end": end} for start, end, name in rows])
    else:
        print_table(
            ("MACHINE", "START", "END"),
            ((name, time_text(start), time_text(end)) for start, end, name in rows),
        )


def window_text(window: Window) -> str:
    return f"from {time_text(window.start)} to {time_text(window.end)}"
