"""What the dispatcher must remember through a crash, in SQLite."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from berth import (
    Amount,
    Answer,
    DeviceRef,
    Placement,
    Resources,
    Seat,
    StopOrder,
    dict_of,
    pairs_of,
)

from . import domains

Task = Placement | StopOrder

_TABLES = """
CREATE TABLE IF NOT EXISTS positions (topic TEXT PRIMARY KEY, position TEXT);
CREATE TABLE IF NOT EXISTS tasks (
    tenant TEXT, vm_id TEXT, stop_on TEXT, sequence INTEGER, event TEXT,
    UNIQUE (tenant, vm_id, stop_on, sequence));
CREATE TABLE IF NOT EXISTS copies (
    tenant TEXT, vm_id TEXT, machine_id TEXT, request_id TEXT, uuid TEXT,
    PRIMARY KEY (tenant, vm_id, machine_id));
CREATE TABLE IF NOT EXISTS homes (
    tenant TEXT, vm_id TEXT, request_id TEXT, machine_id TEXT, definition TEXT,
    PRIMARY KEY (tenant, vm_id, request_id));
CREATE TABLE IF NOT EXISTS volumes (
    tenant TEXT, vm_id TEXT, machine_id TEXT, pool TEXT, name TEXT,
    request_id TEXT, generation INTEGER, given_up INTEGER, PRIMARY KEY (tenant, vm_id, name));
