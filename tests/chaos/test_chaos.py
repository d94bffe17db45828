import signal
from collections import Counter

import pytest

from berth.local.broker import LocalKafka
from schemas.ledger import VmChange
from schemas.model import Vm
from streams.audit.run import audit_zone
from streams.client.status import zone_status
from streams.kafka.topics import TOPICS, create_topics
from tests.chaos.crew import ZONE
from tests.chaos.faults import ROUND, schedule
from tests.chaos.launcher import STEPS
from tests.chaos.run import GATEWAYS, LEAST_PLACED, is_ended_unasked, run_chaos, zone_under_load
from tests.streams.live import eventually

SHORT_RUN = [
    "send garbage",
    "send waiters",
    "open transaction",
    "kill agent",
    "pause agent",
    "send flood",
    *(f"crash-after {step}" for step in STEPS),
    "send duplicates",
    "send reused-ids",
    "wipe agent",
    "restart broker",
    "send proposals",
    "wrong-clock agent",
    "missing-rule agent",
    "full-disk leader",
    "freeze broker",
    "wipe reconciler",
    "terminate reconciler",
]
NOTABLE = {
    *(
        "conflicts",
        "gangs",
        "grouped",
        "over_quota",
        "stale",
        "stopped",
        "start_failed",
        "deferrals",
    ),
    "put_policy",
    *("fenced", "drain", "vms_adopted", "vms_moved", "vms_restarted", "request_id_reused"),
    *("reserve", "drawn_vms_placed", "drawn_vms_released", "reservations_ended", "vms_preempted"),
}
ONE_AGENT = ("agent-1", "reconciler-1", "reconciler-2")


def assert_clean(outcome):
    assert outcome.problems == []
    assert outcome.audit.outcomes["placed"] > LEAST_PLACED
    assert set(outcome.answers) == {1}


def test_a_seed_fixes_the_faults_and_a_round_has_every_kind():
    size = sum(ROUND.values())
    assert schedule(1, 200) == schedule(1, 200) != schedule(2, 200)
    assert Counter(schedule(1, size)) == ROUND


@pytest.mark.parametrize(
    ("cause", "on_failure", "priority", "unasked"),
    [
        ("lost", "lose", 0, False),
        ("lost", None, -1, True),
        ("preempted", None, -1, False),
        ("preempted", "lose", 0, True),
    ],
)
def test_a_run_knows_which_vms_asked_to_be_ended(cause, on_failure, priority, unasked):
    change = VmChange(cause, "t", Vm("x", on_failure=on_failure), "", "A", "r", priority, 1, 0)
    assert is_ended_unasked(change) == unasked


@pytest.mark.kafka
def test_a_short_run_of_faults_loses_nothing(tmp_path):
    with LocalKafka() as kafka:
        outcome = run_chaos(kafka, "chaos", tmp_path, SHORT_RUN, awaits=NOTABLE, rate=60)
    assert_clean(outcome)
    assert outcome.audit.dead_letters > 0
    assert outcome.audit.admissions_examined > 0
    assert set(outcome.notable) >= NOTABLE
    assert str(outcome).startswith(f"chaos passed: faults={len(SHORT_RUN)} ")


@pytest.mark.kafka
def test_a_paused_leader_that_wakes_commits_nothing(kafka, prefix, tmp_path):
    with zone_under_load(kafka.bootstrap, prefix, tmp_path, names=ONE_AGENT) as (crew, _, outcome):
        name = crew.trap("ledger", signal.SIGSTOP)
        crew.next_to_commit()
        crew.wake(name)
        crew.until(lambda: "fenced" in crew.log(name), "the old leader to find itself fenced")
    assert_clean(outcome)
    assert "Traceback" not in crew.log(name)


@pytest.mark.kafka
def test_without_fencing_that_leader_breaks_the_ledger(kafka, prefix, tmp_path):
    faults = ["freeze-after ledger"]
    outcome = run_chaos(kafka, prefix, tmp_path, faults, without="fencing", names=ONE_AGENT)
    assert outcome.audit.violation.topic == "ledger"
    assert str(outcome).startswith("chaos FAILED")


@pytest.mark.kafka
def test_without_the_conflict_check_the_audit_finds_a_bad_placement(kafka, prefix, tmp_path):
    names = ("agent-1", "agent-2", "reconciler-1")
    zone = zone_under_load(kafka.bootstrap, prefix, tmp_path, without="conflict-check", names=names)
    with zone as (crew, _, outcome):
        crew.until(lambda: audit_zone(crew.connection, ZONE).violation, "a violation")
    assert outcome.audit.violation.topic == "ledger"
    assert str(outcome).startswith("chaos FAILED")


@pytest.mark.kafka
def test_agents_join_and_leave_under_load(kafka, prefix, tmp_path):
    names = ("agent-1", "reconciler-1")
    with zone_under_load(kafka.bootstrap, prefix, tmp_path, names=names) as (crew, _, outcome):

        def await_shares(*wanted):
            def shares():
                return [len(a.partitions) for a in zone_status(crew.connection, ZONE).agents]

            crew.until(lambda: shares() == list(wanted), f"agents with {wanted} partitions")
            crew.next_to_commit()

        crew.hire("agent-2", "agent-3")
        await_shares(2, 2, 2)
        crew.retire("agent-1")
        await_shares(3, 3)
        crew.kill("agent-2")
        await_shares(6)
    assert_clean(outcome)


@pytest.mark.kafka
def test_nothing_is_lost_with_the_broker_that_leads_the_ledger(tmp_path):
    names = ("agent-1", "reconciler-1")
    with (
        LocalKafka(brokers=3) as kafka,
        zone_under_load(kafka.bootstrap, "three", tmp_path, names=names) as (crew, _, outcome),
    ):

        def ledger():
            return crew.connection.metadata().topics[f"three.{ZONE}.ledger"].partitions[0]

        crew.idle(1)
        before = ledger()
        assert len(before.isrs) == 3
        kafka.kill(before.leader)
        crew.until(lambda: ledger().leader not in (before.leader, -1), "a new leader")
        crew.next_to_commit()
        crew.idle(1)
        # Topics that are made while a broker is down are as safe as any.
        eventually(lambda: len(crew.connection.metadata().brokers) == 2)
        create_topics(crew.connection, "late", {"ledger": TOPICS["ledger"]})
        late = crew.connection.metadata().topics["three.late.ledger"].partitions[0]
        assert len(late.replicas) == 3
    assert_clean(outcome)


@pytest.mark.kafka
def test_each_request_has_one_answer_though_the_leading_gateway_is_killed(kafka, prefix, tmp_path):
    names = ("agent-1", "reconciler-1", *GATEWAYS)
    zone = zone_under_load(kafka.bootstrap, prefix, tmp_path, names=names, rate=20)
    with zone as (crew, _, outcome):

        def leader():
            return next((n for n in crew.awake("gateway") if "leads the" in crew.log(n)), None)

        first = crew.until(leader, "a gateway to lead")
        crew.next_to_commit()
        crew.kill(first)
        crew.until(leader, "the other gateway to lead")
    assert_clean(outcome)
    assert outcome.notable["through_gateways"] > 0
