"""What the dispatcher must remember through a crash, in SQLite."""

import json
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from berth import Answer, Placement, Resources, StopOrder

Task = Placement | StopOrder

_TABLES = """
CREATE TABLE IF NOT EXISTS positions (topic TEXT PRIMARY KEY, position TEXT);
CREATE TABLE IF NOT EXISTS tasks (
    tenant TEXT, vm_id TEXT, stop_on TEXT, sequence INTEGER, event TEXT,
    UNIQUE (tenant, vm_id, stop_on, sequence));
CREATE TABLE IF NOT EXISTS copies (
    tenant TEXT, vm_id TEXT, machine_id TEXT, request_id TEXT, uuid TEXT,
    PRIMARY KEY (tenant, vm_id, machine_id));
CREATE TABLE IF NOT EXISTS answers (request_id TEXT PRIMARY KEY, answer TEXT);
"""


class Copy(NamedTuple):
    """A domain that a machine may have. It is noted before the domain is made."""

    tenant: str
    vm_id: str
    machine_id: str
    request_id: str
    """Tells this VM from an earlier one with the same id."""
    uuid: str
    """Empty on the machine where it was adopted: there `vm_id` is its UUID or its name."""


class Book:
    def __init__(self, path: Path) -> None:
        self._db = sqlite3.connect(path, timeout=1)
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
                    db.execute(
                        "DELETE FROM tasks WHERE (tenant, vm_id, stop_on) = (?, ?, ?)",
                        _key(event)[:3],
                    )
                    if event.cause == "adopted":
                        where = event.tenant, event.vm_id, event.machine_id
                        self._put_copy(Copy(*where, event.request_id, ""))
                db.execute(
                    "REPLACE INTO tasks VALUES (?, ?, ?, ?, ?)", (*_key(event), _text(event))
                )
            db.execute("REPLACE INTO positions VALUES (?, ?)", (topic, position))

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
        query = "SELECT * FROM copies WHERE (tenant, vm_id) = (?, ?)"
        found = map(Copy._make, self._db.execute(query, (tenant, vm_id)))
        return {copy.machine_id: copy for copy in found}

    def note_copy(self, copy: Copy) -> None:
        with self._db:
            self._put_copy(copy)

    def forget_copy(self, copy: Copy) -> None:
        with self._db as db:
            db.execute("DELETE FROM copies WHERE (tenant, vm_id, machine_id) = (?, ?, ?)", copy[:3])

    def _put_copy(self, copy: Copy) -> None:
        self._db.execute("REPLACE INTO copies VALUES (?, ?, ?, ?, ?)", copy)


def _key(task: Task) -> tuple[str, str, str, int]:
    stop_on = task.machine_id if isinstance(task, StopOrder) else ""
    return task.tenant, task.vm_id, stop_on, task.sequence


def _text(task: Task) -> str:
    fields = {name: getattr(task, name) for name in task.__struct_fields__}
    return json.dumps(fields, default=lambda size: [size.cpu_millis, size.memory_bytes])


def _task(is_stop_order: bool, text: str) -> Task:
    fields = json.loads(text)
    if is_stop_order:
        return StopOrder(**fields)
    return Placement(**fields | {"size": fields["size"] and Resources(*fields["size"])})
