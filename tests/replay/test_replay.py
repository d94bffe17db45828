import csv
import functools
import json
from collections import Counter

import pytest
from pyarrow import parquet

from allocator.model.zone import Zone
from berth.analysis.replay.rerun import Rerun, SideBySide
from berth.analysis.replay.rows import event_rows, vm_rows
from berth.analysis.replay.what_if import WhatIf
from berth.files.policies import policy_text
from schemas.ledger import Fault, LedgerRecord, VmChange
from schemas.model import Vm
from schemas.settings import Setting
from streams.audit.commits import Commits
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start
from streams.client.views import running_vms
from tests.allocator.bench import size
from tests.audit.histories import history
from tests.audit.script import Script, vm
from tests.audit.test_contention import evicted
from tests.audit.test_fleet_checks import confirming, mass_fence, stopped
from tests.audit.test_ledger_checks import zone
from tests.audit.zones import ZONE, berth, commit_records, new_zone, recorded_zone, trimmed_zone
from tests.promises.support import Promising

NEW_YEAR = 1_735_689_600.0  # 2025-01-01T00:00:00Z
FORMULA = "=cmd()\x1b[2J"


@functools.cache
def story(bootstrap):
    """About one commit a minute, at offsets 0, 2, 4 and so on."""
    script = Script(time=NEW_YEAR).machine("a").later(60).machine("b").later(60)
    script.create(vm("web", 2), "a", actor=FORMULA, reason="launch").later(60)
    script.create(vm("web", 1), "b", tenant="bank").later(60).reject(vm("huge", 9)).later(60)
    script.inventory("drain", "a").later(60).evacuate(web="b")
    script.about("started", "web", "b", script.change("web", "moved", "b")).later(60)
    script.create(vm("urgent", 7), "b", victims=["web"], tenant="bank", priority=5)
    commit_records(connection := new_zone(bootstrap), script.records)
    return connection


def replay(connection, *arguments):
    result = berth(connection, "replay", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def places(rows):
    return {(row["tenant"], row["vm_id"]): row["machine_id"] for row in rows}


@pytest.mark.kafka
def test_the_zone_as_of_a_time_or_an_offset(kafka):
    connection = story(kafka.bootstrap)
    early = replay(connection, "zone", "--vms", "--at", "2025-01-01T00:02:30Z")
    assert places(early) == {("acme", "web"): "a"}
    assert replay(connection, "zone", "--vms", "--offset", 5) == early
    assert replay(connection, "zone", "--at", "2024-12-31") == []
    machines = replay(connection, "zone", "--at", NEW_YEAR + 360)
    assert [(m["state"], m["vms"], m["cpu_used"]) for m in machines] == [
        ("draining", 0, 0),
        ("enabled", 2, 3),
    ]
    assert "2 VMs on 2 machines, as of offset 16" in berth(connection, "replay", "zone").stdout


@pytest.mark.kafka
def test_the_history_of_a_vm_a_machine_and_a_tenant(kafka):
    connection = story(kafka.bootstrap)
    web = replay(connection, "history", "--vm", "web", "--tenant", "acme")
    assert [(row["change"], row["machine_id"]) for row in web] == [
        ("placed", "a"),
        ("moving", "b"),
        ("moved", "b"),
        ("preempted", ""),
    ]
    assert (web[0]["claimed_actor"], web[0]["claimed_reason"]) == (FORMULA, "launch")
    assert web[3]["request_tenant"] == "bank"
    machine = replay(connection, "history", "--machine", "a", "--since", NEW_YEAR + 1)
    assert [row["change"] or row["op"] for row in machine] == [
        "placed",
        "drain",
        "status",
        "moving",
        "moved",
    ]
    tenant = replay(connection, "history", "--tenant", "acme", "--until", NEW_YEAR + 240)
    assert [(row["vm_id"], row["code"]) for row in tenant] == [
        ("web", ""),
        ("huge", "enough_resources"),
    ]
    bank = replay(connection, "history", "--tenant", "bank")
    assert [(row["tenant"], row["vm_id"]) for row in bank if row["change"] == "preempted"] == [
        ("", "")
    ]
    text = berth(connection, "replay", "history", "--vm", "web").stdout
    assert "sender claims" in text and "a -> b" in text and "\x1b" not in text


@pytest.mark.kafka
def test_csv_and_parquet_hold_the_same_rows_and_no_formula(kafka, tmp_path):
    for name in ("all.csv", "all.parquet"):
        result = berth(story(kafka.bootstrap), "replay", "export", tmp_path / name)
        assert "11 rows written" in result.stdout
    with (tmp_path / "all.csv").open(newline="") as file:
        texts = list(csv.DictReader(file))
    typed = parquet.read_table(tmp_path / "all.parquet").to_pylist()
    assert [(int(r["sequence"]), r["vm_id"]) for r in texts] == [
        (r["sequence"], r["vm_id"]) for r in typed
    ]
    assert (texts[2]["claimed_actor"], typed[2]["claimed_actor"]) == (f"'{FORMULA}", FORMULA)
    assert (texts[2]["time"], typed[2]["cpu"]) == ("2025-01-01T00:02:00.000Z", 2)
    assert typed[2]["time"].timestamp() == NEW_YEAR + 120
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all.csv", "all.parquet"]


@pytest.mark.kafka
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["zone", "--at", "teatime"], "teatime"),
        (["history"], "give --vm, --machine or --tenant"),
        (["history", "--vm", "v", "--since", "9", "--until", "5"], "--since is after --until"),
        (["export", "all.xlsx"], "must end in .csv"),
        (["export", "no/such/all.csv"], "there is no folder"),
        (["what-if", "--policy", "nonesuch"], "neither a preset"),
    ],
)
def test_bad_arguments_exit_2_with_the_cause(kafka, arguments, cause):
    result = berth(story(kafka.bootstrap), "replay", *arguments)
    assert result.exit_code == 2 and cause in result.stderr


