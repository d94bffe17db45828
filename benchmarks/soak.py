"""Millions of requests at steady occupancy: memory and RocksDB must level off. Then an audit.

`python -m benchmarks.soak [--requests N]`
"""

import argparse
import random
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, count, islice
from pathlib import Path
from statistics import mean

from allocator.policy import preset_text
from benchmarks.report import figure, target
from benchmarks.rig import ZONE, resident_gigabytes, running_zone
from berth.analysis.generate import Recipe, generate, vm_sizes
from berth.analysis.trace import Step, Trace
from berth.local.broker import LocalKafka
from berth.local.processes import Processes
from schemas.inputs import Request
from schemas.model import Vm
from streams.audit.run import audit_zone
from streams.kafka.connection import Connection
from streams.runtime.memory import spare_the_collector

SAMPLES = 100
TENANTS = 1000
# The mean of the last quarter may be this many times that of the second. The first is for filling.
LEVEL = {"resident": 1.1, "RocksDB": 1.25}


def churn(fill: list[Step]) -> Iterator[Step]:
    """Endlessly deletes a VM at random, and creates another."""
    rng, (sizes, shares) = random.Random(0), vm_sizes()
    cumulative = list(accumulate(shares))
    running = [(step.record.tenant, step.record.vms[0].vm_id) for step in fill]
    for number in count():
        place = rng.randrange(len(running))
        tenant, vm_id = running[place]
        yield Step(0, ZONE, Request("delete", f"delete:{vm_id}", tenant, (Vm(vm_id),)))
        tenant, vm_id = running[place] = f"t{rng.randrange(TENANTS)}", f"soak{number}"
        (size,) = rng.choices(sizes, cum_weights=cumulative)
        yield Step(0, ZONE, Request("create", f"create:{vm_id}", tenant, (Vm(vm_id, size),)))


def folder_bytes(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # compaction deletes files
            total += path.stat().st_size
    return total


def megabytes(processes: Processes) -> dict[tuple[str, str], float]:
    sample = {}
    for role, child in processes.children.items():
        sample[role, "resident"] = resident_gigabytes(child.pid) * 1000
        sample[role, "RocksDB"] = folder_bytes(processes.state / role) / 1e6
    return sample


def soak(
    connection: Connection, trace: Trace, requests: int, window: float
) -> list[dict[tuple[str, str], float]]:
    policy, samples = f"request_id_seconds = {window}\n{preset_text()}", []
    fill = [step for step in trace.steps() if step.record.op == "create"]
    steps, each = churn(fill), requests // SAMPLES
    with running_zone(connection, trace, policy) as (processes, driver):
        driver.play(fill)
        for number in range(1, SAMPLES + 1):
            began = time.monotonic()
            driver.play(islice(steps, each))
            samples.append(megabytes(processes))
            sizes = ", ".join(f"{' '.join(what)} {size:.0f}" for what, size in samples[-1].items())
            rate = each / (time.monotonic() - began)
            print(f"{number * each:,} requests, {rate:,.0f} a second; MB: {sizes}", flush=True)
    figure("machines, running VMs", f"{len(trace.machines[ZONE]):,}, {len(fill):,}")
    return samples


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000_000)
    parser.add_argument("--machines", type=int, default=5000)
    parser.add_argument("--window", type=float, default=10, help="seconds that an id is kept")
    options = parser.parse_args()
    spare_the_collector()
    trace = generate(Recipe(machines=options.machines, hours=0))
    with LocalKafka() as kafka:
        connection = Connection(kafka.bootstrap)
        samples = soak(connection, trace, options.requests, options.window)
        quarter = SAMPLES // 4
        for role, what in samples[0]:
            sizes = [sample[role, what] for sample in samples]
            early, late = mean(sizes[quarter : 2 * quarter]), mean(sizes[-quarter:])
            figure(
                f"{role}, {what}: second quarter, last quarter, peak",
                f"{early:.0f} MB, {late:.0f} MB, {max(sizes):.0f} MB",
            )
            target("  it levels off: the last against the second", late / early, most=LEVEL[what])
        report = audit_zone(connection, ZONE, settled=True)
    if report.violation:
        raise SystemExit(f"the audit is not clean: {report.violation}")
    figure(
        "the audit is clean: ledger events, snapshots, time",
        f"{report.events:,}, {report.snapshots}, {report.seconds:.0f} s",
    )


if __name__ == "__main__":
    main()
