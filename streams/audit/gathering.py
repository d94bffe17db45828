"""Reads the input and output topics into digests."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress, groupby, islice, repeat
from operator import is_not, not_
from typing import Any, NamedTuple

import confluent_kafka
import numpy as np

from schemas.hosts import MachineStatus, StopOrder
from schemas.outputs import Decision, Placement
from schemas.reservations import Booking
from streams.audit import digests
from streams.audit.findings import Violation
from streams.audit.published import Decode, records_in, skimmed, tombstones
from streams.audit.repeats import Repeats
from streams.audit.skimming.outline import Column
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
    "reservations": Booking,
}

Place = tuple[str, int]
"""A topic less its prefix, and a partition."""

_DIGESTS: dict[str, Callable[[Any], int]] = {
    "machines": digests.of_status,
    "stops": digests.of_stop_order,
    "reservations": digests.of_booking,
}
_MESSAGE: Any = confluent_kafka.Message
_MESSAGES_AT_A_TIME = 2048
"""Few enough that their records stay in the processor's cache."""
_UNREADABLE = (ValueError, KeyError, AttributeError, OverflowError, TypeError)
_key, _value, _offset = _MESSAGE.key, _MESSAGE.value, _MESSAGE.offset


class Records:
    """Of one partition, in order. An input has no sequence."""

    def __init__(self) -> None:
        self.offsets, self.digests, self.sequences = array("q"), array("q"), array("q")
        self.last_skipped = -1
        """The offset of the last record that is left out, as a refusal on `repeats` is."""


class LastWord(NamedTuple):
    sequence: int
    digest: int
    partition: int
    offset: int


class Gathered:
    def __init__(self, zone: str, positions: Mapping[Place, int]) -> None:
        """Inputs are read from after the positions."""
        self._zone, self._positions = zone, dict(positions)
        self.records: defaultdict[Place, Records] = defaultdict(Records)
        self.running: dict[bytes, tuple[int, int, int, int]] = {}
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

    def _first_fault(self, topic: str, decode: Decode, batch: list[Message]) -> Violation | None:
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

    def _take_outputs(self, topic: str, decode: Decode, batch: list[Message]) -> None:
        """If it raises, the same records can be given again."""
        partition, zone = batch[0].partition(), self._zone
        records, offsets = self.records[topic, partition], list(map(_offset, batch))
        if topic == "placements":
            sequences, sums = self._follow_placements(decode, batch, offsets)
        elif topic == "decisions":
            found = skimmed(
                Decision, zone, decode, list(map(_key, batch)), list(map(_value, batch))
            )
            sequences, sums = found["sequence"], digests.of_decisions(found)
        else:
            read = records_in(OUTPUT_TOPICS[topic], zone, decode, batch)
            if topic == "repeats":
                answers = {
                    offset: decision
                    for offset, decision in zip(offsets, read, strict=True)
                    if self.repeats.take(decision, partition, offset)
                }
                records.last_skipped = max([records.last_skipped, *{*offsets} - answers.keys()])
                offsets, read = list(answers), list(answers.values())
                sums = digests.of_decisions(digests.DECISIONS.of_records(read))
            else:
                sums = np.fromiter(map(_DIGESTS[topic], read), np.int64)
            sequences = np.array([record.sequence for record in read], np.int64)
        records.offsets.fromlist(offsets)
        records.sequences.frombytes(sequences.tobytes())
        records.digests.frombytes(sums.tobytes())

    def _follow_placements(
        self, decode: Decode, batch: list[Message], offsets: list[int]
    ) -> tuple[Column, Column]:
        """Returns the sequence and the digest of each."""
        keys, values = list(map(_key, batch)), list(map(_value, batch))
        runs = list(map(is_not, values, repeat(None)))
        is_gone, mask = list(map(not_, runs)), np.array(runs)
        columns = np.zeros((4, len(batch)), np.int64)
        kept = (list(compress(column, runs)) for column in (keys, values))
        found = skimmed(Placement, self._zone, decode, *kept)
        columns[:, mask] = (
            found["sequence"],
            digests.of_placements(found),
            found["time"],
            found["seat"],
        )
        columns[:3, ~mask] = tombstones(list(compress(keys, is_gone)), compress(batch, is_gone))
        sequences, sums, times, seats = columns
        running, partition = self.running, batch[0].partition()
        words = zip(sequences.tolist(), sums.tolist(), repeat(partition), offsets)
        for key, word, is_running in zip(keys, words, runs, strict=True):
            if is_running:
                running[key] = word
            else:
                running.pop(key, None)
        return sequences, digests.in_full(sums, times, seats)


def _take_inputs(records: Records, batch: list[Message]) -> None:
    records.offsets.fromlist(list(map(_offset, batch)))
    records.digests.frombytes(digests.of_inputs([m.value() or b"" for m in batch]).tobytes())


def _batches(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Each is of one partition."""
    for _, run in groupby(messages, _MESSAGE.partition):
        while batch := list(islice(run, _MESSAGES_AT_A_TIME)):
            yield batch
