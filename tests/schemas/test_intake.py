import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.codec import codec
from schemas.inputs import Invalid, InventoryChange, Request, Unreadable
from schemas.intake import Intake
from schemas.keys import key_of, split_key
from schemas.model import Resources, Vm
from schemas.units import to_integer

read = Intake(Request).read


def create(size=None, **fields):
    vms = [{"vm_id": "v", "size": size or {"cpu_millis": 1000}}]
    return json.dumps({"op": "create", "request_id": "r", "vms": vms, **fields}).encode()


def test_json_and_avro_give_the_same_request():
    request = Request("create", "r", vms=(Vm("v", Resources(1000)),))
    assert read(create()) == read(codec(Request).encode(request)) == request


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (create({"cpu_millis": -1}), "cpu"),
        (create({"cpu_millis": float("nan")}), "cpu_millis"),
        (create({"memory_bytes": 10**30}), "memory"),
        (create({"cpu_millis": 0}), "zero"),
        (create({"cpus": 1}), "cpus"),
        (create(wait_seconds=float("inf")), ""),
        (create(priority=2**40), "priority"),
        (create(op="reboot"), "reboot"),
        (create(vms=[]), "number of VMs"),
        (create(vms=[{"vm_id": "v"}]), "size or a type"),
        (create(vms=[{"vm_id": "v", "type": "a"}] * 2), "twice"),
        (create(vms=[{"vm_id": str(n), "type": "a"} for n in range(1001)]), "1000"),
        (create(vms=[{"vm_id": f"{n:0255}", "type": "a" * 255} for n in range(1000)]), "limit"),
    ],
    ids=range(13),
)
def test_readable_but_invalid_requests_can_be_answered(data, cause):
    invalid = read(data)
    assert isinstance(invalid, Invalid)
    assert (invalid.tenant, invalid.request_id) == ("default", "r")
    assert cause in invalid.cause


@pytest.mark.parametrize(
    "data",
    [
        None,
        b"\xff\xfe\xfd",
        b"[1]",
        b"[" * 100_000,
        b"\xc3\x01" + bytes(20),
        create(request_id=""),
        create(request_id="\ud800"),
        create(tenant=7),
        create(tenant=""),
    ],
    ids=range(9),
)
def test_records_that_name_nobody_are_unreadable(data):
    assert isinstance(read(data), Unreadable)


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.booleans(), st.integers(0, 90), st.binary(max_size=6), st.integers(0, 3))
def test_any_damage_gives_something_that_an_agent_can_send_on(as_json, at, junk, dropped):
    whole = create() if as_json else codec(Request).encode(read(create()))
    content = read(whole[:at] + junk + whole[at + dropped :])
    assert codec(type(content)).decode(codec(type(content)).encode(content)) == content


def test_a_change_without_an_id_is_named_by_its_position():
    change = Intake(InventoryChange).read(b'{"op":"cordon","machine_id":"m"}', "inventory@0:7")
    assert change.request_id == "inventory@0:7"


def test_keys_never_collide():
    pairs = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), ("", "a/b/c")]
    assert [split_key(key_of(*pair)) for pair in pairs] == pairs


def test_decimal_amounts_add_up_exactly():
    assert to_integer("cpu", 0.3) + to_integer("cpu", "0.7") == to_integer("cpu", 1)
    assert to_integer("memory", "0.3") + to_integer("memory", "0.7") <= to_integer("memory", 1)
