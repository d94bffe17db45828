"""The history of each request, VM and machine, by name, in a RocksDB that the ledger fills.

A key is the kind, the name, the tenant and the event's position. So the names that start with some
text lie together, and so does each one's history. The value is a row of that history.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import rocksdict

from berth.analysis.replay.rows import EventRow, event_rows, for_its_request
from berth.dashboard.events import at_fault, named_resources
from schemas.inputs import Request
from schemas.keys import key_of, split_key
from schemas.ledger import VmChange
from schemas.model import Amount, Vm
from schemas.releases import FORMAT
from schemas.snapshots import Checkpoint, StoredMachine, StoredWaiter
from state.folder import StateFolder
from streams.audit.commits import Commit, Entry
from streams.audit.hosts import VmKey

REQUEST, VM, MACHINE, REJECTION = b"r", b"v", b"m", b"x"
"""A rejection is filed under its code, and under the empty name."""
METADATA = b"n"
"""Each value that a VM's metadata has had, with tenant/VM in place of the tenant."""
_KINDS = b"m", b"y"
"""All keys of those kinds lie between these."""
_SPAN, _NOTE = b"#span", b"#note "
_POSITION_BYTES = 10
_AFTER_ALL = b"\xff"
_FIELDS = (*EventRow.__struct_fields__, "named")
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


def _keys_of_metadata(tenant: str, vm: Vm) -> Iterator[bytes]:
    key, values = key_of(tenant, vm.vm_id), (pair.value for pair in vm.metadata if pair.value)
    return (_subject(METADATA, value, key) + bytes(_POSITION_BYTES) for value in values)


def _keys_to_find(item: object) -> Iterator[bytes]:
    """For an item of a snapshot."""
    if type(item) is StoredMachine:
        yield _subject(MACHINE, item.machine.machine_id) + bytes(_POSITION_BYTES)
    elif type(item) is VmChange or type(item) is StoredWaiter:
        owner = item if isinstance(item, VmChange) else item.request
        for vm in [owner.vm] if isinstance(owner, VmChange) else owner.vms:
            yield _subject(VM, vm.vm_id, owner.tenant) + bytes(_POSITION_BYTES)
            yield from _keys_of_metadata(owner.tenant, vm)


def _position(sequence: int, number: int) -> bytes:
    """The VMs that a verdict names but does not change share its sequence. None is 0."""
    return ((sequence << 16) + number % 0xFFFF + 1).to_bytes(_POSITION_BYTES)


def _value(row: EventRow, named: Mapping[VmKey, tuple[Amount, ...]]) -> bytes:
    amounts = named.get((row.tenant, row.vm_id), ()) if named else ()
    return _encode((*msgspec.structs.astuple(row), amounts))


def _records_of(commit: Commit, entry: Entry) -> Iterator[tuple[bytes, bytes]]:
    verdict, rows, named = entry.verdict, list(event_rows(commit, entry)), named_resources(entry)
    vms = [(change.tenant, change.vm) for _, change in entry.changes if change.vm.metadata]
    if verdict.outcome == "waiting" and type(verdict.input) is Request:
        vms += ((verdict.tenant, vm) for vm in verdict.input.vms)
    for tenant, vm in vms:
        yield from ((key, b"") for key in _keys_of_metadata(tenant, vm))
    for number, row in enumerate(rows):
        position, value = _position(row.sequence, number), _value(row, named)
        if row.request_id:
            shown = for_its_request(row)
            subject = _subject(REQUEST, row.request_id, row.request_tenant)
            yield subject + position, value if shown is row else _value(shown, named)
        if row.vm_id:
            yield _subject(VM, row.vm_id, row.tenant) + position, value
        for machine_id in (row.machine_id, row.previous_machine_id):
            if machine_id:
                yield _subject(MACHINE, machine_id) + position, value
    if verdict.outcome == "rejected" and verdict.tenant and rows:
        position, value = _position(entry.sequence, 0), _value(at_fault(rows), named)
        yield from ((_subject(REJECTION, code) + position, value) for code in (verdict.code, ""))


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
            for key in _keys_to_find(item):
                self._db[key] = b""
        point = Checkpoint(start.ledger_offset, start.sequence, start.time)
        self._write(rocksdict.WriteBatch(raw_mode=True), Span(point, point))

    def add(self, commit: Commit) -> None:
        assert self.span is not None
        batch = rocksdict.WriteBatch(raw_mode=True)
        for entry in commit.entries:
            for key, value in _records_of(commit, entry):
                batch.put(key, value)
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

    def rows(self, kind: bytes, name: Name, before: int | None = None) -> Iterator[Row]:
        """Newest first. Each row has a `position`, which `before` takes."""
        subject, cursor = _subject(kind, *name), self._db.iter()
        last = _AFTER_ALL if before is None else (before - 1).to_bytes(_POSITION_BYTES)
        cursor.seek_for_prev(subject + last)
        while cursor.valid() and (key := cursor.key()).startswith(subject):
            if value := cursor.value():
                row = dict(zip(_FIELDS, msgspec.msgpack.decode(value), strict=True))
                # As text, since JavaScript's numbers would round it.
                yield row | {"position": str(int.from_bytes(key[-_POSITION_BYTES:]))}
            cursor.prev()

    def history(self, kind: bytes, name: Name, limit: int, before: int | None = None) -> list[Row]:
        return list(islice(self.rows(kind, name, before), limit))

    def row_at(self, kind: bytes, name: Name, sequence: int) -> Row | None:
        row = next(self.rows(kind, name, (sequence + 1) << 16), None)
        return row if row and row["sequence"] == sequence else None

    def note(self, name: str) -> bytes | None:
        """What another part of the dashboard keeps here."""
        kept: bytes | None = self._db.get(_NOTE + name.encode())
        return kept

    def keep_note(self, name: str, value: bytes) -> None:
        self._db[_NOTE + name.encode()] = value

    def _write(self, batch: rocksdict.WriteBatch, span: Span) -> None:
        batch.put(_SPAN, _encode(span))
        self._db.write(batch)
        self.span = span
