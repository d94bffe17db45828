"""Takes demand as a random walk with a drift, and says when it will have used up a type's room."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from allocator.model.columns import Floats

STEPS = 48
LEAST_SECONDS = 3600
LEAST_CHANGES = 30
HORIZON = 10
"""It looks so many times as far ahead as the history reaches back."""

# Steps are also pooled into fewer, in which swings that last for longer show.
_POOLS = (STEPS, 24, 12, 6)
# Student's t for 90% between two ends, with the 5 degrees of freedom of the fewest.
_DEVIATIONS = 2.015

Outlook = Literal["runs_out", "full", "too_little_history", "not_growing", "beyond_horizon"]


class Forecast(Struct):
    """Times are on the zone's clock. Null is for one beyond the horizon, or for none."""

    outlook: Outlook
    history_seconds: float
    expected: float | None = None
    earliest: float | None = None
    latest: float | None = None


class Supply(NamedTuple):
    """What is left for a type, by each resource that it asks for."""

    usable: Mapping[str, float]
    """What VMs of the type could take."""
    free: Mapping[str, Floats]
    """On each machine that could ever hold one."""
    has_room: np.ndarray
    """Which of those could now."""


def forecast(supply: Supply, grown: Mapping[str, Floats], now: float, span: float) -> Forecast:
    """`grown` has each resource's growth in STEPS steps, which together took `span` seconds."""
    steps = {name: grown[name] for name in supply.free if name in grown}
    totals = {name: float(each.sum()) for name, each in steps.items() if each.sum() > 0}
    if not totals:
        return Forecast("not_growing", span)
    # From here on, time and room are both counted in histories' worth of growth.
    lasts = {name: supply.free[name] / total for name, total in totals.items()}
    first = min(lasts, key=lambda name: lasts[name].sum())
    noise = _DEVIATIONS * _deviation(steps[first]) / totals[first]
    with_room = np.array([each[supply.has_room] for each in lasts.values()])
    least = min(supply.usable[first] / totals[first], with_room.min(axis=0).sum())

    def time(histories: float) -> float | None:
        return now + float(histories) * span if histories <= HORIZON else None

    earliest = time(_reaches(least, noise))
    if noise >= 1:
        return Forecast("not_growing", span, earliest=earliest)
    expected, latest = time(with_room.sum(axis=1).min()), time(_reaches(lasts[first].sum(), -noise))
    outlook: Outlook = "beyond_horizon" if expected is None else "runs_out"
    return Forecast(outlook, span, expected, earliest, latest)


def _deviation(steps: Floats) -> float:
    """The standard deviation of their sum."""
    pooled = (steps.reshape(count, -1).sum(axis=1) for count in _POOLS)
    return math.sqrt(max(len(pools) * pools.var(ddof=1) for pools in pooled))


def _reaches(room: float, noise: float) -> float:
    """The time t at which t + noise * sqrt(t + t * t) is the room, for a noise above -1.

    Under the root, t is the variance of the walk, and t * t that of its estimated drift.
    """
    root = noise * math.sqrt(noise**2 + 4 * room * (1 + room))
    return float(2 * room**2 / (2 * room + noise**2 + root))
