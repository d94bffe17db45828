"""The history of each request, VM and machine, by name, in a RocksDB that the ledger fills.

A key is the kind, the name, the tenant and the event's position. So the names that start with some
text lie together, and so does each one's history. The value is the row of `berth replay history`.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import rocksdict

from berth.analysis.replay.rows import EventRow, event_rows, for_its_request
from schemas.keys import key_of, split_key
from schemas.ledger import VmChange
from schemas.releases import FORMAT
from schemas.snapshots import Checkpoint, StoredMachine
from state.folder import StateFolder
from streams.audit.commits import Commit

REQUEST, VM, MACHINE, REJECTION = b"r", b"v", b"m", b"x"
"""A rejection is filed under its code, and under the empty name."""
METADATA = b"n"
"""Each value that a VM's metadata has had, with tenant/VM in place of the tenant."""
_KINDS = b"m", b"y"
"""All keys of those kinds lie between these."""
_SPAN, _NOTE = b"#span", b"#note "
_POSITION_BYTES = 10
_AFTER_ALL = b"\xff"
_FIELDS = EventRow.__struct_fields__
_encode = msgspec.msgpack.Encoder().encode

Row = dict[str, Any]


class Name(NamedTuple):
    name: str
    tenant: str


class Span(msgspec.Struct):
    """The index has what came after `start`, up to `end`."""

    start: Checkpoint
    end: Checkpoint


def _text(name: str) -> bytes:
    return name.replace("\0", "\1").encode(errors="replace")


def _subject(kind: bytes, name: str, tenant: str = "") -> bytes:
    return b"%b%b\0%b\0" % (kind, _text(name), _text(tenant))


def _keys_of_metadata(change: VmChange) -> Iterator[bytes]:
    vm = key_of(change.tenant, change.vm.vm_id)
    values = (pair.value for pair in change.vm.metadata if pair.value)
    return (_subject(METADATA, value, vm) + bytes(_POSITION_BYTES) for value in values)


def _options() -> rocksdict.Options:
    options = rocksdict.Options(raw_mode=True)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(16 << 20)
    options.set_keep_log_file_num(2)
    options.set_max_open_files(256)
    return options


class Index:
    def __init__(self, path: Path, origin: str) -> None:
        """A folder that is damaged, or of another ledger or layout, is emptied."""
        self._folder, label = StateFolder(path), " ".join([origin, str(FORMAT), *_FIELDS])
        self._db: Any = None
        if self._folder.is_from(label):
            try:
                self._db = rocksdict.Rdict(str(self._folder.database), _options())
            except Exception:  # rocksdict raises bare Exceptions
                self._db = None
        if self._db is None:
            self._folder.empty()
            self._db = rocksdict.Rdict(str(self._folder.database), _options())
            self._folder.label(label)
        saved = self._db.get(_SPAN)
        self.span = msgspec.msgpack.decode(saved, type=Span) if saved else None

    def close(self) -> None:
        self._db.close()
        self._folder.close()

    def start_over(self, start: Checkpoint, items: Iterable[object]) -> None:
        """The machines and VMs among a snapshot's items can be found, and have no history."""
        self.span = None
        self._db.delete(_SPAN)
        self._db.delete_range(*_KINDS)
        for item in items:
            if type(item) is VmChange:
                self._db[_subject(VM, item.vm.vm_id, item.tenant) + bytes(_POSITION_BYTES)] = b""
                for key in _keys_of_metadata(item):
                    self._db[key] = b""
            elif type(item) is StoredMachine:
                self._db[_subject(MACHINE, item.machine.machine_id) + bytes(_POSITION_BYTES)] = b""
        point = Checkpoint(start.ledger_offset, start.sequence, start.time)
        self._write(rocksdict.WriteBatch(raw_mode=True), Span(point, point))

    def add(self, commit: Commit) -> None:
        assert self.span is not None
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, astuple = batch.put, msgspec.structs.astuple
        for entry in commit.entries:
            for _, change in entry.changes:
                for key in _keys_of_metadata(change) if change.vm.metadata else ():
                    put(key, b"")
            for number, row in enumerate(event_rows(commit, entry)):
                # The VMs that a verdict names but does not change share its sequence. None is 0.
                position = ((row.sequence << 16) + number % 0xFFFF + 1).to_bytes(_POSITION_BYTES)
                value = _encode(astuple(row))
                if row.request_id:
                    shown = for_its_request(row)
                    subject = _subject(REQUEST, row.request_id, row.request_tenant)
                    put(subject + position, value if shown is row else _encode(astuple(shown)))
                if row.vm_id:
                    put(_subject(VM, row.vm_id, row.tenant) + position, value)
                for machine_id in (row.machine_id, row.previous_machine_id):
                    if machine_id:
                        put(_subject(MACHINE, machine_id) + position, value)
                if not number and row.outcome == "rejected" and row.request_tenant:
                    put(_subject(REJECTION, row.code) + position, value)
                    put(_subject(REJECTION, "") + position, value)
        end = Checkpoint(commit.last_offset, commit.end, commit.time)
        self._write(batch, Span(self.span.start, end))

    def names(self, kind: bytes, start: str, tenant: str | None = None) -> Iterator[Name]:
        """Those that start so, in order. With a tenant, only that very name of that tenant."""
        prefix = kind + _text(start) if tenant is None else _subject(kind, start, tenant)
        cursor = self._db.iter()
        cursor.seek(prefix)
        while cursor.valid() and (key := cursor.key()).startswith(prefix):
            subject = key[:-_POSITION_BYTES]
            yield Name(*subject[1:-1].decode().split("\0"))
            cursor.seek(subject + _AFTER_ALL)

    def vms_with(self, start: str) -> Iterator[Name]:
        """Those whose metadata has, or once had, a value that starts so."""
        for _, key in self.names(METADATA, start):
            yield Name(*reversed(split_key(key)))

    def history(self, kind: bytes, name: Name, limit: int, before: int | None = None) -> list[Row]:
        """Newest first. Each row has a `position`, which `before` takes."""
        subject = _subject(kind, *name)
        last = _AFTER_ALL if before is None else (before - 1).to_bytes(_POSITION_BYTES)
        return list(islice(self._rows_back_from(subject, last), limit))

    def note(self, name: str) -> bytes | None:
        """What another part of the dashboard keeps here."""
        kept: bytes | None = self._db.get(_NOTE + name.encode())
        return kept

    def keep_note(self, name: str, value: bytes) -> None:
        self._db[_NOTE + name.encode()] = value

    def _rows_back_from(self, subject: bytes, last: bytes) -> Iterator[Row]:
        cursor = self._db.iter()
        cursor.seek_for_prev(subject + last)
        while cursor.valid() and (key := cursor.key()).startswith(subject):
            if value := cursor.value():
                row = dict(zip(_FIELDS, msgspec.msgpack.decode(value), strict=True))
                # As text, since JavaScript's numbers would round it.
                yield row | {"position": str(int.from_bytes(key[-_POSITION_BYTES:]))}
            cursor.prev()

    def _write(self, batch: rocksdict.WriteBatch, span: Span) -> None:
        batch.put(_SPAN, _encode(span))
        self._db.write(batch)
        self.span = span
