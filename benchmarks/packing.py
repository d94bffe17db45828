"""How tightly each policy packs. No figure here depends on the computer that runs it.

Give it a folder with a trace, as machines.csv and vms.csv.gz, to measure that too.
"""

import argparse
import gc
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from allocator.model.columns import EVERY, NOWHERE
from allocator.model.fleet import RANK_BITS
from allocator.model.zone import Zone
from allocator.placing.limits import Limits
from allocator.policy import PRESETS, preset_text
from allocator.rules.enough_resources import enough_resources
from benchmarks.report import figure
from berth.analysis.demand import peak_demand
from berth.analysis.generate import Recipe, generate
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Trace, load_trace
from berth.files import VmTable
from schemas.ledger import Verdict, VmChange
from schemas.model import Resources
from schemas.units import GIB

UNBOUNDED = 2**28
SPARE = 1.03


class CountingEngine(CachedEngine):
    """For one choice in 50: of the machines that reach the last preference, the share left."""

    def __init__(self, zone: Zone) -> None:
        super().__init__(zone)
        self._scan, self._choices = FullScanEngine(zone), 0
        self.shares: list[float] = []

    def best(self, claim: VmChange, limits: Limits = ()) -> int:
        slot = super().best(claim, limits)
        self._choices += 1
        if slot != NOWHERE and self._choices % 50 == 0:
            room = enough_resources(self.fleet.machines.free, EVERY, self.ask(claim).demand)
            keys = self._scan.keys(claim, np.flatnonzero(room & self.suitable(claim))) >> RANK_BITS
            earlier = keys // self.rulebook.policy.preferences[-1].buckets
            self.shares.append((keys == keys.min()).sum() / (earlier == earlier.min()).sum())
        return slot


def outcome(simulation: Simulation) -> str:
    trace, rejected = simulation.trace, 0
    for _, _, events in simulation.play(s for s in trace.steps() if s.time <= trace.last_start):
        verdicts = (event for event in events if type(event) is Verdict)
        rejected += sum((v.op, v.outcome) == ("create", "rejected") for v in verdicts)
    return f"{simulation.packing_density:.4f}, {rejected:,} rejected"


def measure(what: str, trace: Trace, policy: str = "") -> None:
    figure(what, outcome(Simulation(trace, policy)))
    gc.collect()


def with_hints(trace: Trace) -> Trace:
    return Trace(trace.machines, trace.vms, lifetimes_known=True)


def presets(trace: Trace) -> None:
    for name in PRESETS:
        measure(name, trace, preset_text(name))
    measure("pack, lifetimes known", with_hints(trace))
    relabelled = {
        zone: [replace(machine, cluster=f"c{n // 20}") for n, machine in enumerate(machines)]
        for zone, machines in trace.machines.items()
    }
    measure("pack, in clusters of 20", Trace(relabelled, trace.vms))


def buckets(trace: Trace) -> None:
    for count in (1, 2, 3, 4, 5, UNBOUNDED):
        rules = f'{{ rule = "non_empty" }}, {{ rule = "best_fit", buckets = {count} }}'
        simulation = Simulation(trace, f"seed = 1\npreferences = [{rules}]", engine=CountingEngine)
        for allocator in simulation.allocators.values():
            allocator._plain = None  # so that each choice is a call of the engine
        result = outcome(simulation)
        left = np.mean([s for each in simulation.allocators.values() for s in each.engine.shares])
        name = "unbounded" if count == UNBOUNDED else count
        figure(f"best fit, buckets: {name}", f"{result}, {left:.1%} of candidates left")


def period(trace: Trace, begin: float, end: float, shapes: list[Resources]) -> Trace:
    """The VMs that start in that share of the time, on a fleet 3% above their peak of cores."""
    vms, span = trace.vms, trace.last_start - trace.first_start
    share = (vms.starts - trace.first_start) / span
    rows = np.flatnonzero((begin <= share) & (share <= end)).tolist()
    columns = (vms.vm_ids, vms.tenants, vms.request_ids, vms.profiles)
    part = VmTable(
        *([each[row] for row in rows] for each in columns), vms.starts[rows], vms.ends[rows]
    )
    peak = peak_demand([profile.size for profile in part.profiles], part.starts, part.ends)["cpu"]
    each = math.ceil(SPARE * peak / sum(shape.cpu_millis for shape in shapes))
    ((zone, (model, *_)),) = trace.machines.items()
    machines = [
        replace(model, machine_id=f"m{c}-{n}", capacity=shape, cluster=f"c{c}", rack="")
        for c, shape in enumerate(shapes)
        for n in range(each)
    ]
    return Trace({zone: machines}, part)


def other_cases(trace: Trace) -> Iterator[tuple[str, Trace]]:
    shapes = list(dict.fromkeys(m.capacity for zone in trace.machines.values() for m in zone))
    yield "first half", period(trace, 0, 0.5, shapes)
    yield "second half", period(trace, 0.5, 1, shapes)
    yield "middle half, fleet reversed", period(trace, 0.25, 0.75, shapes[::-1])
    yield (
        "last third, 64 cores and 256 GiB",
        period(trace, 2 / 3, 1, [Resources(64_000, 256 * GIB)]),
    )


def generated_cases() -> Iterator[tuple[str, Trace]]:
    for seed, fill in ((1, 0.7), (2, 0.95)):
        recipe = Recipe(machines=600, hours=48, seed=seed, cluster_size=100, fill=fill)
        yield f"generated, {fill:.0%} full", generate(recipe)


def against_peers(cases: Iterator[tuple[str, Trace]]) -> None:
    for name, trace in cases:
        for preset in ("first-fit", "protean", "pack"):
            measure(f"{name}: {preset}", trace, preset_text(preset))
        measure(f"{name}: pack, lifetimes known", with_hints(trace))


def main(arguments: list[str] | None = None) -> None:
    tables = {
        "presets": presets,
        "buckets": buckets,
        "periods": lambda trace: against_peers(other_cases(trace)),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--only", choices=list(tables), help="one table of that trace")
    options = parser.parse_args(arguments or [])
    gc.disable()
    if not options.only:
        against_peers(generated_cases())
    if options.folder:
        trace = load_trace(options.folder / "machines.csv", options.folder / "vms.csv.gz")
        for name in [options.only] if options.only else tables:
            tables[name](trace)


if __name__ == "__main__":
    main(sys.argv[1:])
