"""A row for each VM, as the ledger's events leave it."""

import sqlite3
from collections.abc import Iterable
from operator import itemgetter

import msgspec
from msgspec.structs import astuple

from schemas.hosts import MachineStatus
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import LedgerRecord, Seated, Stranded, Verdict, VmChange
from schemas.metadata import dict_of
from schemas.model import OUT_OF_TOUCH
from schemas.settings import Setting
from schemas.snapshots import Checkpoint, StoredMachine, StoredWaiter
from schemas.views import VmState, VmView

GONE_SECONDS = 7 * 86400
FAILED_START = "its host could not start it"
TABLES = f"""
-- A view holds {", ".join(VmView.__struct_fields__)}
CREATE TABLE vms (
    tenant TEXT, vm_id TEXT, state TEXT, machine_id TEXT, left_machine TEXT, time REAL,
    waiter TEXT, view BLOB, PRIMARY KEY (tenant, vm_id)) WITHOUT ROWID;
CREATE INDEX gone ON vms (time) WHERE state = 'gone';
CREATE INDEX waiting ON vms (time) WHERE state = 'waiting';
CREATE TABLE out_of_touch (machine_id TEXT PRIMARY KEY, state TEXT);
CREATE TABLE facts (name TEXT PRIMARY KEY);
"""
_ROWS_IN_MEMORY = 10_000

pack = msgspec.msgpack.Encoder().encode


class _Stored(VmView, array_like=True):
    """The names of the fields would be most of the file."""


_decode = msgspec.msgpack.Decoder(_Stored).decode


def unpack(stored: bytes) -> VmView:
    return VmView(*astuple(_decode(stored)))


def state_after(change: VmChange) -> VmState:
    if not change.machine_id:
        return "stranded" if change.cause == "stranded" else "gone"
    if change.cause == "moving":
        return "moving"
    return "stopped" if change.vm.stopped else "running" if change.is_confirmed else "starting"


