"""`berth status`."""

from collections.abc import Iterator
from datetime import UTC, datetime

import click

from berth.cli.common.options import json_option, with_connection
from berth.cli.common.output import print_json, say, size_text
from berth.cli.common.resilience import survival_text, worst_text
from schemas.outputs import ZoneSummary
from schemas.settings import settings_in
from streams.client.status import ZoneStatus, zone_status
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.members import Member
from streams.kafka.topics import list_zones

_FLAWS_SHOWN = 10


@click.command()
@click.option("--zone", "zones", multiple=True, help="A zone to show. Without it, every zone.")
@json_option
@with_connection
def status(connection: Connection, zones: tuple[str, ...], as_json: bool) -> None:
    """Show who serves each zone, how far behind and how full it is, and what needs an operator.

    It exits 1, and says why, if a zone lacks a leader or an agent, or if an input has had no
    answer for 10 seconds.

    \b
    Example:
      berth status --json
    """
    found = [zone_status(connection, zone) for zone in zones or list_zones(connection)]
    if not found:
        raise StreamError(
            f"{connection.bootstrap} shows no zone with the prefix {connection.prefix}"
        )
    if as_json:
        print_json(found)
    else:
        for zone in found:
            _print(zone)
    if any(zone.problems for zone in found):
        raise click.exceptions.Exit(1)


def _print(zone: ZoneStatus) -> None:
    say(f"Zone {zone.zone}: {'; '.join(zone.problems) or 'serving'}")
    rows = [("leader", _who(zone.leader) if zone.leader else "none")]
    rows += [("standby", _who(member)) for member in zone.standbys] or [("standby", "none")]
    rows += [("unfit", text) for text in zone.unfit]
    for agent in zone.agents:
        owned = ", ".join(map(str, agent.partitions)) or "none"
        rows.append(("agent", f"{_who(agent)}, partitions {owned}"))
    rows.append(("backlog", ", ".join(f"{n:,} {topic}" for topic, n in zone.backlog.items())))
    if any(zone.backlog.values()):
        rows.append(("oldest", f"{zone.unanswered_seconds:,.1f} s with no answer"))
    if summary := zone.summary:
        rows += [
            ("machines", f"{summary.machines:,}, of which {summary.machines_in_use:,} in use"),
            ("VMs", f"{summary.vms:,} running; {summary.waiting:,} requests wait"),
        ]
        if summary.machines:
            rows += [("capacity", size_text(summary.capacity)), ("free", size_text(summary.free))]
        if summary.packing_density is not None:
            rows.append(("density", f"{summary.packing_density:.3f}"))
        rows += _promises(summary)
        rows += _unfinished(summary, zone.zone)
        rows += _flaws(summary, zone.zone)
        when = datetime.fromtimestamp(summary.time, UTC)
        rows.append(("ledger", f"{summary.sequence:,} events at {when:%Y-%m-%d %H:%M:%S} UTC"))
    for name, text in rows:
        say(f"  {name:<9} {text}")


def _promises(summary: ZoneSummary) -> Iterator[tuple[str, str]]:
    for found in summary.resilience if summary.machines else ():
        yield "survives", survival_text(found, settings_in(summary.settings))
        if worst := worst_text(found):
            yield "worst", worst
    if summary.machines and not summary.resilience:
        yield "survives", "not known yet: the leader is working it out"
    if count := summary.reservations:
        room = f", with {size_text(summary.reserved)} yet to give" if summary.reserved else ""
        yield "reserved", f"{count:,} reservation{'s' * (count != 1)}{room}"


def _unfinished(summary: ZoneSummary, zone: str) -> Iterator[tuple[str, str]]:
    for name, count, what, command in (
        (
            "HELD",
            summary.held_failovers,
            "fenced and not failed over; if really off",
            "machines confirm-failover",
        ),
        (
            "AT RISK",
            summary.reservations_at_risk,
            "of the reservations; to see which",
            "reservation list --at-risk",
        ),
        ("moves", summary.moves, "for hosts to confirm; to see them", "moves list"),
        ("stops", summary.unconfirmed_stops, "for hosts to confirm; to see where", "machines list"),
        (
            "avoided",
            summary.avoided_machines,
            "after failed starts; to see which",
            "machines list",
        ),
    ):
        if count:
            yield name, f"{count:,} {what}, run `berth {command} --zone {zone}`"


def _flaws(summary: ZoneSummary, zone: str) -> Iterator[tuple[str, str]]:
    for flaw in summary.flaws[:_FLAWS_SHOWN]:
        yield "flaw", f"{flaw.kind.replace('_', ' ')} {flaw.subject}: {flaw.detail}"
    if count := summary.flaw_count:
        yield "flaws", f"{count:,}; to plan the repairs, run `berth defrag --repair --zone {zone}`"


def _who(member: Member) -> str:
    return f"{member.client_id} at {member.host}"
