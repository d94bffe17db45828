"""Peak memory of each process, with 100,000 machines and 1.5 million VMs placed through Kafka."""

import time
from itertools import islice, takewhile

from benchmarks.report import figure, target
from benchmarks.rig import ZONE, peak_gigabytes, running_zone
from berth.analysis.generate import Recipe, generate
from berth.local.broker import LocalKafka
from berth.progress import progress
from streams.client.views import zone_summary
from streams.kafka.connection import Connection
from streams.runtime.memory import spare_the_collector

CHURN_STEPS = 100_000


def main() -> None:
    spare_the_collector()
    trace = generate(Recipe(machines=100_000, hours=1, fill=0.71))
    count = sum(1 for _ in takewhile(lambda step: not step.time, trace.steps())) + CHURN_STEPS
    with (
        LocalKafka() as kafka,
        running_zone(Connection(kafka.bootstrap), trace) as (processes, driver),
    ):
        driver.play(progress(islice(trace.steps(), count), count, "Filling", "requests"))
        time.sleep(2)
        summary = zone_summary(Connection(kafka.bootstrap), ZONE)
        figure("machines, running VMs", f"{summary.machines:,}, {summary.vms:,}")
        for role, child in processes.children.items():
            target(f"peak resident GB of the {role}", peak_gigabytes(child.pid), most=0.8)


if __name__ == "__main__":
    main()
