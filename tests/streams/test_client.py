import asyncio

import pytest

from berth import AsyncClient, BrokerDown, Client, InvalidInput, Machine, Vm, VmType, size
from berth.local.broker.settings import free_port

pytestmark = pytest.mark.kafka


def test_the_asyncio_client_does_many_things_at_once(live):
    async def scenario():
        async with live.client_for("t", AsyncClient) as client:
            await client.load_machines([Machine("A", size(100, 100))])
            await client.load_types([VmType("small", size(1, "512Mi"))])
            async with client.placements() as events:
                creates = (
                    client.create(Vm(f"v{n}", type="small"), request_id=f"r{n}") for n in range(101)
                )
                decisions = await asyncio.gather(*creates)
                first = await anext(events)
            await client.delete("v0")
            return decisions, first, await client.wait("r100"), await client.vms()

    decisions, first, waited_for, running = asyncio.run(scenario())
    assert [d.outcome for d in decisions] == ["placed"] * 100 + ["rejected"]
    assert (first.vm_id, first.type, first.size) == ("v0", "small", size(1, 0.5))
    assert (waited_for, len(running)) == (decisions[100], 99)


def test_an_invalid_request_is_refused_before_it_is_sent(idle):
    with pytest.raises(InvalidInput, match="1000"):
        idle.client.create(*(Vm(f"v{n}", size(1)) for n in range(1001)))


def test_silence_names_the_request_so_that_it_can_be_retried(idle):
    with idle.client_for("t", timeout=0.3) as client, pytest.raises(TimeoutError, match="'slow'"):
        client.create(Vm("x", size(1)), request_id="slow")
    idle.start("agent", "reconciler")
    assert idle.client.create(Vm("x", size(1)), request_id="slow").code == "no_machines"


def test_with_no_broker_a_call_fails_and_says_where_it_looked():
    nowhere = f"127.0.0.1:{free_port()}"
    with Client(nowhere) as client, pytest.raises(BrokerDown, match=nowhere):
        client.delete("x")


def test_a_past_request_is_explained_on_the_zone_as_it_was(live):
    live.machines(A=4, B=2)
    live.client.create(Vm("x", size(3)), request_id="placed")
    live.client.create(Vm("y", size(3)), request_id="refused")
    live.client.delete("x")
    refused = live.client.explain("refused", machine_id="A")
    assert refused.why_not.reason == "asked for 3 cores; the most on offer is 1"
    assert [miss.machine_id for miss in refused.nearest_misses] == ["B", "A"]
    assert live.client.explain("placed").winner.machine_id == "A"
    assert live.client.dry_run(Vm("y", size(3))).machines == {"y": "A"}
    assert live.client.vms() == []
