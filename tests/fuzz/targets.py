"""Each target takes any bytes, and raises only for a fault. A first byte chooses among readers."""

import io
import json
import tomllib
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import fastavro
import msgspec
import numpy as np

from allocator.policy import PRESETS, PolicyError, check_policy
from allocator.toml import parse_toml
from berth.analysis.trace import load_trace
from berth.defrag.plan_file import read_plan
from berth.files import InputError
from berth.files.quotas import read_quotas
from berth.importers import openstack
from berth.jobs.files import read_job
from schemas.binary import HEADER_BYTES, DecodeError
from schemas.bulk.program import Program
from schemas.bulk.reading import NOTES, tokens_of
from schemas.codec import codec
from schemas.export import Derivation
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.intake import Intake
from schemas.jobs import JobRequest
from schemas.ledger import LedgerRecord
from schemas.validation import check, check_machine
from schemas.versions import Version
from tests.fuzz import seeds

_INPUTS = (Request, InventoryChange, ConfigChange)
_RECORDS = (*_INPUTS, LedgerRecord, JobRequest)
_scratch = TemporaryDirectory(prefix="berth-fuzz-")


def _chosen(choices, data):
    return choices[data[0] % len(choices) if data else 0], data[1:]


@cache
def _version_of(kind):
    derived = Derivation(kind)
    version = Version(derived.schema, derived.types)
    return version, Program(version, reading=True), fastavro.parse_schema(derived.schema)


def _is_read_in_python(version, program, value):
    """The fuzzer sees no branch of machine code, so the reader's loop also runs uncompiled."""
    notes, out = np.zeros((len(program.steps), NOTES), object), np.zeros(16 * len(value), np.uint8)
    tables = program.steps, program.constants.tobytes(), notes, version.header
    tokens_of.py_func(*tables, msgspec.msgpack.encode([value]), out)
    return out[5]


def avro(data):
    kind, body = _chosen(_RECORDS, data)
    version, program, schema = _version_of(kind)
    value = version.header + body
    is_well_formed, vouched = _is_read_in_python(version, program, value), version.read(value)
    try:
        record = codec(kind).decode(value)
    except DecodeError as error:
        assert vouched is None and (not is_well_formed or "UTF-8" in str(error))
        return
    again = codec(kind).encode(record)
    assert is_well_formed and again == version.write(record)
    assert again == value or vouched is None
    theirs, ours = (
        fastavro.schemaless_reader(io.BytesIO(each), schema, None)
        for each in (body, again[HEADER_BYTES:])
    )
    assert repr(theirs) == repr(ours)


def intake(data):
    kind, value = _chosen(_INPUTS, data)
    content = Intake(kind).read(value, "given")
    passed_on = codec(type(content))
    assert passed_on.decode(passed_on.encode(content)) == content


def policy(data):
    text = data.decode(errors="replace")
    with suppress(PolicyError):
        check_policy(text)
    try:
        parse_toml(text)
    except ValueError as error:
        if "dotted parts" in str(error):
            with suppress(ValueError):
                assert _depth(tomllib.loads(text)) > 16


def _depth(value):
    if isinstance(value, list):
        return max(map(_depth, value), default=0)
    return 1 + _depth(list(value.values())) if isinstance(value, dict) else 0


def _saved(name, content):
    path = Path(_scratch.name, name)
    path.write_bytes(content)
    return path


@cache
def _sound_tables():
    return {name: _saved(f"{name}.csv", text.encode()) for name, text in seeds.TABLES.items()}


def tables(data):
    """Whatever the readers take, a zone must take too."""
    name, content = _chosen(list(seeds.TABLES), data)
    if data[:1] < b"\xf0":  # guessing an encoding is slow, so few inputs are left to that
        content = content.decode(errors="ignore").encode()
    paths = {"machines": _sound_tables()["machines"], "types": _sound_tables()["types"]}
    paths |= {"vms": _sound_tables()["vms"], name: _saved("fuzzed.csv", content)}
    with suppress(InputError):
        if name == "quotas":
            records = [ConfigChange("put_quota", quota=quota) for quota in read_quotas(paths[name])]
        else:
            trace = load_trace(**paths)
            for machine in (machine for zone in trace.machines.values() for machine in zone):
                check_machine(machine)
            records = [step.record for step in trace.steps()]
        for record in records:
            check(record)
            codec(type(record)).encode(record)


DOCUMENT_READERS = (
    read_job,
    read_plan,
    openstack.read_hypervisors,
    openstack.read_services,
    openstack.read_servers,
    openstack.read_flavors,
    lambda path: openstack.read_server_groups([path]),
)


def documents(data):
    read, content = _chosen(DOCUMENT_READERS, data)
    with suppress(InputError):
        read(_saved("fuzzed", content))


def _numbered(kinds, encode):
    usable = (record for record in seeds.RECORDS if type(record) in kinds)
    return [bytes([kinds.index(type(record))]) + encode(record) for record in usable]


def _as_avro(record):
    return codec(type(record)).encode(record)


TARGETS = {
    "codec": (avro, _numbered(_RECORDS, lambda record: _as_avro(record)[HEADER_BYTES:])),
    "intake": (intake, _numbered(_INPUTS, msgspec.json.encode) + _numbered(_INPUTS, _as_avro)),
    "policy": (policy, [seeds.POLICY.encode(), *(path.read_bytes() for path in PRESETS.values())]),
    "tables": (tables, [bytes([n]) + t.encode() for n, t in enumerate(seeds.TABLES.values())]),
    "documents": (
        documents,
        [b"\0" + seeds.JOB.encode()]
        + [bytes([n]) + json.dumps(each).encode() for n, each in enumerate(seeds.DOCUMENTS)],
    ),
}
"""Each with its seeds."""
