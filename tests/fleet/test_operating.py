"""An operator's day, through the commands and the client."""

import asyncio
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from berth import Answer, AsyncClient, StreamError, Vm, Window, size
from tests.cli.support import berth
from tests.fleet.support import applied, host, where
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


def listed(*command, exits=0):
    return json.loads(berth(*command, "--json", exits=exits))


def test_a_rack_is_rehearsed_and_then_drained_as_far_as_it_can_be(zone):
    client = zone.client
    rack = (
        host("A", 4, "a", "b", "c", rack="r1"),
        host("B", 4, rack="r1"),
        host("off", 4, "unseen", rack="r1"),
    )
    applied(client.adopt([*rack, host("C", 4, rack="r2"), host("D", 0.5, rack="r2", cluster="c2")]))
    berth("vm", "create", "disk", "--cpu=1", "--pin=B", "--no-migrate", "--on-failure=stay")
    berth("machines", "unreachable", "off")
    assert "give --cluster" in berth("machines", "cordon", "--rack=r2", exits=2)

    before = len(zone.events())
    plan = listed("machines", "drain", "--rack=r1", "--dry-run", exits=3)
    assert {(m["vm_id"], m["destination"]) for m in plan["moves"]} == {(v, "C") for v in "abc"}
    assert [(vm["vm_id"], vm["code"]) for vm in plan["left"]["B"]] == [("disk", "not_migratable")]
    assert plan["left"]["off"][0]["reason"] == "its machine is unreachable"
    assert client.dry_run_drain("A").can_be_emptied
    assert len(zone.events()) == before

    def be_the_hosts(events):
        for _ in range(3):
            applied(
                client.answer(Answer.to(next(e for e in events if e.cause == "moving"), "started"))
            )

    with ThreadPoolExecutor() as pool, client.placements() as events:
        hosts = pool.submit(be_the_hosts, events)
        report = berth("machines", "drain", "--rack=r1", "--wait", exits=3)
        hosts.result()
    assert report.startswith("A: empty\nB: 1 cannot move\n") and "not_migratable" in report
    assert where(client) == {"a": "C", "b": "C", "c": "C", "disk": "B", "unseen": "off"}
    assert listed("machines", "show", "off")["status"]["state"] == "unreachable"
    assert listed("machines", "show", "B")["vms"][0]["vm"]["on_failure"] == "stay"


def test_moves_stops_and_a_held_failover_outlive_the_reconciler_and_its_folder(zone):
    client = zone.client
    fleet = host("A", 4, "a", "b", "c"), host("B", 8), host("F1", 1), host("F2", 1, "x")
    applied(client.adopt(fleet))
    berth("settings", "set", "confirm-release", "on")
    assert listed("settings", "show")["confirm_release"] is True
    assert "a goes to B" in berth("moves", "start", "a", "--to=B")
    berth("moves", "start", "b")
    client.delete("c")
    assert "held on F2" in berth("machines", "fence", "F1", "F2")

    zone.stop("reconciler")
    shutil.rmtree(zone.state_folder("reconciler"))
    zone.start("reconciler")

    assert "moving to 'B'" in berth("moves", "start", "a", exits=3)
    status = eventually(lambda: "HELD" in (text := berth("status")) and text)
    assert "confirm-failover" in status and "2 for hosts" in status and "1 for hosts" in status
    assert [move["vm_id"] for move in listed("moves", "list")] == ["a", "b"]
    assert "A -> B" in berth("vm", "show", "a")
    assert "MUST STOP" in berth("machines", "show", "A")
    assert "a moved to B" in berth("moves", "confirm", "a")
    assert "b returned to A" in berth("moves", "cancel", "b")
    assert "that is moving" in berth("moves", "confirm", "b", exits=3)
    berth("machines", "answer", "A", "stopped", "c")
    assert "rejected" in berth("machines", "answer", "A", "stopped", "c", exits=3)
    assert "No failover is held on A" in berth("machines", "confirm-failover", "A", exits=3)
    assert where(client) == {"a": "B", "b": "A", "x": "F2"}
    assert "goes ahead on F2" in berth("machines", "confirm-failover")
    assert where(client)["x"] in ("A", "B")
    assert "once it is back" in berth("machines", "show", "F2")


