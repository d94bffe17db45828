"""The queue on one server. It alone decides what runs there, so nothing is ever over capacity."""

import random
from dataclasses import dataclass
from typing import Protocol

from allocator.jobs.waits import expected_wait, forecast
from schemas.jobs import (
    ServerLoad,
    TaskEvent,
    TaskOrder,
    TaskReport,
    TaskRun,
    WaitStep,
)

# A task past its estimate is expected to need this part of its age again.
OVERRUN = 0.25
# The weight of the latest exit in the failure rate, and how fast an idle server is forgiven.
FAILURE_WEIGHT = 0.1
FAILURE_HALF_LIFE_SECONDS = 600.0

CopyKey = tuple[str, int, int]


@dataclass(slots=True, eq=False)
class Entry:
    """One copy of a task on this server."""

    key: CopyKey
    run: TaskRun
    opportunistic: bool
    queued: float
    running_since: float | None = None
    earlier_seconds: float = 0.0
    suspended: bool = False

    def seconds_run(self, now: float) -> float:
        since = self.running_since
        return self.earlier_seconds + (0.0 if since is None else max(now - since, 0.0))

    def seconds_left(self, now: float) -> float:
        age = self.seconds_run(now)
        return max(self.run.seconds - age, OVERRUN * age, 0.001)


class Runner(Protocol):
    """Runs what the queue decides. No method may call back into the queue."""

    def start(self, entry: Entry, displaces: bool) -> None:
        """Start the task. `displaces` says that others were just stopped to make room for it."""

    def stop(self, entry: Entry) -> None: ...
    def suspend(self, entry: Entry) -> None: ...
    def resume(self, entry: Entry) -> None: ...
    def report(self, report: TaskReport) -> None: ...


