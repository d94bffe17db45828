"""`berth diff` against `berth machines list`, as processes, on one zone of a real broker."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.report import figure, target
from berth import Client, Machine, size
from berth.client.connecting import environment_for
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone

ZONE = "z1"


def machine(n: int) -> Machine:
    """One in four has two NUMA nodes, and one in twenty has GPUs."""
    cpu = (64, 80, 96)[n // 1000 % 3]
    return Machine(
        f"host-{n:06}",
        size(cpu, 4 * cpu, 2000, gpu=0 if n % 20 else 8),
        cluster=f"c{n // 1000}",
        rack=f"r{n // 20}",
        labels=("ssd",),
        reserve=size(2, 8),
        numa_nodes=() if n % 4 else (size(cpu / 2, 2 * cpu),) * 2,
    )


def seconds_of(connection: Connection, *arguments: object, exits: int = 0) -> float:
    command, began = [sys.executable, "-m", "berth", *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, env=environment_for(connection), stdout=subprocess.DEVNULL)
    assert done.returncode == exits, command
    return time.perf_counter() - began


def main(count: int = 100_000, rounds: int = 3) -> None:
    with LocalKafka() as kafka, TemporaryDirectory() as scratch:
        connection, folder = Connection(kafka.bootstrap), Path(scratch)
        create_zone(connection, ZONE)
        with Processes(connection, folder / "state", ["--log-level=warning"]) as processes:
            processes.start("reconciler")
            with Client(kafka.bootstrap, zone=ZONE, timeout=600) as client:
                assert not any(d.code for d in client.load_machines(map(machine, range(count))))
        figure("export", f"{seconds_of(connection, 'export', folder / 'same'):.1f} s")
        lines = (folder / "same" / "machines.csv").read_text().splitlines(keepends=True)
        lines[1::100] = (line.replace("ssd", "nvme") for line in lines[1::100])
        (folder / "other").mkdir()
        (folder / "other" / "machines.csv").write_text("".join(lines))
        turns = [
            (
                seconds_of(connection, "machines", "list"),
                seconds_of(connection, "diff", folder / "same"),
                seconds_of(connection, "diff", folder / "other", exits=5),
            )
            for _ in range(rounds)
        ]
        listing, *diffs = map(median, zip(*turns, strict=True))
        figure(f"list {count:,} machines, median of {rounds}", f"{listing:.1f} s")
        for what, seconds in zip(("none differs", "1% differ"), diffs, strict=True):
            figure(f"diff, {what}", f"{seconds:.1f} s")
            target("against the list", seconds / listing, most=2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
