"""The leader's inputs: inventory, config, and of the proposals only those that come next."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import lt
from typing import Any

from confluent_kafka import TopicPartition

from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.inputs import ConfigChange, Input, Invalid, InventoryChange, Request, Unreadable
from schemas.intake import FIRST_BYTES, Intake
from schemas.ledger import Position, Source
from schemas.outputs import DeadLetter
from schemas.proposals import Proposals
from streams.kafka.connection import Connection
from streams.kafka.encoding import intake_of
from streams.kafka.errors import FatalError
from streams.kafka.reading import Gap, Message, bounds_of, records_among, take
from streams.kafka.schema_gate import SchemaGate
from streams.kafka.topics import partitions_of
from streams.ledger.replica import Replica

# A batch is whatever has arrived, up to about this much.
_INPUTS_IN_A_BATCH = 4096
_BYTES_IN_A_BATCH = 4 << 20
_MESSAGES_AT_A_TIME = 32

_PASSED_ON = (Request, Invalid, Unreadable)


class Arrivals:
    def __init__(self) -> None:
        self.records: list[Input | Invalid] = []
        self.choices: list[Sequence[str]] = []
        """For each record, an agent's choice, if it was made under the policy of now."""
        self.letters: list[DeadLetter] = []
        self.moved: dict[tuple[Source, int], int] = {}

    def positions(self) -> tuple[Position, ...]:
        return tuple(Position(*place, offset) for place, offset in self.moved.items())


class Inputs:
    def __init__(self, connection: Connection, replica: Replica, counts: Counter[str]) -> None:
        self._replica, self._counts = replica, counts
        self._consumer = connection.consumer()
        self._gate = SchemaGate(connection, self._consumer)
        self._requests = connection.topic(replica.name, "requests")
        self._intakes = {
            "inventory": intake_of(connection, InventoryChange).read,
            "config": intake_of(connection, ConfigChange).read,
        }
        sources: tuple[Source, ...] = ("inventory", "config", "proposals")
        self._sources = {connection.topic(replica.name, source): source for source in sources}
        self._connection, self._check = connection, Intake(Request).checked
        self.positions: dict[tuple[Source, int], int] = {}
        """How far it has read, which may be beyond what is committed."""

    def start(self) -> None:
        starts, self.positions = [], dict(self._replica.positions)
        for topic, source in self._sources.items():
            for partition in partitions_of(self._connection, self._replica.name, source):
                start = self._replica.position(source, partition) + 1
                first, end = bounds_of(self._consumer, topic, partition)
                if not first <= start <= end:
                    if source != "proposals":
                        # An end that is too early may be a broker's that is still recovering.
                        error = FatalError if start < first else Gap
                        raise error(f"{topic} has lost offset {start}, which was never handled")
                    start = first  # agents send again whatever has expired
                starts.append(TopicPartition(topic, partition, start))
        self._consumer.assign(starts)

    def close(self) -> None:
        self._consumer.close()

    def take(self, timeout: float) -> Arrivals:
        arrivals, size, self._policy_may_change = Arrivals(), 0, False
        while (
            len(arrivals.records) + len(arrivals.letters) < _INPUTS_IN_A_BATCH
            and size < _BYTES_IN_A_BATCH
        ):
            messages = take(self._consumer, _MESSAGES_AT_A_TIME, timeout)
            for message in records_among(self._gate.admit(messages)):
                size += len(message)
                source = self._sources[message.topic()]
                arrivals.moved[source, message.partition()] = message.offset()
                if source == "proposals":
                    self._add_proposals(arrivals, message)
                else:
                    self._add_change(arrivals, message, source)
            if len(messages) < _MESSAGES_AT_A_TIME:
                break
            timeout = 0
        self.positions |= arrivals.moved
        return arrivals

    def _add_change(self, arrivals: Arrivals, message: Message, source: Source) -> None:
        origin = message.topic(), message.partition(), message.offset()
        change = self._intakes[source](message.value(), f"{source}@{origin[1]}:{origin[2]}")
        if isinstance(change, Unreadable):
            arrivals.letters.append(DeadLetter(*origin, change.cause, change.first_bytes))
        else:
            arrivals.records.append(change)
            arrivals.choices.append(())
            self._policy_may_change |= change.op == "put_policy"

    def _add_proposals(self, arrivals: Arrivals, message: Message) -> None:
        value = message.value() or b""
        try:
            run = codec(Proposals).decode(value)
            offsets = run.offsets
            is_in_order = all(map(lt, (run.previous_offset, *offsets), offsets))
            if not (is_in_order and len(offsets) == len(run.contents) == len(run.choices)):
                raise DecodeError("the Proposals is out of order, or its columns differ in length")
        except DecodeError as error:
            origin = message.topic(), message.partition(), message.offset()
            arrivals.letters.append(DeadLetter(*origin, str(error), value[:FIRST_BYTES]))
            return
        place: tuple[Source, int] = ("requests", run.partition)
        position = arrivals.moved.get(place, self.positions.get(place, -1))
        first = bisect_right(offsets, position)
        if (offsets[first - 1] if first else run.previous_offset) != position:
            first = len(offsets)
        self._counts["out_of_sequence"] += first
        if first < len(offsets):
            arrivals.moved[place] = offsets[-1]
            self._add_requests(arrivals, run, first)

    def _add_requests(self, arrivals: Arrivals, run: Proposals, first: int) -> None:
        """An agent's word is not taken for anything that could break a promise."""
        values, check = run.contents[first:], self._check
        contents = [
            self._passed_on(value) if request is None else check(request, value)
            for request, value in zip(codec(Request).decode_usual(values), values, strict=True)
        ]
        is_current = run.policy_version == self._replica.zone.policy_version
        is_current &= not self._policy_may_change
        choices = run.choices[first:] if is_current else [()] * len(values)
        for offset, content, choice in zip(run.offsets[first:], contents, choices, strict=True):
            if type(content) is Unreadable:
                origin = self._requests, run.partition, offset
                arrivals.letters.append(DeadLetter(*origin, content.cause, content.first_bytes))
            else:
                arrivals.records.append(content)  # type: ignore[arg-type]
                arrivals.choices.append(choice)

    def _passed_on(self, value: bytes) -> Request | Invalid | Unreadable:
        for kind in _PASSED_ON:
            with suppress(DecodeError):
                content: Any = codec(kind).decode(value)
                return self._check(content, value) if kind is Request else content
        return Unreadable("an agent passed on what is no request", value[:FIRST_BYTES])
