"""Every operation by everyone, on a broker with SASL and ACLs, through `berth gateway` with TLS.

acme owns the VM `vm-4711`, made by the request `req-4711`. Only its metadata holds `secret`.
"""

import json
import re
import ssl
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaError

from berth import Answer, Client, Dispatcher, Machine, Needs, Tenant, Vm, size
from berth.client.connecting import connection_from
from schemas.access import digest_of_token
from schemas.ledger import Verdict
from streams.kafka.errors import StreamError
from streams.kafka.reading import read_all
from tests.gateway.issuer import LocalIssuer
from tests.gateway.support import Http, add_token, own_events, vms
from tests.operations.running import berth, served
from tests.operations.secure import secure_kafka
from tests.streams.live import LiveZone, eventually

pytestmark = pytest.mark.kafka

VM, REQUEST = "vm-4711", "req-4711"
SHARED = ("requests", "inventory", "config", "decisions", "placements", "ledger", "stops")
# Each has the status that the owner gets, and the one that another tenant gets.
OVER_HTTP = {
    "create": (201, 403, "POST", "vms", vms("new", request={"tenant": "acme"})),
    "dry run": (200, 403, "POST", "dry-runs", vms("newer", request={"tenant": "acme"})),
    "list": (200, 200, "GET", "vms", None),
    "show": (200, 404, "GET", f"vms/{VM}", None),
    "change": (200, 404, "PATCH", f"vms/{VM}", {"priority": -1}),
    "resize": (200, 404, "POST", f"vms/{VM}/resize", {"size": {"cpu_millis": 2000}}),
    "stop": (200, 404, "POST", f"vms/{VM}/stop", None),
    "start": (200, 404, "POST", f"vms/{VM}/start", None),
    "explain": (200, 404, "GET", f"requests/{REQUEST}/explanation", None),
    "quota": (200, 200, "GET", "quota", None),
    "usage": (200, 200, "GET", "usage?by=tenant&by=metadata.note", None),
    "events": (200, 200, "GET", "events?after=-1&follow=false", None),
    "cancel": (200, 200, "POST", f"requests/{REQUEST}/cancel", None),
    "delete": (200, 404, "DELETE", "vms/new", None),
}
NOT_SIGNED_IN = ("nobody", "wrong", "hash", "expired", "revoked", "expired OIDC")
CHANGES = {
    "create": {"vms": [{"vm_id": "planted", "size": {"cpu_millis": 1}}]},
    "delete": {"vms": [{"vm_id": VM}]},
    "resize": {"vms": [{"vm_id": VM, "size": {"cpu_millis": 1}}]},
    "stop": {"vms": [{"vm_id": VM}]},
    "start": {"vms": [{"vm_id": VM}]},
    "change": {"vms": [{"vm_id": VM}], "change": {"priority": -1}},
    "cancel": {"cancels": REQUEST},
}
QUESTIONS = ("vm", "vms", "usage", "quota", "dry_run", "explanation", "machines")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, users = tmp_path_factory.mktemp("isolation"), ("acme", "globex", "host", "nobody")
    with ExitStack() as stack:
        secure = stack.enter_context(secure_kafka(folder, users))
        owners = [f"--tenant={name}=User:berth-{name}" for name in users[:2]]
        plan = ["--principal=gateway=User:berth-gateway", "--dispatcher=host=User:berth-host"]
        secure.grant(
            secure.as_administrator("topics", "--zone=z1", "--print", "--json", *plan, *owners)
        )
        live = stack.enter_context(LiveZone(secure.administrator.bootstrap, "berth", folder))
        issuer = stack.enter_context(LocalIssuer())
        options = [
            *(*secure.options("gateway"), "--api-port=0", "--log-level=debug"),
            *(f"--tls-cert={folder}/certificate.pem", f"--tls-key={folder}/key.pem"),
            *(f"--oidc-issuer={issuer.url}", "--oidc-audience=berth"),
        ]
        gateway = stack.enter_context(served("gateway", folder, *options))
        operator = live.start("agent", "reconciler").client
        hosts = [Machine("m1", size(64, 64), labels=("one",)), Machine("r7-1", size(64, 64))]
        operator.load_machines(hosts)
        operator.put_dispatcher(Dispatcher("host", ("r7-*",)))
        for name in users[:2]:
            operator.put_tenant(Tenant(name))
        tokens = {
            "owner": add_token(live, "acme"),
            "owner by OIDC": issuer.token("acme"),
            "another": add_token(live, "globex"),
            "no tenant": issuer.token("host"),
            "nobody": None,
            "wrong": "berth_made-up",
            "expired": add_token(live, "acme", time.time() - 1),
            "revoked": add_token(live, "acme"),
            "expired OIDC": issuer.token("acme", exp=time.time() - 1),
        }
        tokens["hash"] = digest_of_token(tokens["owner"])
        operator.remove_token(digest_of_token(tokens["revoked"]))
        eventually(lambda: "leads the Kafka route" in gateway.log.read_text(), 200)
        port = int(re.search(r"https://127.0.0.1:(\d+)", gateway.log.read_text())[1])
        tls = ssl.create_default_context(cafile=folder / "certificate.pem")
        http = {who: Http(port, token, tls) for who, token in tokens.items()}
        body = vms(VM, metadata={"note": "secret"}, needs={"requires": ["one"]})
        assert http["owner"]("POST", "vms", body, Idempotency_Key=REQUEST).status == 201
        yield SimpleNamespace(secure=secure, live=live, http=http, gateway=gateway)


