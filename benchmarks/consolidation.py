"""How long the rounds of consolidation keep a zone busy: `benchmarks.consolidation [MACHINES]`.

A tenth of the VMs of a generated zone end at once. All times are CPU time, with no broker.
"""

import gc
import statistics
import sys
import time

from allocator.reconcile import Allocator
from benchmarks.defrag import at_last_start, describe, thin_out
from benchmarks.report import figure
from berth.analysis.generate import Recipe, generate
from schemas.inputs import ConfigChange

ROUNDS = 40


def main(machines: int = 100_000) -> None:
    gc.disable()
    recipe = Recipe(machines=machines, hours=10_000 / machines, seed=1, grouped=0.2)
    zone = at_last_start(f"{machines:,} generated machines", generate(recipe))
    thin_out(zone)
    allocator, seconds, moves = Allocator(zone, consolidates=True), [], 0
    allocator.handle(
        ConfigChange("put_setting", "on", "consolidate_moves_per_hour", value="100000")
    )
    for _ in range(ROUNDS):
        allocator.advance(allocator.next_deadline or zone.now)
        began = time.process_time()
        events = allocator.take_batch().events
        seconds.append(time.process_time() - began)
        moves += sum(getattr(event, "cause", "") == "moved" for event in events)
    describe(f"after {ROUNDS} rounds, with {moves:,} moves", zone)
    figure("a round: median, longest", f"{statistics.median(seconds):.2f} s, {max(seconds):.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