CREATE INDEX IF NOT EXISTS given_up ON volumes (given_up);
CREATE TABLE IF NOT EXISTS answers (request_id TEXT PRIMARY KEY, answer TEXT);
"""
_OF_THE_VM = "(tenant, vm_id, request_id) = (?, ?, ?)"
_GIVE_UP = f"UPDATE volumes SET given_up = 1 WHERE {_OF_THE_VM}"


class Copy(NamedTuple):
    """A domain that a machine may have. It is noted before the domain is made."""

    tenant: str
    vm_id: str
    machine_id: str
    request_id: str
    """Tells this VM from an earlier one with the same id."""
    uuid: str
    """Empty on the machine where it was adopted: there `vm_id` is its UUID or its name."""


class Volume(NamedTuple):
    """A disk that the dispatcher made. It too is noted first."""

    tenant: str
    vm_id: str
    machine_id: str
    pool: str
    name: str


class Book:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=1)
        path.chmod(0o600)  # a domain's definition may hold passwords
        self._db.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps a second dispatcher out
        self._db.executescript(f"BEGIN EXCLUSIVE; {_TABLES} COMMIT;")

    def close(self) -> None:
        self._db.close()

    def position(self, topic: str) -> str | None:
        row = self._db.execute("SELECT position FROM positions WHERE topic = ?", [topic]).fetchone()
        return row[0] if row else None

    def add_tasks(self, events: Iterable[Task], topic: str, position: str) -> None:
        """With the position, so that each is taken once. Only a VM's last placement stays."""
        with self._db as db:
            for event in events:
                if isinstance(event, Placement):
                    self._supersede(event)
                    self._note_life(event)
                db.execute(
                    "REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)", (*_key(event), _text(event))
                )
            db.execute("REPLACE INTO positions VALUES (?, ?)", (topic, position))

    def _supersede(self, placement: Placement) -> None:
        where = "FROM tasks WHERE (tenant, vm_id, stop_on) = (?, ?, ?)"
        for (text,) in self._db.execute(f"SELECT event {where}", _key(placement)[:3]).fetchall():
            earlier = json.loads(text)
            was_moving = earlier["cause"] in ("moving", "moved")
            is_same_machine = earlier["machine_id"] == placement.machine_id
            if was_moving and is_same_machine and placement.cause == "restarted":
                placement.cause = "moved"  # its source was fenced, and its disk has yet to come
            # An adoption leaves a guest as it is, so it cannot stand for a stop or a start.
            is_switched = (
                earlier["cause"] == "adopted" and earlier.get("stopped") != placement.stopped
            )
            if is_same_machine and placement.cause == "changed" and not is_switched:
                placement.cause = earlier["cause"]  # what that called for is still to be done
                placement.previous_machine_id = earlier["previous_machine_id"]
        self._db.execute(f"DELETE {where}", _key(placement)[:3])

    def _note_life(self, placement: Placement) -> None:
        """`homes` has a row for as long as the VM exists."""
        db, vm, home = self._db, _vm(placement), ""
        if placement.cause == "adopted":
            home = placement.machine_id
            where = placement.tenant, placement.vm_id, home
            self._put_copy(Copy(*where, placement.request_id, self._uuid_if_corrected(placement)))
            # It may have been deleted only to be adopted again, and then it must not be touched.
            orders = "tasks WHERE (tenant, vm_id, stop_on) = (?, ?, ?) AND sequence < ?"
            db.execute(f"DELETE FROM {orders}", (*where, placement.sequence))
            kept = "given_up = 0, request_id = ? WHERE (tenant, vm_id, machine_id) = (?, ?, ?)"
            db.execute(f"UPDATE volumes SET {kept}", (placement.request_id, *where))
        if placement.machine_id or placement.cause == "stranded":
            db.execute("INSERT OR IGNORE INTO homes VALUES (?, ?, ?, ?, '')", (*vm, home))
        else:
            db.execute(f"DELETE FROM homes WHERE {_OF_THE_VM}", vm)
        if placement.cause in ("released", "preempted"):
            db.execute(_GIVE_UP, vm)

    def _uuid_if_corrected(self, placement: Placement) -> str:
        """A VM that was found on another machine is the same domain, and has left no copy."""
        copies = self.copies(placement.tenant, placement.vm_id)
        own = [copy for copy in copies.values() if copy.request_id == placement.request_id]
        left, placement.previous_machine_id = placement.previous_machine_id, ""
        query = "DELETE FROM copies WHERE (tenant, vm_id, machine_id) = (?, ?, ?)"
        self._db.execute(query, (placement.tenant, placement.vm_id, left))
        return own[-1].uuid if own else domains.uuid_of(placement) if left else ""

    def tasks(self) -> list[Task]:
        """In the order of the ledger."""
        rows = self._db.execute("SELECT stop_on, event FROM tasks ORDER BY sequence")
        return [_task(bool(stop_on), text) for stop_on, text in rows]

    def is_open(self, task: Task) -> bool:
        query = "SELECT 1 FROM tasks WHERE (tenant, vm_id, stop_on, sequence) = (?, ?, ?, ?)"
        return bool(self._db.execute(query, _key(task)).fetchone())

    def has_stop_order(self, tenant: str, vm_id: str, machine_id: str) -> bool:
        query = "SELECT 1 FROM tasks WHERE (tenant, vm_id, stop_on) = (?, ?, ?)"
        return bool(self._db.execute(query, (tenant, vm_id, machine_id)).fetchone())

    def finish(self, task: Task, answer: Answer | None) -> None:
        """The answer is kept before it is sent, so a start that was reported failed stays so."""
        with self._db as db:
            query = "DELETE FROM tasks WHERE (tenant, vm_id, stop_on, sequence) = (?, ?, ?, ?)"
            db.execute(query, _key(task))
            if answer:
                row = answer.request_id, json.dumps(answer)
                db.execute("REPLACE INTO answers VALUES (?, ?)", row)

    def unsent_answers(self) -> list[Answer]:
        rows = self._db.execute("SELECT answer FROM answers ORDER BY rowid")
        return [Answer(*json.loads(text)) for (text,) in rows]

    def forget_answers(self) -> None:
        with self._db as db:
            db.execute("DELETE FROM answers")

    def copies(self, tenant: str, vm_id: str) -> dict[str, Copy]:
        """In the order in which they were last noted."""
        query = "SELECT * FROM copies WHERE (tenant, vm_id) = (?, ?) ORDER BY rowid"
        found = map(Copy._make, self._db.execute(query, (tenant, vm_id)))
        return {copy.machine_id: copy for copy in found}

    def note_copy(self, copy: Copy) -> None:
        with self._db:
            self._put_copy(copy)

    def forget_copy(self, copy: Copy) -> None:
        with self._db as db:
            db.execute("DELETE FROM copies WHERE (tenant, vm_id, machine_id) = (?, ?, ?)", copy[:3])

    def lives(self, copy: Copy) -> bool:
        """Whether its VM still exists."""
        query = f"SELECT 1 FROM homes WHERE {_OF_THE_VM}"
        return bool(self._db.execute(query, _vm(copy)).fetchone())

    def may_be_needed(self, copy: Copy) -> bool:
        """Whether its VM may yet be started from it, or fetched from it."""
        query = "SELECT 1 FROM tasks WHERE (tenant, vm_id, stop_on) = (?, ?, '')"
        is_unsettled = bool(self._db.execute(query, copy[:2]).fetchone())
        is_last = [*self.copies(copy.tenant, copy.vm_id).values()][-1:] == [copy]
        return self.lives(copy) and (is_unsettled or is_last)

    def home(self, placement: Placement) -> tuple[str, str]:
        """The machine that last had the VM, and its domain's definition there. Or empty texts."""
        query = f"SELECT machine_id, definition FROM homes WHERE {_OF_THE_VM}"
        return self._db.execute(query, _vm(placement)).fetchone() or ("", "")

    def note_home(self, placement: Placement, machine_id: str, definition: str) -> None:
        with self._db as db:
            row = *_vm(placement), machine_id, definition
            db.execute("REPLACE INTO homes VALUES (?, ?, ?, ?, ?)", row)

    def note_volume(self, placement: Placement, pool: str, name: str) -> None:
        volume = Volume(placement.tenant, placement.vm_id, placement.machine_id, pool, name)
        with self._db as db:
            row = *volume, placement.request_id, placement.generation
            db.execute("INSERT INTO volumes VALUES (?, ?, ?, ?, ?, ?, ?, 0)", row)

    def give_up_new_volumes(self, placement: Placement) -> None:
        """Those that were made for this very placement."""
        with self._db as db:
            db.execute(f"{_GIVE_UP} AND generation = ?", (*_vm(placement), placement.generation))

    def give_up_volumes_in(self, definition: str, copy: Copy) -> None:
        with self._db as db:
            query = f"{_GIVE_UP} AND machine_id = ? AND instr(?, name)"
            db.execute(query, (*_vm(copy), copy.machine_id, definition))

    def volumes_given_up(self) -> list[Volume]:
        query = f"SELECT {', '.join(Volume._fields)} FROM volumes WHERE given_up = 1"
        return list(map(Volume._make, self._db.execute(query)))

    def forget_volume(self, volume: Volume) -> None:
        with self._db as db:
            query = "DELETE FROM volumes WHERE (tenant, vm_id, name) = (?, ?, ?)"
            db.execute(query, (volume.tenant, volume.vm_id, volume.name))

    def _put_copy(self, copy: Copy) -> None:
        self._db.execute("REPLACE INTO copies VALUES (?, ?, ?, ?, ?)", copy)


