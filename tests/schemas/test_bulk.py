"""The compiled loops and fastavro must agree, and the compiled reader must name what is wrong."""

import io
import itertools
import json
import random
import subprocess
import sys
import time
from types import SimpleNamespace

import avro.io
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from schemas.binary import HEADER_BYTES, DecodeError, written
from schemas.bulk.transcoder import Transcoder
from schemas.codec import codec
from schemas.columns import Columns
from schemas.export import Derivation
from schemas.inputs import Request
from schemas.ledger import Fault, Held, LedgerRecord, Tuned, Verdict, VmChange
from schemas.model import Amount, Group, Needs, Resources, Vm
from schemas.outputs import Assignment, Decision, Placement
from schemas.proposals import Proposals
from schemas.releases import released
from schemas.snapshots import StateEntry
from schemas.versions import Version
from tests.schemas.test_codec import CREATE, plain, published, seeded, values

FULL_VM = Vm(
    "é" * 200,
    Resources(1000, 2**40, custom=(Amount("fpga", 5),)),
    needs=Needs(("ssd",), image="linux"),
    groups=(Group("a", "apart"), Group("b", "spread", "rack", False, max_skew=3)),
    lifetime_seconds=1.5,
    migratable=False,
)
FULL = Request("create", "r", "t", (FULL_VM, Vm("v", type="small")), -7, 2.5, zones=("a", "b"))
NUMBERS = [sign * 2**bits + n for bits in range(63) for sign in (1, -1) for n in (-1, 0)]
LEDGER = LedgerRecord(
    5,
    1.7e9,
    (
        Verdict("t", "r", "create", "placed", FULL),
        VmChange("placed", "t", FULL_VM, "m", "", "r", 0, 70_000, 1.7e9, 9),
        Verdict("t", "r2", "create", "rejected", CREATE, "quota", "x" * 70_000),
        Tuned("numbers", (*NUMBERS, 2**63 - 1, -(2**63))),
        Held("t", "r", ()),
        Fault("t", "r", "create", "it starts as a Held does"),
    ),
)


def both_ways(kind):
    derived = Derivation(kind)
    version = Version(derived.schema, derived.types)
    return version, Transcoder(version)


@pytest.fixture(params=[1 << 40, 0], ids=["fastavro", "compiled"])
def either_way(request, monkeypatch):
    monkeypatch.setattr("schemas.codec._bytes_left", request.param)


@pytest.mark.parametrize("kind", [Proposals, LedgerRecord, Decision, Placement, StateEntry])
def test_the_loops_agree_with_fastavro(kind):
    version, bulk = both_ways(kind)

    @settings(seeded, max_examples=10)
    @given(st.lists(values(kind), max_size=3))
    def agree(records):
        encoded = list(map(version.write, records))
        assert bulk.write(records) == encoded
        assert bulk.read(encoded) == list(map(version.read, encoded)) == records

    agree()


def test_the_loops_take_every_kind_of_value():
    version, bulk = both_ways(LedgerRecord)
    records = [LEDGER, replace(LEDGER, time=-3)] * 10
    encoded = list(map(version.write, records))
    assert bulk.write(records) == encoded
    assert bulk.read(encoded) == records


def test_damaged_bytes_are_read_alike_or_refused():
    rng, (version, bulk), read = random.Random(1), both_ways(Request), 0
    sound, full = version.write(CREATE), version.write(FULL)
    for _ in range(3000):
        data = bytearray(rng.choice([sound, full]))
        at = rng.randrange(HEADER_BYTES, len(data))
        noise = rng.choices([0, 1, 2, 3, 4, 127, 128, 254, 255], k=rng.choice([0, 1, 1, 2, 10]))
        data[at : at + rng.choice([0, 1, 1, len(data)])] = noise
        before, record, after = bulk.read([sound, bytes(data), sound])
        assert before == after and before in (CREATE, None)
        if (vouched := version.read(bytes(data))) or not record:
            assert repr(record) == repr(vouched)
        else:  # an array in blocks
            body = avro.io.BinaryDecoder(io.BytesIO(data[HEADER_BYTES:]))
            assert avro.io.DatumReader(published("requests")).read(body) == plain(record)
        read += record is not None
    assert 200 < read < 2500


