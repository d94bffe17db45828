"""For a harder run: BERTH_TEST_SEEDS=3000 pytest tests/allocator/test_promises.py -k hold"""

import copy
import os
import random
from collections import Counter

import pytest

from tests.allocator.bench import Bench
from tests.allocator.playing import Stored, play
from tests.allocator.random_inputs import RandomInputs

SEEDS = int(os.environ.get("BERTH_TEST_SEEDS", 24))
MUST_REACH = (
    *("waiting", "cancelled", "quota", "stale", "vm_stopping", "too_many_moves", "overfull"),
    *("create preempted", "preempting", "stop_unconfirmed", "resize resized", "resize moving"),
    *("evacuate moving", "evacuate moved", "evacuate restarted", "evacuate returned"),
    *("evacuate lost", "evacuate stranded", "move moving", "cancel_move returned"),
    *("started moved", "start_failed restarted", "start_failed returned", "start_failed lost"),
    *("enable restarted", "away", "stopping", "left not_migratable", "left enough_resources"),
    *("failover_held", "avoided_until", "maintenance_due", "restart in flight", "work left"),
    *("evacuate preempted", "start_failed stranded", "failures forgotten", "stranded, preempting"),
    *("stranded, create placed", "stranded, create back home", "stranded, create lost"),
    *("stranded, delete released", "stranded, cancel released", "hosts heard", "id reused"),
    *("disk stays", "stays with its disk", "moved with its disk", "room lent"),
    *("preempted for a group", "preempted for a quota", "preempted, create placed"),
    *("shrunk", "correct corrected", "stranded, correct corrected", "change changed", "empty"),
    *("consolidate moving", "consolidate moved"),
)


def test_promises_hold_after_every_step():
    seen = Counter()
    for seed in [*range(SEEDS), 51, 111]:  # in which a waiter preempts for a quota, and a group
        try:
            seen += play(seed).model.seen
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    assert [reached for reached in MUST_REACH if not seen[reached]] == []


@pytest.mark.parametrize("seed", range(6))
def test_a_zone_restored_from_its_entries_decides_as_the_original(seed):
    inputs = RandomInputs(random.Random(seed), machines=20)
    original, restored = Bench(), Bench()
    stored = Stored(original.zone)
    for now in range(400):
        record = inputs.put() if now < 20 else inputs.next()
        for bench in (original, restored):
            bench.at(now * 20.0)
            bench.send(copy.deepcopy(record))
        assert restored.events == original.events
        inputs.see(original.events)
        if now % 25 == 0:
            # A new leader looks at each drain again, and may word its status anew.
            decisions, restored = original.decisions, Bench(zone=stored.restore(original.zone))
            original = Bench(zone=original.zone)
            original.decisions |= decisions
            restored.decisions |= decisions
        original.events.clear()
        restored.events.clear()
