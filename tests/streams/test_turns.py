"""Batches keep to their time and tenants take turns. Only decisions move the clock here."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from allocator.model.zone import Zone
from allocator.proposer import Proposer
from allocator.reconcile import Allocator
from schemas.codec import codec
from schemas.deferrals import Deferrals
from schemas.inputs import InventoryChange, Request
from schemas.intake import Intake
from schemas.model import Machine, Resources, Vm
from streams.agent.pacing import Pacer
from streams.reconciler import lanes, turns
from streams.reconciler.inputs import Arrivals, Inputs
from streams.reconciler.lanes import Lanes
from streams.reconciler.turns import Turns
from streams.runtime.meter import BATCH_SECONDS, Meter
from tests.audit import histories

PLACE = ("requests", 0)
PLAIN, COSTLY = 10e-6, 0.08


class Record(SimpleNamespace):
    def __len__(self):
        return len(self.value())


class Partition(Inputs):
    """Stands in for the proposals of one partition, and for a reader of it."""

    def __init__(self, values, position):
        self._values, self.positions, self._requests = values, {PLACE: position}, Intake(Request)
        self.reached = {}

    def take(self, timeout):
        arrivals, first = Arrivals(), self.positions[PLACE] + 1
        for offset, value in enumerate(self._values[first : first + 200], first):
            arrivals.add(self.decoded([value])[0], PLACE, offset)
            arrivals.values[-1], arrivals.moved[PLACE] = value, offset
        self.positions |= arrivals.moved
        return arrivals

    def letter(self, content, place, offset):
        return offset

    def bounds(self, partition):
        return 0, len(self._values)

    def start_at(self, offsets):
        self.reached = dict(offsets)

    def poll(self, timeout, limit):
        read = list(enumerate(self._values))[self.reached[0] :][:50]
        self.reached[0] += len(read)
        return [Record(offset=lambda n=n: n, value=lambda v=v: v) for n, v in read]

    def stop(self):
        pass


class Rig:
    def __init__(self):
        self.values, self.costs, self.now = [], [], 0.0
        self.position, self.deferrals = -1, Deferrals()
        self.answered, self.letters = [], []
        self.take_over()

    def send(self, tenant, cost, count=1):
        for _ in range(count):
            request = Request("delete", str(len(self.values)), tenant, (Vm("x"),))
            self.values.append(codec(Request).encode(request) if tenant else b"junk")
            self.costs.append(cost)

    def take_over(self):
        inputs = Partition(self.values, self.position)
        self.lanes = Lanes(Deferrals(self.deferrals.positions(inputs.positions)), lambda: inputs)
        self.turns = Turns(inputs, self.lanes, Meter(*[lambda: self.now] * 2))

    def batch(self, commits=True, **options):
        decided = []

        def steps(records, _):
            for record in records:
                decided.append((record.tenant, int(record.request_id)))
                self.now += self.costs[decided[-1][1]]
                yield len(decided) - before[-1]

        def counted(records, choices):
            before.append(len(decided))
            return steps(records, choices)

        before = []
        self.turns.read(0)
        progress = self.turns.serve(counted, **options)
        if commits:
            self.answered += decided
            self.letters += progress.letters
            for position in progress.positions():
                self.position = position.offset
                self.deferrals.apply(position)
        return decided

    @property
    def is_done(self):
        return self.position == len(self.values) - 1 and not self.deferrals.lanes

    def time_of(self, tenant):
        return sum(self.costs[number] for name, number in self.answered if name == tenant)


def test_a_bystander_goes_ahead_of_a_flood_in_its_own_partition():
    rig = Rig()
    rig.send("flood", COSTLY, 178)
    for _ in range(20):
        rig.send("bystander", PLAIN)
        sent = rig.now
        while ("bystander", len(rig.values) - 1) not in rig.batch():
            pass
        assert rig.now - sent < 2.5 * COSTLY
    assert rig.time_of("flood") >= 19 * COSTLY


def test_a_burst_is_read_to_its_end_before_its_next_turn(monkeypatch):
    monkeypatch.setattr(turns, "_BYTES_IN_A_BURST", 1000)
    rig = Rig()
    rig.send("flood", COSTLY, 2000)
    rig.send("bystander", PLAIN)
    while ("bystander", 2000) not in rig.batch():
        pass
    assert rig.time_of("flood") <= 2 * COSTLY


def test_time_is_shared_by_cost_and_a_tenant_alone_gets_all_of_it():
    rig = Rig()
    rig.send("large", COSTLY, 60)
    rig.send("small", COSTLY / 40, 1200)
    while rig.now < 4:
        rig.batch()
    assert rig.time_of("small") == pytest.approx(rig.time_of("large"), rel=0.15)
    while not rig.is_done:
        assert rig.batch()


def test_plain_requests_are_never_deferred():
    rig = Rig()
    rig.send("busy", 4 * PLAIN, 5000)
    while not rig.is_done:
        assert len(rig.batch()) == 200
        assert not rig.deferrals.lanes


def test_a_batch_may_be_held_to_one_input():
    rig = Rig()
    rig.send("t", PLAIN, 3)
    assert rig.batch(singly=True) == [("t", 0)]
    assert rig.turns.only_input == ("delete", "t", "0")


@pytest.mark.parametrize("seed", range(12))
def test_each_is_answered_once_and_in_order_through_takeovers_in_bounded_memory(seed, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_BYTES", 5000)
    monkeypatch.setattr(turns, "MOST_SPANS", 30)
    monkeypatch.setattr(turns, "MOST_LANES", 3)
    rig, rng = Rig(), random.Random(seed)
    for _ in range(80):
        rig.send(rng.choice([*"abcde", ""]), rng.choice((PLAIN, 0.002, COSTLY)), rng.randint(1, 12))
    for _ in range(5000):
        if rig.is_done:
            break
        began, crashes = rig.now, rng.random() < 0.03
        rig.batch(commits=not crashes)
        assert rig.now - began <= BATCH_SECONDS + COSTLY
        assert rig.deferrals.spans <= 30 and len(rig.deferrals.lanes) <= 3
        assert rig.lanes.size < 20_000
        if crashes:
            rig.take_over()
        handled = {number for _, number in rig.answered}.union(rig.letters)
        assert handled.isdisjoint(deferred := rig.deferrals.offsets_in(*PLACE))
        assert handled.union(deferred) == set(range(rig.position + 1))
    assert rig.is_done
    assert Counter([n for _, n in rig.answered] + rig.letters) == Counter(range(len(rig.values)))
    for tenant in "abcde":
        own = [number for name, number in rig.answered if name == tenant]
        assert own == sorted(own)


@pytest.mark.parametrize("seed", range(3))
def test_the_allocator_may_be_stopped_after_any_step(seed):
    inputs, rng = histories.Inputs(seed), random.Random(seed)
    records = [*inputs.start(), *(inputs.next() for _ in range(40))]
    for n in range(60):
        vm = Vm(f"p{n // 2}", None if n % 2 else Resources(100, 1))
        records.append(Request("delete" if n % 2 else "create", f"p{n}", "t", (vm,)))
        if n % 9 == 0:
            records.append(
                Request("create", f"g{n}", "t", (Vm(f"a{n}", None, "t0"), Vm(f"b{n}", None, "t0")))
            )
    whole, stopped = Allocator(Zone()), Allocator(Zone())
    whole.advance(1.0)
    stopped.advance(1.0)
    whole.handle_all(records)
    while records:
        steps = stopped.steps(records)
        records = records[next((n for n in steps if rng.random() < 0.3), len(records)) :]
    assert stopped.take_batch().events == whole.take_batch().events


def test_an_agent_leaves_a_tenants_choices_to_the_reconciler_once_it_has_had_its_turn():
    zone, now = Zone(), [0.0]
    Allocator(zone).handle(InventoryChange("put", "m", machine=Machine("m", Resources(9000, 99))))
    proposer = Proposer(zone)
    proposer.own([0])
    choose = proposer._choose

    def slowly(*arguments):
        now[0] += 0.03
        return choose(*arguments)

    proposer._choose = slowly
    requests = [
        Request(
            "create", f"r{n}", tenant, tuple(Vm(f"v{n}-{k}", Resources(1, 1)) for k in range(size))
        )
        for n, (tenant, size) in enumerate([("flood", 2)] * 3 + [("waits", 1), ("other", 1)])
    ]
    pacer = Pacer(proposer, Meter(*[lambda: now[0]] * 2))
    pacer.start({"waits"})
    assert pacer.choose(requests, 0, [*range(5)]) == [("m", "m"), (), (), (), ("m",)]
    assert pacer.in_window(requests, [*range(5)]) == [4]