def test_a_bad_value_is_left_out_and_its_neighbours_are_read(either_way):
    sound = codec(Request).encode(CREATE)
    bad = [b"", b"{}", sound + b"\0", *(sound[:end] for end in range(len(sound)))]
    assert codec(Request).decode_usual([sound, *bad, sound]) == [CREATE, *[None] * len(bad), CREATE]
    for data in bad:
        with pytest.raises(DecodeError):
            codec(Request).decode_all([sound, data])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"\x01", "unknown symbol, branch or truth value, at Request.op"),
        (b"\x00\x01", "negative length, at Request.request_id"),
        (b"\x00\x82\x00r\x02t", "padded with zeros, at Request.request_id"),
        (b"\x00\x02r\x02t\x00" + b"\xff" * 9 + b"\x02", "longer than 64 bits, at Request.priority"),
        (b"\x00\x02r\x02t" + written("long", 2**62), "cut short, at Request.vms"),
        (b"\x00\x02r\x02t" + written("long", -(2**63)), "cut short, at Request.vms"),
        (b"\x00\x02r\x02t\x01\x01", "negative length, at Request.vms"),
        (b"\x00\x02r\x02t\x02\x02v\x01", "branch or truth value, at Vm.size"),
        (b"\x00\x02r\x02t\x00\x00\x00\x02", "truth value, at Request.allow_move"),
        (b"\x00\x02r\x02t" + bytes(99), "followed by more bytes"),
    ],
    ids=range(10),
)
def test_malformed_bytes_are_refused_with_the_cause(either_way, body, cause):
    with pytest.raises(DecodeError, match=cause):
        codec(Request).decode(codec(Request).header + body + bytes(9))


def test_text_that_is_not_utf_8_is_refused(either_way):
    with pytest.raises(DecodeError, match="not UTF-8"):
        codec(Request).decode(
            codec(Request).encode(CREATE).replace(b"\x02r\x02t", b"\x02\xff\x02t")
        )


@pytest.mark.parametrize("blocks", [b"\x02\x02a\x02\x02b", b"\x01\x04\x02a\x02\x02b"])
def test_arrays_in_blocks_are_read(either_way, blocks):
    whole = codec(Request).encode(Request("route", "r", "t", zones=("a", "b")))
    split = whole.replace(b"\x04\x02a\x02b", blocks)
    assert split != whole
    assert codec(Request).decode(split).zones == ("a", "b")


def test_a_number_that_does_not_fit_is_refused(either_way):
    for priority in (2**63, -(2**63) - 1):
        with pytest.raises(OverflowError):
            codec(Request).encode(replace(CREATE, priority=priority))


def test_equal_sizes_are_one_object(either_way):
    first, second = codec(Request).decode_all([codec(Request).encode(CREATE)] * 2)
    assert first.vms[0].size is second.vms[0].size


def in_format_1(name, fields):
    schema = released()["1"][name]
    return Version(schema, {}).header + written(schema, fields)


def test_a_request_of_format_1_is_migrated_and_as_strictly_checked(either_way):
    vms = [{"vm_id": "a"}, {"vm_id": "b", "on_failure": "lose", "migratable": False}]
    value = in_format_1("Request", {"op": "create", "request_id": "r", "vms": vms})
    assert codec(Request).decode(value).vms == (
        Vm("a"),
        Vm("b", on_failure="lose", migratable=False),
    )
    with pytest.raises(DecodeError, match="more bytes"):
        codec(Request).decode(value + b"\0")


