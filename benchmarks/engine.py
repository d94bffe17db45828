"""The engine against the full scan, and what a VM costs in the simulator. All in CPU time."""

import gc
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice

import numpy as np

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from allocator.engine.rulebook import ArrayRule, Scores
from allocator.model.columns import EVERY, RANK, Ints, Mask
from allocator.model.fleet import RANK_BITS
from allocator.model.zone import Zone
from allocator.placing.limits import Limits
from allocator.rules.dispatch import machine_buckets
from allocator.rules.enough_resources import enough_resources
from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Step
from schemas.ledger import VmChange
from schemas.model import Quota

ROUNDS = 10
STEPS_IN_A_ROUND = 10_000
WARM_UP_STEPS = 40_000


class Churn:
    """A zone filled to about 70%, whose churn is played a round at a time."""

    def __init__(
        self,
        machines: int,
        quotas: tuple[Quota, ...] = (),
        lifetimes_known: bool = False,
        **mix: float,
    ) -> None:
        hours = (WARM_UP_STEPS + 2 * ROUNDS * STEPS_IN_A_ROUND) / machines
        trace = generate(Recipe(machines=machines, hours=hours, **mix), lifetimes_known)
        self.simulation = Simulation(trace, quotas=quotas, engine=TimedEngine)
        (self.allocator,) = self.simulation.allocators.values()
        self.engine = self.allocator.engine
        self._steps = trace.steps()
        self._play(chain(self._initial_fill(), islice(self._steps, WARM_UP_STEPS)))
        self.seconds, self.vms, self.preempted = 0.0, 0, 0

    def _initial_fill(self) -> Iterator[Step]:
        for step in self._steps:
            yield step
            if step.time:
                return

    def _play(self, steps: Iterator[Step]) -> None:
        deque(self.simulation.play(steps), maxlen=0)

    def singly(self) -> None:
        """From now on each choice is a call of the engine, which can be timed."""
        self.allocator._plain = None

    def round(self) -> None:
        steps = list(islice(self._steps, STEPS_IN_A_ROUND))
        began = time.process_time()
        events = [events for _, _, events in self.simulation.play(steps)]
        self.seconds += time.process_time() - began
        self.vms += sum(len(step.record.vms) for step in steps if step.record.op == "create")
        self.preempted += sum(getattr(e, "cause", "") == "preempted" for e in chain(*events))

    def micros(self) -> float:
        return self.seconds / self.vms * 1e6


class PlainScan(FullScanEngine):
    """The baseline: every rule over every machine, in NumPy.

    Rules that read only the inventory are given their cached results, so that it is array
    arithmetic alone, with no loop over machines in Python.
    """

    def __init__(self, zone: Zone) -> None:
        super().__init__(zone)
        self._cached = CachedEngine(zone)

    def suitable(self, claim: VmChange) -> Mask:
        return self._cached.suitable(claim)

    def scores(self, rule: ArrayRule, claim: VmChange, slots: Ints) -> Scores:
        same_rule = self._cached.rulebook.array_rules[self.rulebook.array_rules.index(rule)]
        return self._cached.scores(same_rule, claim, slots)

    def best_of_all(self, claim: VmChange) -> int:
        """Unlike `best`, it scores before it drops invalid machines and other clusters."""
        book, machines, ask = self.rulebook, self.fleet.machines, self.ask(claim)
        valid = self.suitable(claim) & enough_resources(machines.free, EVERY, ask.demand)
        buckets = machine_buckets(book.plan, machines, EVERY, ask, 0.0)
        slots = self.in_kept_clusters(claim, np.flatnonzero(valid))
        keys = buckets[slots] + sum(
            self.scores(rule, claim, slots) for rule in book.array_rules[len(book.validators) :]
        )
        return int(slots[np.argmin(keys << RANK_BITS | machines.facts[RANK, slots])])


class TimedEngine(CachedEngine):
    """While racing, it times each choice, and has each rival repeat one in 200."""

    def race(self, *rivals: Callable[[VmChange], int]) -> None:
        self._rivals = rivals
        self._seconds: list[list[float]] = [[] for _ in range(1 + len(rivals))]
        self.best = self._timed_best

    def micros(self) -> list[float]:
        """For a choice: its own, then each rival's."""
        return [statistics.fmean(seconds) * 1e6 for seconds in self._seconds]

    def _timed_best(self, claim: VmChange, limits: Limits = ()) -> int:
        slot = _timed(super().best, claim, self._seconds[0])
        if len(self._seconds[0]) % 200 == 0:
            for rival, seconds in zip(self._rivals, self._seconds[1:], strict=True):
                rival(claim)  # once untimed, to warm the processor's caches
                assert _timed(rival, claim, seconds) == slot
        return slot


def _timed(choose: Callable[[VmChange], int], claim: VmChange, seconds: list[float]) -> int:
    """Reading this clock takes microseconds, so the cost of one reading is taken off."""
    early, began = time.thread_time(), time.thread_time()
    slot = choose(claim)
    seconds.append(time.thread_time() - began - (began - early))
    return slot


def main() -> None:
    gc.disable()  # as `berth simulate` does
    small, large, hinted = Churn(10_000), Churn(100_000), Churn(100_000, lifetimes_known=True)
    before = large.engine.cache_counts()
    for _ in range(ROUNDS):
        for churn in (small, large):
            churn.round()
    figure("a VM's create and delete at 10,000 machines", f"{small.micros():.1f} µs")
    figure("a VM's create and delete at 100,000 machines", f"{large.micros():.1f} µs")
    target("100,000 machines against 10,000", large.micros() / small.micros(), most=2)
    for layer, (hits, misses) in large.engine.cache_counts().items():
        hits, misses = hits - before[layer][0], misses - before[layer][1]
        figure(
            f"hit rate of {layer}",
            f"{hits / (hits + misses):.2%}" if hits + misses else "not reached",
        )
    scan = PlainScan(large.engine.zone)
    large.singly()
    hinted.singly()
    large.engine.race(scan.best_of_all, scan.best)
    hinted.engine.race()
    for _ in range(ROUNDS // 2):
        for churn in (large, hinted):
            churn.round()
    (fast, plain, pruned), (with_hints,) = large.engine.micros(), hinted.engine.micros()
    figure("a placement at 100,000 machines: cached, full scan", f"{fast:.1f} µs, {plain:.0f} µs")
    target("times faster than the full scan", plain / fast, least=100)
    figure("and than a scan of just the kept clusters' valid machines", f"{pruned / fast:.3g}")
    figure("a placement with lifetime hints", f"{with_hints:.1f} µs")
    target("that against one without", with_hints / fast, most=3)


if __name__ == "__main__":
    main()
