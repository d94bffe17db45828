"""Finds one record of the ledger by an event's number, and reads little else."""

from collections.abc import Iterator
from itertools import islice

from schemas.codec import codec
from schemas.ledger import LedgerRecord
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import TopicReader

_RECORDS_AT_A_PLACE = 4


def record_with(connection: Connection, zone: str, sequence: int, time: float) -> LedgerRecord:
    """It looks first at the event's time, and bisects if the leader's clock was off."""
    with TopicReader(connection, zone, "ledger") as reader:
        (low, high), probe = reader.bounds(), reader.first_since(time)
        while low < high:
            probe = probe if low <= probe < high else (low + high) // 2
            for offset, record in _records_from(reader, probe):
                if record.sequence > sequence:
                    break
                if sequence < record.sequence + len(record.events):
                    return record
                low = offset + 1
            if low <= probe:
                high = probe
    raise StreamError(f"event {sequence} has been trimmed from the ledger of zone {zone}")


def _records_from(reader: TopicReader, offset: int) -> Iterator[tuple[int, LedgerRecord]]:
    for message in islice(reader.start_at({0: offset}).to_end(1), _RECORDS_AT_A_PLACE):
        yield message.offset(), codec(LedgerRecord).decode(message.value())
