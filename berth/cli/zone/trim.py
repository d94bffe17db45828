"""`berth snapshot` and `berth trim`."""

import time

import click

from berth.cli.common.options import with_zone
from berth.cli.common.output import print_table
from berth.files import parse_seconds
from streams.client.backlog import positions_in
from streams.client.views import last_summary
from streams.kafka.connection import Connection
from streams.ledger import trim as trimming


@click.command()
@with_zone
def snapshot(connection: Connection, zone: str) -> None:
    """Write a snapshot of a zone to Kafka now. A busy zone's reconciler also takes its own.

    \b
    Example:
      berth snapshot --zone z1
    """
    manifest = trimming.take_snapshot(connection, zone)
    offset = manifest.checkpoint.ledger_offset
    click.echo(f"Snapshot of {zone} at ledger offset {offset}: {manifest.entries:,} entries")


@click.command()
@click.option("--keep", required=True, help="The audit horizon: history to keep, such as 90d.")
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@with_zone
def trim(connection: Connection, zone: str, keep: str, dry_run: bool) -> None:
    """Delete history that is behind both the audit horizon and a complete snapshot.

    What is deleted can no longer be audited, replayed or explained.

    \b
    Example:
      berth trim --zone z1 --keep 90d
    """
    firsts = trimming.plan_trim(connection, zone, time.time() - parse_seconds("--keep", keep))
    # A snapshot may hold offsets of an input topic that has been made again since.
    for place, offset in positions_in(last_summary(connection, zone)).items():
        if place in firsts:
            firsts[place] = min(firsts[place], offset + 1)
    counts = trimming.records_before(connection, zone, firsts)
    if not dry_run:
        trimming.trim(connection, zone, firsts)
    print_table(("TOPIC", "OFFSETS TO DELETE" if dry_run else "OFFSETS DELETED"), counts.items())
