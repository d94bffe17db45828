"""Berth against kube-scheduler: the same machines and requests, each with its real store."""

import argparse
from statistics import median

from benchmarks.race import with_berth, with_kubernetes
from benchmarks.race.control_plane import program
from benchmarks.race.course import Course, Result
from benchmarks.report import figure, target
from streams.runtime.memory import spare_the_collector

STRATEGIES = {"LeastAllocated": "its default", "MostAllocated": "MostAllocated"}


def report(name: str, course: Course, result: Result) -> float:
    """Returns the placements a second."""
    course.check(result.machine_of)
    placements = len(course.timed) * result.laps
    micros = {process: cpu / placements * 1e6 for process, cpu in result.cpu_seconds.items()}
    print(name)
    figure("laps, seconds on the clock", f"{result.laps}, {result.seconds:.1f}")
    figure("placements a second", f"{placements / result.seconds:,.0f}")
    figure("CPU for a placement, over all processes", f"{sum(micros.values()):,.0f} µs")
    for process, each in micros.items():
        figure(f"  {process}", f"{each:,.0f} µs")
    figure("machines used", f"{len(set(result.machine_of.values())):,}")
    if result.backlogs:
        figure("pods waiting for the scheduler, median", f"{median(result.backlogs):,.0f}")
    return placements / result.seconds


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.race", description=__doc__)
    parser.add_argument("--machines", type=int, default=5000)
    parser.add_argument("--warm-up", type=int, default=10_000, help="requests before the clock")
    parser.add_argument("--requests", type=int, default=50_000, help="requests that are timed")
    parser.add_argument("--seconds", type=float, default=10, help="the least that Berth is timed")
    options = parser.parse_args()
    try:
        for name in ("etcd", "kube-apiserver", "kube-scheduler"):
            program(name)
        course = Course(options.machines, options.warm_up, options.requests)
    except (FileNotFoundError, ValueError) as error:
        parser.error(str(error))
    spare_the_collector()
    ours = report("Berth", course, with_berth.run(course, options.seconds))
    theirs = [
        report(f"kube-scheduler with {name}", course, with_kubernetes.run(course, strategy))
        for strategy, name in STRATEGIES.items()
    ]
    target("Berth's throughput against kube-scheduler's better one", ours / max(theirs), least=130)


if __name__ == "__main__":
    main()
