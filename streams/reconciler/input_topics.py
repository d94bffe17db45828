"""Notices an input topic that was deleted and made again.

The ledger's positions are offsets of the old topic, so reading on would skip the new one's first
records. Nor is it read from its start unasked: it may be a copy that is full of old deletes.
"""

import time
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from confluent_kafka import KafkaException

from allocator.batch import Batch
from allocator.model.summary import summary_of
from schemas.ledger import Position
from streams.client.backlog import (
    IDENTIFIED,
    TopicIds,
    recreated_among,
    recreated_text,
    topic_ids_in,
)
from streams.client.views import last_summary
from streams.kafka.connection import Connection
from streams.kafka.errors import Unfit
from streams.kafka.reading import TopicReader
from streams.kafka.topics import ask_about_topics, topic_ids
from streams.ledger.replica import Replica
from streams.reconciler.committer import Committer

_CHECK_EVERY_SECONDS = 0.5
_GLANCE_SECONDS = 0.02


class InputTopics:
    def __init__(self, connection: Connection, zone: str) -> None:
        self._connection, self._zone = connection, zone
        self.ids: TopicIds = {}
        """Of the topics that the ledger's positions are in. Each summary repeats them."""
        self._asked: dict[str, Future[Any]] = {}
        self._asked_at = time.monotonic()

    def recall(self) -> None:
        """Raises Unfit if the last summary names other topics than there are now."""
        self.ids = topic_ids(self._connection, self._zone, IDENTIFIED)
        self._asked = {}
        self._refuse(topic_ids_in(last_summary(self._connection, self._zone)), self.ids)

    def check(self) -> None:
        """Raises Unfit if one has changed since. It does not wait for a slow broker."""
        if not self._asked and time.monotonic() - self._asked_at > _CHECK_EVERY_SECONDS:
            self._asked = ask_about_topics(self._connection, self._zone, IDENTIFIED)
            self._asked_at = time.monotonic()
            wait(self._asked.values(), _GLANCE_SECONDS)
        if self._asked and all(answer.done() for answer in self._asked.values()):
            asked, self._asked = self._asked, {}
            with suppress(KafkaException):  # a topic that is missing gives no records to skip
                self._refuse(self.ids, {n: str(a.result().topic_id) for n, a in asked.items()})

    def _refuse(self, before: TopicIds, now: TopicIds) -> None:
        for name in recreated_among(before, now):
            raise Unfit(recreated_text(self._connection, self._zone, name))


def accept_recreated(connection: Connection, zone: str) -> list[str]:
    """Has the zone read each recreated input topic from its start. Returns their names."""
    ids = topic_ids(connection, zone, IDENTIFIED)
    if not recreated_among(topic_ids_in(last_summary(connection, zone)), ids):
        return []
    with (
        TemporaryDirectory(prefix="berth-") as folder,
        closing(Replica(connection, zone, Path(folder), keeps_answers=False)) as replica,
        TopicReader(connection, zone, "proposals") as proposals,
    ):
        replica.load()
        committer = Committer(connection, zone)
        committer.fence()
        for _ in replica.catch_up():
            pass
        names = recreated_among(topic_ids_in(last_summary(connection, zone)), ids)
        moved = {place: -1 for place in replica.positions if place[0] in names}
        moved["proposals", 0] = proposals.bounds()[1] - 1  # they may be of the old topic
        positions = tuple(Position(*place, offset) for place, offset in moved.items())
        committer.begin()
        committer.write_ledger(Batch(replica.zone.sequence), replica.zone.now, positions)
        handled = replica.deferrals.handled(replica.positions) | moved
        committer.write_summary(summary_of(replica.zone), handled, ids)
        committer.commit()
    return [connection.topic(zone, name) for name in names]
