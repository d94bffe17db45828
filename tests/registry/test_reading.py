"""What becomes of one value, by its schema and the state of the registry."""

import json
import random

import pytest

from berth import Vm, size
from berth.client.connecting import connection_from, environment_for
from schemas.binary import written
from schemas.codec import codec
from schemas.export import avsc_text
from schemas.inputs import Request, Unreadable
from schemas.jobs import JobChange, JobPositions
from schemas.outputs import Decision
from schemas.wire import prefix_of
from streams.kafka.connection import Connection
from streams.kafka.encoding import decoder, encoder, intake_of, publisher
from streams.kafka.errors import FatalError, RegistryDown
from tests.registry.server import LOGIN
from tests.registry.support import VM, array, creating, framed, record, their_request
from tests.streams.live import eventually

WANTED = Request("create", "a", "t", (Vm("a", size(1, 1)),))


@pytest.fixture
def connection(registry):
    return Connection(settings=registry.settings)


@pytest.fixture
def read(connection):
    return intake_of(connection, Request).read


def test_a_zone_without_a_registry_uses_the_plain_codec_itself():
    plain = Connection()
    assert decoder(plain, Decision) == codec(Decision).decode
    assert encoder(plain, "z", "decisions") == codec(Decision).encode
    assert publisher(plain, "z", ["decisions"], print) is print
    refused = intake_of(plain, Request).read(framed(1, their_request(), creating("a")))
    assert "no schema registry is configured" in refused.cause


def test_all_encodings_are_read(registry, connection, read):
    theirs = framed(registry.add("s", their_request()), their_request(), creating("a"))
    ours = encoder(connection, "z", "requests")(WANTED)
    as_json = json.dumps({k: v for k, v in creating("a").items() if k != "trace"}).encode()
    assert ours.startswith(prefix_of(2))
    for value in (theirs, ours, as_json, codec(Request).encode(WANTED)):
        assert read(value) == WANTED


def test_a_schema_may_refer_to_others(registry, read):
    registry.add("vm", VM)
    references = [{"name": "berth.Vm", "subject": "vm", "version": 1}]
    number = registry.add("s", their_request(vms=array("berth.Vm")), references=references)
    assert read(framed(number, their_request(), creating("a"))) == WANTED


def test_a_later_release_s_record_is_read_with_its_unions(registry, connection):
    later = json.loads(avsc_text(JobChange))
    later["fields"].append({"name": "added", "type": "long", "default": 0})
    change = JobChange(JobPositions(3, 4))
    value = prefix_of(registry.add("s", later)) + codec(JobChange).encode(change)[10:] + b"\x02"
    assert decoder(connection, JobChange)(value) == change


def doubling(depth):
    inner = record("N0")
    for level in range(1, depth):
        inner = record(f"N{level}", left=inner, right=f"berth.N{level - 1}")
    return inner


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ("{", "cannot be used"),
        ("[" * 100_000, "cannot be used"),
        (their_request(extra=array("null")), "items take no bytes"),
        (their_request(extra=["null", "berth.Request"]), "contains itself"),
        (their_request(extra=doubling(25)), "take no bytes"),
        (their_request(extra="x" * 300_000), "longer than"),
        (their_request(tenant="long"), "cannot be read as Berth's Request"),
        (record("Request", tenant="string"), "cannot be read as Berth's Request"),
        ('"string"', "cannot be read as Berth's Request"),
    ],
    ids=range(9),
)
def test_a_schema_that_cannot_serve_makes_a_dead_letter(registry, read, schema, cause):
    body = framed(1, their_request(), creating("a"))[5:]
    assert cause in read(prefix_of(registry.add("s", schema)) + body).cause


