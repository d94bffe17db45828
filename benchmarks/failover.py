"""How long a zone answers nothing after its leader is killed, paused or stopped.

The figure is wall time, with the default settings: from the signal to the answer of a request that
is sent just after it.
"""

import os
import signal
import statistics
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from allocator.warm_up import warm_up
from benchmarks.report import figure, target
from berth import Client, Machine, Vm, size
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from streams.client.status import zone_status
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone

ZONE = "z1"
MACHINES, VMS, TRIES = 10_000, 20_000, 3
_vm_numbers = count()


def new_vm() -> Vm:
    return Vm(f"v{next(_vm_numbers)}", size(2, 4))


def leader_with_a_standby(processes: Processes) -> str:
    while not ((status := zone_status(processes.connection, ZONE)).leader and status.standbys):
        processes.check()
        time.sleep(0.2)
    pid = int(status.leader.client_id.rpartition("-")[2])
    return next(name for name, child in processes.children.items() if child.pid == pid)


def outage(processes: Processes, client: Client, number: signal.Signals) -> float:
    name = leader_with_a_standby(processes)
    client.create(new_vm())
    leader, began = processes.children[name], time.monotonic()
    leader.send_signal(number)
    if number == signal.SIGTERM:
        time.sleep(0.2)  # or the leader itself might answer before it leaves
    assert client.create(new_vm()).outcome == "placed"
    seconds = time.monotonic() - began
    leader.send_signal(signal.SIGCONT)
    if number != signal.SIGSTOP:
        leader.communicate()
        processes.start("reconciler", name)
    time.sleep(2)  # one that wakes first has to learn that it no longer leads
    return seconds


def main() -> None:
    print(f"Failover, with {MACHINES:,} machines and {VMS:,} VMs")
    warm_up()
    with LocalKafka() as kafka, TemporaryDirectory() as state:
        connection = Connection(kafka.bootstrap)
        create_zone(connection, ZONE)
        with (
            Processes(connection, Path(state), ["--log-level=error"]) as processes,
            Client(kafka.bootstrap, kafka_settings={}, zone=ZONE, timeout=120) as client,
        ):
            for name in ("reconciler-1", "reconciler-2", "agent"):
                processes.start(name.partition("-")[0], name)
            client.load_machines([Machine(f"m{n}", size(64, 256)) for n in range(MACHINES)])
            for _ in range(VMS // 100):
                client.create(*(new_vm() for _ in range(100)))
            for number in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
                seconds = [outage(processes, client, number) for _ in range(TRIES)]
                median = statistics.median(seconds)
                figure(f"{number.name}: median seconds of {TRIES}", f"{median:.1f}")
                target(f"{number.name}: most seconds", max(seconds), most=2)
    figure("load average at the end", f"{os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    main()
