"""Snapshots in Kafka: chunks of a zone's RocksDB, closed by a manifest."""

import logging
import uuid
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import Any

from confluent_kafka import KafkaError

from schemas.binary import DecodeError
from schemas.codec import codec
from schemas.releases import FORMAT
from schemas.snapshots import Checkpoint, Manifest, SnapshotChunk
from state.layout import Entry, NewerFormat
from streams.kafka.connection import Connection
from streams.kafka.errors import StreamError
from streams.kafka.reading import Gap, TopicReader, read_all

log = logging.getLogger(__name__)

_CHUNK_BYTES = 200 * 1024
_CHUNKS_IN_FLIGHT = 32


class SnapshotBroken(StreamError):
    """A snapshot's chunks are not all there, or not as its manifest says."""


def manifests(connection: Connection, zone: str) -> list[Manifest]:
    """From the oldest point of the ledger to the newest."""
    found = []
    for message in read_all(connection, zone, "manifests"):
        try:
            found.append(codec(Manifest).decode(message.value() or b""))
        except DecodeError as error:
            log.warning("passing over the manifest at offset %d: %s", message.offset(), error)
    return sorted(found, key=lambda manifest: manifest.checkpoint.ledger_offset)


def starting_points(connection: Connection, zone: str) -> list[Manifest | None]:
    """Each point from which the ledger runs unbroken, oldest first. None is its very start."""
    with TopicReader(connection, zone, "ledger") as ledger:
        first, end = ledger.bounds()
    usable = [
        m for m in manifests(connection, zone) if first <= m.checkpoint.ledger_offset + 1 <= end
    ]
    if first and not usable:
        raise StreamError(f"{ledger.topic} starts at offset {first}, and no snapshot reaches there")
    return [*usable] if first else [None, *usable]


def read_snapshot(connection: Connection, zone: str, manifest: Manifest | None) -> Iterator[Entry]:
    """Raises SnapshotBroken, at the latest after the last entry. None gives no entries."""
    if manifest is None:
        return
    if manifest.state_format > FORMAT:
        raise NewerFormat(f"zone {zone} has a snapshot in the newer format {manifest.state_format}")
    checksum = 0
    with TopicReader(connection, zone, "snapshots") as reader:
        try:
            for message in reader.start_at({0: manifest.first_offset}).to_end(limit=8):
                if message.key() == manifest.snapshot_id.encode():
                    checksum = zlib.crc32(message.value(), checksum)
                    chunk = codec(SnapshotChunk).decode(message.value())
                    yield from zip(chunk.keys, chunk.values, strict=True)
                if message.offset() >= manifest.last_offset:
                    break
        except (Gap, ValueError, TypeError) as error:
            raise SnapshotBroken(f"snapshot {manifest.snapshot_id}: {error}") from None
    if checksum != manifest.checksum:
        raise SnapshotBroken(f"snapshot {manifest.snapshot_id} does not match its checksum")


def write_snapshot(
    connection: Connection, zone: str, checkpoint: Checkpoint, entries: Iterable[Entry]
) -> Generator[None, None, Manifest]:
    """Does a little at each step and never blocks, so a reconciler can write it as it works."""
    manifest = Manifest(uuid.uuid4().hex, FORMAT, -1, -1, 0, 0, checkpoint)
    producer = connection.producer(message_timeout_ms=60_000)
    outcomes: list[KafkaError | int] = []
    sent = 0

    def delivered(error: KafkaError | None, message: Any) -> None:
        outcomes.append(error or message.offset())

    def send(name: str, value: bytes, in_flight: int) -> Iterator[None]:
        nonlocal sent
        topic = connection.topic(zone, name)
        producer.produce(topic, value, manifest.snapshot_id, partition=0, on_delivery=delivered)
        sent += 1
        yield from drain(in_flight)

    def drain(in_flight: int) -> Iterator[None]:
        yield
        while producer.poll(0) >= 0 and sent - len(outcomes) > in_flight:
            yield

    def offsets() -> list[int]:
        if error := next((o for o in outcomes if isinstance(o, KafkaError)), None):
            raise StreamError(f"cannot write a snapshot of zone {zone}: {error.str()}")
        return [offset for offset in outcomes if isinstance(offset, int)]

    for keys, values in _runs(entries):
        value = codec(SnapshotChunk).encode(SnapshotChunk(manifest.snapshot_id, keys, values))
        manifest.entries += len(keys)
        manifest.checksum = zlib.crc32(value, manifest.checksum)
        yield from send("snapshots", value, _CHUNKS_IN_FLIGHT)
    yield from drain(0)
    manifest.first_offset, manifest.last_offset = min(offsets()), max(offsets())
    yield from send("manifests", codec(Manifest).encode(manifest), 0)
    offsets()
    return manifest


def _runs(entries: Iterable[Entry]) -> Iterator[tuple[tuple[bytes, ...], tuple[bytes, ...]]]:
    keys: list[bytes] = []
    values: list[bytes] = []
    size = 0
    for key, value in entries:
        if keys and size + len(value) > _CHUNK_BYTES:
            yield tuple(keys), tuple(values)
            keys, values, size = [], [], 0
        keys.append(key)
        values.append(value)
        size += len(key) + len(value)
    yield tuple(keys), tuple(values)
