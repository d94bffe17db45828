"""A seeded fleet and workload.

The VMs that start at time 0 fill the fleet. After that, VMs arrive at the rate that keeps it as
full, with a daily cycle and spikes. A VM that outlives the period has no end.
"""

import itertools
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from berth.analysis.trace import Trace
from berth.files import Profile, VmTable
from schemas.inputs import SPOT_PRIORITY
from schemas.model import Group, GroupRule, Machine, Resources, Scope
from schemas.units import GIB

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

HOUR, DAY = 3600, 86400
RACK_SIZE = 20
URGENT_PRIORITY = 10
# Cores, GiB of memory and GiB of disk. Each cluster has one shape.
MACHINE_SHAPES = ((80, 480, 4000), (64, 320, 3000), (96, 768, 6000))
# The share of VMs in each class, and the class's core counts. Each list has the commonest first.
CORE_CLASSES = (
    (0.17, (1,)),
    (0.37, (2,)),
    (0.32, (4,)),
    (0.09, (8,)),
    (0.05, (16, 12, 32, 10, 20, 24, 48, 64)),
)
MEMORY_GIB_PER_CORE = (4, 2, 8, 3.5, 1, 7, 1.75, 6, 3, 0.75)
DISK_GIB_PER_CORE = (16, 8, 32, 25, 10, 4, 20, 12, 40, 50, 5, 30, 6, 24)
TYPES_IN_A_CLASS = 140
# Most VMs are brief, while most cores are held by lasting ones.
LIFETIME_SHARES = np.array([0.70, 0.22, 0.07, 0.01])
LIFETIME_MEANS = np.array([HOUR / 4, 3 * HOUR, 2 * DAY, 30 * DAY])
DAILY_SWING = 0.4
SPIKE_EVERY, SPIKE_LASTS, SPIKE_HEIGHT = 4 * HOUR, 300, 4
LARGEST_BUNDLE = 8
GROUP_RULES: tuple[GroupRule, ...] = ("apart", "together", "domains")
GROUP_SCOPES: tuple[Scope, ...] = ("machine", "rack", "cluster")
FAULT_DOMAINS = 2
MOST_CORES_ON_ONE_MACHINE = 16


@dataclass(frozen=True)
class Recipe:
    """The same recipe always gives the same trace."""

    machines: int = 1000
    hours: float = 24
    seed: int = 0
    zones: int = 1
    cluster_size: int = 1000
    fill: float = 0.7
    """The share of all cores that VMs hold."""
    grouped: float = 0
    """The share of VMs in groups."""
    ganged: float = 0
    """The share of VMs in requests for several."""
    urgent: float = 0
    """The share of VMs with a high priority. If there are any, the others are spot VMs."""

    def __post_init__(self) -> None:
        if not 1 <= self.zones <= self.machines:
            raise ValueError("there must be at least one zone, and a machine for each")
        if self.cluster_size < 1 or self.seed < 0:
            raise ValueError("cluster_size must be at least 1, and seed at least 0")
        limits = {"hours": 366 * 24, "fill": 2, "grouped": 1, "ganged": 1, "urgent": 1}
        for field, most in limits.items():
            if not 0 <= getattr(self, field) <= most:
                raise ValueError(f"{field} must be from 0 to {most}, not {getattr(self, field)}")


def generate(recipe: Recipe, lifetimes_known: bool = False) -> Trace:
    fleet = generate_fleet(recipe)
    return Trace(fleet, _workload(recipe, fleet), lifetimes_known=lifetimes_known)


def generate_fleet(recipe: Recipe) -> dict[str, list[Machine]]:
    shapes = itertools.cycle([_size(*shape) for shape in MACHINE_SHAPES])
    cluster_numbers = itertools.count()
    fleet: dict[str, list[Machine]] = {}
    for zone, numbers in enumerate(np.array_split(np.arange(recipe.machines), recipe.zones), 1):
        machines = fleet[f"z{zone}"] = []
        for members in np.array_split(numbers, max(round(len(numbers) / recipe.cluster_size), 1)):
            cluster, capacity = f"c{next(cluster_numbers)}", next(shapes)
            machines += (
                Machine(f"m{number}", capacity, cluster, f"{cluster}-r{place // RACK_SIZE}")
                for place, number in enumerate(members.tolist())
            )
    return fleet


def vm_sizes() -> tuple[list[Resources], Floats]:
    """The 700 types and their shares of all VMs. In each class, popularity follows Zipf's law."""
    sizes, shares = [], []
    zipf = 1 / np.arange(1, TYPES_IN_A_CLASS + 1)
    for share, core_counts in CORE_CLASSES:
        options = (core_counts, MEMORY_GIB_PER_CORE, DISK_GIB_PER_CORE)
        ranks = sorted(itertools.product(*(range(len(option)) for option in options)), key=sum)
        for core_rank, memory_rank, disk_rank in ranks[:TYPES_IN_A_CLASS]:
            cores = core_counts[core_rank]
            memory, disk = MEMORY_GIB_PER_CORE[memory_rank], DISK_GIB_PER_CORE[disk_rank]
            sizes.append(_size(cores, cores * memory, cores * disk))
        shares.append(share * zipf / zipf.sum())
    return sizes, np.concatenate(shares)


def _size(cores: int, memory_gib: float, disk_gib: int) -> Resources:
    return Resources(cores * 1000, int(memory_gib * GIB), disk_gib * GIB)


