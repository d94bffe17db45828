"""Runs of plain requests stay columns. Whatever is stored must be what their records would give."""

import copy
import random
from collections import Counter, defaultdict
from types import SimpleNamespace

import pytest
from msgspec.structs import astuple, replace

from allocator.batch import Batch, Run
from allocator.model.zone import Unsaved, Zone
from allocator.reconcile import Allocator
from allocator.requests import plain_events
from schemas import picked
from schemas.binary import DecodeError
from schemas.codec import MAX_RECORD_BYTES, codec
from schemas.inputs import InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import LedgerRecord, Position, Verdict, VmChange
from schemas.model import Machine, Pair, Vm
from schemas.releases import FORMAT
from state import image, layout
from streams.reconciler.committer import Committer
from tests.allocator.bench import size, vm
from tests.allocator.random_inputs import RandomInputs
from tests.allocator.test_table import whole_state
from tests.hardware.inputs import HardwareInputs

POSITIONS = (Position("requests", 0, 7),)


def written(batch, now):
    """By topic, what a committer gives its producer."""
    topics = defaultdict(list)

    def produce(topic, value, key=None, headers=None, **_):
        topics[topic].append((key, value, headers))

    producer = SimpleNamespace(produce=produce)
    connection = SimpleNamespace(topic=lambda _, n: n, producer=lambda **_: producer, registry=None)
    committer = Committer(connection, "z")
    topics["answers"] = committer.write_outputs(batch, now, ())
    committer.write_ledger(batch, now, POSITIONS)
    return topics


class Side:
    def __init__(self, keeps_columns):
        self.zone, self.answers, self.stored = Zone("z"), {}, {}
        self.zone.unsaved = Unsaved()
        self.allocator = Allocator(self.zone, self.recall, keeps_columns=keeps_columns)
        self._keeps_columns = keeps_columns

    def recall(self, key):
        return self.answers.get(key) and layout.decision_in(bytes(8) + self.answers[key])

    def commit(self, now, records, choices):
        self.allocator.advance(now)
        if self._keeps_columns:
            self.allocator.handle_all(copy.deepcopy(records), choices)
        else:
            for record, choice in zip(copy.deepcopy(records), choices, strict=True):
                self.allocator.handle(record, choice)
        self.batch = self.allocator.take_batch()
        self.written = written(self.batch, now)
        self.answers |= self.written["answers"]

    def save(self):
        self.stored = {k: v for k, v in (self.stored | image.take_unsaved(self.zone)).items() if v}


def varied(rng, record):
    """With all that differs from one plain create to the next."""
    if type(record) is not Request or record.op != "create":
        return record
    pairs = rng.choice([(), (), (Pair("né", "x" * rng.randrange(300)),)])
    hint = rng.choice([None, None, 5, rng.random() * 9999])
    vms = [replace(each, metadata=pairs, lifetime_seconds=hint) for each in record.vms]
    return replace(record, vms=tuple(vms), actor=rng.choice(["", "someone"]))


def history(seed):
    """Batches of inputs and choices, after each of which it is sent the events."""
    rng = random.Random(seed)
    inputs = (HardwareInputs if seed % 3 == 0 else RandomInputs)(rng, 25)
    inputs.grouped, inputs.roominess = 0.03, 4
    if seed % 2:  # so that no host is heard from, and deletes stay plain
        inputs.weights[inputs.operation] = 0
    records = [inputs.put(f"m{n}") for n in range(20)]
    for turn in range(14):
        inputs.see((yield records, [[inputs.machine_id()] * (turn % 2) for _ in records]))
        draw = (
            inputs.next if turn % 3 == 2 else lambda: rng.choice([inputs.create, inputs.delete])()
        )
        records = [varied(rng, draw()) for _ in range(40)]
        records.sort(key=lambda record: type(record) is not Request)
        records.insert(25, copy.deepcopy(rng.choice(records)))


def batches(seed, side):
    source, events = history(seed), None
    for turn in range(14):
        records, choices = source.send(events)
        side.commit(turn * 700.0, records, choices)
        yield turn, records, choices
        events = side.batch.events


