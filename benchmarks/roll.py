"""How often each VM moves in a rolling upgrade of a cluster that is 70% full. It runs live."""

import random
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from itertools import count, product
from pathlib import Path
from tempfile import TemporaryDirectory

from allocator.policy import preset_text
from benchmarks.report import figure, target
from berth import Answer, Client, Group, Machine, Vm, size
from berth.client.connecting import environment_for
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from streams.audit.run import audit_zone
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone

ZONE, CORES, RACK_SIZE, FULL = "z1", 64, 20, 0.7
SIZES = {2: 30, 4: 30, 8: 22, 16: 13, 32: 5}
"""Cores, and how often each is asked for. A VM has 4 GiB a core, as a host has."""
PACES = (("--hosts", "10"), ("--racks", "1"))


def requests() -> Iterator[list[Vm]]:
    """A third are groups of 2 to 5: half apart by machine, and half by rack."""
    chance, names = random.Random(1), count()
    while True:
        (cpu,) = chance.choices(list(SIZES), list(SIZES.values()))
        members, groups = 1, ()
        if chance.random() < 1 / 3:
            scope = chance.choice(("machine", "rack"))
            members, groups = chance.randint(2, 5), (Group(f"g{next(names)}", "apart", scope),)
        yield [Vm(f"v{next(names)}", size(cpu, 4 * cpu), groups=groups) for _ in range(members)]


def be_the_hosts(client: Client, ready: threading.Event, stopping: threading.Event) -> None:
    with client.placements() as placements:
        ready.set()
        while not stopping.is_set():
            if moving := [event for event in placements.poll() if event.cause == "moving"]:
                client.answer(*(Answer.to(event, "started") for event in moving))


def fill(client: Client, hosts: int, policy: str) -> None:
    """The policy is only that of the start. The roll runs under the default one."""
    machines = [
        Machine(f"m{n:03}", size(CORES, 4 * CORES), "c1", f"r{n // RACK_SIZE}")
        for n in range(hosts)
    ]
    client.load_machines(machines)
    client.apply_policy(preset_text(policy))
    asked, millis = requests(), 0
    while millis < FULL * hosts * CORES * 1000:
        if not client.create(*(vms := next(asked))).code:
            millis += sum(vm.size.cpu_millis for vm in vms)
    client.apply_policy(preset_text())


def measure(connection: Connection, hosts: int, policy: str, pace: tuple[str, str]) -> None:
    create_zone(connection, ZONE)
    with (
        TemporaryDirectory() as folder,
        Processes(connection, Path(folder), [f"--zone={ZONE}", "--log-level=warning"]) as processes,
        Client(connection.bootstrap, zone=ZONE, prefix=connection.prefix, timeout=180) as client,
    ):
        processes.start("reconciler")
        processes.start("agent")
        processes.await_agents(ZONE, 1)
        fill(client, hosts, policy)
        vms = client.vms()
        ready, stopping = threading.Event(), threading.Event()
        stand_ins = threading.Thread(target=be_the_hosts, args=(client, ready, stopping))
        stand_ins.start()
        ready.wait()
        log, began = Path(folder) / "upgraded", time.monotonic()
        command = [
            "maintenance",
            "roll",
            "--cluster=c1",
            *pace,
            '--run=echo "$BERTH_MACHINE" >>"$LOG"',
        ]
        with client.placements() as placements:
            try:
                done = subprocess.run(
                    [sys.executable, "-m", "berth", *command],
                    env={**environment_for(connection), "LOG": str(log)},
                    capture_output=True,
                    text=True,
                )
            finally:
                stopping.set()
                stand_ins.join()
            if done.returncode:
                raise SystemExit(done.stdout + done.stderr)
            moves = Counter(p.vm_id for p in placements.catch_up() if p.cause == "moving")
        seconds, upgraded = time.monotonic() - began, log.read_text().split()
        report = audit_zone(connection, ZONE)
    full = sum(vm.size.cpu_millis for vm in vms) / (hosts * CORES * 1000)
    empty = hosts - len({vm.machine_id for vm in vms})
    print(f"placed by `{policy}`, rolled with {' '.join(pace)}")
    figure("VMs, share of the cores, empty hosts", f"{len(vms):,}, {full:.1%}, {empty}")
    figure("commands run, on so many hosts", f"{len(upgraded)}, {len(set(upgraded))}")
    figure("moves, the most of one VM", f"{moves.total():,}, {max(moves.values())}")
    target("moves a VM", moves.total() / len(vms), most=1.2)
    figure("the audit", str(report.violation or "clean"))
    figure("it took", f"{seconds:.0f} s")


def main(hosts: int = 200) -> None:
    with LocalKafka() as kafka:
        for number, (policy, pace) in enumerate(product(("pack", "spread"), PACES)):
            measure(Connection(kafka.bootstrap, f"roll{number}"), hosts, policy, pace)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
