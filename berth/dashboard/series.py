"""The charts' figures: one point for each step of a range, with no step left out."""

from typing import Any

from berth.dashboard.latency import Matcher, quantile
from streams.observer.rows import WHOLE_ZONE
from streams.observer.windows import Window, Windows

STEP_SECONDS = {15: 60, 60: 60, 360: 300, 1440: 900}
"""For each range, in minutes."""


def starts_in(minutes: int, now: float) -> range:
    """Of the range's steps."""
    step = STEP_SECONDS[minutes]
    end = int(now // step + 1) * step
    return range(end - minutes * 60, end, step)


def series_of(windows: Windows, latencies: Matcher, minutes: int, now: float) -> dict[str, Any]:
    starts = starts_in(minutes, now)
    step, end = starts.step, starts.stop
    known = {window.start: window for window in windows.series(WHOLE_ZONE, step, 0)}
    # In a step in which nothing happened, the zone stands as it did before.
    standing = known.get(max((start for start in known if start < starts[0]), default=-1))
    points = []
    for start in starts:
        standing, window = known.get(start, standing), known.get(start, Window(start))
        waits = latencies.between(start, start + step)
        points.append(
            {
                "start": start,
                "outcomes": window.outcomes,
                "rejections": window.rejections,
                "creates": window.creates,
                "conflicts": window.conflicts,
                "median": quantile(waits, 0.5),
                "p99": quantile(waits, 0.99),
                **(_standing(standing) if standing else {}),
            }
        )
    waits = latencies.between(starts[0], end)
    return {
        "step": step,
        "points": points,
        "median": quantile(waits, 0.5),
        "p99": quantile(waits, 0.99),
    }


def _standing(window: Window) -> dict[str, Any]:
    usable = window.usage.usable

    def shares(amounts: dict[str, int]) -> dict[str, float]:
        return {name: amounts.get(name, 0) / usable[name] for name in usable}

    return {
        "density": window.density,
        "used": shares(window.usage.used),
        "stranded": shares(window.stranded),
    }
