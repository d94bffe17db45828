"""What it costs a reconciler to keep its findings with each rejection, in a flood of them.

It is the CPU time to decide and to encode, with and without findings, in rounds that alternate.
Kafka and RocksDB are left out, and would add the same to both.
"""

import time
from collections.abc import Callable, Iterator
from itertools import count, islice, takewhile

from allocator.model.zone import Zone
from allocator.placing.funnel import sieves, sift
from allocator.placing.refusals import Refusals
from allocator.reconcile import Allocator
from allocator.warm_up import warm_up
from benchmarks.report import figure
from benchmarks.rig import ZONE
from berth import Vm, size
from berth.analysis.generate import Recipe, generate
from berth.analysis.setup_steps import setup_of
from schemas.codec import codec
from schemas.inputs import Request
from schemas.ledger import LedgerRecord, VmChange
from schemas.outputs import Decision
from streams.runtime.memory import spare_the_collector

ROUNDS, BATCHES, BATCH = 5, 4, 128
NUMBERS = count()


class WithoutFindings(Refusals):
    def _of_one(self, claim: VmChange, position: int = 0) -> tuple[str, str, str]:
        suitable = self._engine.suitable(claim).nonzero()[0]
        found = sift(suitable, sieves(self._placer, claim, with_validators=False))
        return *self._worded(found), ""


def too_large() -> Request:
    return Request("create", f"r{next(NUMBERS)}", "t", (Vm("wide", size(48, 900)),))


def on_a_still_zone() -> Iterator[Request]:
    while True:
        yield too_large()


def each_after_a_change() -> Iterator[Request]:
    """So that no findings can be used again."""
    while True:
        yield Request("create", f"r{next(NUMBERS)}", "t", (Vm("brief", size(1, 1)),))
        yield too_large()
        yield Request("delete", f"r{next(NUMBERS)}", "t", (Vm("brief"),))
        yield too_large()


def filled(machines: int) -> Allocator:
    trace, allocator = generate(Recipe(machines, hours=0.01, fill=0.1)), Allocator(Zone())
    allocator.handle_all(list(setup_of(trace, ZONE, "")))
    allocator.handle_all([s.record for s in takewhile(lambda s: s.time <= 0, trace.steps())])
    allocator.take_batch()
    return allocator


def seconds_for(allocator: Allocator, flood: Callable[[], Iterator[Request]]) -> float:
    batches, began = [list(islice(flood(), BATCH)) for _ in range(BATCHES)], time.process_time()
    for requests in batches:
        allocator.handle_all(requests)
        batch = allocator.take_batch()
        codec(Decision).encode_all([*batch.decisions.values()])
        codec(LedgerRecord).encode(LedgerRecord(0, 0, tuple(batch.events)))
    return (time.process_time() - began) / (BATCHES * BATCH)


def main() -> None:
    warm_up()
    spare_the_collector()
    for machines in (1000, 100_000):
        allocator = filled(machines)
        creating = allocator.creating
        for flood in (on_a_still_zone, each_after_a_change):
            best = dict.fromkeys((WithoutFindings(creating.placer), Refusals(creating.placer)), 1.0)
            for refusals in [*best] * ROUNDS:
                creating.refusals = refusals
                best[refusals] = min(best[refusals], seconds_for(allocator, flood))
            without, kept = best.values()
            figure(
                f"{machines:,} machines, {flood.__name__.replace('_', ' ')}: without, with",
                f"{without * 1e6:.0f} µs, {kept * 1e6:.0f} µs each; {kept / without:.2f} times",
            )


if __name__ == "__main__":
    main()
