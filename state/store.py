"""A zone's RocksDB. It is a copy of the ledger's outcome, so on any doubt it is built again."""

import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from weakref import WeakSet

import msgspec
import rocksdict

from allocator.model.zone import Unsaved, Zone
from schemas.outputs import Decision
from schemas.snapshots import Checkpoint
from state import image, layout
from state.folder import StateFolder
from state.layout import STAMP, Entry

_ENTRIES_IN_A_WRITE = 10_000
# Each value must fit in a snapshot's record, however long the keys.
_KEYS_IN_A_LIST = 256
# More than a commit adds, so that forgetting keeps up, and few enough not to stall one.
_FORGOTTEN_IN_A_SAVE = 65_536


class StoreDamaged(Exception):
    """The folder cannot be trusted, and is to be built again from Kafka."""


def _options() -> rocksdict.Options:
    tables = rocksdict.BlockBasedOptions()
    tables.set_bloom_filter(10, False)  # nearly every request id that is looked up is new
    tables.set_block_cache(rocksdict.Cache(24 << 20))
    tables.set_cache_index_and_filter_blocks(True)
    # A file's whole filter would not fit its shard of the cache, and be read again and again.
    tables.set_index_type(rocksdict.BlockBasedIndexType.two_level_index_search())
    tables.set_partition_filters(True)
    tables.set_pin_top_level_index_and_filter(True)
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(tables)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(16 << 20)
    options.set_memtable_prefix_bloom_ratio(0.02)  # a filter for what is in memory, too
    options.set_memtable_whole_key_filtering(True)
    options.set_keep_log_file_num(2)
    return options


@contextmanager
def _trusting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises bare Exceptions
        raise StoreDamaged(f"{type(error).__name__}: {error}") from error


class ZoneStore:
    def __init__(self, path: Path, zone_name: str) -> None:
        self._folder, self._name = StateFolder(path), zone_name
        self._db: Any = None
        self._readings: WeakSet[Generator[Entry]] = WeakSet()
        self._forgotten_up_to = layout.EXPIRIES

    def load(self, origin: str) -> tuple[Zone, Checkpoint]:
        """Raises StoreDamaged unless the folder is a sound copy of the ledger `origin`."""
        if not self._folder.is_from(origin):
            raise StoreDamaged("it is missing, unfinished, or from another Kafka cluster or zone")
        with _trusting():
            if self._db is None:
                self._db = rocksdict.Rdict(str(self._folder.database), _options())
            zone, checkpoint = image.restore(self._name, self.entries(end=layout.ANSWERS))
        self._folder.label(origin)  # from now on it holds values that only this format reads
        zone.unsaved = Unsaved()
        return zone, checkpoint

    def rebuild(self, origin: str, entries: Iterable[Entry]) -> None:
        self._close_database()
        self._folder.empty()
        self._db = rocksdict.Rdict(str(self._folder.database), _options())
        self._forgotten_up_to = layout.EXPIRIES
        entries = iter(entries)
        while run := list(islice(entries, _ENTRIES_IN_A_WRITE)):
            batch = rocksdict.WriteBatch(raw_mode=True)
            for key, value in run:
                batch.put(key, value)
            self._db.write(batch)
        self._db.flush_wal(True)
        self._folder.label(origin)

    def save(self, zone: Zone, checkpoint: Checkpoint) -> None:
        """One atomic write: the zone's changes, and how far they reach."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, delete, entries = batch.put, batch.delete, image.take_unsaved(zone)
        for key in sorted(entries):  # RocksDB inserts faster in order
            delete(key) if (value := entries[key]) is None else put(key, value)
        put(layout.CHECKPOINT, layout.value_of(checkpoint))
        batch.delete(layout.ANSWERED_UP_TO)
        with _trusting():
            self._db.write(batch)

    def save_answers(
        self, answers: Mapping[str, bytes], offset: int, now: float, kept_for: float
    ) -> None:
        """Those of the commit that ends at that offset. They are saved ahead of the zone."""
        batch, stamp = rocksdict.WriteBatch(raw_mode=True), STAMP.pack(now)
        names = sorted(answers)
        put, keys = batch.put, [layout.ANSWERS + name.encode() for name in names]
        with _trusting():
            # A ledger that a wrong clock has written must not make it forget early.
            self._forget(batch, STAMP.pack(max(min(now, time.time()) - kept_for, 0)))
            for key, answer in zip(keys, map(answers.__getitem__, names), strict=True):
                put(key, stamp + answer)
            for first in range(0, len(keys), _KEYS_IN_A_LIST):
                name = layout.EXPIRIES + stamp + offset.to_bytes(8) + first.to_bytes(4)
                put(name, msgspec.msgpack.encode(keys[first : first + _KEYS_IN_A_LIST]))
            put(layout.ANSWERED_UP_TO, offset.to_bytes(8))
            self._db.write(batch)

    def answered_up_to(self) -> int:
        with _trusting():
            return int.from_bytes(self._db.get(layout.ANSWERED_UP_TO) or b"")

    def answers(self, keys: list[str]) -> dict[str, Decision]:
        """The stored decisions among these. One call for many keys is much the cheaper."""
        with _trusting():
            values = self._db.get([layout.ANSWERS + key.encode() for key in keys])
            found = zip(keys, values, strict=True) if any(values) else ()
            return {key: layout.decision_in(value) for key, value in found if value}

    def entries(self, start: bytes = b"", end: bytes = b"\xff") -> Iterator[Entry]:
        """As they stood when the first was read."""
        reading = self._read(start, end)
        self._readings.add(reading)
        return reading

    def discard(self) -> None:
        self._close_database()
        self._folder.empty()

    def close(self) -> None:
        self._close_database()
        self._folder.close()

    def _read(self, start: bytes, end: bytes) -> Generator[Entry]:
        options = rocksdict.ReadOptions()
        # What a scan reads is not read again. The library's stub lacks the argument.
        options.fill_cache(False)  # type: ignore[call-arg]
        cursor = self._db.iter(options)
        try:
            cursor.seek(start)
            while cursor.valid() and (key := cursor.key()) < end:
                yield key, cursor.value()
                cursor.next()
            with _trusting():
                cursor.status()
        finally:
            del cursor  # a traceback would keep it, and with it the database's lock

    def _forget(self, batch: rocksdict.WriteBatch, cutoff: bytes) -> None:
        budget = _FORGOTTEN_IN_A_SAVE
        expired = self.entries(self._forgotten_up_to, layout.EXPIRIES + cutoff)
        for list_key, listed in expired:
            keys = msgspec.msgpack.decode(listed)
            for key, value in zip(keys, self._db.get(keys), strict=True):
                if value and value[: STAMP.size] < cutoff:  # else the id has been used again
                    batch.delete(key)
            batch.delete(list_key)
            self._forgotten_up_to = list_key
            if (budget := budget - len(keys)) <= 0:
                break

    def _close_database(self) -> None:
        for reading in list(self._readings):
            reading.close()
        database, self._db = self._db, None
        if database is not None:
            with suppress(Exception):  # closing flushes, which fails if the folder is gone
                database.close()
