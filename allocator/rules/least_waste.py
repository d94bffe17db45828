"""What a seat costs the VMs that are still to come, by the mix of sizes so far.

On a machine with GPUs it is the GPUs that will go unused: in devices that no share fills, in a
machine with too few whole ones, and for want of cores or memory. On a machine with NUMA nodes it is
the places that are lost to sizes for which the zone is short of them.
"""

import numpy as np

from allocator.hardware.parts import FREE, IS_GPU, PER_NODE, Bench
from allocator.model.columns import CPU, MEMORY, Each, Ints
from schemas.compiled import formula
from schemas.hardware import WHOLE

# A cost of this much gets half of the worst score's distance from no cost.
_HALF = 0.25


@formula
def least_waste(cost: Each) -> Each:
    """Small costs are told apart the most finely."""
    return 0.5 - 0.5 * cost / (np.abs(cost) + _HALF)


@formula
def device_cost(mix: Bench, device: Ints, amount: int, whole: int) -> float:
    """Of taking that much of it, while so many devices are wholly free."""
    free = device[FREE]
    cost = 1e-9 * free  # of equals, the fullest
    if device[IS_GPU]:
        cost += mix.device_waste[free - amount] - mix.device_waste[free]
        if free == WHOLE:
            cost += mix.whole_waste[whole - 1] - mix.whole_waste[whole]
    return float(cost)


@formula
def gpu_cost(mix: Bench, free: Ints, slot: int, gpu: int, demand: Ints, cores: int) -> float:
    """The part that is the same on whichever device the VM sits."""
    cpu, memory, gpus = free[CPU, slot], free[MEMORY, slot], free[gpu, slot]
    cost = 0.0
    for size in mix.gpu_sizes:
        if not size[0]:
            break
        before = min(cpu * size[1], memory * size[2])
        after = min((cpu - cores) * size[1], (memory - demand[MEMORY]) * size[2])
        cost += size[0] * (max(gpus - demand[gpu] - after, 0.0) - max(gpus - before, 0.0))
    return float(cost / WHOLE)


@formula
def places_lost(mix: Bench, nodes: Ints, takes: Ints) -> float:
    """For the sizes of the mix, by weight, if `takes` is taken of each node."""
    lost = 0.0
    for size in mix.node_sizes:
        if not (size[0] and len(nodes)):
            break
        for is_taken in range(2):
            total = most = 0.0
            for node in range(len(nodes) // PER_NODE):
                here = 1e9
                for place in range(PER_NODE):
                    if size[2 + place]:
                        left = nodes[node * PER_NODE + place, FREE] - is_taken * takes[node, place]
                        here = min(here, left * size[2 + place])
                here = max(np.floor(here + 1e-9), 0.0)
                total, most = total + here, max(most, here)
            if size[1] > 1:
                total = np.floor(min(total / size[1], (total - most) / (size[1] - 1)))
            lost += size[0] * total * (1 - 2 * is_taken)
    return lost
