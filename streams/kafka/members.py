"""Who is in a consumer group."""

import time
import warnings
from typing import Any

import msgspec
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment
from confluent_kafka import KafkaException

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown


class Member(msgspec.Struct):
    client_id: str
    host: str
    partitions: list[int]


def members_of(connection: Connection, group: str) -> tuple[list[Member], bool]:
    """And whether the group has settled. One that ACLs hide has no members."""
    found = _described(connection, group)
    members = [
        Member(member.client_id, member.client_host.lstrip("/"), _partitions_in(member.assignment))
        for described in found
        for member in described.members
    ]
    members.sort(key=lambda member: (member.client_id, member.partitions))
    return members, any(described.state == "Stable" for described in found)


def _described(connection: Connection, group: str) -> list[Any]:
    """With `list_groups`, though it is deprecated. Its successor can leave librdkafka 2.16 to abort
    the process at the next broker restart, or to hang at exit (confluentinc/librdkafka#4605)."""
    deadline = time.monotonic() + 3 * REACH_SECONDS
    while True:
        try:
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                return connection.admin.list_groups(group, timeout=REACH_SECONDS)
        except KafkaException as error:
            if time.monotonic() > deadline:
                connection.retire_admin()
                raise BrokerDown(f"cannot describe {group}: {error.args[0].str()}") from None
            time.sleep(0.1)  # a new coordinator is loading


def _partitions_in(assignment: bytes | None) -> list[int]:
    topics = ConsumerProtocolMemberAssignment.decode(assignment).assignment if assignment else ()
    return sorted(partition for _, partitions in topics for partition in partitions)
