"""Metadata, and the requests that stop, start and change a VM."""

import json

import pytest

from allocator.outputs import placement_of
from berth.analysis.replay.rows import event_rows
from berth.dashboard.index import Name
from berth.files import InputError, read_vms
from berth.files.profiles import profile_cells
from schemas.inputs import Change, Invalid, Request
from schemas.intake import Intake
from schemas.metadata import dict_of, pairs_of, to_json
from schemas.model import Pair, Quota, Vm
from schemas.validation import InvalidInput, check
from tests.allocator.bench import vm
from tests.audit.script import TENANT, Script
from tests.dashboard.test_index import commits_in, filled
from tests.vms.support import Watched, tagged


def metadata_in(zone):
    return {change.vm.vm_id: dict_of(change.vm.metadata) for change in zone.zone.vms.values()}


@pytest.mark.parametrize("at_a_time", [1, 20])
def test_each_vm_keeps_its_own_metadata_as_rows_are_used_again(at_a_time):
    zone = Watched(a=64)

    def send(op, vms):
        requests = [Request(op, "", "t", (each,)) for each in vms]
        for first in range(0, len(requests), at_a_time):
            zone.send(*requests[first : first + at_a_time])

    send("create", [tagged(f"v{n}", name=str(n)) for n in range(20)])
    assert len(zone.zone.table.shape_numbers) == 1
    send("delete", [Vm(f"v{n}") for n in range(10)])
    assert [dict_of(c.vm.metadata) for c in zone.changes[20:]] == [
        {"name": str(n)} for n in range(10)
    ]
    send("create", [vm(f"v{n}") for n in range(10)])
    assert metadata_in(zone) == {f"v{n}": {"name": str(n)} if n >= 10 else {} for n in range(20)}
    assert len(zone.zone.table.metadata) == 10


def test_metadata_and_a_stop_last_through_a_resize_a_move_and_a_failover():
    zone = Watched(a=8, b=8)
    zone.create(tagged("v", name="shop"))
    zone.act("stop", "v")
    zone.request("resize", vm("v", 2))
    zone.about("move", "v")
    zone.confirm_moves()
    zone.inventory("fenced", zone.where()["v"])
    placements = [placement_of(change, 0, 0, "z") for change in zone.changes[1:]]
    assert [p.cause for p in placements] == ["changed", "resized", "moving", "moved", "restarted"]
    assert {(p.stopped, p.metadata) for p in placements} == {(True, (Pair("name", "shop"),))}


def test_a_stopped_vm_keeps_its_room_and_its_quota():
    zone = Watched(a=4)
    zone.config("put_quota", quota=Quota("t", 1))
    zone.create(vm("v", 3))
    assert zone.act("stop", "v").outcome == "applied"
    assert zone.create(vm("w")).code == "quota"
    assert zone.create(vm("w", 2), tenant="other").code == "enough_resources"


def test_a_change_sets_what_it_names_and_keeps_the_rest():
    zone = Watched(a=8)
    zone.create(tagged("v", a="1", b="2", c="3"), priority=3)
    zone.act("change", "v", metadata=pairs_of({"a": "9", "d": ""}), remove_metadata=("b", "x"))
    zone.act("change", "v", on_failure="stay", migratable=False)
    now = zone.show("v")
    assert now.metadata == {"a": "9", "c": "3", "d": ""}
    assert (now.priority, now.on_failure, now.migratable) == (3, "stay", False)
    zone.inventory("fenced", "a")
    assert zone.where() == {"v": "a"}


def test_a_vm_that_becomes_spot_makes_way_for_a_waiter():
    zone = Watched(a=4)
    zone.create(vm("v", 4))
    zone.create(vm("w", 4), wait_seconds=100)
    zone.act("change", "v", priority=-1)
    assert zone.where() == {"w": "a"}


def test_a_vm_that_becomes_migratable_lets_its_drain_go_on():
    zone = Watched(a=4)
    zone.create(vm("v", migratable=False))
    zone.machine("b")
    zone.inventory("drain", "a")
    zone.act("change", "v", migratable=True)
    assert zone.moving() == {"v": "b"}


