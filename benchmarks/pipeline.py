"""Throughput, latency and CPU time through Kafka, in rounds that alternate with the baseline's."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import islice, takewhile

import numpy as np

from benchmarks.report import figure, target
from benchmarks.rig import ZONE, cpu_seconds, idle_seconds, running_zone
from berth.analysis.generate import Recipe, generate
from berth.analysis.trace import Step
from berth.local.broker import LocalKafka
from berth.local.load_driver import LoadDriver
from streams.client.exchange import Exchange, encoded, ticket_of
from streams.kafka.connection import Connection
from streams.kafka.topics import create_zone
from streams.runtime.memory import spare_the_collector

MACHINES = 10_000
ROUNDS = 4
REQUESTS_IN_A_ROUND = 50_000
SECONDS_IN_A_PACED_ROUND = 4


class Contender:
    def __init__(self, connection: Connection, driver: LoadDriver, pids: dict[str, int]) -> None:
        self.connection, self.driver, self._pids = connection, driver, pids
        self.seconds, self.cpu, self.latencies = 0.0, Counter(), []
        self.busy_shares: list[float] = []

    def flood(self, steps: list[Step]) -> None:
        before = {role: cpu_seconds(pid) for role, pid in self._pids.items()}
        began = time.monotonic()
        self.driver.play(steps)
        self.seconds += time.monotonic() - began
        self.cpu.update({role: cpu_seconds(pid) - before[role] for role, pid in self._pids.items()})

    def pace(self, steps: list[Step], rate: float) -> None:
        """Latency counts from when a request was due, so a stalled sender hides nothing."""
        with closing(Exchange(self.connection)) as exchange:
            exchange.listen(ZONE)
            exchange.receive(0.5)
            due_at, began, sent, idle = {}, time.monotonic(), 0, idle_seconds()
            while sent < len(steps) or due_at:
                for step in steps[sent : int((time.monotonic() - began) * rate) + 1]:
                    due_at[ticket_of(ZONE, step.record)] = began + sent / rate
                    exchange.send(ZONE, step.record, encoded(step.record))
                    sent += 1
                answers, now = exchange.receive(0.002), time.monotonic()
                self.latencies += [now - due_at.pop(ticket) for ticket, _ in answers]
            self.busy_shares.append(1 - (idle_seconds() - idle) / (time.monotonic() - began))


def start_baseline(stack: ExitStack, bootstrap: str) -> Contender:
    connection, pids = Connection(bootstrap, "baseline"), {}
    create_zone(connection, ZONE)
    for role in ("agent", "reconciler"):
        command = [
            sys.executable,
            "-m",
            "benchmarks.pass_through",
            role,
            bootstrap,
            "baseline",
            ZONE,
        ]
        child = stack.enter_context(subprocess.Popen(command))
        stack.callback(child.kill)
        pids[role] = child.pid
    return Contender(
        connection, stack.enter_context(closing(LoadDriver(connection, [ZONE], lambda: None))), pids
    )


def main() -> None:
    spare_the_collector()
    trace = generate(Recipe(machines=MACHINES, hours=30))
    fill = list(takewhile(lambda step: not step.time, trace.steps()))
    churn = islice(trace.steps(), len(fill), None)
    with ExitStack() as stack:
        kafka = stack.enter_context(LocalKafka())
        connection = Connection(kafka.bootstrap)
        processes, driver = stack.enter_context(running_zone(connection, trace))
        berth = Contender(
            connection, driver, {role: c.pid for role, c in processes.children.items()}
        )
        baseline = start_baseline(stack, kafka.bootstrap)
        berth.driver.play(fill)
        baseline.driver.play(fill[:REQUESTS_IN_A_ROUND])
        for _ in range(ROUNDS):
            steps = list(islice(churn, REQUESTS_IN_A_ROUND))
            for contender in (berth, baseline):
                contender.flood(steps)
        requests = ROUNDS * REQUESTS_IN_A_ROUND
        half = requests / berth.seconds / 2
        for _ in range(ROUNDS):
            steps = list(islice(churn, int(half * SECONDS_IN_A_PACED_ROUND)))
            for contender in (berth, baseline):
                contender.pace(steps, half)

    both = (berth, baseline)
    figure(
        "requests a second: Berth, pass-through",
        ", ".join(f"{requests / c.seconds:,.0f}" for c in both),
    )
    target("share of the pass-through's throughput", baseline.seconds / berth.seconds, least=0.6)
    for share in (50, 99):
        ours, theirs = (np.percentile(c.latencies, share) * 1000 for c in both)
        figure(
            f"p{share} at {half:,.0f} a second: Berth, pass-through",
            f"{ours:.0f} ms, {theirs:.0f} ms",
        )
    target("p99 against the pass-through's", ours / theirs, most=2)
    figure(
        "the cores are busy at that rate: Berth, pass-through",
        ", ".join(f"{np.mean(c.busy_shares):.0%}" for c in both),
    )
    for role in ("agent", "reconciler"):
        ours, theirs = (c.cpu[role] / requests * 1e6 for c in both)
        figure(
            f"CPU a request of the {role}: Berth, pass-through", f"{ours:.1f} µs, {theirs:.1f} µs"
        )
    target("the reconciler's against the pass-through's last stage", ours / theirs, most=1.7)
    figure(
        "a zone's ceiling, with a core to the reconciler", f"{1e6 / ours:,.0f} requests a second"
    )


if __name__ == "__main__":
    main()
