"""Generated clusters and extract, partition and aggregate jobs, for the job benchmarks."""

import numpy as np

from allocator.jobs.graph import JobGraph
from allocator.jobs.settings import Settings
from berth.jobs.world import Arrival, Server
from schemas.jobs import JobSpec, StageSpec, TaskInput, TaskSpec
from schemas.units import GIB


def cluster(servers: int, cores: int, rack_size: int) -> list[Server]:
    return [
        Server(f"m{number}", f"r{number // rack_size}", cores * 1000, cores * 4 * GIB)
        for number in range(servers)
    ]


def replicas(random: np.random.Generator, servers: list[Server], rack_size: int) -> tuple[str, ...]:
    """Three copies of a block, as HDFS lays them: one anywhere, and two in another rack."""
    first, rack = random.integers(len(servers)), random.integers(len(servers) // rack_size)
    others = rack * rack_size + random.choice(rack_size, 2, replace=False)
    return tuple(servers[number].name for number in (first, *others))


def job(
    random: np.random.Generator,
    servers: list[Server],
    rack_size: int,
    width: int,
    guaranteed_cpu: int | None = None,
) -> JobSpec:
    """Jobs range from I/O-bound (2 s of CPU for 2 GiB) to CPU-bound (40 s for 0.25 GiB)."""
    seconds = float(np.exp(random.uniform(np.log(2), np.log(40))))
    block = int(random.uniform(0.25, 2) * GIB)
    memory = int(random.choice([1, 2, 4])) * GIB
    reads = [
        TaskSpec(inputs=(TaskInput(block, replicas(random, servers, rack_size)),))
        for _ in range(width)
    ]
    stages = [
        StageSpec("extract", width, 1000, memory, seconds, block // 2, tasks=tuple(reads)),
        StageSpec(
            "partition", width, 1000, memory, seconds / 2, block // 16, after_each=("extract",)
        ),
        StageSpec("aggregate", -(-width // 8), 2000, 2 * memory, seconds, after=("partition",)),
    ]
    return JobSpec("generated", tuple(stages), guaranteed_cpu, startup_seconds=1.0)


def remote_cpu_seconds(spec: JobSpec) -> float:
    """The millicore-seconds that a job takes if all its reads cross racks and nothing straggles."""
    extract, partition, aggregate = spec.stages
    rate = Settings().remote_rate
    reads = [
        extract.tasks[0].inputs[0].size_bytes,
        extract.output_bytes,
        partition.output_bytes * partition.count / aggregate.count,
    ]
    return sum(
        stage.count * stage.cpu_millis * (stage.seconds + size / rate)
        for stage, size in zip(spec.stages, reads, strict=True)
    )


def stream(
    seed: int, servers: list[Server], rack_size: int, jobs: int, load: float
) -> list[Arrival]:
    """Jobs 4 to 400 tasks wide that arrive at random, and ask for `load` of the cluster's CPU."""
    random = np.random.default_rng(seed)
    widths = np.exp(random.uniform(np.log(4), np.log(400), jobs)).astype(int)
    specs = [job(random, servers, rack_size, int(width)) for width in widths]
    span = sum(map(remote_cpu_seconds, specs)) / (load * sum(server.cpu for server in servers))
    times = np.sort(random.uniform(0, span, jobs))
    return [
        Arrival(f"job{number}", JobGraph(spec), float(time))
        for number, (spec, time) in enumerate(zip(specs, times, strict=True))
    ]
