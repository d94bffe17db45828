"""The events of one topic as they happen."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Generic, Self, TypeVar

import msgspec

from berth.client.link import Link
from schemas.hosts import StopOrder
from schemas.outputs import Placement
from schemas.reservations import Booking
from streams.client.own_events import event_in
from streams.client.reservations import booking_in
from streams.client.views import placement_in
from streams.kafka.encoding import decoder
from streams.kafka.reading import Gap, Message, TopicReader
from streams.kafka.topics import TOPICS

Event = TypeVar("Event")
_Offsets = dict[str, dict[int, int]]
"""The next offset of each partition of each topic."""

_POLL_SECONDS = 0.1
_BEGAN = "read from the start at"


class Subscription(Generic[Event]):
    """It misses nothing that is committed after it is made, or after the position it is given."""

    def __init__(
        self,
        link: Link,
        name: str,
        decode: Callable[[Message, str], Event],
        from_start: bool,
        after: str | None,
    ) -> None:
        self._decode, self._key_start = decode, b""
        kept_ms = None if link.own else TOPICS[name].config.get("delete.retention.ms")
        if link.own:  # its one topic holds all kinds of event
            self._decode = lambda message, _: event_in(message)
            self._key_start, name = name.removesuffix("s").encode() + b"/", link.own.owner.events
        self._readers: dict[str, TopicReader] = {}
        self._offsets: _Offsets = {}
        self._arrived: deque[tuple[Message, str]] = deque()
        self._began = _began_in(after) if after else int(time.time()) if from_start else 0
        try:
            for zone in link.zones():
                reader = self._readers[zone] = TopicReader(link.connection, zone, name)
                self._offsets[reader.topic] = (
                    _resumed(reader, after)
                    if after
                    else {p: reader.bounds(p)[0 if from_start else 1] for p in reader.partitions}
                )
                if after and kept_ms:
                    _check_deletions(reader, self._offsets[reader.topic], self._began, kept_ms)
                reader.start_at(self._offsets[reader.topic])
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        while not self.fetch():
            pass
        return self._take()

    @property
    def position(self) -> str:
        """Keep this, and give it as `after` to go on behind the last event that was handed out."""
        if not self._arrived:  # past the commit markers, which retention would later leave a gap at
            self._offsets = {reader.topic: reader.reached for reader in self._readers.values()}
        began = {_BEGAN: self._began} if self._began else {}
        return msgspec.json.encode({**self._offsets, **began}).decode()

    def poll(self) -> list[Event]:
        """What has arrived, after waiting a tenth of a second at most."""
        return [self._take() for _ in range(self.fetch())]

    def catch_up(self) -> list[Event]:
        """All that has been committed by now."""
        return [self._take() for _ in range(self.fetch(to_end=True))]

    def fetch(self, to_end: bool = False) -> int:
        """Reads on without handing anything out, and says how many events are ready."""
        if to_end or not self._arrived:
            seconds = _POLL_SECONDS / max(len(self._readers), 1)
            for zone, reader in self._readers.items():
                messages = reader.to_end() if to_end else reader.poll(seconds)
                if self._key_start:
                    messages = [m for m in messages if m.key().startswith(self._key_start)]
                self._arrived.extend((message, zone) for message in messages)
        return len(self._arrived)

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()

    def _take(self) -> Event:
        message, zone = self._arrived.popleft()
        self._offsets[message.topic()][message.partition()] = message.offset() + 1
        return self._decode(message, zone)


def placements(link: Link, from_start: bool, after: str | None) -> Subscription[Placement]:
    read = partial(placement_in, decode=decoder(link.connection, Placement))
    return Subscription(link, "placements", read, from_start, after)


def reservations(link: Link, from_start: bool, after: str | None) -> Subscription[Booking]:
    read = partial(booking_in, decode=decoder(link.connection, Booking))
    return Subscription(link, "reservations", read, from_start, after)


def stop_orders(link: Link, from_start: bool, after: str | None) -> Subscription[StopOrder]:
    decode = decoder(link.connection, StopOrder)
    return Subscription(link, "stops", lambda m, _: decode(m.value()), from_start, after)


def _resumed(reader: TopicReader, position: str) -> dict[int, int]:
    try:
        offsets = msgspec.json.decode(_parts(position)[reader.topic], type=dict[int, int])
    except (msgspec.MsgspecError, KeyError):
        raise ValueError(f"{position!r} is no position in {reader.topic}") from None
    return {partition: offsets.get(partition, 0) for partition in reader.partitions}


def _parts(position: str) -> dict[str, msgspec.Raw]:
    return msgspec.json.decode(position, type=dict[str, msgspec.Raw])


def _began_in(position: str) -> int:
    try:
        return msgspec.json.decode(_parts(position)[_BEGAN], type=int)
    except (msgspec.MsgspecError, KeyError):
        return 0


def _check_deletions(
    reader: TopicReader, offsets: dict[int, int], began: int, kept_ms: str
) -> None:
    """Kafka removes old tombstones and leaves no gap to notice, so their age has to tell.

    One that lately read from the start is safe: it never saw a VM whose tombstone was near its end.
    """
    horizon, days = time.time() - int(kept_ms) / 1000, int(kept_ms) // 86_400_000
    for partition, offset in offsets.items():
        # One offset may be the marker of the last commit that it read.
        if began < horizon and reader.first_since(horizon, partition) > offset + 1:
            raise Gap(
                f"this position in {reader.topic} is over {days} days behind, so Kafka may have "
                "dropped deletions that follow it; read from the start again"
            )
