"""The leader's inputs: inventory, config, and of the proposals only those that come next."""

from collections import Counter
from collections.abc import Sequence

from confluent_kafka import TopicPartition

from schemas.binary import DecodeError
from schemas.bulk.codec import bulk_codec
from schemas.inputs import ConfigChange, Input, Invalid, InventoryChange, Request, Unreadable
from schemas.intake import FIRST_BYTES
from schemas.ledger import Position, Source
from schemas.outputs import DeadLetter
from schemas.proposals import Proposals
from schemas.validation import InvalidInput, check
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

Item = tuple[Input | Invalid, Sequence[str], int]
"""An input, an agent's choice for it, and the policy version that it chose under."""


def _checked_again(content: Request | Invalid | Unreadable) -> Request | Invalid | Unreadable:
    """An agent's word is not taken for anything that could break a promise."""
    try:
        if type(content) is Request:
            check(content)
    except InvalidInput as error:
        return Unreadable(f"an agent passed on an invalid request: {error}"[:FIRST_BYTES], b"")
    return content


class Arrivals:
    def __init__(self) -> None:
        self.items: list[Item] = []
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
        self._connection = connection

    def start(self) -> None:
        starts = []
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
        arrivals, size = Arrivals(), 0
        while (
            len(arrivals.items) + len(arrivals.letters) < _INPUTS_IN_A_BATCH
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
        return arrivals

    def _add_change(self, arrivals: Arrivals, message: Message, source: Source) -> None:
        origin = message.topic(), message.partition(), message.offset()
        change = self._intakes[source](message.value(), f"{source}@{origin[1]}:{origin[2]}")
        if isinstance(change, Unreadable):
            arrivals.letters.append(DeadLetter(*origin, change.cause, change.first_bytes))
        else:
            arrivals.items.append((change, (), 0))

    def _add_proposals(self, arrivals: Arrivals, message: Message) -> None:
        value = message.value() or b""
        try:
            run = bulk_codec(Proposals).decode(value)
        except DecodeError as error:
            origin = message.topic(), message.partition(), message.offset()
            arrivals.letters.append(DeadLetter(*origin, str(error), value[:FIRST_BYTES]))
            return
        place: tuple[Source, int] = ("requests", run.partition)
        start = position = arrivals.moved.get(place, self._replica.position(*place))
        previous, add = run.previous_offset, arrivals.items.append
        for proposal in run.proposals:
            if previous == position < proposal.offset:
                position, content = proposal.offset, _checked_again(proposal.content)
                if isinstance(content, Unreadable):
                    letter = (run.partition, position, content.cause, content.first_bytes)
                    arrivals.letters.append(DeadLetter(self._requests, *letter))
                else:
                    add((content, proposal.machine_ids, run.policy_version))
            else:
                self._counts["out_of_sequence"] += 1
            previous = proposal.offset
        if position != start:
            arrivals.moved[place] = position
