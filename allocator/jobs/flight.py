"""A job's copies in flight: the orders that make and end them, and the CPU they hold."""

import numpy as np

from allocator.jobs import matching
from allocator.jobs.arrays import Indexes
from allocator.jobs.copies import Attempts, Copy
from allocator.jobs.graph import JobGraph
from allocator.jobs.parents import Parents
from allocator.jobs.placer import Choices, Placer
from allocator.jobs.view import ClusterView
from schemas.jobs import TaskAction, TaskOrder, TaskRun


class Flight:
    def __init__(self, job: str, graph: JobGraph, view: ClusterView, placer: Placer) -> None:
        self._job, self._graph, self._view, self._placer = job, graph, view, placer
        self._parents = Parents(graph)
        self.attempts: dict[int, Attempts] = {}
        # By rank, so that the most urgent is upgraded first. A task has at most one.
        self.opportunistic: dict[int, Copy] = {}
        self.regular_cpu = self.opportunistic_cpu = self.opportunistic_queued_cpu = 0
        self.orders: list[TaskOrder] = []
        self.changed: set[int] = set()

    def copies(self) -> list[Copy]:
        return [copy for attempts in self.attempts.values() for copy in attempts.copies]

    def find(self, task: int, number: int) -> Copy | None:
        attempts = self.attempts.get(task)
        copies = attempts.copies if attempts else []
        return next((copy for copy in copies if copy.number == number), None)

    def servers_to_avoid(self, tasks: Indexes) -> Indexes:
        """For each task, where it has failed and where it has a copy now."""
        rows = {
            item: [*attempts.failed_on, *(copy.server for copy in attempts.copies)]
            for item, task in enumerate(tasks.tolist())
            if (attempts := self.attempts.get(task))
        }
        avoid = np.full((len(tasks), max(map(len, rows.values()), default=0)), -1, np.int32)
        for item, servers in rows.items():
            avoid[item, : len(servers)] = servers
        return avoid

    def send(self, tasks: Indexes, choices: Choices, opportunistic: bool, now: float) -> list[int]:
        """Dispatch each task to its chosen server. Return the tasks that have none."""
        graph, view = self._graph, self._view
        placed = choices.best[:, 0, matching.SERVER] >= 0
        unplaced: list[int] = tasks[~placed].tolist()
        if unplaced:
            tasks, choices = tasks[placed], Choices(choices.best[placed], choices.bookings[placed])
        booking, chosen = self._placer.bookings.add(choices.bookings), choices.best[:, 0]
        for (
            task,
            cpu,
            memory,
            stage_number,
            candidates,
            server,
            initialization,
            wait,
            seconds,
        ) in zip(
            tasks.tolist(),
            graph.cpu[tasks].tolist(),
            graph.memory[tasks].tolist(),
            graph.stage[tasks].tolist(),
            choices.best,
            chosen[:, matching.SERVER].astype(np.int64).tolist(),
            chosen[:, matching.INITIALIZATION].tolist(),
            chosen[:, matching.WAIT].tolist(),
            chosen[:, matching.RUN].tolist(),
            strict=True,
        ):
            stage, incarnation = graph.stages[stage_number], view.incarnations[server]
            attempts = self.attempts.get(task) or self.attempts.setdefault(task, Attempts([]))
            copy = Copy(
                task,
                attempts.dispatches,
                server,
                incarnation,
                cpu,
                opportunistic,
                bool(attempts.copies),
                now,
                now + wait,
                initialization,
                seconds,
                booking,
                candidates,
            )
            command = graph.command(task, stage)
            run = TaskRun(
                incarnation,
                stage.name,
                task - stage.first,
                stage.size,
                cpu,
                memory,
                initialization + seconds,
                opportunistic,
                command,
                self._parents.folders(task) if command else (),
            )
            attempts.dispatches += 1
            booking += 1
            self.adopt(copy, attempts)
            self.orders.append(
                TaskOrder(view.names[server], self._job, task, copy.number, "run", run)
            )
        self.changed.update(tasks.tolist())
        return unplaced

    def adopt(self, copy: Copy, attempts: Attempts) -> None:
        attempts.copies.append(copy)
        if copy.opportunistic:
            self.opportunistic[int(self._graph.rank[copy.task])] = copy
            self.opportunistic_cpu += copy.cpu
            self.opportunistic_queued_cpu += copy.cpu if copy.started is None else 0
        else:
            self.regular_cpu += copy.cpu

    def mark_started(self, copy: Copy, since: float) -> None:
        if copy.opportunistic and copy.started is None:
            self.opportunistic_queued_cpu -= copy.cpu
        copy.started = since

    def forget(self, copy: Copy) -> None:
        self.attempts[copy.task].copies.remove(copy)
        self._placer.bookings.drop(copy.booking)
        self.changed.add(copy.task)
        if copy.opportunistic:
            del self.opportunistic[int(self._graph.rank[copy.task])]
            self.opportunistic_cpu -= copy.cpu
            self.opportunistic_queued_cpu -= copy.cpu if copy.started is None else 0
        else:
            self.regular_cpu -= copy.cpu

    def cancel(self, copy: Copy) -> None:
        self.forget(copy)
        self._order(copy, "cancel")

    def upgrade(self, copy: Copy) -> None:
        self.forget(copy)
        copy.opportunistic = False
        self.adopt(copy, self.attempts[copy.task])
        self._order(copy, "upgrade")

    def _order(self, copy: Copy, action: TaskAction) -> None:
        server = self._view.names[copy.server]
        self.orders.append(TaskOrder(server, self._job, copy.task, copy.number, action))
        self.changed.add(copy.task)
