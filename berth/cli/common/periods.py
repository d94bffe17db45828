"""The options that give a period."""

from contextlib import suppress

import click

from berth.cli.common.options import together
from berth.files import parse_seconds, parse_time
from berth.files.errors import shown

# No delay is so long, so a larger number is a time in seconds since 1970.
_LONGEST_DELAY = 1e9

period_options = together(
    click.option(
        "--start",
        help="An ISO time (UTC unless it has an offset) or a delay such as 2d. Default: now.",
    ),
    click.option("--end", help="The same."),
    click.option("--for", "length", help="In place of --end: a length, such as 4h."),
)


def end_of(begins: float, end: str | None, length: str | None, now: float) -> float:
    if end is not None and length is None:
        return moment("--end", end, now)
    if length is not None and end is None:
        return begins + parse_seconds("--for", length)
    raise click.UsageError("give either --end or --for")


def moment(option: str, text: str, now: float) -> float:
    with suppress(ValueError):
        seconds = parse_seconds(option, text)
        return now + seconds if seconds < _LONGEST_DELAY else seconds
    with suppress(ValueError):
        return parse_time(option, text)
    raise ValueError(
        f"{option} {shown(text)} is neither an ISO date (2031-03-01T22:00Z) nor a delay (2h)"
    )
