"""A zone on a real broker with real processes, for benchmarks to drive. It reads Linux's /proc."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from berth.analysis.setup_steps import setup_of
from berth.analysis.trace import Step, Trace
from berth.local.broker import LocalKafka
from berth.local.load_driver import LoadDriver
from berth.local.processes import Processes
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone

ZONE = "z1"


@contextmanager
def running_zone(
    connection: Connection, trace: Trace, policy: str = ""
) -> Iterator[tuple[Processes, LoadDriver]]:
    """One agent and one reconciler, with the trace's machines loaded."""
    create_zone(connection, ZONE)
    arguments = [f"--zone={ZONE}", "--log-level=warning"]
    with (
        TemporaryDirectory() as state,
        Processes(connection, Path(state), arguments) as processes,
        closing(LoadDriver(connection, [ZONE], processes.check)) as driver,
    ):
        processes.start("reconciler")
        processes.start("agent")
        driver.play(Step(0, ZONE, change) for change in setup_of(trace, ZONE, policy))
        processes.await_agents(ZONE, 1)
        yield processes, driver


def broker_pid(kafka: LocalKafka) -> int:
    """The JVM's, which is its keeper's one child."""
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):  # a process may end at any moment
            if int(stat.read_text().rpartition(")")[2].split()[1]) == kafka.pid():
                return int(stat.parent.name)
    raise LookupError("the broker does not run")


def cpu_seconds(pid: int) -> float:
    """Of all its threads."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idle_seconds() -> float:
    """Of the whole computer, for each core."""
    ticks = int(Path("/proc/stat").read_text().split()[4])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


def resident_gigabytes(pid: int, field: str = "VmRSS") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e9


def peak_gigabytes(pid: int) -> float:
    return resident_gigabytes(pid, "VmHWM")
