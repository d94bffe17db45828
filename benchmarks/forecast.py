"""How often the range of `berth capacity`'s forecast holds. No figure depends on the computer.

Give it folders that each have a trace, as machines.csv and vms.csv or vms.csv.gz. It forecasts at
the middle of each, and plays the other half to see when each of the commonest sizes first runs out.
"""

import argparse
import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.report import figure
from berth.analysis.forecast.growth import Growth
from berth.analysis.forecast.trend import LEAST_SECONDS, Forecast
from berth.analysis.room import room_in
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Trace, load_trace
from schemas.model import Needs, VmType

SIZES = 20
LOOKS = 200
# Smaller fleets run out within the trace too.
TENTHS_OF_THE_FLEET = (10, 9, 8, 7)


class Case(NamedTuple):
    forecast: Forecast
    now: float
    end: float
    ran_out: float | None


def cases_in(trace: Trace) -> Iterator[Case]:
    kinds = Counter((p.size, (p.needs or Needs()).numa_nodes) for p in trace.vms.profiles)
    types = [VmType("", s, Needs(numa_nodes=n)) for (s, n), _ in kinds.most_common(SIZES) if s]
    simulation, growth, steps = Simulation(trace), Growth(), deque(trace.steps())
    ((name, allocator),) = simulation.allocators.items()
    middle, end = (trace.first_start + trace.last_start) / 2, trace.last_start
    forecasts: dict[int, Forecast] = {}
    ran_out: dict[int, float] = {}
    for look in np.linspace(middle, end, LOOKS + 1).tolist():
        due = []
        while steps and steps[0].time <= look:
            due.append(steps.popleft())
        for time, _, events in simulation.play(due):
            growth.add(time, events)
        history = growth if look == middle else None
        for number, room in enumerate(room_in(name, allocator.zone, types, "", history)):
            if room.forecast and room.fits:
                forecasts[number] = room.forecast
            if not room.fits:
                ran_out.setdefault(number, look)
    return (Case(each, middle, end, ran_out.get(number)) for number, each in forecasts.items())


def verdict_on(case: Case) -> str:
    earliest, latest = case.forecast.earliest or math.inf, case.forecast.latest or math.inf
    if case.forecast.outlook != "runs_out":
        return "no date, and " + ("lasted" if case.ran_out is None else "ran out")
    if case.ran_out is None:
        return "later" if latest < case.end else "open at the end"
    return "sooner" if case.ran_out < earliest else "later" if case.ran_out > latest else "within"


def report(what: str, cases: list[Case]) -> None:
    verdicts = Counter(map(verdict_on, cases))
    text = "; ".join(f"{verdict} {count}" for verdict, count in sorted(verdicts.items()))
    errors, widths = [], []
    for found, now, _, ran_out in cases:
        if ran_out and found.expected and found.earliest:
            errors.append(abs(found.expected - ran_out) / (ran_out - now))
            widths.append(((found.latest or math.inf) - found.earliest) / (ran_out - now))
    if errors:
        text += f". Of the time left: median error {median(errors):.0%}, width {median(widths):.0%}"
    figure(what, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    everything = []
    for folder in parser.parse_args().folders:
        whole = load_trace(folder / "machines.csv", next(folder.glob("vms.csv*")))
        ((zone, machines),) = whole.machines.items()
        cases, vms = list[Case](), whole.vms
        if whole.last_start - whole.first_start < 2 * LEAST_SECONDS:  # its times are only an order
            vms = replace(vms, starts=vms.starts * 60, ends=vms.ends * 60)
        for tenths in TENTHS_OF_THE_FLEET:
            kept = [machine for number, machine in enumerate(machines) if number % 10 < tenths]
            cases += cases_in(Trace({zone: kept}, vms))
        report(folder.name, cases)
        everything += cases
    report("all", everything)


if __name__ == "__main__":
    main()
