"""Each part runs with no more than the ACLs that `berth topics --print` gives its role."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition

from berth import Client, Machine, Needs, Vm, size
from berth.client.connecting import connection_from
from berth.jobs.client import JobClient
from berth.local.processes import Processes
from schemas.codec import codec
from schemas.jobs import VmLoad
from schemas.zone_questions import MachineReport, OneMachine
from streams.client.leader_questions import LeaderQuestions
from streams.client.views import running_vms
from streams.jobs.service import JobService
from streams.jobs.worker import Host, TaskWorker
from streams.kafka.errors import FatalError, StreamError
from streams.kafka.reading import read_all
from streams.reconciler.reconciler import Reconciler
from tests.operations.running import berth, served
from tests.operations.secure import password_of, secure_kafka
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_kafka(tmp_path_factory.mktemp("secure"), others=["hv1"]) as secure:
        plan = ["topics", "--zone=z1", "--print", "--replicas=1", "--jobs"]
        script = secure.as_administrator(*plan).splitlines()
        ledger = [line for line in script if "--create" in line and ".ledger" in line]
        secure.run_with_kafkas_tools(
            ledger + [line for line in script if "berth-trusted-client" in line]
        )
        secure.grant(secure.as_administrator(*plan, "--json"), but="trusted-client")
        secure.as_administrator("topics", "--zone=z1", "--create", "--jobs")
        workers = ["topics", "--zone=z1", "--worker=m1=User:berth-hv1", "--worker=m2"]
        secure.grant(secure.as_administrator(*workers, "--print", "--json"))
        secure.as_administrator(*workers, "--create")
        yield secure


@pytest.fixture(scope="module")
def running(secure):
    """A reconciler with its settings in a file, and an agent that has them from its parent."""
    loud = [*secure.options("reconciler", debug="security,conf"), "--log-level=debug"]
    with (
        served("reconciler", secure.folder, *loud) as reconciler,
        Processes(connection_of(secure, "agent"), secure.folder) as processes,
        client_of(secure, "operator") as operator,
    ):
        agent = processes.start("agent")
        assert operator.load_machines([Machine("m1", size(64, 64))])[0].outcome == "applied"
        yield reconciler, agent


def connection_of(secure, role):
    return connection_from(secure.bootstrap, None, secure.settings(role))


def client_of(secure, role):
    return Client(secure.bootstrap, tenant="acme", kafka_settings=secure.settings(role), timeout=60)


def test_a_trusted_client_creates_lists_and_watches(secure, running):
    with client_of(secure, "trusted-client") as client, client.placements() as placements:
        decision = client.create(Vm("web", size(2, 4)), request_id="first")
        assert decision.outcome == "placed"
        assert client.create(Vm("web", size(2, 4)), request_id="first") == decision
        assert next(placements).vm_id == "web"
        assert "web" in [vm.vm_id for vm in client.vms()]


def test_the_command_takes_its_settings_from_the_environment(secure, running):
    settings = secure.settings("trusted-client").items()
    variables = {"BERTH_KAFKA_" + name.upper().replace(".", "_"): v for name, v in settings}
    create = ["vm", "create", "db", "--cpu=1", "--memory=1Gi", f"--bootstrap={secure.bootstrap}"]
    assert "db placed on m1" in berth(*create, **variables).stdout


@pytest.mark.parametrize("name", ["config", "inventory", "proposals", "ledger", "placements"])
def test_a_trusted_client_cannot_write(secure, name):
    producer, errors = connection_of(secure, "trusted-client").producer(), []
    producer.produce(f"berth.z1.{name}", b"{}", b"k", on_delivery=lambda e, _: errors.append(e))
    producer.flush(30)
    assert [error.code() for error in errors] == [KafkaError.TOPIC_AUTHORIZATION_FAILED]


def test_a_trusted_client_is_told_what_it_may_not_do(secure, running):
    with pytest.raises(StreamError, match="ACLs"):
        list(read_all(connection_of(secure, "trusted-client"), "z1", "ledger"))
    with client_of(secure, "trusted-client") as client, pytest.raises(StreamError, match="uthoriz"):
        client.load_machines([Machine("m2", size(1, 1))])


@pytest.mark.parametrize("role", ["operator", "auditor", "gateway", "observer"])
def test_those_who_may_read_the_ledger_may_ask_the_leader(secure, running, role, monkeypatch):
    monkeypatch.setattr("streams.client.leader_questions.SILENCE_SECONDS", 30)
    with closing(LeaderQuestions(connection_of(secure, role), "z1")) as leader:
        assert leader.ask(OneMachine("m1"), MachineReport).machine.machine_id == "m1"


def test_an_auditor_and_a_trimmer_can_do_their_work(secure, running):
    eventually(lambda: berth("status", *secure.options("auditor")).exit_code == 0)
    for role, *command in (
        ("auditor", "topics"),
        ("auditor", "audit"),
        ("trimmer", "snapshot"),
        ("trimmer", "trim", "--keep=0"),
    ):
        result = berth(*command, *secure.options(role))
        assert result.exit_code == 0, result.output


def test_the_observer_signs_in(secure, running):
    refused = berth("observer", "--zone=z1", *secure.options("observer"))
    assert (refused.exit_code, "on loopback as well" in refused.stderr) == (2, True)
    options, token = secure.options("observer"), "made-up-dashboard-token"
    with served("observer", secure.folder, *options, BERTH_DASHBOARD_TOKEN=token) as observer:
        assert observer.get("/zones/z1")[0] == 401
        observer.headers = {"Authorization": f"Bearer {token}"}
        eventually(lambda: observer.get("/zones/z1")[0] == 200)
        with client_of(secure, "trusted-client") as client:
            client.create(Vm("observed", size(1, 1)))
        eventually(lambda: json.loads(observer.get("/zones/z1")[1])["usage"]["machines"] == 1)
        eventually(lambda: list(read_all(secure.administrator, "z1", "observer-clusters")))
    assert password_of("observer") not in observer.log.read_text()


def test_a_job_runs_on_a_worker_that_sees_only_what_vms_hold_on_its_machine(
    secure, running, tmp_path
):
    with client_of(secure, "operator") as operator:
        operator.load_machines([Machine("m2", size(8, 8))])
        for name in ("m1", "m2"):
            operator.create(Vm(f"secret-{name}", size(3, 1), needs=Needs(machine_id=name)))
    here = [vm.size for vm in running_vms(secure.administrator, "z1") if vm.machine_id == "m1"]
    held = VmLoad(sum(s.cpu_millis for s in here), sum(s.memory_bytes for s in here))
    own = connection_of(secure, "hv1")
    worker = TaskWorker(own, "z1", Host("m1", "rack", 64_000, 2**36, tmp_path / "data"))
    scheduler = JobService(connection_of(secure, "job-scheduler"), "z1", tmp_path / "state")
    client = JobClient(secure.bootstrap, kafka_settings=secure.settings("job-client"))
    with ThreadPoolExecutor() as pool, ExitStack() as stops:
        for service in (scheduler, worker):
            stops.callback(pool.submit(service.run).result)
            stops.callback(service.stopping.set)
        eventually(client.servers)
        job = client.submit({"stages": [{"name": "only", "command": ["echo", "done"]}]})
        assert "".join(client.result(job, timeout=60).values()).strip() == "done"
        assert worker.probes.gauges["jobs_vm_cores"] == held.cpu_millis / 1000

    assert readable_by(own) == {"berth.z1.task-orders", "berth.z1.worker.m1.vm-load"}
    for name in ("placements", "ledger", "snapshots", "replies", "worker.m2.vm-load"):
        with pytest.raises(StreamError, match="ACLs hide it"):
            list(read_all(own, "z1", name))
    told = [codec(VmLoad).decode(m.value()) for m in read_all(own, "z1", "worker.m1.vm-load")]
    assert told and all(load == held for load in told)
    assert not any(b"secret" in m.value() for m in read_all(own, "z1", "task-orders"))


def readable_by(connection):
    """Kafka lists for a principal every topic that it may read, and some that it may not."""
    verdicts, topics = {}, connection.metadata().topics
    with closing(connection.consumer(enable_partition_eof=True)) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in topics])
        while verdicts.keys() != set(topics):
            message = consumer.poll(30)
            error = message.error()
            if not error or error.code() == KafkaError._PARTITION_EOF:
                verdicts[message.topic()] = True
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                verdicts[message.topic()] = False
    return {topic for topic, may_read in verdicts.items() if may_read}


def test_a_worker_without_a_topic_of_its_own_says_what_to_do(secure, tmp_path):
    host = Host("m2", "rack", 1000, 2**32, tmp_path)
    with pytest.raises(FatalError, match="berth topics --zone z1 --worker m2 --print"):
        TaskWorker(connection_of(secure, "hv1"), "z1", host)


def test_no_password_is_in_a_log_or_on_a_command_line(running):
    reconciler, agent = running
    eventually(lambda: reconciler.metric("berth_lag", topic="inventory") == 0)
    log = reconciler.log.read_text()
    assert "SASL" in log
    assert password_of("reconciler") not in log
    assert password_of("agent") not in " ".join(agent.args)


def test_a_service_that_may_not_create_topics_says_what_to_do(secure, tmp_path):
    reconciler = Reconciler(connection_of(secure, "reconciler"), "z2", tmp_path)
    reconciler.run()
    assert "berth topics --zone z2 --print" in str(reconciler.failure)


def test_a_wrong_password_is_told_from_a_broker_that_is_down(secure):
    result = berth("status", *secure.options("auditor", sasl_password="not-the-one"))
    assert result.exit_code == 1
    assert "cannot sign in" in result.stderr
    assert "not-the-one" not in result.output
