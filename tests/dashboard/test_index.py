from collections import defaultdict
from contextlib import closing

import pytest
from msgspec.structs import asdict, replace

from berth.analysis.replay.rows import event_rows, for_its_request
from berth.dashboard.index import MACHINE, REJECTION, REQUEST, VM, Index, Name
from berth.dashboard.standing import ended
from schemas.snapshots import Checkpoint
from streams.audit.commits import Commits
from tests.audit.histories import history
from tests.audit.script import EVACUATE, TENANT, Script, vm


def commits_in(records):
    commits = Commits()
    return [commit for item in enumerate(records) if (commit := commits.add(*item))]


def filled(folder, records):
    index = Index(folder, "origin")
    index.start_over(Checkpoint(), ())
    for commit in commits_in(records):
        index.add(commit)
    return closing(index)


def whole_history(index, kind, name):
    rows, before = [], None
    while page := index.history(kind, name, 3, before):
        before = [int(row.pop("position")) for row in page][-1]
        assert all(row.pop("named") == [] for row in page)
        rows += page
    return rows[::-1]


def test_each_history_is_that_of_the_ledger(tmp_path):
    records, expected = history(1)[0], defaultdict(list)
    for commit in commits_in(records):
        for row in (row for entry in commit.entries for row in event_rows(commit, entry)):
            expected[VM, Name(row.vm_id, row.tenant)].append(asdict(row))
            expected[REQUEST, Name(row.request_id, row.request_tenant)].append(
                asdict(for_its_request(row))
            )
            for machine_id in {row.machine_id, row.previous_machine_id}:
                expected[MACHINE, Name(machine_id, "")].append(asdict(row))
    with filled(tmp_path, records) as index:
        found = {
            (kind, name): whole_history(index, kind, name)
            for kind in (VM, REQUEST, MACHINE)
            for name in index.names(kind, "")
        }
    assert len(found) > 100
    assert found == {key: rows for key, rows in expected.items() if key[1].name}


@pytest.mark.parametrize("version", [1, 2])
def test_a_vms_history_has_its_own_reason_and_no_other_tenants_vm(tmp_path, version):
    script = Script(version=version).machine("a").create(vm("mine"), "a")
    script.create(vm("secret"), "a", tenant="bank").inventory("fenced", "a")
    changes = [script.change("mine", "stranded"), script.change("secret", "lost", tenant="bank")]
    lines = f"{TENANT}/mine is stranded: no room\nbank/secret is lost: no room"
    script.rule(replace(EVACUATE, reason=lines * (version == 1)), *changes)
    with filled(tmp_path, script.records) as index:
        rows = whole_history(index, VM, Name("mine", TENANT))
    assert [row["reason"] for row in rows if row["change"] == "stranded"] == ["no room"]
    assert "secret" not in str(rows)


def test_a_requests_history_does_not_name_another_tenants_victim(tmp_path):
    script = Script().machine("a").create(vm("secret"), "a", priority=-1)
    script.create(vm("new", 8), "a", victims=["secret"], tenant="bank", request_id="r")
    with filled(tmp_path, script.records) as index:
        rows = whole_history(index, REQUEST, Name("r", "bank"))
    assert [(row["change"], row["vm_id"]) for row in rows] == [("preempted", ""), ("placed", "new")]


def test_names_are_found_by_their_start_or_with_their_tenant(tmp_path):
    script = Script().machine("a")
    for tenant, name in [("b", "web"), ("a", "web"), ("a", "web-1"), ("a", "wéb"), ("a", "db")]:
        script.create(vm(name), "a", tenant=tenant)
    with filled(tmp_path, script.reject(vm("x"), vm("y"), code="quota").records) as index:
        assert list(index.names(VM, "we")) == [("web", "a"), ("web", "b"), ("web-1", "a")]
        assert list(index.names(VM, "web", "a")) == [("web", "a")]
        assert list(index.names(VM, "wé")) == [("wéb", "a")]
        for code, count in (("", 1), ("quota", 1), ("labels", 0)):
            assert len(index.history(REJECTION, Name(code, ""), 9)) == count


def test_starting_over_keeps_the_notes_and_finds_what_the_snapshot_has(tmp_path):
    script = Script().machine("a").create(vm("gone"), "a").create(vm("kept"), "a")
    with filled(tmp_path, script.reject(vm("z")).records) as index:
        index.keep_note("latency", b"1")
        index.start_over(Checkpoint(9, 9), [script.running[TENANT, "kept"]])
        names = [
            name for kind in (VM, REQUEST, MACHINE, REJECTION) for name in index.names(kind, "")
        ]
        assert names == [("kept", TENANT)]
        assert (index.history(VM, names[0], 9), index.note("latency")) == ([], b"1")


@pytest.mark.parametrize("fault", ["none", "another ledger", "damage"])
def test_a_folder_is_used_again_only_if_it_is_sound(tmp_path, fault):
    with filled(tmp_path, Script().machine("a").records):
        pass
    if fault == "damage":
        (tmp_path / "rocksdb" / "CURRENT").write_text("nonsense")
    with closing(Index(tmp_path, "other" if fault == "another ledger" else "origin")) as index:
        assert len(list(index.names(MACHINE, ""))) == (fault == "none")
        assert (index.span and index.span.end.sequence) == (1 if fault == "none" else None)


@pytest.mark.parametrize(
    ("reason", "listed"),
    [
        ("'x' is in the way (for VM 'y', after 1 of 2)", ("y", 2)),
        ("the tenant already has a VM 'x'", ("x", 1)),
        ("the tenant's quota leaves 0", ("", None)),
    ],
)
def test_a_rejection_is_listed_with_the_vm_that_it_blames(tmp_path, reason, listed):
    with filled(tmp_path, Script().reject(vm("x"), vm("y", 2), reason=reason).records) as index:
        (row,) = index.history(REJECTION, Name("", ""), 9)
    assert (row["vm_id"], row["cpu"]) == listed


def test_a_vm_that_the_states_have_forgotten_ends_as_its_history_says(tmp_path):
    script = Script().machine("a").create(vm("old"), "a").delete("old").create(vm("new"), "a")
    with filled(tmp_path, script.reject(vm("old"), op="delete").records) as index:
        old, new = (ended(index, {"tenant": TENANT, "vm_id": name}) for name in ("old", "new"))
    assert (old["state"], old["cause"], old["left_machine"]) == ("gone", "released", "a")
    assert "state" not in new
