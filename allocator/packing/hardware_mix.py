"""The mix of sizes that ask for GPUs and NUMA nodes, learnt from the VMs that run.

The ledger holds the mix. The tables that `least_waste` reads follow from it.
"""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from allocator.hardware.fitting import most_copies
from allocator.hardware.parts import MOST_SIZES
from allocator.model.columns import ENABLED, Floats, Ints
from allocator.model.fleet import Fleet
from allocator.model.tags import LABEL
from schemas.hardware import NODE_RESOURCES, WHOLE
from schemas.ledger import Tuned
from schemas.model import Needs, Resources
from schemas.units import amounts_of, resources_of

Running = Mapping[tuple[Resources, Needs | None], int]

GPU_AMOUNTS, GPU_RATIOS, NODE_SIZES, GPU_PRICE = "mix:gpus", "mix:ratios", "mix:nodes", "price:"
_MOST_AMOUNTS, _RATIOS, _MOST_LABELS = 48, 8, 256
_SCALE = 10_000
X = {k[2:]: float(v) for k, v in os.environ.items() if k.startswith("X_")}


def mix_steps(fleet: Fleet, running: Running, tuning: Mapping[str, tuple[int, ...]]) -> list[Tuned]:
    with_gpus = {key: count for key, count in running.items() if key[0].gpu_millis}
    steps = [_node_sizes(fleet, running), _gpu_amounts(with_gpus), _gpu_ratios(with_gpus)]
    prices = dict.fromkeys(fleet.gpu_prices, 0) | _gpu_prices(fleet, with_gpus)
    steps += [Tuned(GPU_PRICE + label, (price,)) for label, price in sorted(prices.items())]
    return [step for step in steps if step.values != tuning.get(step.name, ())]