def acmes_part_of_the_ledger(site):
    events = site.live.events()
    return [event for event in events if getattr(event, "tenant", "") == "acme"]


def connection_of(site, user):
    return connection_from(site.secure.bootstrap, None, site.secure.settings(user))


def client_of(site, user, **settings):
    return Client(
        site.secure.bootstrap, kafka_settings=site.secure.settings(user), timeout=60, **settings
    )


def write(site, user, records):
    """Each is a topic, a key and a value. Returns Kafka's errors."""
    producer, errors = connection_of(site, user).producer(), []
    for topic, key, value in records:
        data = json.dumps(value).encode()
        producer.produce(f"berth.z1.{topic}", data, key, on_delivery=lambda e, _: errors.append(e))
    assert producer.flush(60) == 0
    return [error and error.code() for error in errors]


@pytest.mark.parametrize("who", ["another", "no tenant", *NOT_SIGNED_IN])
def test_over_http_nobody_else_has_an_effect_or_learns_anything(site, who):
    before = acmes_part_of_the_ledger(site)
    for name, (_, anothers, *request) in OVER_HTTP.items():
        answer = site.http[who](*request)
        assert answer.status == {"another": anothers, "no tenant": 403}.get(who, 401), name
        assert not re.search(r'acme|secret|"m1"', answer.text), name
    assert acmes_part_of_the_ledger(site) == before


@pytest.mark.parametrize("user", ["globex", "host", "nobody"])
def test_over_kafka_nobody_else_can_use_the_owners_topics_or_the_shared_ones(site, user):
    topics = ("tenant.acme.requests", "tenant.acme.events", *SHARED)
    refusals = write(site, user, [(topic, None, {}) for topic in topics])
    assert refusals == [KafkaError.TOPIC_AUTHORIZATION_FAILED] * len(topics)
    connection = connection_of(site, user)
    for topic in topics:
        with pytest.raises(StreamError, match="ACLs"):
            list(read_all(connection, "z1", topic))


@pytest.mark.parametrize(("kind", "user"), [("tenant", "globex"), ("dispatcher", "host")])
def test_over_its_own_topics_nobody_else_has_an_effect_or_learns_anything(site, kind, user):
    before, topic = acmes_part_of_the_ledger(site), f"{kind}.{user}.requests"
    forged = {"tenant": "acme", "actor": "kafka:tenant.acme", "proven": True}
    asked = {"vm_id": VM, "request_id": "req-0", "after": "acme/"}
    asked["request"] = {"op": "create", "request_id": "d", "tenant": "acme", **CHANGES["create"]}
    records = [
        *(
            (topic, "acme", {"op": op, "request_id": op, **f, **forged})
            for op, f in CHANGES.items()
        ),
        *((topic, "acme", {"op": op, "request_id": f"own-{op}", **f}) for op, f in CHANGES.items()),
        *(
            (topic, "question", {"about": about, "question_id": about, **asked})
            for about in QUESTIONS
            if about != "explanation" or kind != "tenant"
        ),
    ]
    assert write(site, user, records) == [None] * len(records)
    last = {"reply/machines", "decision/own-cancel" if kind == "tenant" else "repeat/own-cancel"}
    events = eventually(
        lambda: last <= (found := dict(own_events(site.live, user, kind))).keys() and found
    )
    refusals = {events.pop(f"repeat/{op}").code for op in CHANGES}
    assert refusals == {"forbidden" if kind == "tenant" else "invalid"}
    told = [bytes(e.result) if key.startswith("reply") else e for key, e in events.items()]
    assert not re.search("acme|secret", str(told))
    assert acmes_part_of_the_ledger(site) == before


