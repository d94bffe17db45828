import copy
import random
from functools import partial
from itertools import chain

import pytest

from allocator.engine.cached import CachedEngine
from allocator.engine.full_scan import FullScanEngine
from tests.allocator.bench import Bench
from tests.allocator.random_inputs import RandomInputs


@pytest.mark.parametrize("seed", range(12))
def test_caches_never_change_an_answer(seed):
    compare_engines(seed, RandomInputs)


def compare_engines(seed, kind_of_inputs):
    rng = random.Random(seed)
    inputs = kind_of_inputs(rng, machines=rng.choice([6, 30, 150]))
    plain = Bench(FullScanEngine)
    others = [Bench(CachedEngine), Bench(partial(CachedEngine, cache_bytes=6000))]
    records = [inputs.put(f"m{n}") for n in range(inputs.machines * 2 // 3)]
    for number, record in enumerate(chain(records, (inputs.next() for _ in range(400)))):
        for bench in (plain, *others):
            bench.at(number * 30.0 if seed % 2 else number)
            bench.send(copy.deepcopy(record))
        for bench in others:
            assert bench.events == plain.events
            bench.events.clear()
        assert not any(getattr(event, "code", "") == "internal_error" for event in plain.events)
        inputs.see(plain.events)
        plain.events.clear()
    assert sum(decision.outcome == "placed" for decision in plain.decisions.values()) > 15