def _vm(of: Placement | Copy) -> tuple[str, str, str]:
    return of.tenant, of.vm_id, of.request_id


def _key(task: Task) -> tuple[str, str, str, int]:
    stop_on = task.machine_id if isinstance(task, StopOrder) else ""
    return task.tenant, task.vm_id, stop_on, task.sequence


def _text(task: Task) -> str:
    fields = {name: getattr(task, name) for name in task.__struct_fields__}
    if isinstance(task, Placement):
        fields["metadata"] = dict_of(task.metadata)
    return json.dumps(
        fields, default=lambda part: [getattr(part, n) for n in part.__struct_fields__]
    )


def _task(is_stop_order: bool, text: str) -> Task:
    fields = json.loads(text)
    if is_stop_order:
        return StopOrder(**fields)
    fields["metadata"] = pairs_of(fields.get("metadata", {}))
    if fields.get("seat"):
        nodes, shares, gpus, others = fields["seat"]
        devices = tuple(DeviceRef(*device) for device in others)
        fields["seat"] = Seat(tuple(nodes), tuple(map(_size, shares)), tuple(gpus), devices)
    return Placement(**fields | {"size": fields["size"] and _size(fields["size"])})


def _size(values: list[Any]) -> Resources:
    named = tuple(Amount(*amount) for amounts in values[4:] for amount in amounts)
    return Resources(
        **dict(zip(Resources.__struct_fields__, values[:4], strict=False)), custom=named
    )
