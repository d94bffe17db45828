"""The state of a job's tasks and stages. No record has it: it follows from the job's own."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from berth.dashboard.heat import paged
from schemas.jobs import JobStatus, TaskStatus

_ROWS = 100
# Those that need a look come first.
_ORDER = ("failed", "running", "queued", "waiting", "cancelled", "finished")


def state_of(task: TaskStatus, job: JobStatus) -> str:
    """One that has failed, but is to be tried again, is `waiting`."""
    if task.finished:
        return "finished"
    if job.state != "running":
        return "failed" if job.state == "failed" and _has_ended(job, task) else "cancelled"
    if not task.copies:
        return "waiting"
    return "running" if any(copy.started is not None for copy in task.copies) else "queued"


def _has_ended(job: JobStatus, task: TaskStatus) -> bool:
    """Whether it is the task that the scheduler blames."""
    blame = job.reason.partition(", last on ")[0]
    return bool(task.failures or task.losses) and f"task {task.id!r}" in blame


def in_order(tasks: Sequence[TaskStatus], job: JobStatus) -> list[tuple[str, TaskStatus]]:
    """Each with its state."""
    states = [(state_of(task, job), task) for task in tasks]
    return sorted(states, key=lambda it: (_ORDER.index(it[0]), not it[1].failures, it[1].task))


def stages_of(
    sizes: Mapping[str, int], tasks: Sequence[tuple[str, TaskStatus]], job: JobStatus
) -> list[dict[str, Any]]:
    """Once the job has ended, the tasks that were never sent are cancelled too."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for state, task in tasks:
        counts[task.stage][state] += 1
    stages = []
    for name, size in sizes.items():
        own = counts[name]
        own["unsent" if job.state == "running" else "cancelled"] += size - own.total()
        if own["finished"] == size:
            state = "finished"
        elif own["unsent"] == size:
            state = "unsent"
        else:
            state = next((end for end in ("failed", "cancelled") if own[end]), "running")
        stages.append({"name": name, "tasks": size, "state": state, "counts": +own})
    return stages


def page_of(tasks: Sequence[tuple[str, TaskStatus]], page: int) -> dict[str, Any]:
    shown, paging = paged(tasks, page, _ROWS)
    rows = [
        {
            "id": task.id,
            "state": state,
            "failures": task.failures,
            "copy": task.finished or next(iter(task.copies), None),
            "failed_on": task.failed_on,
        }
        for state, task in shown
    ]
    return paging | {"rows": rows}
