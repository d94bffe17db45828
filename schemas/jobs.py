"""The records of batch jobs. Docstrings here become the `doc` of the .avsc files."""

from typing import Literal

from schemas.model import Record

JobState = Literal["running", "succeeded", "failed", "cancelled", "refused"]
TaskAction = Literal["run", "cancel", "upgrade"]
TaskEvent = Literal["queued", "started", "finished", "failed", "evicted"]


class TaskInput(Record):
    """Data that a task reads. With neither servers nor a parent, it lies outside the cluster."""

    size_bytes: int
    """How much."""
    servers: tuple[str, ...] = ()
    """Servers that each hold all of it. The first three count."""
    parent: str | None = None
    """The id of the task that writes it, for which the reader waits."""


class TaskSpec(Record):
    """What one task does not share with the rest of its stage. A null keeps the stage's value."""

    id: str | None = None
    """Unique in the job. By default STAGE.INDEX, counting from 0."""
    seconds: float | None = None
    """As for the stage."""
    cpu_millis: int | None = None
    """As for the stage."""
    memory_bytes: int | None = None
    """As for the stage."""
    command: tuple[str, ...] | None = None
    """As for the stage."""
    parents: tuple[str, ...] = ()
    """The ids of further tasks that must finish first."""
    inputs: tuple[TaskInput, ...] = ()
    """Further data that it reads."""


class StageSpec(Record):
    """Similar tasks."""

    name: str
    """Unique in the job: up to 120 letters, digits, `_`, `.` and `-`."""
    count: int = 1
    """The number of tasks."""
    cpu_millis: int = 1000
    """Thousandths of a core, for each task."""
    memory_bytes: int = 0
    """Memory for each task."""
    seconds: float = 1.0
    """The estimated run time of a task, apart from reading its inputs."""
    output_bytes: int = 0
    """The estimated output of each task."""
    command: tuple[str, ...] = ()
    """A program and its arguments. Without one, a task just holds its room for its run time."""
    after: tuple[str, ...] = ()
    """Stages whose every task must finish first. Each task reads an equal part of their output."""
    after_each: tuple[str, ...] = ()
    """Stages of the same count: task i waits for their task i, and reads all its output."""
    tasks: tuple[TaskSpec, ...] = ()
    """Empty, or the details of each task."""


class JobSpec(Record):
    """A graph of stages, with no cycle."""

    name: str
    """For people."""
    stages: tuple[StageSpec, ...]
    """In any order."""
    guaranteed_cpu_millis: int | None = None
    """The allocation for regular tasks. By default, a quarter of the cluster."""
    startup_seconds: float = 0.0
    """The estimated extra time for the job's first tasks on a server."""
    max_attempts: int = 3
    """The job fails when one task has failed this often."""


class JobRequest(Record):
    """Submits or cancels a job. A record of `jobs`, in partition CRC-32(job) mod partitions."""

    job: str
    """The job's id, formed like a stage's name. A second submission of an id is ignored."""
    spec: JobSpec | None = None
    """Null cancels the job."""


class TaskFolders(Record):
    """The folders that a run of a stage's tasks have left."""

    stage: str
    """The stage."""
    first: int
    """The place of the first in it."""
    count: int
    """How many."""


class TaskRun(Record):
    """What a server needs to queue a task and run it."""

    incarnation: int
    """The worker process that is meant. Any other ignores the order."""
    stage: str
    """The task's stage."""
    index: int
    """The task's place in its stage, from 0."""
    count: int
    """The number of tasks in the stage."""
    cpu_millis: int
    """Thousandths of a core."""
    memory_bytes: int
    """Memory."""
    seconds: float
    """The estimated initialization and run time on this server."""
    opportunistic: bool
    """If true, the task uses idle room only."""
    command: tuple[str, ...] = ()
    """A program and its arguments."""
    parents: tuple[TaskFolders, ...] = ()
    """What the command may expect to find in the job's folder."""


class TaskOrder(Record):
    """A scheduler's order about one copy of a task. A record of `task-orders`, keyed by server."""

    server: str
    """Who must obey."""
    job: str
    """The job's id."""
    task: int
    """The task's number in the job."""
    copy: int
    """Counts the task's dispatches, from 0."""
    action: TaskAction
    """`upgrade` makes an opportunistic copy regular."""
    run: TaskRun | None = None
    """Set with the action `run`."""


