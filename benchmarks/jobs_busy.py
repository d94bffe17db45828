"""Mean job time on a busy cluster, and what estimates, locality and correction each add."""

from dataclasses import replace

import click
import numpy as np

from allocator.jobs.placer import Placer
from benchmarks.jobs_workload import cluster, stream
from berth.jobs.simulator import STRATEGIES, UNTHROTTLED, Simulation, Strategy
from berth.jobs.world import World

RACK_SIZE = 20
STEPS = {
    "least-loaded": STRATEGIES["least-loaded"],
    "random": STRATEGIES["random"],
    "estimates": Strategy(Placer, replace(UNTHROTTLED, use_locality=False, use_correction=False)),
    "+ locality": Strategy(Placer, replace(UNTHROTTLED, use_correction=False)),
    "+ correction": Strategy(Placer, UNTHROTTLED),
    "+ allocations (apollo)": STRATEGIES["apollo"],
}


@click.command(help=__doc__)
@click.option("--seeds", default=3)
@click.option("--jobs", default=200)
@click.option("--load", default=0.9)
@click.option("--stragglers", default=World().straggler_rate)
def main(seeds: int, jobs: int, load: float, stragglers: float) -> None:
    servers = cluster(120, 8, RACK_SIZE)
    streams = [stream(seed, servers, RACK_SIZE, jobs, load) for seed in range(seeds)]
    baseline = None
    for name, strategy in STEPS.items():
        outcomes = [
            Simulation(servers, arrivals, strategy, World(seed, straggler_rate=stragglers)).run()
            for seed, arrivals in enumerate(streams)
        ]
        seconds = np.array([outcome.mean_job_seconds for outcome in outcomes])
        baseline = seconds if baseline is None else baseline
        tasks = sum(len(outcome.tasks) for outcome in outcomes)
        used = np.median(
            [
                part
                for outcome, arrivals in zip(outcomes, streams, strict=True)
                for time, part in outcome.utilization
                if time <= arrivals[-1].time
            ]
        )
        print(
            f"{name:24} {seconds.mean():6.1f} s  {seconds.mean() / baseline.mean() - 1:+6.1%}  "
            f"by seed {np.round(seconds / baseline - 1, 2)}  median CPU {used:.0%}  "
            f"duplicates {sum(outcome.duplicates for outcome in outcomes) / tasks:.2%} of {tasks}",
            flush=True,
        )


if __name__ == "__main__":
    main()