def test_windows_and_failed_starts_steer_new_vms(zone):
    client = zone.client
    applied(client.adopt([host("A", 4, "a"), host("B", 4)]))
    berth("machines", "maintenance", "add", "A", "--start=2400-01-01T02:00+02:00", "--for=90min")
    berth("machines", "maintenance", "add", "A", "--start=1h", "--end=3h")
    soon, late = listed("machines", "maintenance", "list")
    assert soon["end"] - soon["start"] == pytest.approx(7200)
    assert (late["start"], late["end"]) == (13569465600, 13569471000)
    assert client.create(Vm("b", size(1))).vms[0].machine_id == "B"
    assert berth("machines", "maintenance", "clear", "A").count("A: removed the window") == 2

    applied([client.set_setting("failures_to_avoid", 1)])
    assert "b now belongs on A" in berth("machines", "answer", "B", "start_failed", "b")
    assert [machine["notes"] for machine in listed("machines", "list")] == [[], ["avoided"]]
    assert "b has no machine now" in berth("machines", "answer", "A", "start_failed", "b")
    assert "avoided after failed starts" in berth(
        "machines", "enable", "--cluster=default", both=True
    )
    assert berth("machines", "enable", "B") == "B: no longer avoided\n1 enabled\n"


def test_the_asyncio_client_answers_once_and_resumes_where_it_left_off(zone):
    async def scenario(client):
        applied(await client.adopt([host("A", 4, "a", "b", "c"), host("B", 4)]))
        applied([await client.set_setting("confirm_release", True)])
        async with client.placements(from_start=True) as events:
            assert (await anext(events)).vm_id == "a"
            position = events.position
        await client.move("a")
        async with client.placements(after=position) as events:
            rest = await events.catch_up()
        assert [(event.vm_id, event.cause) for event in rest] == [
            *(("b", "adopted"), ("c", "adopted"), ("a", "moving"))
        ]
        answer = Answer.to(rest[-1], "started")
        (first,), (again, late) = (
            await client.answer(answer),
            await client.answer(answer, answer._replace(request_id="other")),
        )
        assert (first.outcome, again, late.code) == ("applied", first, "stale")

        async with client.stop_orders() as orders:
            await client.delete("b")
            applied(await client.answer(Answer.to(await anext(orders), "stopped")))
        with pytest.raises(ValueError, match="no position in"):
            await client.stop_orders(after=position).__aenter__()
        applied(await client.set_maintenance({"B": [Window(1e10, 2e10)]}))
        assert [status.machine_id for status in await client.machine_statuses()] == ["B"]

    async def with_a_client():
        async with zone.client_for("t", AsyncClient) as client:
            await scenario(client)

    asyncio.run(with_a_client())


def test_resuming_fails_only_if_orders_have_expired_unread(zone):
    client = zone.client
    applied([*client.adopt([host("A", 4, "a")]), client.set_setting("confirm_release", True)])
    with client.stop_orders() as orders:
        unread = orders.position
        client.delete("a")
        eventually(orders.catch_up)
        read = orders.position
    everything = TopicPartition(zone.connection.topic(zone.name, "stops"), 0, OFFSET_END)
    zone.connection.admin.delete_records([everything])[everything].result()
    with client.stop_orders(after=read) as orders:
        assert orders.catch_up() == []
    with client.stop_orders(after=unread) as orders, pytest.raises(StreamError, match="stops"):
        orders.catch_up()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("machines fence", "name machines"),
        ("machines drain A --dry-run --wait", "not both"),
        ("machines maintenance add A", "--end or --for"),
        ("machines maintenance add A --end=2001-01-01", "in the future"),
        ("machines maintenance add A --end=01/02/2999", "ISO date"),
        ("settings set notice 5", "there are: confirm_moves"),
        ("settings set start_attempts 0", "from 1 to 32"),
    ],
)
def test_bad_arguments_exit_2_before_any_broker_is_needed(command, cause):
    assert cause in berth(*command.split(), "--zone=z", "--bootstrap=127.0.0.1:1", exits=2)
