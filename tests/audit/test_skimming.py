"""Skimmed columns say what the decoded records say, and their digests miss no field."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from allocator.outputs import decisions_in, placement_of
from schemas.binary import DecodeError
from schemas.codec import HEADER_BYTES, codec
from schemas.ledger import LedgerRecord, Verdict, VmChange
from schemas.model import Pair, Seat
from schemas.outputs import Assignment, Decision, Placement
from streams.audit import digests
from streams.audit import feed as feeding
from streams.audit.findings import Broken
from streams.audit.ledger import LedgerAudit
from streams.audit.published import skimmed
from streams.audit.skimming.outline import Outline
from streams.audit.skimming.steps import hash_of
from streams.audit.start import Start
from tests.audit.histories import history
from tests.audit.script import Script, cores, feed, vm

VMS = (Assignment("v", "a"), Assignment("w", "b"))
DECISION = Decision("acme", "r", "create", "placed", vms=VMS, zone="z1")
PLACEMENT = Placement("acme", "v", "a", "", "placed", 1, cores(1), zone="z1")


@pytest.fixture(scope="module")
def ledger():
    return history(3, commits=40, changes=4)[0]


def commits_in(records):
    ends = [n + 1 for n, record in enumerate(records) if record.ends_commit]
    return map(records.__getitem__, map(slice, [0, *ends], ends))


@pytest.mark.parametrize("bytes_at_a_time", [1, 3000, 10**9])
def test_the_ledger_calls_for_the_digests_of_what_is_published(
    ledger, monkeypatch, bytes_at_a_time
):
    monkeypatch.setattr(feeding, "_BYTES_AT_A_TIME", bytes_at_a_time)
    expected = feed(LedgerAudit(Start()), ledger)
    events = [(n, e, r.time) for r in ledger for n, e in enumerate(r.events, r.sequence)]
    decisions = [one for commit in commits_in(ledger) for one in decisions_in(commit, "z1")]
    found = digests.of_decisions(digests.DECISIONS.of_records(decisions))
    assert found.tolist() == [expected.outputs[decision.sequence] for decision in decisions]
    running = [placement_of(e, n, t, "z1") for n, e, t in events if type(e) is VmChange]
    columns = digests.PLACEMENTS.of_records(running := [p for p in running if p.machine_id])
    found = digests.in_full(digests.of_placements(columns), columns["time"], columns["seat"])
    assert found.tolist() == [expected.outputs[placement.sequence] for placement in running]
    for sequence, event, _ in events:
        if type(event) is Verdict and event.input and "@" not in event.request_id:
            assert expected.inputs[sequence] == digests.of_input(event.input)


def test_each_field_of_a_decision_or_a_placement_changes_its_digest():
    texts = dict.fromkeys(("tenant", "request_id", "op", "outcome", "code", "reason"), "x")
    others = {"zones": ("z",), "policy_version": 1, "time": 1.0, "could_promise": 0}
    lists = [VMS[::-1], VMS[:1], (Assignment("v", "b"), Assignment("w", "a"))]
    decisions = [replace(DECISION, **{name: value}) for name, value in (texts | others).items()]
    decisions += [DECISION, *(replace(DECISION, vms=vms) for vms in lists)]
    found = digests.of_decisions(digests.DECISIONS.of_records(decisions))
    assert len(np.unique(found)) == len(decisions)
    names = "tenant vm_id machine_id previous_machine_id cause type image request_id"
    others = {"generation": 2, "size": cores(2), "priority": -1, "stopped": True, "seat": Seat()}
    others |= {"dedicated_cores": True, "metadata": (Pair("a", "b"),), "time": 1.0, "zone": "z1"}
    others |= dict.fromkeys(names.split(), "x")
    columns = digests.PLACEMENTS.of_records([replace(PLACEMENT, **{n: others[n]}) for n in others])
    found = digests.in_full(digests.of_placements(columns), columns["time"], columns["seat"])
    assert len(np.unique(found)) == len(others)


@pytest.mark.parametrize(
    ("key", "fields", "fault"),
    [
        ("acme/other", {}, "under the key"),
        ("acmer", {}, "under the key"),
        ("ac/me/r", {"tenant": "ac/me"}, "under the key"),
        ("a%2F/r", {"tenant": "a%2F"}, "under the key"),
        ("acme/r", {"zone": "z2"}, "another zone"),
        ("ac%2Fme/r", {"tenant": "ac/me"}, None),
        ("zürich/r/1", {"tenant": "zürich", "request_id": "r/1"}, None),
    ],
)
def test_a_decision_must_be_under_its_own_key_in_its_own_zone(key, fields, fault):
    decision = replace(DECISION, **fields)
    batch = (
        Decision,
        "z1",
        codec(Decision).decode,
        [key.encode()],
        [codec(Decision).encode(decision)],
    )
    if fault:
        with pytest.raises(ValueError, match=fault):
            skimmed(*batch)
    else:
        assert skimmed(*batch)["tenant"].tolist() == [hash_of(decision.tenant)]


def test_an_empty_record_is_not_taken_for_the_input_of_an_event_that_has_none():
    expected = feed(LedgerAudit(Start()), Script().machine("a").create(vm("v"), "a").records)
    assert 0 in expected.inputs
    assert digests.of_inputs([b""])[0] not in expected.inputs


def test_damaged_bytes_are_skimmed_only_if_they_can_be_decoded(ledger):
    rng, taken = random.Random(0), 0
    outline = Outline(LedgerRecord, ("sequence", "events.Verdict.tenant"), "events")
    for value in codec(LedgerRecord).encode_all(ledger) * 20:
        at = rng.randrange(HEADER_BYTES, len(value))
        damaged = value[:at] + rng.randbytes(rng.randrange(3)) + value[at + rng.choice((1, 9999)) :]
        columns = outline.read([damaged])
        try:
            record = codec(LedgerRecord).decode(damaged)
        except DecodeError:
            assert columns is None or columns.not_ascii.any()
        else:
            tenants = [hash_of(e.tenant) if type(e) is Verdict else 0 for e in record.events]
            assert columns is None or columns["events.Verdict.tenant"].tolist() == tenants
            taken += columns is not None
    assert taken > 10


def test_bad_text_in_the_verdict_of_a_plain_entry_is_unreadable():
    *head, last = Script().machine("a").create(vm("v"), "a", actor="somebody").records
    damaged = codec(LedgerRecord).encode(last).replace(b"somebody", b"some\xffody")
    with pytest.raises(Broken, match="unreadable: ledger partition 0, offset 1"):
        feed(LedgerAudit(Start()), [*head, damaged])


def test_a_violation_before_an_unreadable_record_comes_first_and_a_commit_must_end():
    records = Script().machine("a").create(vm("big", 9), "a").records
    with pytest.raises(Broken, match="capacity"):
        feed(LedgerAudit(Start()), [*records, b"junk"])
    with pytest.raises(Broken, match="never ends"):
        feed(LedgerAudit(Start()), [replace(records[0], ends_commit=False)])
