"""Why machines that have enough free in all have no seat for a VM."""

import numpy as np

from allocator.hardware import parts as p
from allocator.hardware.charging import cores_of
from allocator.hardware.fitting import parts_on, terms_of
from allocator.hardware.parts import FREE, PER_NODE
from allocator.model import columns as col
from allocator.model.columns import Ints
from allocator.model.fleet import Fleet
from schemas.hardware import NODE_RESOURCES, WHOLE
from schemas.model import Needs, Resources
from schemas.units import amounts_of, describe, number_text


def of_cores(fleet: Fleet, slots: Ints, size: Resources) -> str:
    free, _, facts = fleet.machines
    most = (free[col.CPU, slots] / facts[col.CPU_PERCENT, slots] * 100).max()
    asked = f"asked for {describe('cpu', size.cpu_millis)} of its own"
    return f"{asked}; without overcommit, at most {number_text('cpu', int(most))} are free"


def of_nodes(fleet: Fleet, slots: Ints, size: Resources, needs: Needs | None) -> str:
    wanted, facts = terms_of(needs)[0], fleet.machines.facts
    if not len(large := slots[facts[col.NODES, slots] >= wanted]):
        most = max(facts[col.NODES, slots].max(), 1)
        return f"asked for {wanted} NUMA nodes; no machine with room has more than {most}"
    slot = int(large[np.lexsort((facts[col.RANK, large], -fleet.machines.free[col.CPU, large]))[0]])
    nodes = parts_on(fleet, slot)[: PER_NODE * facts[col.NODES, slot], FREE].reshape(-1, PER_NODE)
    amounts, where = (
        dict(amounts_of(size)),
        "one node" if wanted == 1 else f"each of {wanted} nodes",
    )
    amounts["cpu"] = cores_of(facts, slot, fleet.demand(size), terms_of(needs)[1])
    each = {name: -(-amounts.get(name, 0) // wanted) for name in NODE_RESOURCES}
    asked = f"asked for {' and '.join(describe(n, a) for n, a in each.items() if a)} on {where}"
    on = f"on {fleet.records[slot].machine_id}"
    for place, name in enumerate(NODE_RESOURCES):
        if (most := max(np.sort(nodes[:, place])[-wanted], 0)) < each[name]:
            free = describe(name, fleet.machines.free.item(fleet.resources.index(name), slot))
            return (
                f"{asked}; {on}, {free} are free, but at most {number_text(name, most)} on {where}"
            )
    return f"{asked}; {on}, each is free, but not on the same nodes"


def of_devices(fleet: Fleet, slots: Ints, size: Resources) -> str:
    slot = int(slots[fleet.machines.facts[col.RANK, slots].argmin()])
    devices = parts_on(fleet, slot)[PER_NODE * fleet.machines.facts[col.NODES, slot] :]
    on = f"on {fleet.records[slot].machine_id}"
    for name, amount in amounts_of(size):
        row = fleet.resources.index(name)
        if len(own := devices[devices[:, p.RESOURCE] == row]):
            working = np.maximum(own[:, FREE], 0) * (own[:, p.FAILED] == 0)
            free = number_text(name, fleet.machines.free.item(row, slot))
            asked = f"asked for {describe(name, amount)}; {on}, {free} are free"
            if working.max() < amount < WHOLE:
                return (
                    f"{asked}, but at most {number_text(name, working.max())} on one working device"
                )
            if (whole := np.count_nonzero(working == WHOLE)) * WHOLE < amount >= WHOLE:
                return f"{asked}, but only {whole} as whole, working devices"
    return f"asked for devices of its own NUMA nodes; {on}, the free ones belong to others"
