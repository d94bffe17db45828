"""Reads the input and output topics into digests.

That is half of an audit's work and needs nothing of the ledger, so for a large zone a second
process does it meanwhile.
"""

import gc
import pickle
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from subprocess import PIPE, Popen
from typing import Any, NamedTuple

from schemas.codec import codec, use_bulk
from schemas.hosts import MachineStatus, StopOrder
from schemas.keys import key_of
from schemas.outputs import Decision, Placement
from streams.audit import digests
from streams.audit.findings import Violation
from streams.audit.repeats import Repeats
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder
from streams.kafka.errors import StreamError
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

_MESSAGES_AT_A_TIME = 2048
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
                messages = reader.start_at(starts).to_end(_MESSAGES_AT_A_TIME)
                if topic in INPUT_TOPICS:
                    self._read_inputs(records, messages)
                else:
                    decode = decoder(connection, OUTPUT_TOPICS[topic])
                    self._read_outputs(topic, decode, records, messages)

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

    @staticmethod
    def _read_inputs(partitions: Mapping[int, Records], messages: Iterable[Message]) -> None:
        for message in messages:
            records = partitions[message.partition()]
            records.offsets.append(message.offset())
            records.digests.append(digests.of_input(message.value() or b""))

    def _read_outputs(
        self,
        topic: str,
        decode: Callable[[bytes], Any],
        partitions: Mapping[int, Records],
        messages: Iterable[Message],
    ) -> None:
        running, zones = self.running, (self._zone, "")
        for message, record in _with_usual_records(messages, OUTPUT_TOPICS[topic]):
            partition, offset = message.partition(), message.offset()
            records = partitions[partition]
            try:
                key = message.key().decode()
                if record is None and message.value() is None and topic == "placements":
                    headers = dict(message.headers() or ())
                    sequence, digest = int(headers["sequence"]), digests.of_tombstone(key, headers)
                    running.pop(key, None)
                else:
                    record = record or decode(message.value())
                    sequence, kind = record.sequence, type(record)
                    if kind is not MachineStatus and record.zone not in zones:
                        raise ValueError(f"it names another zone, {record.zone!r}")
                    if kind is Decision:
                        own_key = key_of(record.tenant, record.request_id)
                        digest = digests.of_decision(record)
                    elif kind is Placement:
                        own_key = key_of(record.tenant, record.vm_id)
                        digest = digests.of_placement(record)
                        running[key] = sequence, digest, record.time, partition, offset
                    elif kind is StopOrder:
                        own_key, digest = record.machine_id, digests.of_stop_order(record)
                    else:
                        own_key, digest = record.machine_id, digests.of_status(record)
                    if key != own_key:
                        raise ValueError(f"it does not belong under the key {key!r}")
                    if topic == "repeats" and not self.repeats.take(record, partition, offset):
                        records.last_skipped = offset
                        continue
                records.sequences.append(sequence)
            except _UNREADABLE as error:
                cause = (
                    str(error)
                    if isinstance(error, ValueError)
                    else "a key, value or header is missing"
                )
                self.fault = Violation("unreadable", topic, partition, offset, cause)
                return
            records.offsets.append(offset)
            records.digests.append(digest)


def _with_usual_records(messages: Iterable[Message], kind: Any) -> Iterator[tuple[Message, Any]]:
    """The record is None for each value that must be decoded on its own."""
    remaining, decode_usual = iter(messages), codec(kind).decode_usual
    while batch := list(islice(remaining, _MESSAGES_AT_A_TIME)):
        values = [message.value() or b"" for message in batch]
        yield from zip(batch, decode_usual(values), strict=True)


@contextmanager
def gathering(
    connection: Connection, gathered: Gathered, aside: bool
) -> Iterator[Callable[[], Gathered]]:
    """Yields what waits for the result. With `aside`, another process has started on it."""
    if not aside:
        yield lambda: _gather(connection, gathered)
        return
    command = [sys.executable, "-P", "-c", f"import {__name__} as module; module._serve()"]
    # In a session of its own, Ctrl-C reaches only the parent.
    with Popen(command, stdin=PIPE, stdout=PIPE, start_new_session=True) as helper:
        try:
            assert helper.stdin is not None
            # A copy, without the connection's open clients. A pipe keeps its secrets out of `ps`.
            pickle.dump((replace(connection), gathered), helper.stdin)
            helper.stdin.flush()
            use_bulk()
            yield lambda: _result_of(helper)
        finally:
            helper.kill()


def _gather(connection: Connection, gathered: Gathered) -> Gathered:
    gathered.read_on(connection, (*OUTPUT_TOPICS, *INPUT_TOPICS))
    return gathered


def _result_of(helper: Popen[bytes]) -> Gathered:
    pickled = helper.communicate()[0]
    if helper.returncode:
        raise StreamError(f"the audit's second process ended with status {helper.returncode}")
    result: Gathered | StreamError = pickle.loads(pickled)
    if isinstance(result, StreamError):
        raise result
    return result


def _serve() -> None:
    gc.disable()
    use_bulk()
    result: Gathered | StreamError
    try:
        result = _gather(*pickle.load(sys.stdin.buffer))
    except StreamError as error:
        result = error
    pickle.dump(result, sys.stdout.buffer)