def test_other_faults_of_a_record_are_named(registry, read):
    schema = their_request()
    value = framed(registry.add("s", schema), schema, creating("a"))
    huge = b"\0" + written("long", 1 << 60)
    proto = registry.add("p", 'syntax = "proto3";', schemaType="PROTOBUF")
    assert "PROTOBUF, not Avro" in read(prefix_of(proto) + b"x").cause
    assert "no schema with the id 77" in read(prefix_of(77) + b"x").cause
    assert "more bytes follow" in read(value + b"x").cause
    assert "cannot be read" in read(value[:5] + huge).cause
    assert "the limit is" in read(framed(1, schema, creating("a") | {"trace": "x" * 200_000})).cause
    registry.fail(500)  # no registry has such ids, so none is asked
    for junk in (b"\0", b"\0\0\0\0\0", b"\0\xff\xff\xff\xffx"):
        assert isinstance(read(junk), Unreadable)


def test_no_damage_to_a_record_raises(registry, read):
    value = framed(registry.add("s", their_request()), their_request(), creating("a"))
    chance, kinds = random.Random(1), set()
    for _ in range(2000):
        damaged = bytearray(value)
        damaged[chance.randrange(5, len(value))] = chance.randrange(256)
        kinds.add(type(read(bytes(damaged))))
    assert {Request, Unreadable} <= kinds


@pytest.mark.parametrize("fault", ["refuse", "hang", 401, 403, 404, 429, 500, 503])
def test_an_outage_says_nothing_about_a_record(registry, monkeypatch, fault):
    monkeypatch.setattr("streams.kafka.registry.PATIENCE_SECONDS", 0)
    connection = Connection(settings=registry.settings | {"schema.registry.timeout": "0.3"})
    read = intake_of(connection, Request).read
    value = framed(registry.add("s", their_request()), their_request(), creating("a"))
    registry.fail(fault)
    with pytest.raises(RegistryDown, match=registry.url):
        read(value)
    registry.mend()
    assert read(value) == WANTED


def test_a_schema_that_berth_may_not_read_is_waited_for(registry, connection, read):
    topic = "berth.z.requests"
    number = registry.add(f"{topic}-value", their_request())
    registry.hidden_subjects.add(f"{topic}-value")
    eventually(
        lambda: (
            connection.registry.has_answered(number, topic)
            or "read" in str(connection.registry.outage())
        )
    )
    assert f"does not let Berth read {topic}-value" in str(connection.registry.outage())
    assert not connection.registry.has_answered(number, topic)
    registry.hidden_subjects.clear()
    eventually(lambda: connection.registry.has_answered(number, topic))
    assert read(framed(number, their_request(), creating("a"))) == WANTED
    eventually(lambda: connection.registry.has_answered(77, topic))


def test_an_incompatible_subject_is_for_the_operator(registry, connection):
    registry.refused_subjects.add("berth.z.decisions-value")
    with pytest.raises(FatalError, match=r"refuses berth\.z\.decisions-value: .*incompatible"):
        encoder(connection, "z", "decisions")


def test_settings_reach_a_child_and_secrets_stay_out_of_sight(registry, monkeypatch):
    monkeypatch.setenv("BERTH_SCHEMA_REGISTRY", "http://127.0.0.1:1")
    monkeypatch.setenv("BERTH_KAFKA_SCHEMA_REGISTRY_BASIC_AUTH_USER_INFO", LOGIN)
    assert connection_from().settings["schema.registry.url"] == "http://127.0.0.1:1"
    parent = connection_from(schema_registry=registry.url)
    assert parent.settings == registry.settings
    assert LOGIN not in repr(parent) + parent.redact(f"sent {LOGIN}")
    with pytest.raises(ValueError, match="cannot hold a password") as refusal:
        connection_from(schema_registry=f"http://{LOGIN}@127.0.0.1:1")
    assert LOGIN not in str(refusal.value)
    with pytest.raises(ValueError, match="starts with http"):
        connection_from(schema_registry="127.0.0.1:1")
    with pytest.raises(ValueError, match="Unrecognized properties: colour"):
        connection_from(settings=registry.settings | {"schema.registry.colour": "red"})
    monkeypatch.setattr("os.environ", environment_for(parent))
    assert connection_from() == parent
