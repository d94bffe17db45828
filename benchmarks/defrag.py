"""What defragmentation gains for its moves. A referee checks each step, and measures the result.

Give it folders with traces, as machines.csv and vms.csv or vms.csv.gz, to measure those instead.
"""

import argparse
import gc
import random
import time
from pathlib import Path

from allocator.defrag.planner import plan_emptying, plan_room
from allocator.model.zone import Zone
from allocator.recorder import changed
from benchmarks.defrag_check import referee_of
from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from berth.analysis.trace import Trace, load_trace
from berth.cli.analysis.capacity import zones_at
from schemas.model import Resources, VmType
from schemas.units import GIB

LARGE = VmType("large", Resources(24_000, 96 * GIB))


def at_last_start(name: str, trace: Trace) -> Zone:
    (zone,) = zones_at(trace, "", trace.last_start).values()
    describe(name, zone)
    return zone


def describe(name: str, zone: Zone) -> None:
    in_use = f"{len(zone.residents):,} machines, density {zone.packing_density:.4f}"
    figure(f"{name}: {len(zone.vms):,} VMs", in_use)


def thin_out(zone: Zone) -> None:
    for vm in random.Random(1).sample(list(zone.vms.values()), len(zone.vms) // 10):
        zone.apply(changed(vm, "released"))
    describe("after a random tenth of the VMs has ended", zone)


def emptying(zone: Zone, goal: str, density: float | None = None) -> float:
    began = time.process_time()
    plan = plan_emptying(zone, len(zone.vms) // 20, density=density)
    seconds, referee = time.process_time() - began, referee_of(zone)
    referee.take_all(plan.moves)
    figure(
        f"  {goal}: {len(plan.moves):,} moves ({len(plan.moves) / plan.vms:.2%}), {seconds:.1f} s",
        f"{len(referee.machines_in_use()):,} machines, density {referee.density():.4f}; "
        f"lower bound {plan.fewest_machines:,}",
    )
    return referee.density()


def room(zone: Zone, more: int) -> None:
    fit = plan_room(zone, 0, LARGE, 1, "default").room.before
    began = time.process_time()
    plan = plan_room(zone, len(zone.vms) // 20, LARGE, fit + more, "default")
    seconds, referee = time.process_time() - began, referee_of(zone)
    referee.take_all(plan.moves)
    size = LARGE.size
    after = sum(
        min(free["cpu"] // size.cpu_millis, free["memory"] // size.memory_bytes)
        for free in referee.free.values()
    )
    what = f"  room for {more} more of 24 cores: {len(plan.moves):,} moves, {seconds:.1f} s"
    figure(what, f"{fit:,} fit before, {after:,} after")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--machines", type=int, default=2000, help="of the generated fleet")
    parser.add_argument("--hours", type=float, default=24, help="of its churn")
    options = parser.parse_args()
    gc.disable()
    for folder in options.folders:
        trace = load_trace(folder / "machines.csv", min(folder.glob("vms.csv*")))
        zone = at_last_start(folder.name, trace)
        density = emptying(zone, "to a density of 0.99", 0.99)
        if folder.name == "azure-2017":
            target("  density after moving at most 5% of the VMs", density, least=0.99)
        emptying(zone, "as many machines as 5% allow")
        room(zone, 20)
    if not options.folders:
        recipe = Recipe(machines=options.machines, hours=options.hours, seed=1, grouped=0.2)
        zone = at_last_start(f"{options.machines:,} generated machines", generate(recipe))
        emptying(zone, "as many machines as 5% allow")
        thin_out(zone)
        emptying(zone, "as many machines as 5% allow")
        room(zone, 20)


if __name__ == "__main__":
    main()
