"""The commands of `berth maintenance` that are about rolls. Their work needs Numba."""

from typing import Any

import click

from berth.cli.common.options import (
    json_option,
    reason_option,
    sender_options,
    together,
    with_zone,
)
from berth.cli.fleet.machine_choice import Choice, with_choice
from berth.files import parse_seconds
from berth.roll.steps import MAY_STAY
from schemas.validation import check_name
from streams.kafka.connection import Connection


def _seconds(_: click.Context, __: click.Parameter, text: str) -> float:
    if (seconds := parse_seconds("--patience", text)) <= 0:
        raise ValueError("--patience must be more than 0")
    return seconds


def _command(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise ValueError("--run is empty, and would pass machines as upgraded")
    return text


_COUNT = click.IntRange(1, 1_000_000)
_driving_options = together(
    click.option(
        "--hosts", type=_COUNT, metavar="N", help="At most so many at a time. Default: 1."
    ),
    click.option("--racks", "rack_count", type=_COUNT, metavar="N", help="Or so many whole racks."),
    click.option(
        "--run",
        "command",
        metavar="COMMAND",
        callback=_command,
        help="A shell command for each drained machine, whose id is in $BERTH_MACHINE. "
        "Without it, the roll waits for your word.",
    ),
    click.option(
        "--may-stay",
        type=click.Choice(MAY_STAY),
        multiple=True,
        help="Upgrade a machine even under VMs that cannot move for this cause.",
    ),
    click.option(
        "--skip-stuck/--no-skip-stuck",
        default=None,
        help="Pass over a machine that cannot be emptied, in place of stopping.",
    ),
    click.option(
        "--patience",
        default="30min",
        metavar="TIME",
        show_default=True,
        callback=_seconds,
        help="Stop if hosts confirm nothing of a drain for so long.",
    ),
)


def _wishes(arguments: dict[str, Any]) -> dict[str, Any]:
    """The terms that the options change."""
    hosts, racks = arguments.pop("hosts"), arguments.pop("rack_count")
    if hosts and racks:
        raise click.UsageError("give --hosts or --racks, not both")
    wishes = {
        "at_once": hosts or racks,
        "by_rack": bool(racks) if hosts or racks else None,
        "by_command": arguments["command"] is not None,
        "may_stay": tuple(sorted(set(arguments.pop("may_stay")))) or None,
        "skips_stuck": arguments.pop("skip_stuck"),
    }
    return {name: value for name, value in wishes.items() if value is not None}


@click.command()
@_driving_options
@click.option("--name", help="Of the roll. Default: its first rack, its cluster or a machine.")
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print the plan or the outcome as JSON.")
@with_choice()
def roll(choice: Choice, name: str | None, **arguments: Any) -> None:
    """Take machines through an upgrade, a few at a time: drain, upgrade, enable.

    It leaves alone those that are out of service, and exits 3 if it stops before the end.

    \b
    Examples:
      berth maintenance roll --cluster c1 --racks 1 --dry-run
      berth maintenance roll --cluster c1 --hosts 5 --run './upgrade.sh "$BERTH_MACHINE"'
    """
    wishes = _wishes(arguments)
    if name is None:
        name = next(filter(None, (*choice.racks, choice.cluster, *choice.machine_ids)), "roll")
    check_name("the roll's name", name)
    from berth.cli.fleet import roll_driving

    roll_driving.start(choice, name, wishes, **arguments)


@click.command()
@click.argument("name", required=False)
@_driving_options
@click.option("--by-hand", is_flag=True, help="Wait for your word, though it ran a command before.")
@click.option(
    "--take-over",
    is_flag=True,
    help="You have made sure that no command which it started on another computer still runs.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as JSON.")
@together(reason_option, sender_options, with_zone)
def resume(connection: Connection, zone: str, name: str | None, **arguments: Any) -> None:
    """Go on with a roll that has stopped or crashed, from any computer.

    It keeps its options unless you give others, but for --run and --patience.

    \b
    Example:
      berth maintenance resume --run './upgrade.sh "$BERTH_MACHINE"'
    """
    wishes = _wishes(arguments)
    if arguments["by_hand"] and wishes["by_command"]:
        raise click.UsageError("give --run or --by-hand, not both")
    from berth.cli.fleet import roll_driving

    roll_driving.resume(connection, zone, name, wishes, **arguments)


@click.command()
@json_option
@with_zone
def show(connection: Connection, zone: str, as_json: bool) -> None:
    """Show how far each roll is, and why it has stopped.

    \b
    Example:
      berth maintenance show
    """
    from berth.cli.fleet import roll_output
    from streams.ledger.history import zone_now

    roll_output.print_rolls(zone_now(connection, zone), as_json)


@click.command()
@with_choice()
def done(choice: Choice, **sender: Any) -> None:
    """Say that machines which a roll has drained are upgraded, so that it enables them.

    \b
    Example:
      berth maintenance done m7
    """
    from berth.cli.fleet import roll_steering

    roll_steering.done(choice, **sender)


@click.command()
@with_choice()
def skip(choice: Choice, **sender: Any) -> None:
    """Take machines out of their roll. One that may be half upgraded stays drained.

    \b
    Example:
      berth maintenance skip m7
    """
    from berth.cli.fleet import roll_steering

    roll_steering.skip(choice, **sender)


@click.command()
@click.argument("name", required=False)
@together(reason_option, sender_options, with_zone)
def abandon(connection: Connection, zone: str, name: str | None, **sender: Any) -> None:
    """End a roll where it is. A machine that may be half upgraded stays drained.

    \b
    Example:
      berth maintenance abandon c1
    """
    from berth.cli.fleet import roll_steering

    roll_steering.abandon(connection, zone, name, **sender)


ROLL_COMMANDS = (roll, resume, show, done, skip, abandon)
