"""A scheduler's memory of the tasks that it has dispatched."""

from msgspec import Struct

from allocator.jobs import matching
from allocator.jobs.arrays import Floats
from schemas.jobs import ServerEstimate, TaskCopy

NO_BOOKING = -1


class Copy(Struct, gc=False, eq=False):
    """One dispatch of a task. Times are by the scheduler's clock."""

    task: int
    number: int
    server: int
    incarnation: int
    cpu: int
    opportunistic: bool
    duplicate: bool
    sent: float
    expected_start: float
    initialization: float
    run_seconds: float
    booking: int
    # The matcher's rows; records are made of them only when someone asks.
    candidates: Floats | tuple[ServerEstimate, ...]
    started: float | None = None

    def record(self, server_names: list[str]) -> TaskCopy:
        estimates = self.candidates
        if not isinstance(estimates, tuple):
            estimates = tuple(
                ServerEstimate(server_names[int(row[0])], *row[1 : matching.COST + 1])
                for row in estimates.tolist()
                if row[matching.SERVER] >= 0
            )
        return TaskCopy(
            self.number,
            server_names[self.server],
            self.incarnation,
            self.opportunistic,
            self.duplicate,
            self.sent,
            self.expected_start,
            self.started,
            None,
            estimates,
        )

    @classmethod
    def from_record(cls, record: TaskCopy, task: int, server: int, cpu: int) -> "Copy":
        chosen = record.estimates[0]
        return cls(
            task,
            record.number,
            server,
            record.incarnation,
            cpu,
            record.opportunistic,
            record.duplicate,
            record.sent,
            record.expected_start,
            chosen.initialization,
            chosen.run,
            NO_BOOKING,
            record.estimates,
            record.started,
        )


class Attempts(Struct, gc=False):
    """An unfinished task that has been dispatched at least once."""

    copies: list[Copy]
    dispatches: int = 0
    failures: int = 0
    losses: int = 0
    failed_on: tuple[int, ...] = ()