def test_a_change_is_whole_or_nothing_and_only_of_the_owners_settled_vms():
    zone = Watched(a=8)
    zone.create(vm("v"), vm("w"))
    full = pairs_of({str(n): "" for n in range(64)})
    zone.act("change", "w", metadata=full)
    assert zone.act("change", "v", "w", metadata=(Pair("x", ""),)).code == "metadata_too_large"
    assert zone.act("stop", "v", tenant="other").code == "unknown_vm"
    assert zone.act("stop", "v", "absent").code == "unknown_vm"
    zone.machine("b")
    zone.about("move", "w")
    assert zone.act("stop", "v", "w").code == "vm_moving"
    assert zone.causes("v") == ["placed"]


@pytest.mark.parametrize(
    ("op", "metadata", "change", "cause"),
    [
        ("create", pairs_of({str(n): "" for n in range(65)}), None, "number of metadata keys"),
        ("create", pairs_of({"": "x"}), None, "key is empty"),
        ("create", pairs_of({"k": "x" * 4097}), None, "'k' is longer than 4096"),
        ("create", pairs_of(dict.fromkeys("abcd", "x" * 4096)), None, "longer than 16384"),
        ("create", (Pair("k", "1"), Pair("k", "2")), None, "given twice"),
        ("create", pairs_of({"k": 1}), None, "pairs of text"),
        ("change", pairs_of({"k": "v"}), Change(priority=1), "give it in `change`"),
        ("change", (), Change(), "a change needs"),
        ("change", (), Change((Pair("k", ""),), ("k",)), "given twice"),
        ("stop", (), Change(priority=1), "takes no change"),
    ],
)
def test_bad_metadata_and_changes_are_refused_with_their_cause(op, metadata, change, cause):
    asked = vm("v")
    asked.metadata = metadata
    with pytest.raises(InvalidInput, match=cause):
        check(Request(op, "r", "t", (asked,), change=change))


def test_json_has_metadata_as_an_object():
    def read(metadata):
        vms = [{"vm_id": "v", "type": "t", "metadata": metadata}]
        return Intake(Request).read(
            json.dumps({"op": "create", "request_id": "r", "vms": vms}).encode()
        )

    metadata = {"metadata": "x", "a": "é"}
    assert read(metadata) == read([{"key": "a", "value": "é"}, {"key": "metadata", "value": "x"}])
    assert json.loads(to_json(read(metadata)))["vms"][0]["metadata"] == metadata
    assert read({"n": 1}) == Invalid("create", "default", "r", "the metadata 'n' must be text")


def test_vms_csv_has_a_metadata_column(tmp_path):
    path, header = tmp_path / "vms.csv", "vm_id,cpu,memory_gib,metadata\n"
    path.write_text(header + 'a,1,1,name=x=y; net=dmz\nb,1,1,"{""k"": ""1;2""}"\nc,1,1,\n')
    profiles = read_vms(path).profiles
    found = [dict_of(profile.vm("v").metadata) for profile in profiles]
    assert found == [{"name": "x=y", "net": "dmz"}, {"k": "1;2"}, {}]
    assert profile_cells(profiles[1])["metadata"] == '{"k":"1;2"}'
    path.write_text(header + "a,1,1,just a note\n")
    with pytest.raises(InputError, match="KEY=VALUE"):
        read_vms(path)


def test_metadata_reaches_exports_and_the_dashboards_search(tmp_path):
    records = Script().machine("a").create(tagged("v", name="shop-1"), "a").records
    rows = [row for c in commits_in(records) for e in c.entries for row in event_rows(c, e)]
    assert json.loads(rows[-1].metadata) == {"name": "shop-1"}
    with filled(tmp_path, records) as index:
        assert list(index.vms_with("shop")) == [Name("v", TENANT)]
        assert list(index.vms_with("name")) == []