class TaskReport(Record):
    """A server's word on one copy of a task. A record of `task-reports`, keyed by job."""

    job: str
    """The job's id."""
    task: int
    """The task's number in the job."""
    copy: int
    """As in the order."""
    event: TaskEvent
    """`evicted` is through no fault of the task. `started` repeats when a suspended one resumes."""
    time: float
    """Seconds since 1970, by the server's clock."""
    seconds: float = 0.0
    """The expected wait if queued, and otherwise the time spent running so far."""
    exit_status: int | None = None
    """Set if finished or failed. 128 + N means signal N."""
    output: str = ""
    """The start of standard output if finished, the end of standard error if failed, or why it
    was evicted."""


class WaitStep(Record):
    """A step of a wait-time matrix. A regular task waits for the first step that holds it."""

    seconds: float
    """The expected wait."""
    cpu_millis: int
    """The CPU that is free by then."""
    memory_bytes: int
    """The memory that is free by then."""


class ServerLoad(Record):
    """A server's wait-time matrix and load. A record of `server-load`, keyed by server."""

    server: str
    """The machine's id."""
    rack: str
    """Unique in the zone."""
    incarnation: int
    """Grows each time the server's worker starts."""
    time: float
    """Seconds since 1970, by the server's clock."""
    cpu_millis: int
    """The machine's CPU, for VMs and tasks together."""
    memory_bytes: int
    """The machine's memory, for VMs and tasks together."""
    idle_cpu_millis: int
    """What is left by VMs and by all tasks, queued ones too. It can be negative."""
    idle_memory_bytes: int
    """As for CPU."""
    waits: tuple[WaitStep, ...]
    """Soonest first. The last step is all that the VMs leave."""
    failure_rate: float = 0.0
    """The part of recent tasks that failed."""
    running: int = 0
    """Tasks running."""
    queued: int = 0
    """Tasks queued or suspended."""


class VmLoad(Record):
    """What VMs hold on one machine, in all. A record of its worker's own `vm-load` topic."""

    cpu_millis: int
    """Thousandths of a core."""
    memory_bytes: int
    """Memory."""


class ServerEstimate(Record):
    """A task's estimated seconds on one server."""

    server: str
    """The server."""
    initialization: float
    """I: getting ready to run the job's program."""
    wait: float
    """W: from the wait-time matrix."""
    run: float
    """R: computing, and reading the inputs from where they lie."""
    cost: float
    """I + W + R, raised for the server's failure rate."""


class TaskCopy(Record):
    """One dispatch of a task. Times are seconds since 1970, by the scheduler's clock."""

    number: int
    """Counts the task's dispatches, from 0."""
    server: str
    """Where it was sent."""
    incarnation: int
    """The worker process that it was sent to."""
    opportunistic: bool
    """True unless it is, or has become, regular."""
    duplicate: bool
    """Whether another copy was in flight when it was sent."""
    sent: float
    """When it was dispatched."""
    expected_start: float
    """The latest forecast of its start."""
    started: float | None = None
    """When it started, moved later by any time it spent suspended."""
    ended: float | None = None
    """When it finished."""
    estimates: tuple[ServerEstimate, ...] = ()
    """As at dispatch: the chosen server, then the runners-up."""


class TaskStatus(Record):
    """A task that has been dispatched."""

    job: str
    """The job's id."""
    task: int
    """The task's number in the job."""
    id: str
    """The task's id."""
    stage: str
    """Its stage."""
    copies: tuple[TaskCopy, ...] = ()
    """The copies in flight."""
    finished: TaskCopy | None = None
    """The one copy that counts."""
    dispatches: int = 0
    """How many copies have been sent."""
    failures: int = 0
    """How many have failed."""
    losses: int = 0
    """How many were on a server that died."""
    failed_on: tuple[str, ...] = ()
    """Servers that retries avoid."""
    output: str | None = None
    """Standard output, once finished, if no other task waits for this one."""


class JobStatus(Record):
    """A job's progress."""

    job: str
    """The job's id."""
    name: str
    """From its spec."""
    state: JobState
    """All but `running` are final."""
    tasks: int
    """How many tasks it has."""
    submitted: float
    """Seconds since 1970."""
    tasks_finished: int = 0
    """How many have finished."""
    duplicates: int = 0
    """How many duplicates were started."""
    ended: float | None = None
    """When its state became final."""
    reason: str = ""
    """Why it failed, was refused, or cannot go on for now."""


class JobPositions(Record):
    """How far a partition's input is reflected in its state."""

    requests: int = 0
    """The next offset of `jobs`."""
    reports: int = 0
    """The next offset of `task-reports`."""


class JobChange(Record):
    """A record of `job-state`, the compacted changelog of the schedulers."""

    item: JobSpec | JobStatus | TaskStatus | JobPositions
    """Keyed by spec/JOB, status/JOB, task/JOB/NUMBER, or positions."""
