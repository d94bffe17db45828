"""One policy on a trace."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from berth.analysis.compare.meter import MOST_SAMPLES, Meter, Result
from berth.analysis.simulate import Simulation
from berth.analysis.trace import Step, Trace
from berth.progress import progress
from schemas.model import Quota


def play_trace(trace: Trace, name: str, policy: str, quotas: Sequence[Quota] = ()) -> Result:
    """Time is measured from the first start to the last, as in `berth simulate`."""
    simulation = Simulation(trace, policy, quotas)
    zones = [allocator.zone for allocator in simulation.allocators.values()]
    span = trace.last_start - trace.first_start
    meter = Meter(zones, trace.first_start, span / (MOST_SAMPLES - 2))
    steps = iter(progress(trace.steps(), len(trace), name, "requests"))

    def until_the_last_start() -> Iterator[Step]:
        now = trace.first_start
        for step in steps:
            if step.time > now:
                simulation.catch_up()
            if step.time > trace.last_start:
                meter.stop_clock()
                # Later steps can still decide the fate of a request that waits.
                if any(zone.waitlist.in_order for zone in zones):
                    yield from chain([step], steps)
                return
            if step.time > now:
                meter.pass_time(now := step.time)
            yield step
        simulation.catch_up()
        meter.stop_clock()

    for _, _, events in chain(simulation.play(until_the_last_start()), simulation.finish()):
        meter.count(events)
    result = meter.result(name)
    # The simulator's own figure also sees the moves and waits that fall between two steps.
    return replace(result, packing_density=simulation.packing_density or result.packing_density)
