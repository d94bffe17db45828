"""Placements as they happen."""

from typing import Self

from berth.client.link import Link
from schemas.outputs import Placement
from streams.reading import TopicReader
from streams.views import placement_in

_POLL_SECONDS = 0.1


class Subscription:
    """It misses nothing that is committed after it is made."""

    def __init__(self, link: Link, from_start: bool) -> None:
        self._readers = {z: TopicReader(link.connection, z, "placements") for z in link.zones()}
        self._arrived: list[Placement] = []
        for reader in self._readers.values():
            reader.start_at_first() if from_start else reader.start_at_end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Placement:
        while not self._arrived:
            self._arrived = self.poll()[::-1]
        return self._arrived.pop()

    def poll(self) -> list[Placement]:
        """What has arrived, after waiting a tenth of a second at most."""
        arrived, self._arrived = self._arrived[::-1], []
        return arrived or [
            placement_in(message, zone)
            for zone, reader in self._readers.items()
            for message in reader.poll(_POLL_SECONDS / len(self._readers))
        ]

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()