class ServerQueue:
    """Regular tasks start in order of arrival. Opportunistic ones use what those leave idle.

    With `suspend`, an opportunistic task that is in the way only by its CPU keeps its memory and
    its progress. Otherwise it is ended.
    """

    def __init__(
        self,
        name: str,
        rack: str,
        cpu: int,
        memory: int,
        runner: Runner,
        *,
        incarnation: int = 0,
        suspend: bool = False,
    ) -> None:
        self.name, self.rack, self.incarnation = name, rack, incarnation
        self._size = (cpu, memory)
        self._cpu, self._memory = cpu, memory
        self._runner, self._suspends = runner, suspend
        self._entries: dict[CopyKey, Entry] = {}
        self._running: list[Entry] = []
        self._suspended: list[Entry] = []
        self._regular_queue: list[Entry] = []
        self._opportunistic_queue: list[Entry] = []
        self.used_cpu = self.used_memory = 0
        self._failure_rate = self._last_exit = 0.0

    def obey(self, order: TaskOrder, now: float) -> None:
        """Apply an order. One that repeats, or comes too late, changes nothing."""
        key = (order.job, order.task, order.copy)
        entry = self._entries.get(key)
        if entry is None:
            if order.run is not None and order.run.incarnation == self.incarnation:
                self._admit(Entry(key, order.run, order.run.opportunistic, now), now)
            return
        if order.action == "cancel":
            self._end(entry)
        elif order.action == "upgrade" and entry.opportunistic:
            entry.opportunistic = False
            if entry.running_since is None:
                if not entry.suspended:
                    self._opportunistic_queue.remove(entry)
                self._regular_queue.append(entry)
        self._start_what_fits(now)

    def exited(self, entry: Entry, now: float, status: int = 0, output: str = "") -> None:
        """Take note that a task ended by itself."""
        if self._entries.get(entry.key) is not entry:
            return
        event: TaskEvent = "failed" if status else "finished"
        report = TaskReport(*entry.key, event, now, entry.seconds_run(now), status, output)
        rate = self._failure_rate_at(now)
        self._failure_rate, self._last_exit = rate + FAILURE_WEIGHT * (bool(status) - rate), now
        self._forget(entry)
        self._runner.report(report)
        self._start_what_fits(now)

    def set_vm_usage(self, cpu: int, memory: int, now: float) -> None:
        """Leave this much to VMs. Opportunistic tasks go first, then the youngest regular ones."""
        self._cpu, self._memory = max(self._size[0] - cpu, 0), max(self._size[1] - memory, 0)
        for entry in list(self._entries.values()):
            if entry.run.cpu_millis > self._cpu or entry.run.memory_bytes > self._memory:
                self._evict(entry, now, "its VMs leave too little room")
        for entry in self._displaceable() + self._regular_running()[::-1]:
            if self.used_memory > self._memory or (
                self.used_cpu > self._cpu and not entry.suspended
            ):
                self._evict(entry, now, "a VM needed the room")
        self._start_what_fits(now)

    def shut_down(self, now: float) -> None:
        for entry in list(self._entries.values()):
            self._evict(entry, now, "the worker stopped")

    def load(self, now: float) -> ServerLoad:
        runs = [entry.run for entry in self._entries.values()]
        return ServerLoad(
            self.name,
            self.rack,
            self.incarnation,
            now,
            *self._size,
            idle_cpu_millis=self._cpu - sum(run.cpu_millis for run in runs),
            idle_memory_bytes=self._memory - sum(run.memory_bytes for run in runs),
            waits=self._waits(now),
            failure_rate=self._failure_rate_at(now),
            running=len(self._running),
            queued=len(runs) - len(self._running),
        )

    def _admit(self, entry: Entry, now: float) -> None:
        run, refusal = entry.run, ""
        if run.cpu_millis > self._cpu or run.memory_bytes > self._memory:
            refusal = "its VMs leave too little room"
        elif (
            entry.opportunistic
            and sum(e.run.cpu_millis for e in self._opportunistic_queue) >= self._cpu
        ):
            refusal = "its opportunistic queue is full"
        if refusal:
            self._runner.report(TaskReport(*entry.key, "evicted", now, output=refusal))
            return
        queue = self._opportunistic_queue if entry.opportunistic else self._regular_queue
        self._entries[entry.key] = entry
        queue.append(entry)
        self._start_what_fits(now)
        if entry.running_since is None:
            # The true wait tells a scheduler that another one took the room it saw.
            wait = 0.0
            if not entry.opportunistic:
                wait = expected_wait(
                    self._waits(now, leave_out=entry), run.cpu_millis, run.memory_bytes
                )
            self._runner.report(TaskReport(*entry.key, "queued", now, wait))

    def _waits(self, now: float, leave_out: Entry | None = None) -> tuple[WaitStep, ...]:
        running = [
            (e.seconds_left(now), e.run.cpu_millis, e.run.memory_bytes)
            for e in self._regular_running()
        ]
        queued = (
            (e.seconds_left(now), e.run.cpu_millis, e.run.memory_bytes)
            for e in self._regular_queue
            if e is not leave_out
        )
        return forecast(self._cpu, self._memory, running, queued)

    def _start_what_fits(self, now: float) -> None:
        while self._regular_queue:
            head = self._regular_queue[0]
            displaces = not self._fits(head)
            if displaces and not self._make_room(head, now):
                break
            self._run(self._regular_queue.pop(0), now, displaces)
        for entry in [entry for entry in self._suspended if entry.opportunistic]:
            if self._fits(entry):
                self._run(entry, now)
        while fitting := [entry for entry in self._opportunistic_queue if self._fits(entry)]:
            # At random, so that a job's share of idle room follows its share of the queues.
            entry = fitting[0] if len(fitting) == 1 else random.Random(now).choice(fitting)
            self._opportunistic_queue.remove(entry)
            self._run(entry, now)

    def _fits(self, entry: Entry) -> bool:
        return self.used_cpu + entry.run.cpu_millis <= self._cpu and self._memory_fits(entry)

    def _memory_fits(self, entry: Entry) -> bool:
        return entry.suspended or self.used_memory + entry.run.memory_bytes <= self._memory

    def _make_room(self, head: Entry, now: float) -> bool:
        """Displace opportunistic tasks, but only if that lets `head` start."""
        staying = [entry.run for entry in self._regular_running()] + [head.run]
        if (
            sum(r.cpu_millis for r in staying) > self._cpu
            or sum(r.memory_bytes for r in staying) > self._memory
        ):
            return False
        for entry in self._displaceable():
            if entry is not head and entry.run.memory_bytes and not self._memory_fits(head):
                self._evict(entry, now, "a regular task needed the memory")
        for entry in self._displaceable():
            if entry.suspended or self._fits(head):
                continue
            if self._suspends:
                self._suspend(entry, now)
            else:
                self._evict(entry, now, "a regular task needed the CPU")
        return True

    def _displaceable(self) -> list[Entry]:
        """Suspended tasks, then running opportunistic ones, youngest first."""
        return self._suspended + [entry for entry in reversed(self._running) if entry.opportunistic]

    def _regular_running(self) -> list[Entry]:
        return [entry for entry in self._running if not entry.opportunistic]

    def _run(self, entry: Entry, now: float, displaces: bool = False) -> None:
        entry.running_since = now
        self._running.append(entry)
        self.used_cpu += entry.run.cpu_millis
        if entry.suspended:
            entry.suspended = False
            self._suspended.remove(entry)
            self._runner.resume(entry)
        else:
            self.used_memory += entry.run.memory_bytes
            self._runner.start(entry, displaces)
        self._runner.report(TaskReport(*entry.key, "started", now, entry.earlier_seconds))

    def _suspend(self, entry: Entry, now: float) -> None:
        entry.earlier_seconds, entry.running_since = entry.seconds_run(now), None
        entry.suspended = True
        self._running.remove(entry)
        self._suspended.append(entry)
        self.used_cpu -= entry.run.cpu_millis
        self._runner.suspend(entry)

    def _evict(self, entry: Entry, now: float, why: str) -> None:
        report = TaskReport(*entry.key, "evicted", now, entry.seconds_run(now), None, why)
        self._end(entry)
        self._runner.report(report)

    def _end(self, entry: Entry) -> None:
        if entry.suspended or entry.running_since is not None:
            self._runner.stop(entry)
        self._forget(entry)

    def _forget(self, entry: Entry) -> None:
        del self._entries[entry.key]
        if entry.running_since is not None:
            self._running.remove(entry)
            self.used_cpu -= entry.run.cpu_millis
            self.used_memory -= entry.run.memory_bytes
            return
        if entry.suspended:
            self._suspended.remove(entry)
            self.used_memory -= entry.run.memory_bytes
        if not entry.opportunistic:
            self._regular_queue.remove(entry)
        elif not entry.suspended:
            self._opportunistic_queue.remove(entry)

    def _failure_rate_at(self, now: float) -> float:
        age = max(now - self._last_exit, 0.0)
        return float(self._failure_rate * 0.5 ** (age / FAILURE_HALF_LIFE_SECONDS))