@pytest.mark.parametrize("seed", range(6))
def test_columns_are_written_byte_for_byte_as_records_are(seed, monkeypatch):
    monkeypatch.setattr(plain_events, "LEAST_AS_COLUMNS", 1 + seed // 3)
    columns, single, in_runs = Side(True), Side(False), set()
    for turn, records, choices in batches(seed, single):
        columns.commit(single.zone.now, records, choices)
        assert columns.written == single.written
        events = tuple(single.batch.events)
        whole = LedgerRecord(
            single.batch.sequence, single.zone.now, events, POSITIONS, True, FORMAT
        )
        assert columns.written["ledger"] == [(None, codec(LedgerRecord).encode(whole), None)]
        runs = [part for part in columns.batch.parts() if isinstance(part, Run)]
        in_runs.update(cause for run in runs for cause in run.changes["cause"])
        if turn % 3 == 1:
            columns.save()
            zone, stored = single.zone, columns.stored.items()
            assert {key: value for key, value in stored if key.startswith(layout.VMS)} == {
                layout.in_cluster(layout.VMS, zone.fleet.records[slot].cluster) + key.encode(): (
                    layout.value_of(change)
                )
                for slot, residents in zone.residents.items()
                for key, change in residents.items()
            }
    assert in_runs == {"placed", "released"}


@pytest.mark.parametrize("seed", range(6))
def test_a_zone_that_follows_picked_records_is_the_one_that_follows_events(seed, monkeypatch):
    monkeypatch.setattr(picked, "LEAST_BYTES", 0)
    leader, follower, rng, seen = Side(False), Side(False), random.Random(seed), Counter()
    for turn, _, _ in batches(seed, leader):
        events, zone = leader.batch.events, follower.zone
        zone.begin(leader.zone.now)
        while events:
            cut = rng.randint(1, 20)
            whole = LedgerRecord(
                zone.sequence, zone.now, (*events[:cut],), POSITIONS, False, FORMAT
            )
            record, events = picked.pick(codec(LedgerRecord).encode(whole)), events[cut:]
            assert astuple(replace(record, events=whole.events))[:6] == astuple(whole)
            is_picked = isinstance(record, picked.PickedRecord)
            seen[is_picked and zone.takes_picked] += 1
            zone.apply_picked(record) if is_picked else zone.apply_all(record.events)
        assert (zone.sequence, whole_state(zone)) == (
            leader.zone.sequence,
            whole_state(leader.zone),
        )
        if turn % 3 == 1:
            leader.save(), follower.save()
            assert follower.stored == leader.stored
    assert seen[True] > 5 < seen[False]


def test_a_damaged_record_is_refused_whether_it_is_picked_or_not(monkeypatch):
    monkeypatch.setattr(picked, "LEAST_BYTES", 0)
    change = VmChange("placed", "t", vm("v", requires=("ssd",)), "m", "", "r", 0, 2, 1.0)
    events = Verdict("t", "r", "create", "placed"), change
    value = codec(LedgerRecord).encode(LedgerRecord(0, 1.0, events, POSITIONS))
    assert picked.pick(value).columns["machine_id"] == ["m"]
    for damaged in (*(value[:n] for n in range(len(value))), value + b"\0"):
        with pytest.raises(DecodeError):
            picked.pick(damaged)
    with pytest.raises(DecodeError, match="not UTF-8"):
        picked.changes_like(picked.pick(value.replace(b"ssd", b"\xffsd")).rests)


def test_a_request_that_comes_again_finds_its_answer_in_a_run_of_the_same_batch():
    side = Side(True)
    side.commit(0.0, [InventoryChange("put", "m", machine=Machine("m", size(999, 999)))], ())
    creates = [Request("create", f"r{n}", vms=(vm(f"v{n}"),)) for n in range(200)]
    for part in (creates[:100], creates[100:], [creates[n] for n in range(5, 200, 20)]):
        side.allocator.handle_all(part)
    batch = side.allocator.take_batch()
    assert len(batch.in_runs) > 150 and len(side.zone.vms) == 200
    answers = written(batch, 0.0)["answers"]
    expected = [answers[key_of("default", f"r{n}")] for n in range(5, 200, 20)]
    assert codec(type(batch.repeats[0])).encode_all(batch.repeats) == expected


def test_a_ledger_too_large_for_one_record_is_split_between_events():
    batch, bulky = Batch(9), Vm("v", size(1), metadata=(Pair("k", "x" * 900),))
    for n in range(1500):
        change = VmChange("placed", "t", bulky, "m", "", str(n), 0, 11 + 2 * n, 0.0)
        batch.events += [Verdict("t", str(n), "create", "placed"), change]
    values = [value for _, value, _ in written(batch, 0.0)["ledger"]]
    records = codec(LedgerRecord).decode_all(values)
    assert len(values) > 2 and max(map(len, values)) <= MAX_RECORD_BYTES
    assert [event for record in records for event in record.events] == batch.events
    assert [record.ends_commit for record in records] == [False] * (len(values) - 1) + [True]
    assert records[-1].sequence + len(records[-1].events) == 3009
