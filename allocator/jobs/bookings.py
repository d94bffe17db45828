"""A scheduler's own dispatches that the shared view does not show yet.

They are laid over the view for the length of one batch and then taken off again, so a scheduler
never collides with itself, and learns of other schedulers only from the servers' reports.
"""

from typing import NamedTuple

import numpy as np

from allocator.jobs.arrays import Amounts, Floats, Indexes
from allocator.jobs.view import CPU, MEMORY, Loads
from schemas.compiled import kernel

# Columns of the table. SEEN is when the server first knew of the task, by its own clock.
SERVER, TASK_CPU, TASK_MEMORY, SECONDS, SENT, SEEN = range(6)
# In place of SECONDS: the task takes idle room, but makes no regular task wait.
OPPORTUNISTIC = -1.0


class Bookings:
    """A table, oldest first. A booking's number stays valid as older rows are dropped."""

    def __init__(self) -> None:
        self._table = np.empty((0, 6))
        self._dropped = 0

    def current(self, loads: Loads) -> Floats:
        settled = _settled_prefix(self._table, loads.reported)
        self._table, self._dropped = self._table[settled:], self._dropped + settled
        return self._table

    def add(self, rows: Floats) -> int:
        """Return the number of the first new booking."""
        first = self._dropped + len(self._table)
        self._table = np.concatenate((self._table, rows))
        return first

    def seen(self, booking: int, server_time: float) -> None:
        row = booking - self._dropped
        if row >= 0 and server_time < self._table[row, SEEN]:
            self._table[row, SEEN] = server_time

    def drop(self, booking: int) -> None:
        self.seen(booking, -np.inf)


class Undo(NamedTuple):
    """Rows of the view as they were before each booking. `used` has one element."""

    used: Indexes
    server: Indexes
    step_time: Floats
    step_room: Amounts
    idle: Amounts


@kernel(allocates=True)
def _settled_prefix(table: Floats, reported: Floats) -> int:
    for row in range(len(table)):
        if reported[int(table[row, SERVER])] <= table[row, SEEN]:
            return row
    return len(table)


@kernel(allocates=True)
def lay_over(loads: Loads, table: Floats, more: int) -> Undo:
    """Apply the table, and leave space to undo `more` bookings."""
    rows, steps = len(table) + more, loads.step_time.shape[1]
    undo = Undo(
        np.zeros(1, np.int32),
        np.empty(rows, np.int32),
        np.empty((rows, steps)),
        np.empty((rows, steps, 2), np.int64),
        np.empty((rows, 2), np.int64),
    )
    for row in range(len(table)):
        if loads.reported[int(table[row, SERVER])] <= table[row, SEEN]:
            book(loads, undo, table[row])
    return undo


@kernel
def take_off(loads: Loads, undo: Undo) -> None:
    for row in range(undo.used[0] - 1, -1, -1):
        _copy_row(undo, row, loads, undo.server[row])


@kernel
def fill(row: Floats, server: int, cpu: int, memory: int, seconds: float, now: float) -> None:
    row[SERVER], row[TASK_CPU], row[TASK_MEMORY] = server, cpu, memory
    row[SECONDS], row[SENT], row[SEEN] = seconds, now, np.inf


@kernel
def book(loads: Loads, undo: Undo, row: Floats) -> None:
    """Change a server's row as its queue will when the task arrives."""
    server, cpu, memory = int(row[SERVER]), int(row[TASK_CPU]), int(row[TASK_MEMORY])
    undo.server[undo.used[0]] = server
    _copy_row(loads, server, undo, undo.used[0])
    undo.used[0] += 1
    loads.idle[server, CPU] -= cpu
    loads.idle[server, MEMORY] -= memory
    if row[SECONDS] != OPPORTUNISTIC:
        _queue(loads.step_time[server], loads.step_room[server], cpu, memory, row)


@kernel
def _queue(time: Floats, room: Amounts, cpu: int, memory: int, row: Floats) -> None:
    steps = len(time)
    first = 0
    while first < steps and (room[first, CPU] < cpu or room[first, MEMORY] < memory):
        first += 1
    if first == steps:
        return
    end = max(time[first], row[SENT]) + row[SECONDS]

    # Later tasks cannot start before this one, so the earlier steps go. So does the padding.
    size = 0
    for step in range(first, steps):
        if size == 0 or _differ(room, step, size - 1):
            _move(time, room, step, size)
            size += 1
    if size == steps:
        size -= 1
        _move(time, room, size, size - 1)

    # The task holds its room until a new step at its end.
    position = size
    while position > 1 and time[position - 1] > end:
        _move(time, room, position - 1, position)
        position -= 1
    _move(time, room, position - 1, position)
    time[position] = end
    for step in range(position):
        room[step, CPU] -= cpu
        room[step, MEMORY] -= memory
    for step in range(size + 1, steps):
        _move(time, room, size, step)


@kernel
def _differ(room: Amounts, one: int, other: int) -> bool:
    return bool(room[one, CPU] != room[other, CPU] or room[one, MEMORY] != room[other, MEMORY])


@kernel
def _move(time: Floats, room: Amounts, source: int, target: int) -> None:
    time[target] = time[source]
    room[target, CPU], room[target, MEMORY] = room[source, CPU], room[source, MEMORY]


@kernel
def _copy_row(source: Loads | Undo, row: int, target: Loads | Undo, target_row: int) -> None:
    for resource in (CPU, MEMORY):
        target.idle[target_row, resource] = source.idle[row, resource]
    for step in range(source.step_time.shape[1]):
        target.step_time[target_row, step] = source.step_time[row, step]
        target.step_room[target_row, step, CPU] = source.step_room[row, step, CPU]
        target.step_room[target_row, step, MEMORY] = source.step_room[row, step, MEMORY]
