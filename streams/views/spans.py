"""Usage as spans of time. Each change of a VM ends one, and begins the next if it has a machine."""

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from schemas.hosts import MachineStatus
from schemas.ledger import LedgerRecord, VmChange
from schemas.metadata import dict_of, pairs_of
from schemas.model import Pair, Resources
from schemas.snapshots import StoredMachine
from schemas.usage import Span

_TERMS = "tenant, vm_id, type, metadata, stopped, cpu, memory, disk, gpu"
# A VM on a fenced machine is in `held`, with no `began`.
TABLES = f"""
CREATE TABLE spans ({_TERMS}, began, ended);
CREATE INDEX by_tenant ON spans (tenant, ended);
CREATE TABLE held (
    {_TERMS}, began, machine_id, PRIMARY KEY (tenant, vm_id)) WITHOUT ROWID;
CREATE INDEX by_machine ON held (machine_id);
CREATE TABLE fenced (machine_id PRIMARY KEY);
CREATE TABLE times (latest, known_from);
"""
ALL_SPANS = f"(SELECT * FROM spans UNION ALL SELECT {_TERMS}, began, :until FROM held)"
"""Those that are open end at the parameter `until`."""

_END = f"INSERT INTO spans SELECT {_TERMS}, began, ?1 FROM held WHERE began < ?1 AND"
_BEGIN = """REPLACE INTO held VALUES (
    ?, ?, ?, ?, ?, ?, ?, ?, ?, CASE WHEN ?11 NOT IN fenced THEN ?10 END, ?11)"""


class Spans:
    """Each call leaves its work in the caller's transaction."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql

    def load(self, time: float, items: Iterable[object], known_from: float | None = None) -> None:
        for table in ("spans", "held", "fenced", "times"):
            self._sql.execute(f"DELETE FROM {table}")
        self._sql.execute("INSERT INTO times VALUES (?, ?)", (time, known_from))
        for item in items:
            if type(item) is VmChange:
                self._begin(item, time)
            elif type(item) is StoredMachine and item.state == "fenced":
                self._note_machine(item.machine.machine_id, item.state, time)

    def add(self, spans: Iterable[Span]) -> None:
        rows = (
            (
                s.tenant,
                s.vm_id,
                s.type,
                _packed(s.metadata),
                s.stopped,
                *_four(s.size),
                s.start,
                s.end,
            )
            for s in spans
        )
        self._sql.executemany(f"INSERT INTO spans VALUES ({', '.join('?' * 11)})", rows)

    def apply(self, records: Iterable[LedgerRecord]) -> None:
        (latest,) = self._sql.execute("SELECT latest FROM times").fetchone()
        for record in records:
            if record.time < latest:
                self._turn_back(record.time)
            latest = record.time
            for event in record.events:
                if type(event) is VmChange:
                    self._change(event, latest)
                elif type(event) is MachineStatus:
                    self._note_machine(event.machine_id, event.state, latest)
        self._sql.execute("UPDATE times SET latest = ?", [latest])

    def cut_off(self, until: float) -> Iterator[Span]:
        rows = self._sql.execute(f"SELECT * FROM {ALL_SPANS} WHERE began < ended", {"until": until})
        for tenant, vm_id, vm_type, packed, stopped, *amounts, began, ended in rows:
            metadata, size = pairs_of(unpacked(packed)), Resources(*amounts)
            yield Span(tenant, vm_id, vm_type, metadata, bool(stopped), size, began, ended)

    def _change(self, change: VmChange, time: float) -> None:
        key = change.tenant, change.vm.vm_id
        if change.previous_machine_id:
            self._sql.execute(f"{_END} (tenant, vm_id) = (?2, ?3)", (time, *key))
        if change.machine_id:
            self._begin(change, time)
        else:
            self._sql.execute("DELETE FROM held WHERE (tenant, vm_id) = (?, ?)", key)

    def _begin(self, change: VmChange, time: float) -> None:
        vm = change.vm
        assert vm.size is not None
        terms = vm.vm_id, vm.type, _packed(vm.metadata), vm.stopped, *_four(vm.size)
        self._sql.execute(_BEGIN, (change.tenant, *terms, time, change.machine_id))

    def _note_machine(self, machine_id: str, state: str, time: float) -> None:
        execute = self._sql.execute
        if state == "fenced":
            execute("REPLACE INTO fenced VALUES (?)", [machine_id])
            execute(f"{_END} machine_id = ?2", (time, machine_id))
            execute("UPDATE held SET began = NULL WHERE machine_id = ?", [machine_id])
        elif execute("DELETE FROM fenced WHERE machine_id = ?", [machine_id]).rowcount:
            execute("UPDATE held SET began = ? WHERE machine_id = ?", (time, machine_id))

    def _turn_back(self, time: float) -> None:
        """The zone has undone the jump of a wrong clock, and that time never passed."""
        self._sql.execute("UPDATE spans SET ended = ?1 WHERE ended > ?1", [time])
        self._sql.execute("UPDATE held SET began = ?1 WHERE began > ?1", [time])


def unpacked(metadata: bytes) -> dict[str, str]:
    return msgspec.msgpack.decode(metadata, type=dict[str, str]) if metadata else {}


def _packed(metadata: tuple[Pair, ...]) -> bytes:
    return msgspec.msgpack.encode(dict_of(metadata)) if metadata else b""


def _four(size: Resources) -> tuple[int, int, int, int]:
    return size.cpu_millis, size.memory_bytes, size.disk_bytes, size.gpu_millis