@pytest.mark.kafka
def test_a_trimmed_ledger_is_replayed_from_its_snapshot_and_says_so(kafka):
    connection, whole = trimmed_zone(kafka.bootstrap)
    now = {(p.tenant, p.vm_id): p.machine_id for p in running_vms(connection, ZONE)}
    listed = replay(connection, "zone", "--vms")
    assert places(row for row in listed if not row["stranded_because"]) == now
    too_early = berth(connection, "replay", "zone", "--offset", whole[0][0])
    assert too_early.exit_code == 1 and "is trimmed up to offset" in too_early.stderr
    assert "is trimmed" in berth(connection, "replay", "history", "--tenant", "acme").stderr
    assert replay(connection, "what-if", "--policy", "pack")["recorded"]["running"] == len(now)


@pytest.mark.kafka
def test_what_if_sets_another_policy_beside_what_happened(kafka, tmp_path):
    connection = recorded_zone(kafka.bootstrap)
    (policy := tmp_path / "shuffled.toml").write_text("seed = 7")
    comparison = replay(connection, "what-if", "--policy", policy)
    assert comparison["recorded"]["running"] == len(list(running_vms(connection, ZONE)))
    assert comparison["recorded"] != comparison["what_if"]
    assert comparison["differing"] == len(comparison["differences"]) > 0
    assert "packing density" in berth(connection, "replay", "what-if", "--policy", policy).stdout


def commits_in(records):
    commits = Commits()
    return filter(None, (commits.add(offset, record) for offset, record in enumerate(records)))


def what_if_of(records, policy):
    sides = SideBySide(Zone(), [Rerun(Zone(), policy, {})])
    what_if = WhatIf(sides)
    for commit in commits_in(records):
        what_if.play(commit)
    return what_if.comparison(), *sides.zones


def test_settings_orders_answers_and_statuses_have_rows():
    script = mass_fence(stopped(confirming(zone().create(vm("x"), "a")).delete("old")))
    commits = list(commits_in(script.delete("x").records))[5:]
    rows = [row for commit in commits for e in commit.entries for row in event_rows(commit, e)]
    assert [(row.change or row.op, row.vm_id, row.machine_id, row.reason) for row in rows] == [
        ("put_setting", "", "", "confirm_release = true"),
        ("released", "old", "", ""),
        ("stop_ordered", "old", "a", ""),
        ("stopped", "old", "a", ""),
        ("fenced", "", "b", ""),
        ("status", "", "b", "fenced"),
        ("fenced", "", "a", ""),
        ("status", "", "a", "fenced; failover held"),
        ("status", "", "b", "fenced; failover held"),
        ("released", "x", "", ""),
        ("left_behind", "x", "a", ""),
    ]


def test_a_vm_that_waits_for_its_victims_has_a_row():
    bench = Promising(a=4)
    bench.settings(confirm_release=True)
    bench.create(Vm("batch", size(4, 1)), priority=-1)
    bench.create(Vm("web", size(4, 1)))
    commit = list(commits_in(bench.ledger))[-1]
    assert [
        (row.vm_id, row.change or row.outcome) for row in event_rows(commit, *commit.entries)
    ] == [
        ("web", "waiting"),
        ("batch", "preempted"),
        ("batch", "stop_ordered"),
    ]


def test_a_fault_and_a_setting_that_the_zone_made_have_rows_of_their_own():
    events = Setting("confirm_release", "true"), Fault("acme", "r1", "create", "it broke")
    (commit,) = commits_in([LedgerRecord(0, NEW_YEAR, events, format=2)])
    rows = event_rows(commit, *commit.entries)
    assert [(row.change, row.request_id, row.reason) for row in rows] == [
        ("setting", "", "confirm_release = true"),
        ("fault", "r1", "it broke"),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_what_if_under_the_same_policy_changes_nothing(seed):
    records, _ = history(seed, policies=False)
    comparison, recorded, other = what_if_of(records, "")
    causes = Counter(e.cause for record in records for e in record.events if type(e) is VmChange)
    assert comparison.recorded.moved == causes["moved"] > 0
    assert comparison.recorded.lost == causes["lost"] and causes["stranded"]
    assert comparison.recorded.stranded == len(recorded.waitlist.stranded)
    assert (comparison.differences, comparison.what_if) == ([], comparison.recorded)
    assert other.vms == recorded.vms


def test_under_another_policy_the_hosts_keep_up_with_the_real_ones():
    comparison, recorded, other = what_if_of(history(1, policies=False)[0], policy_text("spread"))
    assert comparison.differing and comparison.what_if.moved
    for key, remnants in other.remnants.by_vm.items():
        for remnant in remnants:
            state = other.fleet.state_of(remnant.destination or remnant.copy.machine_id)
            assert key in recorded.remnants.by_vm or state in ("unreachable", "fenced")


def test_a_vm_that_waits_after_its_eviction_is_listed_with_that_cause():
    audit = LedgerAudit(Start())
    for offset, record in enumerate(evicted(Script()).waits("spot").records):
        audit.check(offset, record)
    reasons = {row.vm_id: row.stranded_because for row in vm_rows(audit.zone)}
    assert reasons == {"spot": "it was preempted", "x": ""}


def test_what_if_on_a_ledger_with_no_vm():
    comparison = what_if_of(Script().machine("a").records, "")[0]
    assert (comparison.recorded.placed, comparison.what_if.packing_density) == (0, None)
