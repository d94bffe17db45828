import json
from types import SimpleNamespace

import pytest

from streams.kafka.connection import Connection
from streams.kafka.errors import FatalError
from streams.kafka.topic_checks import replication_faults, setting_faults, topic_faults
from streams.kafka.topics import TOPICS, TopicSpec, create_topics
from streams.reconciler.reconciler import Reconciler
from tests.operations.running import berth

UNSAFE = [
    ("ledger", {"retention.ms": "604800000"}, "retention.ms=604800000, and needs -1"),
    ("requests", {"retention.bytes": "1000000"}, "retention.bytes=1000000, and needs -1"),
    ("inventory", {"cleanup.policy": "compact"}, "cleanup.policy=compact, and needs delete"),
    ("config", {"unclean.leader.election.enable": "true"}, "=true, and needs false"),
    ("placements", {"cleanup.policy": "delete"}, "cleanup.policy=delete, and needs compact"),
    ("decisions", {"retention.ms": "1000"}, "retention.ms=1000, and needs at least 604800000"),
    ("snapshots", {"max.message.bytes": "1000"}, "max.message.bytes=1000, and needs at least"),
    ("alerts", {"delete.retention.ms": "1"}, "delete.retention.ms=1, and needs at least"),
]


@pytest.mark.kafka
def test_each_setting_that_could_lose_data_is_named_and_refused(kafka, prefix, tmp_path):
    connection = Connection(kafka.bootstrap, prefix)
    specs = {name: TopicSpec({**TOPICS[name].config, **bad}) for name, bad, _ in UNSAFE}
    create_topics(
        connection, "z1", specs | {"manifests": TOPICS["manifests"]._replace(partitions=2)}
    )
    reconciler = Reconciler(connection, "z1", tmp_path)
    reconciler.run()
    assert isinstance(reconciler.failure, FatalError)
    assert not any(tmp_path.iterdir())

    faults = {fault.split()[0]: fault for fault in topic_faults(connection, "z1", TOPICS)}
    for name, _, cause in [*UNSAFE, ("manifests", {}, "2 partitions, and needs 1")]:
        assert cause in faults.pop(f"{prefix}.z1.{name}")
        assert cause in str(reconciler.failure)
    assert faults == {}


@pytest.mark.parametrize(
    ("replicas", "in_sync", "brokers", "safe"),
    [
        (1, 1, 1, True),
        (1, 1, 3, False),
        (3, 1, 3, False),
        (3, 2, 2, True),
        (2, 1, 2, True),
        (2, 1, 3, False),
        (2, 2, 3, True),
    ],
)
def test_a_write_must_outlive_a_broker_where_it_can(replicas, in_sync, brokers, safe):
    faults = replication_faults(replicas, {"min.insync.replicas": str(in_sync)}, brokers)
    assert (not list(faults)) == safe


@pytest.mark.parametrize("tombstones", [{}, {"delete.retention.ms": "-1"}])
def test_a_broker_that_lacks_some_of_kafkas_settings_is_judged_by_the_rest(tombstones):
    """As Redpanda describes a topic: with nothing on replicas in sync, or on unclean elections."""
    layout = SimpleNamespace(partitions={0: SimpleNamespace(replicas=[0, 1, 2])})
    for name, spec in TOPICS.items():
        own = {key: value for key, value in spec.config.items() if key != "delete.retention.ms"}
        told = {"retention.ms": "604800000", "retention.bytes": "-1"} | own | tombstones
        assert list(setting_faults(name, spec, layout, told, 3)) == []
        del told["retention.ms"]
        assert "no retention.ms" in next(setting_faults(name, spec, layout, told, 3))


@pytest.mark.kafka
def test_a_broker_that_refuses_a_topics_setting_ends_the_start(
    kafka, prefix, tmp_path, monkeypatch
):
    monkeypatch.setitem(TOPICS, "ledger", TopicSpec({"no.such.setting": "1"}))
    reconciler = Reconciler(Connection(kafka.bootstrap, prefix), "z1", tmp_path)
    reconciler.run()
    assert isinstance(reconciler.failure, FatalError)
    assert f"refuses to create {prefix}.z1.ledger" in str(reconciler.failure)
    assert "no.such.setting" in str(reconciler.failure)


@pytest.mark.kafka
def test_topics_are_reported_missing_until_they_are_created(kafka, prefix):
    command = ["topics", "--zone=z1", f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}"]
    before = berth(*command)
    assert before.exit_code == 1
    assert f"{prefix}.z1.ledger is missing" in before.stdout
    after = berth(*command, "--create", "--partitions=3", "--json")
    assert after.exit_code == 0
    requests = {"topic": f"{prefix}.z1.requests", "partitions": 3, "replicas": 1}
    assert requests in json.loads(after.stdout)["topics"]


def test_only_the_reconciler_may_write_the_ledger_and_a_client_only_requests():
    acls = json.loads(berth("topics", "--zone=z1", "--print", "--jobs", "--json").stdout)["acls"]
    writes = {(acl["role"], acl["name"]) for acl in acls if "Write" in acl["operations"]}
    assert [name for role, name in writes if role == "trusted-client"] == ["berth.z1.requests"]
    assert [role for role, name in writes if name == "berth.z1.ledger"] == ["reconciler"]


def test_a_principal_stays_text_in_the_script():
    script = berth("topics", "--print", "--principal=tenant=User:CN=a b,O=$(c)").stdout
    assert "--allow-principal 'User:CN=a b,O=$(c)'" in script
    assert berth("topics", "--print", "--principal=king=User:a").exit_code == 2


@pytest.mark.parametrize("asked", ["--tenant=acme", "--principal=tenant=User:acme"])
def test_a_tenants_acls_cover_no_shared_topic(asked):
    acls = json.loads(berth("topics", "--zone=z1", "--print", asked, "--json").stdout)["acls"]
    assert {
        (a["principal"], a["name"], *a["operations"]) for a in acls if a["resource"] == "topic"
    } == {
        ("User:acme", "berth.z1.tenant.acme.requests", "Write"),
        ("User:acme", "berth.z1.tenant.acme.events", "Read"),
    }
