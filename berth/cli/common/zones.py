"""Commands that work on one zone, or on each zone of a region."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import click
import msgspec
from click.core import ParameterSource

from berth.cli.common.options import Command, together, with_connection, zone_option
from berth.cli.common.output import print_json, print_table
from streams.client.views import only_zone, region_summaries
from streams.kafka.connection import Connection


@dataclass
class Zones:
    """What the options name: a zone, a region or neither."""

    connection: Connection
    zone: str | None
    region: str | None

    @functools.cached_property
    def names(self) -> list[str]:
        if self.region:
            return [summary.zone for summary in region_summaries(self.connection, self.region)]
        return [self.zone or only_zone(self.connection)]

    def prefix(self, zone: str) -> str:
        """Starts a line about one zone."""
        return f"{zone}: " if self.region else ""

    def print_table(
        self, header: Sequence[str], rows: Mapping[str, Iterable[Sequence[object]]]
    ) -> None:
        """Takes each zone's rows. A region's table starts with the zone."""
        self.print_rows(("ZONE", *header), ((zone, *row) for zone in rows for row in rows[zone]))

    def print_rows(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        """Their first column is the zone, which only a region's table shows."""
        first = 0 if self.region else 1
        print_table(header[first:], (row[first:] for row in rows))

    def print_json(self, records: Mapping[str, Iterable[object]]) -> None:
        """Takes each zone's records. Those of a region get the key `zone`."""
        print_json(
            [
                {"zone": zone} | msgspec.to_builtins(record) if self.region else record
                for zone in records
                for record in records[zone]
            ]
        )


def with_zones(command: Command) -> Command:
    """Adds --zone, --region and the options of a connection, and passes `zones`."""

    @functools.wraps(command)
    def zoned(connection: Connection, zone: str | None, region: str | None, **rest: Any) -> Any:
        source = click.get_current_context().get_parameter_source("zone")
        if region == "":  # an unset variable in a script must not choose a zone
            raise click.UsageError("--region is empty")
        if region and source is ParameterSource.COMMANDLINE:
            raise click.UsageError("give --zone or --region, not both")
        return command(zones=Zones(connection, None if region else zone, region), **rest)

    region_option = click.option("--region", help="In place of --zone: each zone of this region.")
    return together(zone_option, region_option, with_connection)(zoned)
