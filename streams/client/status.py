"""What a zone is doing, from Kafka alone."""

import time

import msgspec

from schemas.outputs import ZoneSummary
from streams.client.backlog import INPUTS, backlog_of, positions_in
from streams.client.views import last_summary
from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.encoding import decoder
from streams.kafka.members import Member, members_of
from streams.kafka.topics import partitions_of

_SETTLE_SECONDS = 8


class ZoneStatus(msgspec.Struct):
    zone: str
    problems: list[str]
    """Why requests would get no answer now."""
    leader: Member | None
    standbys: list[Member]
    agents: list[Member]
    backlog: dict[str, int]
    """Records of each input topic that the ledger had not dealt with at the last summary."""
    summary: ZoneSummary | None


def zone_status(connection: Connection, zone: str) -> ZoneStatus:
    partitions_of(connection, zone, "requests")  # names the zones, if this is none
    message = last_summary(connection, zone)
    lags = backlog_of(connection, zone, positions_in(message) if message else {}, REACH_SECONDS)
    reconcilers, agents = (_settled(connection, zone, name) for name in ("reconcilers", "agents"))
    leader = next((member for member in reconcilers if member.partitions), None)
    owned = {partition for agent in agents for partition in agent.partitions}
    orphans = [str(p) for source, p in sorted(lags) if source == "requests" and p not in owned]
    problems = [] if leader else ["no reconciler leads"]
    if orphans:
        problems.append(
            f"no agent has partition {', '.join(orphans)}" if agents else "no agent runs"
        )
    return ZoneStatus(
        zone,
        problems,
        leader,
        [member for member in reconcilers if member is not leader],
        agents,
        {name: sum(lag for (source, _), lag in lags.items() if source == name) for name in INPUTS},
        decoder(connection, ZoneSummary)(message.value()) if message else None,
    )


def _settled(connection: Connection, zone: str, name: str) -> list[Member]:
    """During a rebalance Kafka does not say who has what, though the members work on."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        members, is_settled = members_of(connection, connection.topic(zone, name))
        if is_settled or not members or time.monotonic() > deadline:
            return members
        time.sleep(0.1)
