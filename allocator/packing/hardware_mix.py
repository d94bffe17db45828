"""The mix of sizes that ask for GPUs and NUMA nodes, learnt from the VMs that run.

The ledger holds the mix. The tables that `least_waste` reads follow from it.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from allocator.hardware.fitting import most_copies
from allocator.hardware.parts import MOST_SIZES, Bench
from allocator.model.columns import ENABLED, Floats, Ints
from allocator.model.fleet import Fleet
from allocator.packing.scarcity import Tuning
from schemas.hardware import NODE_RESOURCES, WHOLE
from schemas.ledger import Tuned
from schemas.model import Needs, Resources
from schemas.units import amounts_of, resources_of

Running = Mapping[tuple[Resources, Needs | None], int]

_GPU_AMOUNTS, _GPU_RATIOS, _NODE_SIZES = "mix:gpus", "mix:ratios", "mix:nodes"
_LIKENESS = "mix:likeness"
NAMES = _GPU_AMOUNTS, _GPU_RATIOS, _NODE_SIZES, _LIKENESS
_MOST_AMOUNTS, _RATIOS = 48, 8
_SCALE = 10_000
_DRIFT = 0.02
# Against a thousandth of a device that nothing will fill, one that a VM of several cannot use.
_WHOLE_DEVICES_WEIGHT = 0.15
# The chance that no more shares come, against 1 for the next VM. Rare sizes fill few gaps.
_NO_MORE = 0.02
# A size is short of places once it has fewer than this many for each of its VMs.
_PLENTY = 4
# What it costs to put an empty machine to use: in GPUs, and at most in places.
_OPENING_WITH_GPUS, _OPENING_WITH_NODES = 0.01, 1.5


def mix_steps(fleet: Fleet, running: Running, tuning: Tuning) -> list[Tuned]:
    with_gpus: Counter[Resources] = Counter()
    for (size, _), count in running.items():
        with_gpus[size] += count * (size.gpu_millis > 0)
    steps = [_node_sizes(fleet, running), _gpu_amounts(+with_gpus), _gpu_ratios(+with_gpus)]
    steps.append(_likeness(fleet))
    return [step for step in steps if _drift(step, tuning.get(step.name, ())) > _DRIFT]


def _drift(step: Tuned, before: tuple[int, ...]) -> float:
    """The share by which it differs. Each step ends the cached evaluations."""
    if not (step.values and before):
        return float(step.values != before)
    if step.name in (_GPU_RATIOS, _LIKENESS):
        new, old = np.array([step.values, before], float)
        return float(np.mean(np.abs(new - old) / np.maximum(new, old)))
    width, weights = 2 if step.name == _GPU_AMOUNTS else 2 + len(NODE_RESOURCES), Counter[object]()
    for sign, values in ((1, step.values), (-1, before)):
        for first in range(0, len(values), width):
            weights[values[first + 1 : first + width]] += sign * values[first]
    return sum(map(abs, weights.values())) / 2 / _SCALE


def _likeness(fleet: Fleet) -> Tuned:
    """The chance that two machines have the same nodes.

    Among like machines, filling one after another is what keeps large places. Among unlike ones, it
    spends large machines on small VMs.
    """
    kinds = Counter(machine.numa_nodes for machine in fleet.records.values() if machine.numa_nodes)
    alike = sum(count**2 for count in kinds.values())
    return Tuned(_LIKENESS, (max(alike * _SCALE // kinds.total() ** 2, 1),) if kinds else ())


def _gpu_amounts(sizes: Mapping[Resources, int]) -> Tuned:
    """Each amount, after its share of the VMs."""
    counts: Counter[int] = Counter()
    for size, count in sizes.items():
        counts[size.gpu_millis] += count
    common = sorted(counts, key=lambda amount: (-counts[amount], amount))[:_MOST_AMOUNTS]
    pairs = ((max(counts[a] * _SCALE // counts.total(), 1), a) for a in sorted(common))
    return Tuned(_GPU_AMOUNTS, sum(pairs, ()))


def _gpu_ratios(sizes: Mapping[Resources, int]) -> Tuned:
    """The cores and memory for each GPU, in equal parts of the GPUs in use, by cores."""
    if not sizes:
        return Tuned(_GPU_RATIOS, ())
    rows = [(s.cpu_millis, s.memory_bytes, s.gpu_millis, count) for s, count in sizes.items()]
    table = np.array(sorted(rows, key=lambda row: (row[0] / row[2], row)), float)
    cpu, memory, gpus = np.pad(np.cumsum(table[:, :3] * table[:, 3:], axis=0), ((1, 0), (0, 0))).T
    edges = np.linspace(0, gpus[-1], _RATIOS + 1)
    parts = np.diff([np.interp(edges, gpus, sums) for sums in (cpu, memory)]).T
    ratios = np.clip(parts / edges[1] * WHOLE, 1, 2.0**62)
    return Tuned(_GPU_RATIOS, tuple(map(int, ratios.ravel())))


def _node_sizes(fleet: Fleet, running: Running) -> Tuned:
    """Each size weighs by how many of it run, against how many more would fit."""
    counts: Counter[tuple[int, ...]] = Counter()
    for (size, needs), count in running.items():
        amounts = [dict(amounts_of(size)).get(name, 0) for name in NODE_RESOURCES]
        if needs and needs.numa_nodes and any(amounts):
            counts[needs.numa_nodes, *amounts] += count
    slots, weights = np.flatnonzero(fleet.machines.facts[ENABLED]), {}
    for key in sorted(counts, key=lambda key: (-counts[key], key))[: 4 * MOST_SIZES]:
        size = resources_of(dict(zip(NODE_RESOURCES, key[1:], strict=True)))
        places = most_copies(fleet, slots, size, Needs(numa_nodes=key[0])).sum(dtype=float)
        weights[key] = (counts[key] / (places + counts[key] * _PLENTY)) ** 2
    kept = sorted(weights, key=lambda key: (-weights[key], key))[:MOST_SIZES]
    total = sum(weights[key] for key in kept)
    return Tuned(_NODE_SIZES, sum(((round(weights[k] / total * _SCALE), *k) for k in kept), ()))


def fill_tables(mix: Bench, tuning: Tuning) -> None:
    for table in (mix.device_waste, mix.whole_waste, mix.gpu_sizes, mix.node_sizes):
        table.fill(0)
    (likeness,) = tuning.get(_LIKENESS) or (0,)
    mix.opening[:] = _OPENING_WITH_NODES * likeness / _SCALE, _OPENING_WITH_GPUS
    weights, amounts = np.array(tuning.get(_GPU_AMOUNTS, ()), np.int64).reshape(-1, 2).T
    if len(amounts):
        shares, whole = weights / weights.sum(), np.arange(len(mix.whole_waste))
        mix.device_waste[:] = _final_waste(np.minimum(amounts, WHOLE), shares) / WHOLE
        is_too_few = whole[:, None] < amounts // WHOLE
        mix.whole_waste[:] = _WHOLE_DEVICES_WEIGHT * whole * (is_too_few @ shares)
    if len(ratios := np.array(tuning.get(_GPU_RATIOS, ()), float).reshape(-1, 2)):
        # A machine gets several VMs, whose ratios partly even out: the mean has half the weight.
        mix.gpu_sizes[: 1 + len(ratios), 0] = 0.5, *[0.5 / len(ratios)] * len(ratios)
        mix.gpu_sizes[: 1 + len(ratios), 1:] = WHOLE / np.vstack((ratios.mean(axis=0), ratios))
    sizes = np.array(tuning.get(_NODE_SIZES, ()), float).reshape(-1, 2 + len(NODE_RESOURCES))
    mix.node_sizes[: len(sizes), :2] = sizes[:, :2] / (_SCALE, 1)
    for_each_unit = mix.node_sizes[: len(sizes), 2:]
    np.divide(sizes[:, 1:2], sizes[:, 2:], out=for_each_unit, where=sizes[:, 2:] > 0)


def _final_waste(amounts: Ints, shares: Floats) -> Floats:
    """By what is free of a device: what will be left of it, if it takes each share that fits."""
    waste = np.arange(WHOLE + 1.0)
    for free in range(amounts[0], WHOLE + 1):
        fitting = np.searchsorted(amounts, free, "right")
        weighted = (shares[:fitting] * waste[free - amounts[:fitting]]).sum() + _NO_MORE * free
        waste[free] = weighted / (shares[:fitting].sum() + _NO_MORE)
    return waste
