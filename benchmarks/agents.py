"""Conflicts and packing density with one agent and with four: `benchmarks.agents [MACHINES VMS]`.

With no files it generates a workload.
"""

import csv
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from berth.analysis.trace import Trace, load_trace
from berth.local.broker import LocalKafka
from berth.local.run import run_trace
from streams.kafka.connection import Connection
from streams.runtime.memory import spare_the_collector


def density(trace: Trace, decisions: Path) -> float:
    """Tenants overtake each other in a run, so its clock is the latest start placed so far."""
    cores = {m.machine_id: m.capacity.cpu_millis for zone in trace.machines.values() for m in zone}
    asked = dict(
        zip(trace.vms.vm_ids, (p.size.cpu_millis for p in trace.vms.profiles), strict=True)
    )
    residents, used, in_use, area, clock = Counter(), 0, 0, 0.0, trace.first_start
    with decisions.open() as file:
        for row in csv.DictReader(file):
            sign, machine = {"placed": 1, "rejected": 0}.get(row["outcome"], -1), row["machine_id"]
            if sign > 0 and float(row["time"]) > clock:
                area += (float(row["time"]) - clock) * used / max(in_use, 1)
                clock = float(row["time"])
            if sign:
                in_use += cores[machine] * (
                    (residents[machine] + sign > 0) - (residents[machine] > 0)
                )
                residents[machine] += sign
                used += sign * asked[row["vm_id"]]
    return area / (clock - trace.first_start)


def main(*files: str) -> None:
    spare_the_collector()
    trace = (
        load_trace(*files) if files else generate(Recipe(machines=1000, hours=72, cluster_size=200))
    )
    densities = []
    with LocalKafka() as kafka, TemporaryDirectory() as out:
        for agents in (1, 4):
            connection = Connection(kafka.bootstrap, f"agents-{agents}")
            summary = run_trace(connection, kafka.description, trace, Path(out), agents=agents)
            densities.append(density(trace, Path(out) / "decisions.csv"))
            figure(
                f"{agents} agents: requests a second, rejected, conflicts, density",
                f"{len(trace) / summary['seconds']:,.0f}, {summary['rejected']}, "
                f"{summary['conflicts']:,}, {densities[-1]:.3f}",
            )
    target("density with four agents, below that with one", densities[0] - densities[1], most=0.01)


if __name__ == "__main__":
    main(*sys.argv[1:])