def _workload(recipe: Recipe, fleet: dict[str, list[Machine]]) -> VmTable:
    rng = np.random.default_rng(recipe.seed)
    sizes, shares = vm_sizes()
    zone_cpu = np.array([sum(m.capacity.cpu_millis for m in zone) for zone in fleet.values()])
    mean_cpu = shares @ np.array([size.cpu_millis for size in sizes])
    population = round(recipe.fill * zone_cpu.sum() / mean_cpu)
    period = round(recipe.hours * HOUR)
    starts, lifetimes = _times(rng, population, period)
    count = len(starts)

    # Neighbouring rows form bundles. A bundle may be a group, one request, both or neither.
    bundles = np.repeat(np.arange(count), rng.integers(2, LARGEST_BUNDLE + 1, count))[:count]
    leaders = np.searchsorted(bundles, bundles)
    grouped, ganged, uniform = (
        (rng.random(count) < share)[leaders] for share in (recipe.grouped, recipe.ganged, 0.7)
    )
    related = grouped | ganged

    def copy_leader(values: Integers, where: Flags) -> Integers:
        return np.where(where, values[leaders], values)

    tenant_names = [f"t{number}" for number in range(recipe.machines // 2 + 10)]
    tenant_weights = 1 / np.arange(10, len(tenant_names) + 10)
    tenants = copy_leader(_draw(rng, tenant_weights, count), related)
    zones = copy_leader(_draw(rng, zone_cpu, count), related)
    types = copy_leader(_draw(rng, shares, count), related & uniform)
    urgent = copy_leader(_draw(rng, np.array([1 - recipe.urgent, recipe.urgent]), count), ganged)
    starts = copy_leader(starts, ganged)
    ends = starts + lifetimes

    priorities = SPOT_PRIORITY if recipe.urgent else 0, URGENT_PRIORITY
    plain = [  # their disks are scratch space, which holds no VM to its machine
        Profile(size, zone=zone, priority=priority, on_failure="restart", migratable=True)
        for zone, priority, size in itertools.product(fleet, priorities, sizes)
    ]
    profiles = [plain[at] for at in ((zones * 2 + urgent) * len(sizes) + types).tolist()]
    request_ids = [""] * count
    bundle_sizes = np.bincount(leaders)
    for first in np.unique(leaders[ganged]).tolist():
        members = int(bundle_sizes[first])
        request_ids[first : first + members] = [f"r{first}"] * members
    domain_counts = {zone: _domain_counts(machines) for zone, machines in fleet.items()}
    for first in np.unique(leaders[grouped]).tolist():
        rows = slice(first, first + bundle_sizes[first])
        domains = domain_counts[profiles[first].zone]
        profiles[rows] = _join_group(rng, f"g{first}", profiles[rows], domains)
    return VmTable(
        vm_ids=[f"v{row}" for row in range(count)],
        tenants=[tenant_names[tenant] for tenant in tenants.tolist()],
        request_ids=request_ids,
        profiles=profiles,
        starts=starts.astype(np.float64),
        ends=np.where(ends <= period, ends, np.inf),
    )


def _draw(rng: np.random.Generator, weights: Floats, count: int) -> Integers:
    return rng.choice(len(weights), count, p=weights / weights.sum())


def _times(rng: np.random.Generator, population: int, period: int) -> tuple[Integers, Floats]:
    """Start times in order, and lifetimes, both in whole seconds."""
    seconds = np.arange(1, period + 1)
    cycle = 1 + DAILY_SWING * np.sin(2 * np.pi * seconds / DAY)
    spikes = np.ones(period)
    for begin in np.flatnonzero(rng.random(period) < 1 / SPIKE_EVERY):
        spikes[begin : begin + SPIKE_LASTS] += SPIKE_HEIGHT
    spikes /= 1 + SPIKE_HEIGHT * SPIKE_LASTS / SPIKE_EVERY
    rate = population / (LIFETIME_SHARES @ LIFETIME_MEANS)  # Little's law
    arrivals = np.repeat(seconds, rng.poisson(rate * cycle * spikes))
    # Those found running are the lasting ones more often. Exponential lifetimes have no memory,
    # so what is left of theirs is drawn like a whole one.
    found_running = _draw(rng, LIFETIME_SHARES * LIFETIME_MEANS, population)
    kinds = np.concatenate([found_running, _draw(rng, LIFETIME_SHARES, len(arrivals))])
    starts = np.concatenate([np.zeros(population, dtype=np.int64), arrivals])
    return starts, np.ceil(rng.exponential(LIFETIME_MEANS[kinds]))


def _domain_counts(machines: list[Machine]) -> list[int]:
    """How many there are of each of GROUP_SCOPES."""
    return [len(machines), len({m.rack for m in machines}), len({m.cluster for m in machines})]


def _join_group(
    rng: np.random.Generator, name: str, members: list[Profile], domain_counts: list[int]
) -> list[Profile]:
    """Draws a rule and a scope, and moves to the nearest scope at which the zone could obey it."""
    rule = GROUP_RULES[int(rng.random() * len(GROUP_RULES))]
    level = int(rng.random() * len(GROUP_SCOPES))
    if rule == "together":
        cpu_millis = sum(member.size.cpu_millis for member in members if member.size)
        level = max(level, int(cpu_millis > MOST_CORES_ON_ONE_MACHINE * 1000))
    else:
        while level and domain_counts[level] < (len(members) if rule == "apart" else FAULT_DOMAINS):
            level -= 1
    labels = [str(number) for number in range(FAULT_DOMAINS)] if rule == "domains" else [""]
    groups = [(Group(name, rule, GROUP_SCOPES[level], fault_domain=label),) for label in labels]
    return [replace(m, groups=g) for m, g in zip(members, itertools.cycle(groups))]