def test_a_dispatcher_answers_for_its_own_machines_and_does_nothing_else(site):
    with client_of(site, "host") as host, host.placements() as placements:
        with site.live.client_for("initech") as client:
            client.create(Vm("elsewhere", size(1), needs=Needs(machine_id="m1")))
            client.create(Vm("hosted", size(1), needs=Needs(machine_id="r7-1")))
        placement = next(event for event in placements if event.tenant == "initech")
        assert placement.vm_id == "hosted"
        answers = host.answer(
            Answer.to(placement, "started"),
            Answer("start_failed", "m1", "acme", VM),
            Answer("start_failed", "r7-1", "acme", VM),
            Answer("start_failed", "r7-1", "acme", "none"),
        )
        assert [answer.code for answer in answers] == ["", "forbidden", "stale", "stale"]
        assert answers[2].reason == answers[3].reason
        refused = [
            *(
                host.change_machines(op, "r7-1")[0]
                for op in ("fenced", "drain", "remove", "cordon")
            ),
            *host.load_machines([Machine("r7-2", size(1, 1))]),
            host.move("hosted", "r7-1", tenant="initech"),
        ]
        assert {decision.code for decision in refused} == {"forbidden"}
        site.live.client.change_machines("cordon", "m1", "r7-1")
        assert [(s.machine_id, s.state) for s in host.machine_statuses()] == [("r7-1", "cordoned")]
        site.live.client.change_machines("enable", "m1", "r7-1")
        with host.stop_orders() as orders, site.live.client_for("initech") as client:
            client.delete("elsewhere", "hosted")
            assert next(orders).vm_id == "hosted"


def test_the_client_and_the_commands_need_only_a_tenants_rights(site):
    with client_of(site, "acme") as client, client.placements() as placements:
        decision = client.create(Vm("own", size(1, 1)), request_id="own")
        assert (decision.tenant, decision.outcome) == ("acme", "placed")
        assert (
            client.create(Vm("own", size(1, 1)), request_id="own") == client.wait("own") == decision
        )
        assert next(event for event in placements if event.vm_id == "own").cause == "placed"
        assert client.create(Vm("high", size(1)), priority=1).code == "forbidden"
        assert client.dry_run(Vm("large", size(500))).code == "enough_resources"
        assert "own" in [vm.vm_id for vm in client.vms()]
    for *command, expected in (
        ("vm", "resize", "own", "--cpu=2", "cpu 1 -> 2"),
        ("vm", "stop", "own", "own"),
        ("vm", "show", "own", "stopped"),
        ("vm", "list", "own"),
        ("usage", "acme"),
        ("vm", "cancel", "own", "own released"),
    ):
        result = berth(*command, *site.secure.options("acme"))
        assert result.exit_code == 0 and expected in result.stdout, result.output
        assert "globex" not in result.output and "initech" not in result.output
    other = berth("vm", "list", "--tenant=globex", *site.secure.options("acme"))
    assert other.exit_code == 1 and "acme" in other.stderr


def test_over_http_the_owner_can_do_each(site):
    """It comes after the others, since it ends the VM."""
    assert site.http["owner by OIDC"]("GET", f"vms/{VM}").json["metadata"] == {"note": "secret"}
    for name, (status, _, *request) in OVER_HTTP.items():
        answer = site.http["owner"](*request)
        assert answer.status == status, (name, answer.text)
        assert name not in ("list", "show", "usage", "events") or "secret" in answer.text
    assert site.http["owner"]("GET", "vms").json["vms"] == []
    asked = [e.input for e in acmes_part_of_the_ledger(site) if type(e) is Verdict and e.input]
    assert all(request.proven for request in asked)


def test_no_token_is_in_the_log(site):
    token = site.http["owner"].token
    assert site.http["nobody"]("GET", f"vms?access_token={token}").status == 401
    log = site.gateway.log.read_text()
    assert [who for who, http in site.http.items() if http.token and http.token in log] == []
    assert '"exception"' not in log
