"""A region through the commands and a client. tests/cli/test_traces.py plays a trace in one."""

import asyncio
from contextlib import ExitStack

import pytest

from berth import AsyncClient, Machine, size
from tests.cli.support import berth, files
from tests.manual.pages import ROOT, blocks
from tests.regions.support import vm
from tests.streams.live import LiveZone

MACHINES = "machine_id,region,zone,cpu,memory_gib\na1,eu,a,64,64\nb1,eu,b,8,64\n"
HEADER = "vm_id,region,cpu,memory_gib,group,constraint,request_id,start,end,wait_seconds\n"


@pytest.mark.parametrize("command", ["simulate", "run"])
def test_a_trace_with_a_request_for_several_zones_is_refused_at_once(command, tmp_path):
    vms = HEADER + "".join(f"v{n},eu,1,1,g,apart:zone,both,0,,\n" for n in range(2))
    given = files(tmp_path, machines=MACHINES, vms=vms)
    message = berth(command, *given, "--out", tmp_path / "out", exits=2)
    assert "both" in message and "a request of its own" in message
    assert not (tmp_path / "out").exists()


@pytest.mark.kafka
def test_a_live_region(kafka, prefix, tmp_path, monkeypatch):
    for name, value in {"BOOTSTRAP": kafka.bootstrap, "PREFIX": prefix, "TENANT": "t"}.items():
        monkeypatch.setenv(f"BERTH_{name}", value)
    with ExitStack() as stack:
        a, b = (stack.enter_context(LiveZone(kafka.bootstrap, prefix, tmp_path, z)) for z in "ab")
        for zone in a, b:
            zone.start("agent", "reconciler")
        a.client.load_machines(Machine(f"a{n}", size(4, 8), region="eu") for n in range(8))
        b.client.load_machines([Machine("b0", size(16, 8), region="eu")])

        async def at_once():
            async with a.client_for("t", AsyncClient, zone=None, region="eu") as client:
                twins = [client.create(vm("x", cpu=cpu)) for cpu in (1, 8)]
                members = [client.create(vm(f"m{n}", "spread:zone")) for n in range(4)]
                return await asyncio.gather(*twins, *members)

        monkeypatch.setattr("allocator.routing.turns.PATIENCE_SECONDS", 600)
        answers = asyncio.run(at_once())
        assert sorted(answer.code for answer in answers[:2]) == ["", "vm_exists"]
        assert sorted(answer.zone for answer in answers[2:]) == ["a", "a", "b", "b"]

        for zone in a, b:
            zone.client.create(vm("twice"))
        assert "zones a, b" in berth("vm", "show", "twice", "--region=eu", exits=1)
        assert "zones a, b" in berth("vm", "delete", "twice", "--region=eu", exits=3)
        assert "x released" in berth("vm", "delete", "x", "--region=eu")
        for line in blocks(ROOT / "docs" / "regions.md", "console")[0].splitlines():
            berth(*line.split()[2:])
        berth("audit", "--zone=a")

        b.stop("agent")
        silent = ["--region=eu", "--request-id=mine", "--timeout=0.3"]
        assert "the request 'mine'" in berth("vm", "create", "y", "--cpu=1", *silent, exits=1)
