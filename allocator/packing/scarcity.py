"""What the zone is short of: resources, and room for large VMs.

Both drift with every placement, but a change drops the cached evaluations. So they move in steps,
which the ledger records, and only once they have drifted far enough to matter.
"""

from collections.abc import Mapping

import numpy as np

from allocator.model import columns as col
from allocator.model.columns import EVERY, Floats, Ints
from allocator.model.fleet import Fleet
from allocator.rules.enough_resources import enough_resources
from schemas.ledger import Tuned
from schemas.model import Resources

Tuning = Mapping[str, tuple[int, ...]]

_WHOLE = 1000
_DRIFT = 0.08
# Scarcity to this power: a resource half as used as the scarcest is nearly free to waste.
_URGENCY_POWER = 4
# Room is running out when at most one machine in this many has it, or only a couple do.
_FEW_IN, _A_COUPLE = 32, 2
_MOST_GUARDED, _MOST_EXAMINED = 4, 32
_GUARDED = "guarded"


def parameters_of(tuning: Tuning, resources: list[str]) -> Floats:
    """The table that compiled preferences read. Until they are measured, all resources weigh 1."""
    weights = tuning.get(_GUARDED, ())
    table = np.zeros((col.FIRST_GUARDED + len(weights), len(resources) + 1))
    table[col.FIRST_GUARDED :, -1] = np.array(weights) / max(sum(weights), 1)
    for column, name in enumerate(resources):
        scarcity, table[col.MIX, column] = tuning.get(f"scarcity:{name}", (_WHOLE, 0))
        table[col.SCARCITY, column] = scarcity / _WHOLE
        amounts = tuning.get(f"{_GUARDED}:{name}", ())[: len(weights)]
        table[col.FIRST_GUARDED :, column][: len(amounts)] = amounts
    table[col.URGENCY] = table[col.SCARCITY] ** _URGENCY_POWER
    return table


def scarcity_steps(fleet: Fleet, tuning: Tuning) -> list[Tuned]:
    """A resource's scarcity is the share of it in use, over that of the most used one."""
    free, capacity, facts = fleet.machines
    # In order of arrival, since a sum of floats depends on it and slots differ after a restart.
    slots = np.flatnonzero(facts[col.PRESENT])
    slots = slots[np.argsort(facts[col.SERIAL, slots], kind="stable")]
    offered = capacity[:, slots].mean(axis=1)
    used = np.maximum(capacity - free, 0)[:, slots].mean(axis=1)
    shares = used / np.maximum(offered, 1)
    if not shares.any():
        return []
    scarcities = shares / shares.max()
    steps = [
        Tuned(f"scarcity:{name}", (round(scarcity * _WHOLE), round(scarcity * amount)))
        for name, scarcity, amount in zip(
            fleet.resources, scarcities.tolist(), offered.tolist(), strict=True
        )
        if amount
    ]
    return steps if any(_has_drifted(step, tuning) for step in steps) else []


def _has_drifted(step: Tuned, tuning: Tuning) -> bool:
    if step.name not in tuning:
        return True
    pairs = zip(step.values, tuning[step.name], strict=True)
    matters = max(step.values[0], tuning[step.name][0]) > _DRIFT * _WHOLE
    return matters and any(abs(new - old) > _DRIFT * max(new, old) for new, old in pairs)


def guarding_steps(fleet: Fleet, tuning: Tuning, wanted: Mapping[Resources, int]) -> list[Tuned]:
    """Guards the most wanted sizes among those for which room is running out."""
    guarded = _running_out(fleet, wanted)[:_MOST_GUARDED]
    steps = [Tuned(_GUARDED, tuple(weight for weight, _ in guarded))]
    for row, name in enumerate(fleet.resources):
        amounts = tuple(demand[row] for _, demand in guarded)
        steps.append(Tuned(f"{_GUARDED}:{name}", amounts if any(amounts) else ()))
    return [step for step in steps if step.values != tuning.get(step.name, ())]


def _running_out(fleet: Fleet, wanted: Mapping[Resources, int]) -> list[tuple[int, list[int]]]:
    free, capacity, facts = fleet.machines
    enabled = np.flatnonzero(facts[col.ENABLED])
    if not len(enabled):
        return []
    few = min(max(len(enabled) // _FEW_IN, _A_COUPLE), len(enabled) - 1)
    free = free[:, enabled]
    # Weights grow by the digit, so that they seldom change.
    weights = {tuple(fleet.demand(size).tolist()): len(str(n)) for size, n in wanted.items()}
    if rare := _rare_giant(capacity[:, enabled], few):
        weights.setdefault(rare, 1)
    left = np.array(sorted(weights, reverse=True), np.int64).reshape(-1, len(fleet.resources))
    left = left[(left <= free.max(axis=1)).all(axis=1)]
    found = []
    for _ in range(_MOST_EXAMINED):
        if not len(left):
            break
        demand, left = left[0], left[1:]
        room = np.count_nonzero(enough_resources(free, EVERY, demand))
        if room > few:
            left = left[(left > demand).any(axis=1)]  # what is smaller has room too
        elif room:
            found.append((weights[tuple(demand.tolist())], demand.tolist()))
    return sorted(found, reverse=True)


def _rare_giant(capacity: Ints, few: int) -> tuple[int, ...]:
    """A VM as large as the largest machine, if few are like it. It may be asked for any day."""
    largest = capacity[:, np.lexsort(capacity[::-1])[-1]]
    alike = np.count_nonzero(enough_resources(capacity, EVERY, largest))
    return tuple(largest.tolist()) if alike <= min(few, max(capacity.shape[1] // 3, 1)) else ()
