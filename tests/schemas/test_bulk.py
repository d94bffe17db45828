"""The bulk codec must give what the plain one gives, or stand aside."""

import random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.binary import DecodeError
from schemas.bulk.codec import BulkCodec, bulk_codec
from schemas.codec import HEADER_BYTES, Codec, codec
from schemas.inputs import Request
from schemas.ledger import LedgerRecord, Tuned, Verdict, VmChange
from schemas.model import Amount, Group, Needs, Resources, Vm
from schemas.outputs import Decision, Placement
from schemas.proposals import Proposals
from schemas.snapshots import StateEntry
from tests.schemas.test_codec import CREATE, seeded, values

FULL_VM = Vm(
    "é" * 200,
    Resources(1000, 2**40, custom=(Amount("fpga", 5),)),
    needs=Needs(("ssd",), image="linux"),
    groups=(Group("a", "apart"), Group("b", "spread", "rack", False, max_skew=3)),
    lifetime_seconds=1.5,
    migratable=False,
)
FULL = Request("create", "r", "t", (FULL_VM, Vm("v", type="small")), -7, 2.5, zones=("a", "b"))
NUMBERS = [sign * 2**bits + n for bits in range(61) for sign in (1, -1) for n in (-1, 0)]
LEDGER = LedgerRecord(
    5,
    1.7e9,
    (
        Verdict("t", "r", "create", "placed", FULL),
        VmChange("placed", "t", FULL_VM, "m", "", "r", 0, 70_000, 1.7e9, 9),
        Verdict("t", "r2", "create", "rejected", CREATE, "quota", "x" * 70_000),
        Tuned("numbers", tuple(NUMBERS)),
    ),
)


@pytest.mark.parametrize("kind", [Proposals, LedgerRecord, Decision, Placement, StateEntry])
def test_it_agrees_with_the_plain_codec(kind):
    @settings(seeded, max_examples=10)
    @given(st.lists(values(kind), max_size=3))
    def agree(records):
        encoded = [codec(kind).encode(record) for record in records]
        assert bulk_codec(kind).encode_all(records) == encoded
        assert [bulk_codec(kind).decode(value) for value in encoded] == records

    agree()


def test_usual_records_need_no_help_from_the_plain_codec(monkeypatch):
    encoded = codec(LedgerRecord).encode(LEDGER)
    monkeypatch.delattr(Codec, "encode")
    assert bulk_codec(LedgerRecord).encode_all([LEDGER] * 20) == [encoded] * 20
    assert bulk_codec(LedgerRecord).decode_usual([encoded] * 20) == [LEDGER] * 20


def test_damaged_bytes_are_never_read_otherwise_than_by_the_plain_codec():
    rng, bulk, read = random.Random(1), bulk_codec(Request), 0
    sound = codec(Request).encode(CREATE)
    for _ in range(4000):
        data = bytearray(codec(Request).encode(rng.choice([CREATE, FULL])))
        at = rng.randrange(HEADER_BYTES - 1, len(data))
        noise = rng.choices([0, 1, 2, 3, 4, 127, 128, 254, 255], k=rng.choice([0, 1, 1, 2, 10]))
        data[at : at + rng.choice([0, 1, 1, len(data)])] = noise
        before, record, after = bulk.decode_usual([sound, bytes(data), sound])
        assert before == after and before in (CREATE, None)
        if record is not None:
            read += 1
            assert repr(record) == repr(codec(Request).decode(bytes(data)))
    assert 200 < read < 3000
    assert bulk.decode_usual([sound]) == [CREATE]


def test_a_bad_value_is_left_out_and_its_neighbours_are_read():
    sound = codec(Request).encode(CREATE)
    bad = [b"", b"{}", sound + b"\0", *(sound[:end] for end in range(len(sound)))]
    assert bulk_codec(Request).decode_usual([sound, *bad, sound]) == [
        CREATE,
        *[None] * len(bad),
        CREATE,
    ]
    with pytest.raises(DecodeError, match="cut short"):
        bulk_codec(Request).decode(sound[:-3])


def test_unusual_values_are_left_to_the_plain_codec():
    whole_seconds = msgspec.structs.replace(CREATE, wait_seconds=3)
    assert bulk_codec(Request).encode(whole_seconds) == codec(Request).encode(whole_seconds)
    for priority in (2**63, -(2**63) - 1):
        with pytest.raises(OverflowError):
            bulk_codec(Request).encode(msgspec.structs.replace(CREATE, priority=priority))


def test_equal_sizes_are_one_object():
    first, second = BulkCodec(Request).decode_usual([codec(Request).encode(CREATE)] * 2)
    assert first.vms[0].size is second.vms[0].size