def _gpu_amounts(running: Running) -> Tuned:
    """Each amount, and its share of the VMs."""
    counts: Counter[int] = Counter()
    for (size, _), count in running.items():
        counts[size.gpu_millis] += count
    common = sorted(counts, key=lambda amount: (-counts[amount], amount))[:_MOST_AMOUNTS]
    return Tuned(
        GPU_AMOUNTS,
        tuple(n for a in sorted(common) for n in (a, max(counts[a] * _SCALE // counts.total(), 1))),
    )


def _gpu_ratios(running: Running) -> Tuned:
    """The cores and memory for each GPU, in equal parts of the GPUs in use, by cores."""
    sizes = sorted(
        (s.cpu_millis / s.gpu_millis, s.memory_bytes / s.gpu_millis, s.gpu_millis * n)
        for (s, _), n in running.items()
    )
    if not sizes:
        return Tuned(GPU_RATIOS, ())
    table = np.array(sizes)
    gpus = np.append(0, np.cumsum(table[:, 2]))
    edges = np.linspace(0, gpus[-1], _RATIOS + 1)
    sums = [
        np.interp(edges, gpus, np.append(0, np.cumsum(table[:, n] * table[:, 2]))) for n in (0, 1)
    ]
    ratios = np.minimum(np.diff(sums).T / edges[1] * WHOLE, 2.0**62)
    return Tuned(GPU_RATIOS, tuple(max(int(amount), 1) for amount in ratios.ravel()))


def _node_sizes(fleet: Fleet, running: Running) -> Tuned:
    """Each size weighs by how many of it run, against how many more would fit."""
    counts: Counter[tuple[int, ...]] = Counter()
    for (size, needs), count in running.items():
        amounts = dict(amounts_of(size))
        if needs and needs.numa_nodes and any(amounts.get(name) for name in NODE_RESOURCES):
            counts[(needs.numa_nodes, *(amounts.get(name, 0) for name in NODE_RESOURCES))] += count
    slots, weights = np.flatnonzero(fleet.machines.facts[ENABLED]), {}
    for key in sorted(counts, key=lambda key: (-counts[key], key))[: 4 * MOST_SIZES]:
        size = resources_of(dict(zip(NODE_RESOURCES, key[1:], strict=True)))
        places = most_copies(fleet, slots, size, Needs(numa_nodes=key[0])).sum(dtype=float)
        weights[key] = (counts[key] / (places + counts[key] * X.get("NB", 1))) ** X.get("NP", 1)
    kept = sorted(weights, key=lambda key: (-weights[key], key))[:MOST_SIZES]
    total = sum(weights[key] for key in kept)
    return Tuned(
        NODE_SIZES, tuple(n for key in kept for n in (round(weights[key] / total * _SCALE), *key))
    )


def _gpu_prices(fleet: Fleet, running: Running) -> dict[str, int]:
    """By label: the share of its GPUs that VMs with label rules would need in a full zone."""
    asked: Counter[tuple[tuple[str, ...], tuple[str, ...]]] = Counter()
    for (size, needs), count in running.items():
        asked[(needs.requires, needs.forbids) if needs else ((), ())] += size.gpu_millis * count
    if not asked.keys() - {((), ())}:
        return {}
    gpus = fleet.machines.capacity[fleet.resources.index("gpu")]
    wanted, labelled = np.zeros(len(gpus)), fleet.tags.sets[LABEL]
    for requires, forbids in sorted(asked, key=lambda rule: (-asked[rule], rule))[:_MOST_AMOUNTS]:
        able = np.zeros(len(gpus), np.int64)
        for label, sign in (
            *((x, 1) for x in set(requires)),
            *((x, -len(requires) - 1) for x in forbids),
        ):
            able[fleet.tags.slots(LABEL, label)] += sign
        offered = gpus[able == len(set(requires))].sum()
        if (requires or forbids) and offered:
            wanted += (able == len(set(requires))) * (
                asked[requires, forbids] / asked.total() * gpus.sum() / offered
            )
    labels = sorted(labelled, key=lambda label: (-len(labelled[label]), label))[:_MOST_LABELS]
    shares = {label: wanted[fleet.tags.slots(LABEL, label)].min() for label in labels}
    prices = {
        label: round(min(max(share - X.get("P0", 0.5), 0), 1) * X.get("P", 1) * 20) * 50
        for label, share in shares.items()
    }
    return {label: price for label, price in prices.items() if price}


def fill_tables(mix: Any, tuning: Mapping[str, tuple[int, ...]]) -> None:
    for table in (mix.device_waste, mix.whole_waste, mix.gpu_sizes, mix.node_sizes):
        table.fill(0)
    amounts, weights = np.array(tuning.get(GPU_AMOUNTS, ()), np.int64).reshape(-1, 2).T
    if len(amounts):
        shares = weights / weights.sum()
        left = np.arange(WHOLE + 1)
        too_small = (left[:, None] < np.minimum(amounts, WHOLE)) @ shares
        mix.device_waste[:] = (
            X.get("A", 1) * _final_waste(amounts, shares) + X.get("B", 0.3) * left * too_small
        ) / WHOLE
        whole, several = np.arange(len(mix.whole_waste))[:, None], np.maximum(amounts // WHOLE, 1)
        mix.whole_waste[:] = X.get("W", 1) * ((whole % several) @ (shares * several))
    if len(ratios := np.array(tuning.get(GPU_RATIOS, ()), float).reshape(-1, 2)):
        mix.gpu_sizes[0] = X.get("M", 0.5), *WHOLE / (ratios.mean(axis=0) * X.get("MS", 1))
        mix.gpu_sizes[1 : 1 + len(ratios), 0] = X.get("Q", 0.5) / len(ratios)
        mix.gpu_sizes[1 : 1 + len(ratios), 1:] = WHOLE / ratios
    sizes = np.array(tuning.get(NODE_SIZES, ()), float).reshape(-1, 2 + len(NODE_RESOURCES))
    mix.node_sizes[: len(sizes), :2] = sizes[:, :2] / (_SCALE, 1)
    np.divide(
        sizes[:, 1:2], sizes[:, 2:], out=mix.node_sizes[: len(sizes), 2:], where=sizes[:, 2:] > 0
    )


def _final_waste(amounts: Ints, shares: Floats) -> Floats:
    """By what is free of a device: what will be left of it, if it takes each share that fits."""
    waste = np.arange(WHOLE + 1.0)
    for free in range(1, WHOLE + 1):
        if (fits := np.minimum(amounts, WHOLE) <= free).any():
            taken = (
                shares[fits] @ waste[free - np.minimum(amounts[fits], WHOLE)] / shares[fits].sum()
            )
            chance = shares[fits].sum() / (shares[fits].sum() + X.get("E", 0.02))
            waste[free] = chance * taken + (1 - chance) * free
    return waste
