import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from berth import AsyncClient, BrokerDown, Client, InvalidInput, Machine, Vm, VmType, size
from berth.local.broker.settings import free_port
from tests.streams.live import LiveZone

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


@pytest.fixture
def region(live, tmp_path):
    """z1 has more room in all, but only z2 has a large machine."""
    with LiveZone(live.connection.bootstrap, live.connection.prefix, tmp_path, "z2") as other:
        other.start("agent", "reconciler")
        live.client.load_machines(
            Machine(f"small{n}", size(4, 64), region="west") for n in range(4)
        )
        other.client.load_machines([Machine("large", size(12, 64), region="west")])
        yield lambda: live.client_for("t", zone=None, region="west")


def test_a_regional_request_goes_by_room_and_on_to_the_next_zone(region):
    with region() as client:
        assert client.create(Vm("small", size(1))).zone == "z1"
        assert client.create(Vm("large", size(8))).zone == "z2"
        assert client.create(Vm("huge", size(64))).outcome == "rejected"
        assert client.delete("large").vms[0].machine_id == "large"


def test_retries_of_a_regional_request_never_place_it_twice(region):
    def ask(_=None):
        with region() as client:
            return client.create(Vm("x", size(4)), request_id="r")

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(ask, range(3))
    with region() as client:
        client.create(Vm("filler", size(4)))
        time.sleep(1.5)  # the summaries now put the other zone first
        assert [*others, ask()] == [first] * 3
        assert [vm.vm_id for vm in client.vms()].count("x") == 1