def test_proposals_of_format_1_are_an_empty_run(either_way):
    content = ("berth.Unreadable", {"cause": "", "first_bytes": b""})
    head = {"agent": "a", "partition": 1, "previous_offset": 2, "policy_version": 3}
    value = in_format_1("Proposals", head | {"proposals": [{"offset": 3, "content": content}]})
    assert codec(Proposals).decode(value) == Proposals(**head)


def test_an_output_of_a_later_release_is_read_as_far_as_it_is_known(either_way):
    decision = Decision("t", "r", "create", "placed")
    value = b"\xc3\x01" + b"anything" + codec(Decision).encode(decision)[HEADER_BYTES:] + b"\x02n"
    assert codec(Decision).decode(value) == decision


def test_fields_that_an_older_schema_lacks_take_their_defaults():
    derived = Derivation(Request)
    older = json.loads(json.dumps(derived.schema))
    older["fields"] = [f for f in older["fields"] if f["name"] not in ("priority", "actor")]
    version = Version(older, derived.types, migrations={})
    value = version.write(replace(CREATE, priority=5, reason="kept"))
    assert (
        version.read(value) == Transcoder(version).read_one(value) == replace(CREATE, reason="kept")
    )


def test_a_slow_stream_never_counts_as_many(monkeypatch):
    seconds = itertools.count(time.monotonic())
    monkeypatch.setattr("schemas.codec._bytes_left", 1)
    monkeypatch.setattr("schemas.codec._counted_at", next(seconds))
    monkeypatch.setattr("schemas.codec.time", SimpleNamespace(monotonic=seconds.__next__))
    monkeypatch.delattr("schemas.codec._bulk")
    large = replace(CREATE, reason="x" * 30_000)
    for _ in range(100):
        assert codec(Request).decode(codec(Request).encode(large)) == large


def test_numba_is_loaded_only_for_many_records():
    program = """
import sys, berth, berth.cli.vms.vm
from schemas.codec import codec
from schemas.outputs import Decision
value = codec(Decision).encode(Decision("t", "r", "create", "placed"))
for count in (100, 100_000):
    codec(Decision).decode_all([value] * count)
    print("numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"False", b"True"]


def test_a_traceback_that_is_kept_does_not_stop_the_loops():
    version, bulk = both_ways(Request)
    with pytest.raises(IndexError) as kept:
        bulk._run(lambda *_: [][0], bulk._writing, [CREATE])
    assert bulk.write([FULL] * 50) == [version.write(FULL)] * 50 and kept.traceback


def decision_columns(count):
    ids = [f"é{n}" * (n % 9) for n in range(count)]
    where = Columns(Assignment, machine_id=["m"] * count, vm_id=ids)
    numbers = list(itertools.islice(itertools.cycle(NUMBERS), count))
    same = dict.fromkeys(("outcome", "op", "request_id", "tenant"), ids)
    return Columns(Decision, digest=numbers, vms=(where, where), time=[1.5] * count, **same)


@pytest.mark.parametrize("count", [1, 15, 16, 2**16])
def test_the_loop_writes_columns_as_it_does_their_records(count):
    (version, bulk), columns = both_ways(Decision), decision_columns(count)
    values = bulk.write_columns(columns, is_bare=False)
    assert values == bulk.write(columns.records) and values[-1] == version.write(
        columns.records[-1]
    )
    assert bulk.write_columns(columns, is_bare=True) == [value[HEADER_BYTES:] for value in values]


def test_columns_that_the_loop_does_not_take_are_converted_or_refused():
    columns = decision_columns(3)
    expected = codec(Decision).encode_columns(columns, is_bare=True)
    numpy_times = Columns(Decision, **columns.fields | {"time": list(np.full(3, 1.5))})
    assert codec(Decision).encode_columns(numpy_times, is_bare=True) == expected
    with pytest.raises(ValueError, match="differ in length"):
        codec(Decision).encode_columns(Columns(Decision, **columns.fields | {"time": [1.5]}))
    with pytest.raises(TypeError, match="lack request_id"):
        codec(Decision).encode_columns(Columns(Decision, tenant=["t"]))
