"""A cluster with a backlog: utilization, queueing, and what opportunistic tasks cost the rest.

Each of 20 teams has an equal guarantee and always one job running. The same jobs are run with and
without opportunistic tasks, and each task that was regular in both is compared with itself.
"""

from dataclasses import replace

import click
import numpy as np

from allocator.jobs.graph import JobGraph
from allocator.jobs.placer import Placer
from allocator.jobs.settings import Settings
from benchmarks.jobs_workload import cluster, job
from berth.jobs.simulator import Outcome, Simulation, Strategy
from berth.jobs.world import Arrival, World

RACK_SIZE, TEAMS, WARM_UP_SECONDS = 20, 20, 60


def run(seconds: int, guaranteed: float, settings: Settings, world: World) -> Outcome:
    servers = cluster(200, 8, RACK_SIZE)
    share = int(guaranteed * sum(server.cpu for server in servers) / TEAMS)
    submitted = [0] * TEAMS

    def next_job(team: int, now: float) -> Arrival:
        submitted[team] += 1
        random = np.random.default_rng([world.seed, team, submitted[team]])
        spec = job(random, servers, RACK_SIZE, int(random.integers(200, 1000)), share)
        return Arrival(f"{team}-{submitted[team]}", JobGraph(spec), now)

    simulation = Simulation(servers, [], Strategy(Placer, settings), world)
    for second in range(seconds):
        running = {s.job for s in simulation.outcome.jobs if s.state == "running"}
        for team in range(TEAMS):
            if f"{team}-{submitted[team]}" not in running:
                simulation.submit(next_job(team, second))
        simulation.run(until=second + 1)
    return simulation.outcome


def regular_seconds(outcome: Outcome) -> dict[tuple[str, int], float]:
    """From first dispatch to finish, for the tasks that never ran as opportunistic."""
    return {
        key: done.ended - outcome.regular_since[key]
        for task in outcome.tasks
        if (done := task.finished)
        and done.ended
        and (key := (task.job, task.task)) in outcome.regular_since
    }


@click.command(help=__doc__)
@click.option("--seconds", default=1200)
@click.option("--guaranteed", default=0.7, help="The part of all CPU that is guaranteed.")
@click.option("--suspend", is_flag=True)
@click.option("--seed", default=0)
def main(seconds: int, guaranteed: float, suspend: bool, seed: int) -> None:
    world = World(seed, suspend=suspend)
    both = run(seconds, guaranteed, Settings(), world)
    alone = run(seconds, guaranteed, replace(Settings(), opportunistic_factor=0), world)
    for name, outcome in (("with opportunistic tasks", both), ("regular tasks only", alone)):
        used = [part for time, part in outcome.utilization if time > WARM_UP_SECONDS]
        print(
            f"{name}: {len(outcome.tasks)} tasks, median CPU {np.median(used):.1%}, "
            f"stopped copies {outcome.wasted_cpu_seconds / (1_600_000 * seconds):.1%} of all CPU, "
            f"regular queue p95 {np.percentile(outcome.queue_seconds, 95):.2f} s "
            f"(p99 {np.percentile(outcome.queue_seconds, 99):.2f} s), "
            f"duplicates {outcome.duplicates / len(outcome.tasks):.2%}"
        )
    shared, quiet = regular_seconds(both), regular_seconds(alone)
    keys = shared.keys() & quiet.keys()
    slowdown = sum(shared[key] for key in keys) / sum(quiet[key] for key in keys) - 1
    print(f"{len(keys)} tasks regular in both runs: {slowdown:+.2%} with opportunistic tasks")


if __name__ == "__main__":
    main()
