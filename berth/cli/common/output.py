"""How commands print."""

from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime

import click

from schemas.metadata import to_json
from schemas.model import Resources
from schemas.outputs import Decision
from schemas.units import amounts_of, describe

REJECTED = 3
DIFFERS = 5


def printable(text: object) -> str:
    """Users' names may hold control characters, which a terminal would obey."""
    shown = str(text)
    if shown.isprintable():
        return shown
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)


def say(text: str) -> None:
    click.echo(printable(text))


def warn(text: str) -> None:
    """On standard error, so that it can stand beside JSON."""
    click.echo(printable(text), err=True)


def exit_unless(carried_out: bool) -> None:
    if not carried_out:
        raise click.exceptions.Exit(REJECTED)


def refusal(reason: str) -> click.ClickException:
    """For a request that the zone would reject, and that is not sent."""
    error = click.ClickException(printable(reason))
    error.exit_code = REJECTED
    return error


def time_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def print_json(value: object) -> None:
    click.echo(to_json(value))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    lines = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo(indent + "  ".join(map(str.ljust, line, widths)).rstrip())


def size_text(size: Resources | None) -> str:
    return ", ".join(describe(*amount) for amount in amounts_of(size)) if size else ""


def print_answer(decision: Decision, applied: str, prefix: str = "") -> bool:
    """True if it was carried out."""
    rejected = f"{decision.outcome}: {decision.reason} (request {decision.request_id})"
    say(prefix + (rejected if decision.code else applied))
    return not decision.code


def print_decision(
    decision: Decision, as_json: bool, applied: str = "applied", verb: str = ""
) -> None:
    """Exits with REJECTED unless it was carried out."""
    if as_json:
        print_json(decision)
    elif decision.code:
        print_answer(decision, applied)
    elif decision.vms:
        is_release = decision.op in ("delete", "cancel")
        verb = verb or ("released from" if is_release else f"{decision.outcome} on")
        for vm in decision.vms:
            fate = f"{verb} {vm.machine_id}" if vm.machine_id else "released while stranded"
            say(f"{vm.vm_id} {fate} in {decision.zone} (request {decision.request_id})")
    else:
        say(applied)
    exit_unless(not decision.code)


def warn_of_rejections(
    names: Sequence[str], decisions: Sequence[Decision], tell: Callable[[str], None] = warn
) -> int:
    refused = [(name, d.reason) for name, d in zip(names, decisions, strict=True) if d.code]
    for name, reason in refused:
        tell(f"{name}: rejected: {reason}")
    return len(refused)


def print_tally(names: Sequence[str], decisions: Sequence[Decision], done: str) -> bool:
    """Prints each rejection and a count of the rest. True if there was no rejection."""
    refused = warn_of_rejections(names, decisions, say)
    say(f"{len(decisions) - refused:,} {done}")
    return not refused
