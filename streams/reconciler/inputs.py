"""The leader's inputs: inventory, config, and of the proposals only those that come next."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from operator import lt
from typing import cast

from confluent_kafka import TopicPartition

from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.inputs import ConfigChange, Input, Invalid, InventoryChange, Request, Unreadable
from schemas.intake import FIRST_BYTES
from schemas.ledger import Source
from schemas.outputs import DeadLetter
from schemas.proposals import Proposals
from streams.kafka.connection import Connection
from streams.kafka.encoding import intake_of
from streams.kafka.errors import FatalError
from streams.kafka.lifeline import Lifeline
from streams.kafka.reading import Gap, Message, bounds_of, records_among, take
from streams.kafka.schema_gate import SchemaGate
from streams.kafka.topics import partitions_of
from streams.ledger.replica import Replica

# It takes whatever has arrived, up to about this much.
_INPUTS_AT_A_TIME = 4096
_BYTES_AT_A_TIME = 2 << 20
_MESSAGES_AT_A_TIME = 32

_PASSED_ON = (Request, Invalid, Unreadable)


Place = tuple[Source, int]
Content = Input | Invalid | Unreadable


class AsSent(bytes):
    """A record of `requests` that no agent has passed on."""


class Arrivals:
    """Inputs in the order in which they came, as columns."""

    def __init__(self) -> None:
        self.contents: list[Content] = []
        """Requests are yet to be checked."""
        self.values: list[bytes] = []
        """What each request was decoded from."""
        self.choices: list[Sequence[str]] = []
        """An agent's choice, if it was made under the policy of now."""
        self.places: list[Place] = []
        self.offsets: list[int] = []
        self.moved: dict[Place, int] = {}
        """The positions after all of them."""

    def add(self, content: Content, place: Place, offset: int) -> None:
        self.contents.append(content)
        self.values.append(b"")
        self.choices.append(())
        self.places.append(place)
        self.offsets.append(offset)

    def origin(self, index: int) -> tuple[Place, int]:
        return self.places[index], self.offsets[index]


class Inputs:
    def __init__(self, connection: Connection, replica: Replica, counts: Counter[str]) -> None:
        self._replica, self._counts = replica, counts
        self._lifeline = Lifeline()
        self._consumer = connection.consumer(**self._lifeline.settings)
        self._gate = SchemaGate(connection, self._consumer)
        self._requests = intake_of(connection, Request)
        self._intakes = {
            "inventory": intake_of(connection, InventoryChange).read,
            "config": intake_of(connection, ConfigChange).read,
        }
        sources: tuple[Source, ...] = ("inventory", "config", "proposals")
        self._sources = {connection.topic(replica.name, source): source for source in sources}
        self._connection = connection
        self.positions: dict[Place, int] = {}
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
        while len(arrivals.contents) < _INPUTS_AT_A_TIME and size < _BYTES_AT_A_TIME:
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
        self._lifeline.check()
        self.positions |= arrivals.moved
        return arrivals

    def decoded(self, values: Sequence[bytes]) -> list[Content]:
        requests = codec(Request).decode_usual([*map(bytes, values)])  # it takes no subclass
        return [
            self._unusual(value) if request is None else request
            for request, value in zip(requests, values, strict=True)
        ]

    def checked(self, contents: Sequence[Content], values: Sequence[bytes]) -> list[Content]:
        """An agent's word is not taken for anything that could break a promise."""
        check = self._requests.checked
        return [
            check(content, value) if type(content) is Request else content
            for content, value in zip(contents, values, strict=True)
        ]

    def letter(self, content: Unreadable, place: Place, offset: int) -> DeadLetter:
        topic = self._connection.topic(self._replica.name, place[0])
        return DeadLetter(topic, place[1], offset, content.cause, content.first_bytes)

    def _add_change(self, arrivals: Arrivals, message: Message, source: Source) -> None:
        partition, offset = message.partition(), message.offset()
        change = self._intakes[source](message.value(), f"{source}@{partition}:{offset}")
        arrivals.add(change, (source, partition), offset)
        self._policy_may_change |= not isinstance(change, Unreadable) and change.op == "put_policy"

    def _add_proposals(self, arrivals: Arrivals, message: Message) -> None:
        value = message.value() or b""
        try:
            run = codec(Proposals).decode(value)
            offsets = run.offsets
            is_in_order = all(map(lt, (run.previous_offset, *offsets), offsets))
            if not (is_in_order and len(offsets) == len(run.contents) == len(run.choices)):
                raise DecodeError("the Proposals is out of order, or its columns differ in length")
        except DecodeError as error:
            unreadable = Unreadable(str(error), value[:FIRST_BYTES])
            arrivals.add(unreadable, ("proposals", message.partition()), message.offset())
            return
        place: Place = ("requests", run.partition)
        position = arrivals.moved.get(place, self.positions.get(place, -1))
        first = bisect_right(offsets, position)
        if (offsets[first - 1] if first else run.previous_offset) != position:
            first = len(offsets)
        self._counts["out_of_sequence"] += first
        if first < len(offsets):
            arrivals.moved[place] = offsets[-1]
            self._add_requests(arrivals, run, first)

    def _add_requests(self, arrivals: Arrivals, run: Proposals, first: int) -> None:
        values = run.contents[first:]
        is_current = run.policy_version == self._replica.zone.policy_version
        is_current &= not self._policy_may_change
        arrivals.contents += self.decoded(values)
        arrivals.values += values
        arrivals.choices += run.choices[first:] if is_current else [()] * len(values)
        arrivals.places += [("requests", run.partition)] * len(values)
        arrivals.offsets += run.offsets[first:]

    def _unusual(self, value: bytes) -> Content:
        if type(value) is AsSent:
            return self._requests.read(bytes(value))
        for kind in _PASSED_ON:
            with suppress(DecodeError):
                return cast(Content, codec(kind).decode(value))
        return Unreadable("an agent passed on what is no request", value[:FIRST_BYTES])
