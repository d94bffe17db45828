import asyncio
import json
import time
from collections import Counter
from types import SimpleNamespace

import pytest

from berth import AsyncClient, Group, Vm, size
from streams.client.views import past_decision, zone_summary
from streams.gateway.outbound import Outbound
from streams.gateway.rights import admit_request
from streams.kafka.errors import StreamError
from streams.kafka.reading import read_all
from tests.gateway.support import add_tenant, own_events, vms
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


def create(request_id, **fields):
    body = vms(request_id, cpu=0.001, request={"op": "create", "request_id": request_id, **fields})
    return json.dumps(body).encode()


def events_until(zone, name, key):
    return eventually(lambda: key in dict(events := own_events(zone, name)) and events)


def test_a_tenant_can_write_and_read_plain_json(zone):
    name, _ = add_tenant(zone, encoding="json")
    question = b'{"about": "quota", "question_id": "q"}'
    zone.produce(f"tenant.{name}.requests", b"\xff nonsense", b'{"request_id": "bad"}', create("a"))
    events_until(zone, name, "decision/a")
    events_until(zone, name, "placement/a")
    zone.produce(f"tenant.{name}.requests", question, key="question")
    events_until(zone, name, "reply/q")
    messages = read_all(zone.connection, zone.name, f"tenant.{name}.events")
    events = {message.key().decode(): json.loads(message.value()) for message in messages}
    assert "neither" in events.pop("dead-letter/0")["cause"]
    assert events.pop("repeat/bad")["code"] == "invalid"
    assert events.pop("reply/q")["result"]["used"]["vms"] == 1
    assert [event["tenant"] for event in events.values()] == [name, name]
    with zone.client_for(name, own_topics=True) as client:
        assert client.delete("a").outcome == "released"


def test_a_tenant_neither_records_a_flaw_nor_learns_of_anothers(zone):
    (name, _), group = add_tenant(zone, encoding="json"), Group("secret", "apart", "zone")
    with zone.client_for("other") as other, zone.client_for(name, own_topics=True) as own:
        for client in (other, own):
            client.create(Vm("a", size(0.1)), Vm("b", size(0.1)))
        assert own.change("a", "b", groups=[group], as_flaw=True).code == "forbidden"
        assert other.change("a", "b", groups=[group], as_flaw=True).outcome == "applied"
    eventually(lambda: zone_summary(zone.connection, zone.name).flaws)
    question = b'{"about": "summary", "question_id": "q"}'
    zone.produce(f"tenant.{name}.requests", question, key="question")
    events_until(zone, name, "reply/q")
    sent = [m.value() for m in read_all(zone.connection, zone.name, f"tenant.{name}.events")]
    assert b"machines_in_use" in sent[-1] and not any(b"other/" in value for value in sent)


def test_a_tenant_whose_name_fits_no_topic_has_topics_too(zone):
    name, _ = add_tenant(zone, "Müller & Co./ops")

    async def created():
        async with zone.client_for(name, AsyncClient, own_topics=True) as client:
            return await client.create(Vm("a", size(0.1))), await client.vms()

    decision, (vm,) = asyncio.run(created())
    assert (decision.tenant, vm.tenant, vm.vm_id) == (name, name, "a")


def test_a_flood_and_an_open_transaction_hold_up_only_their_own_tenants(zone):
    (flooder, _), (staller, _), (quiet, _) = (add_tenant(zone, rate=n) for n in (1, 1000, 1000))
    zone.produce(f"tenant.{flooder}.requests", *(create(f"f{n}") for n in range(200)))
    producer = zone.connection.producer(transactional_id=staller, transaction_timeout_ms=300_000)
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(zone.connection.topic(zone.name, f"tenant.{staller}.requests"), create("s"))
    producer.flush(60)
    events_until(zone, flooder, "decision/f0")
    with zone.client_for(quiet, own_topics=True) as client:
        assert client.create(Vm("prompt", size(0.1))).outcome == "placed"
    assert (
        "decision/f199" not in dict(own_events(zone, flooder)) and own_events(zone, staller) == []
    )
    producer.commit_transaction(60)
    events_until(zone, staller, "decision/s")

    zone.client.remove_tenant(flooder)  # what waits is then refused, and not lost
    assert dict(events_until(zone, flooder, "repeat/f199"))["repeat/f199"].code == "forbidden"


def test_a_backlog_is_passed_on_whole_and_in_order(zone):
    name, _ = add_tenant(zone, rate=100)
    for run in (range(250), range(250, 300)):
        zone.produce(f"tenant.{name}.requests", *(create(f"r{n}") for n in run))
    keys = [key for key, _ in events_until(zone, name, "decision/r299") if "placement" not in key]
    assert keys == [f"decision/r{n}" for n in range(300)]


def test_a_leader_that_fails_before_it_commits_loses_and_doubles_nothing(zone, monkeypatch):
    name, _ = add_tenant(zone)
    commit, failures = Outbound.commit, []

    def fail_at_first(outbound, consumer, positions):
        """By then the request has been passed on, and the events are stored but not committed."""
        if failures or not any(name in topic for topic, _ in positions):
            return commit(outbound, consumer, positions)
        failures.append(positions)
        decision = eventually(lambda: past_decision(zone.connection, zone.name, f"{name}/a"))
        outbound.pass_on("decisions", [decision])
        outbound._producer.flush(60)
        raise StreamError("a crash")

    monkeypatch.setattr(Outbound, "commit", fail_at_first)
    zone.produce(f"tenant.{name}.requests", create("a"))
    events_until(zone, name, "repeat/a")
    events_until(zone, name, "decision/a")
    events = events_until(zone, name, "placement/a")
    assert Counter(key for key, _ in events) == {"decision/a": 1, "placement/a": 1, "repeat/a": 1}
    assert dict(events)["repeat/a"] == dict(events)["decision/a"]


def test_a_request_older_than_the_zone_remembers_ids_is_not_carried_out(zone, monkeypatch):
    name, _ = add_tenant(zone)
    later = SimpleNamespace(time=lambda: time.time() + 8 * 86_400)
    monkeypatch.setattr("streams.gateway.inbound.time", later)
    zone.produce(f"tenant.{name}.requests", create("old"))
    assert [event.code for _, event in events_until(zone, name, "repeat/old")] == ["expired"]


def test_a_record_that_the_gateway_fails_on_stops_no_other(zone, monkeypatch):
    def admit(request, *terms):
        assert request.request_id != "fatal"
        admit_request(request, *terms)

    name, _ = add_tenant(zone)
    monkeypatch.setattr("streams.gateway.inbound.admit_request", admit)
    zone.produce(f"tenant.{name}.requests", create("fatal"), create("next"))
    assert "dead-letter/0" in dict(events_until(zone, name, "decision/next"))
