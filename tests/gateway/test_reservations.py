import asyncio
import json
import time

import pytest

from berth import AsyncClient, Reservation, Vm, size
from berth.analysis.forecast.from_ledger import growth_in_ledger
from streams.client.views import zone_summary
from streams.kafka.reading import read_all
from tests.cli.support import berth
from tests.gateway.support import Http, add_tenant, own_events
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


def terms(name, count=2, **fields):
    period = {"end": time.time() + 3600}
    return {"reservation_id": name, "count": count, "size": {"cpu_millis": 1}, **period, **fields}


def test_over_http_a_reservation_is_its_tenants_alone(zone):
    owner, other = (Http(zone.port, add_tenant(zone)[1]) for _ in range(2))
    made = owner("POST", "reservations", terms("a/b"))
    path, draw = made.headers["Location"], {"vms": [{"vm_id": "v", "reservation": "a/b"}]}
    assert made.status == 201 and owner("POST", "reservations", terms("c")).status == 201

    tries = [other("GET", path), other("PATCH", path, {"count": 1}), other("DELETE", path)]
    assert [answer.status for answer in tries] == [404] * 3
    assert other("POST", "vms", draw).json["code"] == "unknown_reservation"
    assert other("GET", "reservations").json == {"reservations": [], "next": None}
    pinned = terms("p", needs={"machine_id": "m1"})
    assert other("POST", "reservations", pinned).status == 403

    assert owner("POST", "dry-runs", draw).json["outcome"] == "placed"
    assert owner("POST", "vms", draw).status == 201
    assert owner("GET", "vms/v").json["size"]["cpu_millis"] == 1
    assert owner("PATCH", path, {"count": 3}).status == 200
    first = owner("GET", "reservations?limit=1").json
    assert first["reservations"] == [shown := owner("GET", path).json]
    assert (shown["reservation"]["count"], shown["drawn"], first["next"]) == (3, 1, "a/b")
    assert owner("GET", "reservations?limit=1&after=a/b").json["next"] is None
    huge = owner("POST", "reservations", terms("huge", size={"cpu_millis": 65_000}))
    assert (huge.status, huge.json["could_promise"]) == (409, 0)

    assert [owner("DELETE", each).status for each in (path, "reservations/c")] == [200, 200]
    eventually(lambda: [e[2].get("state") for e in owner.events()].count("cancelled") == 2)
    assert owner("GET", path).status == 404
    assert "reservation" not in {kind for _, kind, _ in other.events()}


def test_a_tenant_with_only_its_own_topics_follows_its_reservations_and_sees_no_others(zone):
    name, _ = add_tenant(zone)
    wanted = Reservation("launch", 2, None, time.time() + 3600, size("1m"))
    assert zone.client.reserve(wanted).outcome == "applied"

    async def follow():
        async with zone.client_for(name, AsyncClient, own_topics=True) as client:
            assert await client.reservation("launch") is None
            async with client.reservation_events() as events:
                await client.reserve(wanted)
                seen, position = [await anext(events)], events.position
            assert await client.reservations(all_tenants=True) == seen
            await client.unreserve("launch")
            async with client.reservation_events(after=position) as events:
                while seen[-1].state != "cancelled":
                    seen.append(await anext(events))
            return seen

    seen = asyncio.run(asyncio.wait_for(follow(), 120))
    assert {event.tenant for event in seen} == {name} and seen[0].state == "confirmed"
    eventually(
        lambda: (s := zone_summary(zone.connection, zone.name)).resilience and s.reservations
    )
    zone.produce(f"tenant.{name}.requests", b'{"about": "summary"}', key="question")
    told = json.loads(bytes(eventually(lambda: dict(own_events(zone, name)).get("reply/")).result))
    assert (told["resilience"], told["reservations"]) == ([], 0)
    assert zone.client.unreserve("launch").outcome == "applied"


def test_the_vms_of_a_reservation_count_towards_the_rate(zone):
    name, token = add_tenant(zone, rate=1)
    huge = terms("huge", 5000, size={"cpu_millis": 65_000})
    sent = ({"op": "reserve", "request_id": request_id, "reservation": huge} for request_id in "ab")
    zone.produce(f"tenant.{name}.requests", *(json.dumps(each).encode() for each in sent))
    eventually(lambda: "decision/a" in dict(own_events(zone, name)))
    refused = Http(zone.port, token)("GET", "quota")
    assert refused.status == 429 and 300 < int(refused.headers["Retry-After"]) < 600
    assert "decision/b" not in dict(own_events(zone, name))


def test_the_commands_take_a_reservation_from_its_start_to_a_tombstone(zone, monkeypatch):
    monkeypatch.setenv("BERTH_BOOTSTRAP", zone.connection.bootstrap)
    monkeypatch.setenv("BERTH_PREFIX", zone.connection.prefix)
    monkeypatch.setenv("BERTH_TENANT", "shop")
    add = "reservation", "add", "sale", "--for", "2h", "--count", 2
    assert "0 could be promised" in berth(*add, "--cpu", 65, exits=3)
    assert "sale confirmed in z1: 2 VMs" in berth(*add, "--cpu", "1m", "--group", "g=apart")
    assert "a placed on" in berth("vm", "create", "a", "--reservation", "sale")
    assert "rejected" in berth("reservation", "change", "sale", "--count", 3, exits=3)
    shown = berth("reservation", "show", "sale").splitlines()
    assert shown[1].split()[:7] == ["shop", "sale", "z1", "confirmed", "2", "1", "0"]
    assert shown[-1].split() == ["group", "g=apart:machine"]
    assert berth("reservation", "list", "--at-risk", "--json") == "[]\n"

    with zone.client_for("shop") as client, client.reservation_events() as events:
        client.delete("a")
        berth("reservation", "cancel", "sale")
        assert eventually(lambda: any(event.state == "cancelled" for event in events.poll()))
        assert client.reservations() == []
        assert client.create(Vm("b", reservation="sale")).code == "unknown_reservation"
    latest = {m.key(): m.value() for m in read_all(zone.connection, zone.name, "reservations")}
    assert latest[b"shop/sale"] is None

    history = json.loads(berth("replay", "history", "--tenant", "shop", "--json"))
    assert {row["reservation"] for row in history if row["op"] == "reserve"} == {"sale"}
    assert [row["code"] for row in history if row["change"] == "reservation"][-1] == "cancelled"
    compared = json.loads(berth("replay", "what-if", "--policy", "spread", "--json"))
    assert not [each for each in compared["differences"] if each["tenant"] == "shop"]


def test_status_and_capacity_say_what_a_live_zone_survives(zone):
    where = f"--bootstrap={zone.connection.bootstrap}", f"--prefix={zone.connection.prefix}"
    zone.client.create(Vm("pet", size("1m")))
    eventually(lambda: "machine failure" in berth("status", *where))
    said = berth("capacity", *where)
    assert "Zone z1 survives" in said and "would strand" in said and "No forecast for z1" in said
    zone.client.delete("pet")


def test_growth_is_read_from_the_snapshot_before_the_history_that_is_asked_for(zone):
    where = f"--bootstrap={zone.connection.bootstrap}", f"--prefix={zone.connection.prefix}"
    zone.client.create(Vm("grows", size("2m")))
    berth("snapshot", *where)
    since = zone.client.create(Vm("first", size("1m"))).time
    last = zone.client.resize(Vm("grows", size("7m")))
    growth = growth_in_ledger(zone.connection, "z1", last.time, last.sequence, last.time - since)
    assert growth.by_step({"m1", "m2"}, last.time, 2)[0]["cpu"].tolist() == [0, 5]
    zone.client.delete("grows", "first")
