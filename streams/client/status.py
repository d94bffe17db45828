"""What a zone is doing, and why it does not answer, from Kafka alone."""

import time
from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from schemas.outputs import ZoneSummary
from streams.client.backlog import (
    IDENTIFIED,
    INPUTS,
    Backlog,
    Pending,
    Place,
    positions_in,
    recreated_among,
    recreated_text,
    topic_ids_in,
)
from streams.client.views import last_summary, zone_summary
from streams.kafka.connection import Connection
from streams.kafka.heartbeats import Beat, roll_call
from streams.kafka.members import Member, members_of
from streams.kafka.topics import partitions_of, topic_ids

STALL_SECONDS = 10.0
_SETTLE_SECONDS = 8
_SECOND_LOOK_SECONDS = 1.5
_LONGEST_KEY = 60

Cause = Literal[
    "no_broker",
    "recreated_topic",
    "unfit",
    "no_leader",
    "no_agent",
    "open_transaction",
    "stuck_leader",
    "behind",
]
Problem = tuple[Cause, str]


class ZoneStatus(msgspec.Struct):
    zone: str
    problems: list[str]
    """Why requests get no answer, or would get none."""
    leader: Member | None
    standbys: list[Member]
    agents: list[Member]
    backlog: dict[str, int]
    """Records of each input topic that the ledger had not dealt with at the last summary."""
    summary: ZoneSummary | None
    unanswered_seconds: float = 0.0
    """The age of the oldest of those. A request that waits for room has been dealt with."""
    causes: list[Cause] = []
    """One for each problem."""
    unfit: list[str] = []
    """Each reconciler that may not lead, and why."""


def zone_status(connection: Connection, zone: str) -> ZoneStatus:
    backlog = Backlog(connection, zone)
    status, _ = examine(connection, zone, backlog)
    if "behind" in status.causes:  # or else a sender's clock is
        time.sleep(_SECOND_LOOK_SECONDS)
        status, _ = examine(connection, zone, backlog)
    status.summary = zone_summary(connection, zone)
    return status


def examine(
    connection: Connection, zone: str, backlog: Backlog
) -> tuple[ZoneStatus, dict[Place, Pending]]:
    """The status lacks its summary, which could need a schema registry."""
    partitions_of(connection, zone, "requests")  # names the zones, if this is none
    leader, others = roll_call(connection, zone)
    agents = _settled(connection, connection.topic(zone, "agents"))
    summary = last_summary(connection, zone)
    recreated = recreated_among(topic_ids_in(summary), topic_ids(connection, zone, IDENTIFIED))
    positions = {at: n for at, n in positions_in(summary).items() if at[0] not in recreated}
    pending = backlog.measure(positions)
    unfit = [f"{beat.client_id}: {beat.obstacle}" for beat in others if beat.obstacle]
    problems: list[Problem] = [
        ("recreated_topic", recreated_text(connection, zone, name)) for name in recreated
    ]
    if not leader and not recreated:
        problems.append(("no_leader", "no reconciler leads"))
        problems += [("unfit", text) for text in unfit]
    elif leader and leader.obstacle:
        problems.append(("unfit", f"{leader.client_id}: {leader.obstacle}"))
    problems += _without_agent(agents, pending)
    problems += _stalls(pending, leader, agents, is_explained=bool(problems))
    return ZoneStatus(
        zone,
        [text for _, text in problems],
        Member(leader.client_id, leader.host, [0]) if leader else None,
        [Member(beat.client_id, beat.host, []) for beat in others if beat.state != "aside"],
        agents,
        {name: sum(p.offsets for at, p in pending.items() if at[0] == name) for name in INPUTS},
        None,
        round(max(each.seconds for each in pending.values()), 1),
        [cause for cause, _ in problems],
        unfit,
    ), pending


def _without_agent(agents: list[Member], pending: Mapping[Place, Pending]) -> Iterator[Problem]:
    owned = {partition for agent in agents for partition in agent.partitions}
    orphans = [str(p) for source, p in sorted(pending) if source == "requests" and p not in owned]
    if orphans:
        text = f"no agent has partition {', '.join(orphans)}" if agents else "no agent runs"
        yield "no_agent", text


def _stalls(
    pending: Mapping[Place, Pending], leader: Beat | None, agents: list[Member], is_explained: bool
) -> list[Problem]:
    late = {place: each for place, each in pending.items() if each.seconds > STALL_SECONDS}
    problems: list[Problem] = []
    for (source, partition), each in late.items():
        if each.is_in_transaction:
            key = (each.key or b"")[:_LONGEST_KEY].decode(errors="replace")
            text = f"a sender's open transaction blocks partition {partition} of {source}"
            problems.append(("open_transaction", text + (f", at the key {key!r}" if key else "")))
    readable = [place for place, each in late.items() if not each.is_in_transaction]
    if leader and leader.busy > STALL_SECONDS:
        problems.append(
            ("stuck_leader", f"the leader has been at one step for {leader.busy:.0f} s")
        )
    elif readable and not is_explained:
        source, partition = max(readable, key=lambda place: late[place].seconds)
        owners = [a.client_id for a in agents if source == "requests" and partition in a.partitions]
        logs = " and ".join([*(f"the agent {name}" for name in owners), "the leader"])
        text = f"partition {partition} of {source} is behind; see the log of {logs}"
        problems.append(("behind", text))
    return problems


def _settled(connection: Connection, group: str) -> list[Member]:
    """During a rebalance Kafka does not say who has what, though the members work on."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        members, is_settled = members_of(connection, group)
        if is_settled or not members or time.monotonic() > deadline:
            return members
        time.sleep(0.1)
