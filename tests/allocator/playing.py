"""One seeded run of the allocator, judged after each batch by the naive model and by the audit."""

import copy
import math
import random

from msgspec.structs import replace

from allocator.model.zone import Unsaved
from allocator.reconcile import Allocator
from schemas.inputs import InventoryChange, Request
from schemas.ledger import LedgerRecord
from schemas.model import Vm
from schemas.releases import FORMAT
from schemas.snapshots import Checkpoint
from state import image, layout
from streams.audit.ledger import LedgerAudit
from streams.audit.snapshots import difference_from
from streams.audit.start import Start, start_of
from tests.allocator.bench import Bench
from tests.allocator.naive import NaiveZone
from tests.allocator.naive_parts import usable
from tests.allocator.random_inputs import RandomInputs
from tests.audit.fleet_inputs import SETTINGS, answer


class Stored:
    """Stands in for a zone's RocksDB."""

    def __init__(self, zone):
        zone.unsaved, self._items = Unsaved(), {}

    def restore(self, zone):
        self._items |= image.take_unsaved(zone)
        policy = zone.policy_text, zone.policy_version
        checkpoint = Checkpoint(
            0, zone.sequence, zone.now, (), *policy, zone.machines_added, zone.settings, zone.format
        )
        checkpoint.last_hour = zone.last_hour.copied()
        self._items[layout.CHECKPOINT] = layout.value_of(checkpoint)
        self.entries = sorted((key, value) for key, value in self._items.items() if value)
        return image.restore("", self.entries)[0]


class Play:
    def __init__(self, seed, inputs=RandomInputs):
        self.rng = rng = random.Random(seed)
        self.inputs = inputs(rng, machines=rng.choice([3, 6, 6, 14]))
        self.bench, self.model, self.audit = Bench(), NaiveZone(), LedgerAudit(Start())
        self.sent, self.ledger = [], []
        self._step, self._guesses = rng.choice([1, 3, math.inf]), seed % 2
        self._stored = Stored(self.bench.zone)
        self._lead()

    def send(self, *records):
        """As one batch. Some come with guesses for proposals, and some come again."""
        for record in records:
            record.request_id = record.request_id or self.inputs.id()
            self.sent.append(record)
            guess = [self.inputs.machine_id() for _ in getattr(record, "vms", ()) if self._guesses]
            for each in [record, *self.rng.choices(self.sent, k=self.rng.random() < 0.1)]:
                self.bench.allocator.handle(copy.deepcopy(each), guess if each is record else ())
        self.bench.commit()
        batch, now = self.bench.batch, self.bench.zone.now
        self.ledger.append(LedgerRecord(batch.sequence, now, tuple(batch.events), format=FORMAT))
        self.audit.check(len(self.ledger) - 1, self.ledger[-1])
        self.model.take(batch.events, now)
        self.inputs.see(batch.events)
        if self.bench.allocator.has_work:
            self.model.seen["work left"] += 1
        else:
            self.model.judge_rest()
            assert not self.audit.unfinished_failover()

    def reuse_an_id(self):
        """Sends an earlier request again, under another priority."""
        first = self.rng.choice(self.sent)
        answer = self.bench.decisions.get(f"{getattr(first, 'tenant', '')}/{first.request_id}")
        if type(first) is Request and (answer is None or answer.op):  # else a cancel came first
            self.bench.allocator.handle(replace(first, priority=first.priority + 1))
            self.send()
            assert [again.code for again in self.bench.batch.repeats] == ["request_id_reused"]
            self.model.seen["id reused" if answer else "id of a waiter reused"] += 1

    def pass_time(self, seconds):
        self.bench.allocator.advance(self.bench.zone.now + seconds)

    def restart(self):
        """The audit, too, may go on from the stored state, as after a trim."""
        self.bench.zone = self._stored.restore(self.bench.zone)
        self.bench.zone.unsaved = Unsaved(self.bench.zone.sequence)
        self._lead()
        items = list(layout.items_in(self._stored.entries))
        assert not (difference := difference_from(self.audit, items)), difference
        if self.rng.random() < 0.3:
            self.audit = LedgerAudit(start_of([*items, *self.bench.decisions.values()]))
        self.model.seen["restart in flight"] += bool(self.model.sources())

    def settle(self):
        """Every machine that is out of touch comes back, and its host answers all that it owes.

        The VMs that would then wait for ever are deleted.
        """
        states, owed = self.model.states, self.inputs.fleet.owed
        away = [name for name, state in states.items() if state in ("unreachable", "fenced")]
        self.send(*(InventoryChange("enable", machine_id=name) for name in away))
        for _ in range(300):
            if not (owed or self.bench.allocator.has_work or self.model.waiting):
                break
            self.pass_time(1 if owed else 50_000)
            if not owed:
                self.send()
                self.send(*(Request("delete", "", t, (Vm(v),)) for t, v in self.model.stranded))
            self.send(*(answer(*owed.pop(0)) for _ in range(min(len(owed), 10))))
        else:
            raise AssertionError("the zone never comes to rest")

    def _lead(self):
        bench = self.bench
        bench.allocator = Allocator(
            bench.zone, bench.decisions.get, failover_step=self._step, consolidates=True
        )


def play(seed, steps=220, inputs=RandomInputs):
    run = Play(seed, inputs)
    rng, inputs, model = run.rng, run.inputs, run.model
    inputs.lean()
    run.send(*(inputs.put(f"m{n}") for n in range(inputs.machines)))
    run.send(*(inputs.fleet.setting(name) for name in SETTINGS if rng.random() < 0.7))
    for _ in range(steps):
        run.pass_time(rng.choice([0, 1, 1, 1, 1, 20]))
        run.send(*(inputs.next() for _ in range(rng.choice([0, 1, 1, 1, 2, 5]))))
        if rng.random() < 0.02:
            op = rng.choice(["fenced", "fenced", "drain", "enable"])
            run.send(*(InventoryChange(op, machine_id=inputs.machine_id()) for _ in range(3)))
        if rng.random() < 0.03:
            run.reuse_an_id()
        if rng.random() < 0.03:
            run.restart()
        assert model.hosts.unstopped() == {
            k for k, r in model.remnants.items() if r.kind != "source"
        }
    run.settle()
    assert not model.remnants, "room is still held"
    assert all(model.answers[getattr(r, "tenant", ""), r.request_id] == 1 for r in run.sent)
    for name, machine in model.machines.items():
        free = usable(machine)["cpu"] - model.used(name)["cpu"]
        assert round(run.bench.free_cores(name) * 1000) == free, "room has leaked"
    return run
