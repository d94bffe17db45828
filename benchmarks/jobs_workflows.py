"""Mean job time of recorded workflows that are submitted together, on clusters of several sizes."""

from pathlib import Path

import click
import numpy as np

from allocator.jobs.graph import JobGraph
from allocator.jobs.placer import Placer
from benchmarks.jobs_workload import cluster
from berth.jobs.files import read_job
from berth.jobs.simulator import STRATEGIES, UNTHROTTLED, Simulation, Strategy
from berth.jobs.world import Arrival, World


@click.command(help=__doc__)
@click.argument("workflows", nargs=-1, required=True, type=Path)
@click.option("--seeds", default=20)
def main(workflows: tuple[Path, ...], seeds: int) -> None:
    arrivals = [Arrival(path.stem, JobGraph(read_job(path))) for path in workflows]
    strategies = {**STRATEGIES, "apollo without allocations": Strategy(Placer, UNTHROTTLED)}
    for count, cores in ((4, 4), (8, 8), (20, 16)):
        servers = cluster(count, cores, rack_size=4)
        seconds = {
            name: [
                Simulation(servers, arrivals, strategy, World(seed)).run().mean_job_seconds
                for seed in range(seeds)
            ]
            for name, strategy in strategies.items()
        }
        wins = np.sum(seconds["apollo"] < np.minimum(seconds["least-loaded"], seconds["random"]))
        means = ", ".join(f"{name} {np.mean(times):.0f} s" for name, times in seconds.items())
        print(f"{count} x {cores} cores: {means}; apollo beats both for {wins} of {seeds} seeds")


if __name__ == "__main__":
    main()
