"""Each part runs with no more than the ACLs that `berth topics --print` gives its role."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from confluent_kafka import KafkaError

from berth import Client, Machine, Vm, size
from berth.client.connecting import connection_from
from berth.jobs.client import JobClient
from berth.local.processes import Processes
from streams.jobs.service import JobService
from streams.jobs.worker import Host, TaskWorker
from streams.kafka.errors import StreamError
from streams.kafka.reading import read_all
from streams.reconciler.reconciler import Reconciler
from tests.operations.running import berth, served
from tests.operations.secure import password_of, secure_kafka
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    with secure_kafka(tmp_path_factory.mktemp("secure")) as secure:
        plan = ["topics", "--zone=z1", "--print", "--replicas=1", "--jobs"]
        script = secure.as_administrator(*plan).splitlines()
        ledger = [line for line in script if "--create" in line and ".ledger" in line]
        secure.run_with_kafkas_tools(
            ledger + [line for line in script if "berth-trusted-client" in line]
        )
        secure.grant(secure.as_administrator(*plan, "--json"), but="trusted-client")
        secure.as_administrator("topics", "--zone=z1", "--create", "--jobs")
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


def test_a_job_runs(secure, tmp_path):
    host = Host("server", "rack", 1000, 2**32, tmp_path / "data")
    services = [
        JobService(connection_of(secure, "job-scheduler"), "z1", tmp_path / "state"),
        TaskWorker(connection_of(secure, "job-worker"), "z1", host),
    ]
    client = JobClient(secure.bootstrap, kafka_settings=secure.settings("job-client"))
    with ThreadPoolExecutor() as pool, ExitStack() as stops:
        for service in services:
            stops.callback(pool.submit(service.run).result)
            stops.callback(service.stopping.set)
        eventually(client.servers)
        job = client.submit({"stages": [{"name": "only", "command": ["echo", "done"]}]})
        assert "".join(client.result(job, timeout=60).values()).strip() == "done"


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
