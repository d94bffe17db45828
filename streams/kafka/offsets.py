"""Where partitions end."""

import time
from collections.abc import Iterable

from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec  # type: ignore[attr-defined]

from streams.kafka.connection import REACH_SECONDS, Connection
from streams.kafka.errors import BrokerDown


def offsets_of(
    connection: Connection, partitions: Iterable[tuple[str, int]], isolation: IsolationLevel
) -> dict[tuple[str, int], int]:
    """The end of each. Raises BrokerDown unless their leaders say so within a few seconds."""
    latest = {TopicPartition(*at): OffsetSpec.latest() for at in partitions}  # type: ignore[no-untyped-call]
    deadline = time.monotonic() + REACH_SECONDS
    while True:
        try:
            answers = connection.admin.list_offsets(
                latest, isolation_level=isolation, request_timeout=REACH_SECONDS
            )
            ends = {(p.topic, p.partition): answer.result().offset for p, answer in answers.items()}
        except KafkaException as error:
            cause = error.args[0].str()
        else:
            if min(ends.values()) >= 0:  # librdkafka gives -1001 and no error for a silent broker
                return ends
            cause = "no answer"
        if time.monotonic() > deadline:
            connection.retire_admin()
            raise BrokerDown(f"cannot learn where {next(iter(latest)).topic} ends: {cause}")
        time.sleep(0.05)  # a new topic, or one whose leader is changing
