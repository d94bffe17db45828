"""The engine against the full scan, and what a VM costs in the simulator. All in CPU time."""

import gc
import time
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from allocator.fence import Fence
from allocator.zone import Zone
from benchmarks.report import figure, target
from berth.generate import Recipe, generate
from berth.simulate import Simulation
from berth.trace import Step
from schemas.ledger import VmChange
from schemas.model import Quota

ROUNDS = 10
STEPS_IN_A_ROUND = 10_000
WARM_UP_STEPS = 40_000


class Churn:
    """A zone filled to about 70%, whose churn is played a round at a time."""

    def __init__(self, machines: int, quotas: tuple[Quota, ...] = (), **mix: float) -> None:
        hours = (WARM_UP_STEPS + 2 * ROUNDS * STEPS_IN_A_ROUND) / machines
        trace = generate(Recipe(machines=machines, hours=hours, **mix))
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

    def round(self) -> None:
        steps = list(islice(self._steps, STEPS_IN_A_ROUND))
        began = time.process_time()
        events = [events for _, _, events in self.simulation.play(steps)]
        self.seconds += time.process_time() - began
        self.vms += sum(len(step.record.vms) for step in steps if step.record.op == "create")
        self.preempted += sum(getattr(e, "cause", "") == "preempted" for e in chain(*events))

    def micros(self) -> float:
        return self.seconds / self.vms * 1e6


class TimedEngine(CachedEngine):
    """While racing, it times each choice, and has the full scan repeat one in 200."""

    def __init__(self, zone: Zone) -> None:
        super().__init__(zone)
        self.fast: list[float] = []
        self.plain: list[float] = []

    def race(self) -> None:
        self._scan = FullScanEngine(self.zone)
        # Rules that read only the inventory are given their cached results, so that the baseline
        # is NumPy arithmetic alone, and no loop over machines in Python.
        cached = CachedEngine(self.zone)
        self._scan.suitable = cached.suitable
        self._scan.marks = lambda rule, claim, slots: cached.marks(
            cached.rulebook.array_rules[self._scan.rulebook.array_rules.index(rule)], claim, slots
        )
        self.best = self._timed_best

    def _timed_best(self, claim: VmChange, fence: Fence = ()) -> int:
        began = time.thread_time()
        slot = super().best(claim, fence)
        self.fast.append(time.thread_time() - began)
        if len(self.fast) % 200 == 0:
            self._scan.best(claim, fence)  # once untimed, to warm the processor's caches
            began = time.thread_time()
            same = self._scan.best(claim, fence)
            self.plain.append(time.thread_time() - began)
            assert slot == same
        return slot


def main() -> None:
    gc.disable()  # as `berth simulate` does
    small, large = Churn(10_000), Churn(100_000)
    mixed = Churn(100_000, (Quota("*", vms=10**6, cpu_millis=10**10),), grouped=0.2, urgent=0.01)
    before = large.engine.cache_counts()
    for _ in range(ROUNDS):
        for churn in (small, large, mixed):
            churn.round()
    figure("a VM's create and delete at 10,000 machines", f"{small.micros():.1f} µs")
    figure("a VM's create and delete at 100,000 machines", f"{large.micros():.1f} µs")
    target("100,000 machines against 10,000", large.micros() / small.micros(), most=2)
    figure("with groups, quotas and preemption", f"{mixed.micros():.1f} µs")
    figure("VMs preempted for each 100 created", f"{100 * mixed.preempted / mixed.vms:.2f}")
    target("that against the plain workload", mixed.micros() / large.micros(), most=3)
    for layer, (hits, misses) in large.engine.cache_counts().items():
        hits, misses = hits - before[layer][0], misses - before[layer][1]
        figure(
            f"hit rate of {layer}",
            f"{hits / (hits + misses):.2%}" if hits + misses else "not reached",
        )
    large.engine.race()
    for _ in range(ROUNDS // 2):
        large.round()
    fast, plain = (sum(t) / len(t) * 1e6 for t in (large.engine.fast, large.engine.plain))
    figure("a placement at 100,000 machines: cached, full scan", f"{fast:.1f} µs, {plain:.0f} µs")
    target("times faster than the full scan", plain / fast, least=100)


if __name__ == "__main__":
    main()