class VmRows:
    """Each call leaves its work in the caller's transaction."""

    def __init__(self, sql: sqlite3.Connection, zone: str) -> None:
        self._sql, self._zone = sql, zone
        self._unwritten: dict[tuple[str, str], tuple[VmView, str]] = {}
        """Each with the id of the request that waits for it, if one does."""

    def load(self, at: Checkpoint, items: Iterable[object]) -> None:
        for table in ("vms", "out_of_touch", "facts"):
            self._sql.execute(f"DELETE FROM {table}")
        holds_room = at.settings.confirm_release if at.settings else None
        hosts_answer, may_have = bool(holds_room), holds_room is False and at.format > 1
        for item in items:
            if type(item) is VmChange:
                is_first = item.cause in ("placed", "adopted")
                self._put(self._view(item, item.created if is_first else at.time))
                hosts_answer |= may_have and item.confirmed
            elif type(item) is StoredMachine and item.state in OUT_OF_TOUCH:
                self._note_machine(item.machine.machine_id, item.state)
            elif type(item) is StoredWaiter and item.stranded:
                self._strand(item.stranded, item.since)
            elif type(item) is StoredWaiter:
                self._wait(item.request, "", item.sequence, item.since)
        self._note_hosts(hosts_answer)
        self._flush()

    def apply(self, records: Iterable[LedgerRecord]) -> None:
        time = 0.0
        for record in records:
            time = record.time
            for sequence, event in enumerate(record.events, record.sequence):
                if type(event) is VmChange:
                    self._put(self._view(event, time))
                elif type(event) is Verdict:
                    if event.outcome not in ("placed", "released"):
                        self._judge(event, sequence, time)
                elif type(event) is Stranded:
                    self._strand(event, time)
                elif type(event) is Seated:
                    self._seat(event)
                elif type(event) is MachineStatus:
                    self._note_machine(event.machine_id, event.state)
                elif type(event) is Setting:
                    self._note_setting(event.name, event.value)
        self._flush()
        query = "DELETE FROM vms WHERE state = 'gone' AND time < ?"
        self._sql.execute(query, [time - GONE_SECONDS])

    def _judge(self, verdict: Verdict, sequence: int, time: float) -> None:
        given, outcome = verdict.input, verdict.outcome
        if type(given) is Request and given.op == "create":
            if outcome == "waiting":
                self._wait(given, verdict.reason, sequence, time)
            else:
                self._end_wait(given, verdict, sequence, time)
        elif type(given) is ConfigChange and (given.op, outcome) == ("put_setting", "applied"):
            self._note_setting(given.name, given.value)
        elif type(given) is InventoryChange and given.vm and outcome == "applied":
            view, _ = self._get(given.vm.tenant, given.vm.vm_id)
            if view and view.state != "moving" and given.op in ("started", "start_failed"):
                self._note_answer(view, given)

    def _note_answer(self, view: VmView, answer: InventoryChange) -> None:
        """A VM that stays with its disk gets no change for a failed start, only this."""
        view.confirmed = answer.op == "started"
        if view.state != "stopped":
            view.state = "running" if view.confirmed else "starting"
        failure = f"{FAILED_START}: {answer.reason or 'no reason is given'}"
        view.reason = "" if view.confirmed else failure
        self._put(view)
        self._note_hosts(True)

    def _wait(self, request: Request, reason: str, sequence: int, time: float) -> None:
        for vm in request.vms:
            view, _ = self._get(request.tenant, vm.vm_id)
            if view is None or view.state == "gone":
                about = request.request_id, request.priority, 0, time
                view = self._view(VmChange("placed", request.tenant, vm, "", "", *about), time)
                view.state, view.cause, view.sequence = "waiting", "waiting", sequence
                view.on_failure = view.migratable = view.created = None
            view.reason = reason if view.state == "waiting" else view.reason
            self._put(view, request.request_id)

    def _end_wait(self, request: Request, verdict: Verdict, sequence: int, time: float) -> None:
        for vm in request.vms:
            view, waiter = self._get(request.tenant, vm.vm_id)
            if view and waiter == request.request_id:
                view.state, view.cause, view.reason = "gone", verdict.outcome, verdict.reason
                view.sequence, view.time = sequence, time
                self._put(view)

    def _strand(self, note: Stranded, time: float) -> None:
        """The event comes again when its deadline changes, which is no change of the VM."""
        view, known = self._view(note.vm, time), self._get(note.vm.tenant, note.vm.vm.vm_id)[0]
        if known and known.generation == view.generation:
            view.time = known.time
        if view.state == "gone":
            view.state, view.reason = "waiting", "it was preempted"
        self._put(view, note.request_id)

    def _seat(self, note: Seated) -> None:
        if view := self._get(note.tenant, note.vm_id)[0]:
            view.seat = note.seat
            self._put(view)

    def _view(self, change: VmChange, time: float) -> VmView:
        vm = change.vm
        return VmView(
            change.tenant,
            vm.vm_id,
            change.machine_id,
            change.previous_machine_id,
            change.cause,
            change.generation,
            vm.size,
            vm.type,
            vm.needs.image if vm.needs else "",
            change.priority,
            change.request_id,
            change.generation - 1,
            time,
            self._zone,
            vm.stopped,
            change.reason,
            change.seat,
            vm.needs.dedicated_cores if vm.needs else False,
            dict_of(vm.metadata) if vm.metadata else {},
            state_after(change),
            change.is_confirmed,
            vm.failure_action,
            vm.may_move,
            change.created,
            vm.needs,
            vm.groups,
            vm.reservation,
        )

    def _note_machine(self, machine_id: str, state: str) -> None:
        if state in OUT_OF_TOUCH:
            self._sql.execute("REPLACE INTO out_of_touch VALUES (?, ?)", (machine_id, state))
        else:
            self._sql.execute("DELETE FROM out_of_touch WHERE machine_id = ?", [machine_id])

    def _note_setting(self, name: str, value: str) -> None:
        if name == "confirm_release" and (holds_room := msgspec.json.decode(value)) is not False:
            self._note_hosts(bool(holds_room))

    def _note_hosts(self, answer: bool) -> None:
        self._sql.execute(
            "REPLACE INTO facts VALUES ('hosts_answer')"
            if answer
            else "DELETE FROM facts WHERE name = 'hosts_answer'"
        )

    def _get(self, tenant: str, vm_id: str) -> tuple[VmView | None, str]:
        if found := self._unwritten.get((tenant, vm_id)):
            return found
        query = "SELECT view, waiter FROM vms WHERE (tenant, vm_id) = (?, ?)"
        row = self._sql.execute(query, (tenant, vm_id)).fetchone()
        return (unpack(row[0]), row[1]) if row else (None, "")

    def _put(self, view: VmView, waiter: str = "") -> None:
        self._unwritten[view.tenant, view.vm_id] = view, waiter
        if len(self._unwritten) > _ROWS_IN_MEMORY:
            self._flush()

    def _flush(self) -> None:
        rows = (
            (*key, vm.state, vm.machine_id, left_machine(vm), vm.time, waiter, pack(astuple(vm)))
            for key, (vm, waiter) in sorted(self._unwritten.items(), key=itemgetter(0))
        )
        self._sql.executemany("REPLACE INTO vms VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
        self._unwritten.clear()


def left_machine(vm: VmView) -> str:
    """The one that it is moving from, or last had."""
    return vm.previous_machine_id if vm.state == "moving" or not vm.machine_id else ""
