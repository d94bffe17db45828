"""Rebuilding a deleted state folder, after some history and after ten times as much."""

import time
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from allocator.policy import preset_text
from benchmarks.report import figure, target
from benchmarks.rig import ZONE, running_zone
from berth.analysis.generate import Recipe, generate
from berth.local.broker import LocalKafka
from streams.kafka.connection import Connection
from streams.ledger.replica import Replica
from streams.runtime.memory import spare_the_collector

MACHINES = 2000
HISTORY = 120_000
# The cost depends on how long ago the last snapshot was, so each figure is a mean over a stretch.
SAMPLES = 5


def rebuild_seconds(connection: Connection) -> tuple[float, int]:
    with (
        TemporaryDirectory() as folder,
        closing(Replica(connection, ZONE, Path(folder), True)) as replica,
    ):
        began = time.process_time()
        replica.load()
        for _ in replica.catch_up():
            pass
        return time.process_time() - began, len(replica.zone.vms)


def main() -> None:
    spare_the_collector()
    trace = generate(Recipe(machines=MACHINES, hours=12 * HISTORY / MACHINES / 2))
    steps, played, means = trace.steps(), 0, []
    # Request ids that are still remembered are alive too, so their window is made short.
    policy = "request_id_seconds = 2\n" + preset_text()
    with (
        LocalKafka() as kafka,
        running_zone(Connection(kafka.bootstrap), trace, policy) as (_, driver),
    ):
        for history in (HISTORY, 10 * HISTORY):
            samples = []
            for sample in range(SAMPLES):
                stop = history + (sample - SAMPLES // 2) * HISTORY // 6
                driver.play(islice(steps, stop - played))
                played = stop
                samples.append(rebuild_seconds(Connection(kafka.bootstrap)))
            means.append(mean(seconds for seconds, _ in samples))
            alive = mean(vms for _, vms in samples)
            figure(
                f"CPU after {history:,} requests, with {alive:,.0f} VMs alive", f"{means[-1]:.2f} s"
            )
    target("ten times the history against one", means[1] / means[0], most=1.5)


if __name__ == "__main__":
    main()
