"""Reads the input and output topics into digests."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress, groupby, islice
from typing import Any, NamedTuple

import confluent_kafka

from schemas.codec import codec
from schemas.hosts import MachineStatus, StopOrder
from schemas.keys import key_of
from schemas.outputs import Decision, Placement
from streams.audit import digests
from streams.audit.findings import Violation
from streams.audit.repeats import Repeats
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.reading import Message, TopicReader

INPUT_TOPICS = ("requests", "inventory", "config")
OUTPUT_TOPICS: dict[str, Any] = {
    "placements": Placement,
    "decisions": Decision,
    "repeats": Decision,
    "machines": MachineStatus,
    "stops": StopOrder,
}

Place = tuple[str, int]
"""A topic less its prefix, and a partition."""

_Decode = Callable[[bytes], Any]
_DIGESTS: dict[str, Callable[[Any], int]] = {
    "decisions": digests.of_decision,
    "repeats": digests.of_decision,
    "machines": digests.of_status,
    "stops": digests.of_stop_order,
}
_MESSAGES_AT_A_TIME = 512
"""Few enough that their records stay in the processor's cache."""
_UNREADABLE = (ValueError, KeyError, AttributeError, OverflowError)


class Records:
    """Of one partition, in order. An input has no sequence."""

    def __init__(self) -> None:
        self.offsets, self.digests, self.sequences = array("q"), array("Q"), array("q")
        self.last_skipped = -1
        """The offset of the last record that is left out, as a refusal on `repeats` is."""


class LastWord(NamedTuple):
    sequence: int
    digest: int
    time: float
    partition: int
    offset: int


class Gathered:
    def __init__(self, zone: str, positions: Mapping[Place, int]) -> None:
        """Inputs are read from after the positions."""
        self._zone, self._positions = zone, dict(positions)
        self.records: defaultdict[Place, Records] = defaultdict(Records)
        self.running: dict[str, tuple[int, int, float, int, int]] = {}
        """What a subscriber to `placements` would believe, as the fields of a LastWord."""
        self.repeats = Repeats()
        self.fault: Violation | None = None
        """The first record that is wrong in itself. Nothing after it has been read."""

    def read_on(self, connection: Connection, topics: Iterable[str]) -> None:
        for topic in topics:
            if self.fault:
                return
            with TopicReader(connection, self._zone, topic) as reader:
                starts = {p: self._start(reader, topic, p) for p in reader.partitions}
                records = {p: self.records[topic, p] for p in reader.partitions}
                if topic in OUTPUT_TOPICS:
                    decode = decoder(connection, OUTPUT_TOPICS[topic])
                for batch in _batches(reader.start_at(starts).to_end(_MESSAGES_AT_A_TIME)):
                    if topic in INPUT_TOPICS:
                        _take_inputs(records[batch[0].partition()], batch)
                    elif fault := self._first_fault(topic, decode, batch):
                        self.fault = fault
                        return

    def behind(self, positions: Mapping[Place, int]) -> set[str]:
        """The input topics that have not been read as far as the positions."""
        places = (place for place in positions if place[0] in INPUT_TOPICS)
        return {place[0] for place in places if self._last_read(place) < positions[place]}

    def _last_read(self, place: Place) -> int:
        records = self.records[place]
        return max(records.last_skipped, self._positions.get(place, -1), *records.offsets[-1:])

    def _start(self, reader: TopicReader, topic: str, partition: int) -> int:
        start = self._last_read((topic, partition)) + 1
        return start if topic in INPUT_TOPICS else max(start, reader.bounds(partition)[0])

    def _first_fault(self, topic: str, decode: _Decode, batch: list[Message]) -> Violation | None:
        """Takes the records before it."""
        try:
            self._take_outputs(topic, decode, batch)
        except _UNREADABLE as error:
            if len(batch) > 1:
                faults = (self._first_fault(topic, decode, [message]) for message in batch)
                return next(filter(None, faults), None)
            is_clear = isinstance(error, ValueError)
            cause = str(error) if is_clear else "a key, value or header is missing"
            return Violation("unreadable", topic, batch[0].partition(), batch[0].offset(), cause)
        return None

    def _take_outputs(self, topic: str, decode: _Decode, batch: list[Message]) -> None:
        """If it raises, the same records can be given again."""
        partition = batch[0].partition()
        records, offsets = self.records[topic, partition], [m.offset() for m in batch]
        keys, values = [m.key().decode() for m in batch], [m.value() for m in batch]
        if topic == "placements":
            sequences, sums = self._follow_placements(decode, batch, keys, values)
        else:
            found = self._decoded(OUTPUT_TOPICS[topic], decode, keys, values)
            if topic == "repeats":
                answers = {
                    offset: decision
                    for offset, decision in zip(offsets, found, strict=True)
                    if self.repeats.take(decision, partition, offset)
                }
                records.last_skipped = max([records.last_skipped, *{*offsets} - answers.keys()])
                offsets, found = list(answers), list(answers.values())
            sequences = array("q", [record.sequence for record in found])
            sums = list(map(_DIGESTS[topic], found))
        records.offsets.fromlist(offsets)
        records.sequences.extend(sequences)
        records.digests.fromlist(sums)

    def _follow_placements(
        self, decode: _Decode, batch: list[Message], keys: list[str], values: list[bytes | None]
    ) -> tuple["array[int]", list[int]]:
        """Returns the sequence and the digest of each."""
        has_value = [value is not None for value in values]
        kept = (list(compress(column, has_value)) for column in (keys, values))
        placements = iter(self._decoded(Placement, decode, *kept))
        running, partition, sequences, sums = self.running, batch[0].partition(), array("q"), []
        for message, key, value in zip(batch, keys, values, strict=True):
            if value is None:
                headers = dict(message.headers() or ())
                sequence, digest = int(headers["sequence"]), digests.of_tombstone(key, headers)
                running.pop(key, None)
            else:
                placement = next(placements)
                sequence, digest = placement.sequence, digests.of_placement(placement)
                running[key] = sequence, digest, placement.time, partition, message.offset()
            sequences.append(sequence)
            sums.append(digest)
        return sequences, sums

    def _decoded(self, kind: Any, decode: _Decode, keys: list[Any], values: list[Any]) -> list[Any]:
        """Each is of this zone, and under its own key."""
        usual = codec(kind).decode_usual([value or b"" for value in values])
        found = [record or decode(value) for record, value in zip(usual, values, strict=True)]
        if kind is not MachineStatus and (others := {r.zone for r in found} - {self._zone, ""}):
            raise ValueError(f"it names another zone, {others.pop()!r}")
        if kind is Decision:
            own_keys = [key_of(record.tenant, record.request_id) for record in found]
        elif kind is Placement:
            own_keys = [key_of(record.tenant, record.vm_id) for record in found]
        else:
            own_keys = [record.machine_id for record in found]
        if keys != own_keys:
            key = next(key for key, own in zip(keys, own_keys, strict=True) if key != own)
            raise ValueError(f"it does not belong under the key {key!r}")
        return found


def _take_inputs(records: Records, batch: list[Message]) -> None:
    records.offsets.fromlist([message.offset() for message in batch])
    records.digests.frombytes(digests.of_inputs([m.value() or b"" for m in batch]).tobytes())


def _batches(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Each is of one partition."""
    for _, run in groupby(messages, confluent_kafka.Message.partition):
        while batch := list(islice(run, _MESSAGES_AT_A_TIME)):
            yield batch
