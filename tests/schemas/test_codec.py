import io
import typing

import avro.io
import avro.schema
import msgspec
import pytest
from avro.compatibility import ReaderWriterCompatibilityChecker, SchemaCompatibilityType
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.catalog import TOPIC_RECORDS
from schemas.codec import HEADER_BYTES, MAX_RECORD_BYTES, codec
from schemas.export import AVSC, avsc_text
from schemas.inputs import Request
from schemas.ledger import Cleared, LedgerRecord, Verdict
from schemas.model import Record, Resources, Vm
from schemas.releases import FORMAT, OPEN_ENDED, released

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)
RELEASED = sorted(AVSC.glob("released/*/*.avsc"))
OUTPUTS = [path for path in RELEASED if TOPIC_RECORDS[path.stem].__name__ in OPEN_ENDED]
CREATE = Request("create", "r", "t", (Vm("v", Resources(1000, 2**30)),))


def values(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return st.sampled_from(arguments)
    if origin is tuple:
        return st.lists(values(arguments[0]), max_size=2).map(tuple)
    if arguments:
        return st.one_of(*map(values, arguments))
    if issubclass(hint, Record):
        return st.builds(hint, **{f.name: values(f.type) for f in msgspec.structs.fields(hint)})
    special = {
        int: st.integers(-(2**63), 2**63 - 1),
        float: st.floats(allow_nan=False),
        str: st.text(max_size=4) | st.just("é" * 70),
    }
    return special[hint] if hint in special else st.from_type(hint)


def plain(value):
    if isinstance(value, Record):
        return {name: plain(getattr(value, name)) for name in value.__struct_fields__}
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def published(topic):
    return avro.schema.parse((AVSC / f"{topic}.avsc").read_text())


@pytest.mark.parametrize("topic", TOPIC_RECORDS)
def test_avsc_file_is_current(topic):
    assert (AVSC / f"{topic}.avsc").read_text() == avsc_text(TOPIC_RECORDS[topic])


@pytest.mark.parametrize("topic", TOPIC_RECORDS)
def test_codec_agrees_with_the_avro_library(topic):
    fast, schema = codec(TOPIC_RECORDS[topic]), published(topic)

    @seeded
    @given(values(TOPIC_RECORDS[topic]))
    def agree(record):
        encoded = fast.encode(record)
        assert fast.decode(encoded) == record
        body = avro.io.BinaryDecoder(io.BytesIO(encoded[10:]))
        assert avro.io.DatumReader(schema).read(body) == plain(record)
        # The library guesses a branch from field names, and takes a Cleared for a VmChange.
        if not any(type(event) is Cleared for event in getattr(record, "events", ())):
            reference = io.BytesIO()
            reference.write(b"\xc3\x01" + schema.fingerprint())
            avro.io.DatumWriter(schema).write(plain(record), avro.io.BinaryEncoder(reference))
            assert encoded == reference.getvalue()

    agree()


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_schema_still_reads_its_released_version(path):
    old = avro.schema.parse(path.read_text())
    result = ReaderWriterCompatibilityChecker().get_compatibility(published(path.stem), old)
    assert result.compatibility is SchemaCompatibilityType.compatible, result.messages


def test_the_format_is_the_last_released_or_the_next():
    """Once a format is released, a change to a record needs a new one."""
    last = max(map(int, released()))
    filed = {
        p.stem: avro.schema.parse(p.read_text()) for p in RELEASED if p.parent.name == str(last)
    }
    is_changed = any(published(t).fingerprint() != s.fingerprint() for t, s in filed.items())
    assert last + 1 == FORMAT or (last == FORMAT and not is_changed)


@pytest.mark.parametrize("path", OUTPUTS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_subscriber_of_a_release_reads_the_fields_that_it_knows(path):
    old, record = avro.schema.parse(path.read_text()), TOPIC_RECORDS[path.stem]

    @settings(seeded, max_examples=10)
    @given(values(record))
    def reads(new):
        body = avro.io.BinaryDecoder(io.BytesIO(codec(record).encode(new)[HEADER_BYTES:]))
        assert avro.io.DatumReader(old).read(body).items() <= plain(new).items()

    reads()


def test_long_runs_are_split_by_bytes():
    events = [Verdict("t", str(n), "create", "rejected", reason="x" * 4000) for n in range(500)]
    ledger = codec(LedgerRecord)
    parts = list(ledger.encode_split(events, lambda a, b: LedgerRecord(a, 0, tuple(events[a:b]))))
    assert max(map(len, parts)) <= MAX_RECORD_BYTES
    assert [event for part in parts for event in ledger.decode(part).events] == events
