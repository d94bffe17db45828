import copy
import random
from collections import Counter

import pytest

from allocator.proposer import Proposer
from allocator.zone import Unsaved, Zone
from schemas.inputs import Request
from schemas.snapshots import Checkpoint
from state import image, layout
from tests.allocator.bench import Bench
from tests.allocator.naive import NaiveZone
from tests.allocator.random_inputs import RandomInputs


def play(seed, steps=250):
    """Every kind of input, with repeats and with proposals that are mere guesses."""
    rng = random.Random(seed)
    inputs = RandomInputs(rng, machines=rng.choice([3, 6, 14]))
    bench, model, sent = Bench(), NaiveZone(), []
    records = [inputs.put(f"m{n}") for n in range(inputs.machines)]
    for now, record in enumerate(records + [inputs.next() for _ in range(steps)]):
        sent.append(record)
        bench.at(now)
        guess = [inputs.machine_id() for _ in getattr(record, "vms", ()) if seed % 2]
        bench.send(
            copy.deepcopy(rng.choice(sent) if rng.random() < 0.05 else record), proposed=guess
        )
        bench.send(copy.deepcopy(record))
        model.take(bench.events)
        bench.events.clear()
    bench.at(10_000)
    model.take(bench.events)
    return bench, model, sent


@pytest.mark.parametrize("first_seed", range(0, 24, 8))
def test_promises_hold_after_every_step(first_seed):
    seen = Counter()
    for seed in range(first_seed, first_seed + 8):
        bench, model, sent = play(seed)
        assert all(model.answers[getattr(r, "tenant", ""), r.request_id] == 1 for r in sent)
        for name, machine in model.machines.items():
            capacity = (machine.capacity.cpu_millis - 1000 * bool(machine.reserve)) / 100_000
            free = capacity * machine.cpu_overcommit_percent - model.used(name)["cpu"] / 1000
            assert bench.free_cores(name) == pytest.approx(free), "room has leaked"
        seen += model.seen
    for reached in ("waiting", "preempted", "moved", "lost", "resized", "cancelled", "quota"):
        assert seen[reached], f"no run reached {reached}"


@pytest.mark.parametrize("seed", range(6))
def test_a_zone_restored_from_its_entries_decides_as_the_original(seed):
    inputs = RandomInputs(random.Random(seed), machines=20)
    original, restored, stored = Bench(), Bench(), {}
    zone = original.zone
    zone.unsaved = Unsaved()
    for now in range(400):
        record = inputs.put() if now < 20 else inputs.next()
        for bench in (original, restored):
            bench.at(now * 20.0)
            bench.send(copy.deepcopy(record))
        assert restored.events == original.events
        if now % 25 == 0:
            stored |= dict(image.take_unsaved(zone))
            stored[layout.CHECKPOINT] = Checkpoint(
                0,
                zone.sequence,
                zone.now,
                (),
                zone.policy_text,
                zone.policy_version,
                zone.machines_added,
            )
            entries = sorted((key, layout.value_of(item)) for key, item in stored.items() if item)
            restored = Bench(zone=image.restore("", entries)[0])
            restored.decisions |= original.decisions
        original.events.clear()
        restored.events.clear()


@pytest.mark.parametrize("seed", range(6))
def test_an_agents_view_is_true_once_the_ledger_has_passed_its_guesses(seed):
    rng = random.Random(seed)
    inputs, bench, proposer = RandomInputs(rng, machines=12), Bench(), Proposer(Zone(), 2)
    proposer.own([0])
    queue = []
    for offset in range(500):
        record = inputs.put() if offset < 15 else inputs.next()
        is_own = isinstance(record, Request) and rng.random() < 0.8
        queue.append((offset, record, proposer.propose(record, 0, offset) if is_own else ()))
        for done, waiting, guess in queue[
            : len(queue) if offset == 499 else rng.choice([0, 0, 0, 4])
        ]:
            bench.send(copy.deepcopy(waiting), proposed=guess)
            proposer.apply(copy.deepcopy(bench.batch.events))
            proposer.passed(0, done)
            queue.pop(0)
    view, truth = proposer.zone, bench.zone
    assert len(truth.vms) > 5
    assert (view.fleet.machines.free == truth.fleet.machines.free).all()
    assert {k: m.by_domain for k, m in view.groups.members.items()} == {
        k: m.by_domain for k, m in truth.groups.members.items()
    }
