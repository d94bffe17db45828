"""`berth usage`."""

import sys

import click
from msgspec.structs import astuple

from berth.cli.common.options import client_of, json_option, with_zone
from berth.cli.common.output import print_json, print_table, time_text, warn
from berth.files import csv_writer, parse_time
from schemas.views import UsageRow
from streams.kafka.connection import Connection

_FIGURES = UsageRow.__struct_fields__[1:]


@click.command()
@click.option("--since", metavar="TIME", help="An ISO date (UTC), or seconds since 1970.")
@click.option("--until", metavar="TIME", show_default="now", help="Up to, but not with, this time.")
@click.option(
    "--by",
    multiple=True,
    default=["tenant"],
    show_default=True,
    help="tenant, type, state, vm or metadata.KEY. Give it again to add up by several.",
)
@click.option("--tenant", envvar="BERTH_TENANT", help="Only this tenant's.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@with_zone
def usage(
    connection: Connection,
    zone: str,
    since: str | None,
    until: str | None,
    by: tuple[str, ...],
    tenant: str | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """Add up the room that VMs have held: core-, memory-, GPU- and disk-hours.

    A stopped VM counts, since it keeps its room. One that waits or is stranded does not.

    \b
    Example:
      berth usage --since 2025-01-01 --until 2025-02-01 --by metadata.cost_centre --csv
    """
    if as_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    start = None if since is None else parse_time("--since", since)
    end = None if until is None else parse_time("--until", until)
    with client_of(connection, zone, tenant=tenant or "") as client:
        report = client.usage(start, end, by=by, all_tenants=not tenant)
    if report.known_from is not None:
        warn(f"usage before {time_text(report.known_from)} was trimmed with no totals kept")
    header = (*dict.fromkeys(by), *_FIGURES)
    rows = [(row.group.values(), astuple(row)[1:]) for row in report.rows]
    if as_json:
        print_json(report)
    elif as_csv:
        with csv_writer(sys.stdout, header) as write:
            for names, figures in rows:
                write((*names, *(round(figure, 6) for figure in figures)))
    else:
        titles = [*dict.fromkeys(by), *(name.replace("_", " ") for name in _FIGURES)]
        shown = ((*(n or "-" for n in names), *(f"{f:,.3f}" for f in row)) for names, row in rows)
        print_table([title.upper() for title in titles], shown)
