"""When a dispatched task deserves a second look, and when a duplicate is worth its cost."""

from allocator.jobs.copies import Copy
from allocator.jobs.placer import Placer
from allocator.jobs.settings import Settings


def doubtful_seconds_left(copy: Copy, placer: Placer, settings: Settings, now: float) -> float:
    """The time a regular copy still needs if it is queued or slow, and otherwise 0."""
    if copy.started is None:
        wait = _wait_left(copy, now)
        if wait < settings.duplicate_gain_seconds:
            return 0.0
        return wait + copy.initialization + placer.run_seconds(copy.task, copy.server)
    age = now - copy.started - copy.initialization
    if age < settings.duplicate_gain_seconds:
        return 0.0
    factor = placer.slow_factor(copy.task)
    # The first test is the cheap half of the second.
    if age < factor * placer.compute_seconds(copy.task):
        return 0.0
    if age < factor * placer.run_seconds(copy.task, copy.server):
        return 0.0
    # Stragglers have a long tail: expect one to need as long again.
    return age


def backlog_seconds(copies: list[Copy], ready: int) -> float:
    """How long the job needs to start its waiting tasks."""
    running = [copy.run_seconds for copy in copies if copy.started is not None]
    if not running:
        return 0.0
    waiting = ready + sum(copy.opportunistic and copy.started is None for copy in copies)
    return waiting / len(running) * sum(running) / len(running)


def can_wait(copy: Copy, backlog: float, now: float) -> bool:
    """Whether a duplicate could start later and still not be the last of its job to end."""
    if copy.started is None and _wait_left(copy, now) > backlog:
        return False
    return backlog > copy.run_seconds


def _wait_left(copy: Copy, now: float) -> float:
    # A queue that is already late will probably be later still.
    return max(copy.expected_start - now, (now - copy.sent) / 2)


def is_clearly_better(estimate: float, seconds_left: float, settings: Settings) -> bool:
    gain = seconds_left - estimate
    return gain >= max(settings.duplicate_gain_seconds, settings.duplicate_gain * seconds_left)
