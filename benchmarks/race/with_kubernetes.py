"""kube-scheduler's run: each machine is a Node, and each VM a Pod. No kubelet starts anything."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import aclosing
from typing import Any

import aiohttp
import msgspec

from benchmarks.race.control_plane import ControlPlane
from benchmarks.race.course import Course, Result
from berth.analysis.trace import Step
from berth.local.load_driver import MAX_UNANSWERED
from schemas.model import Machine, Resources, Vm

_PODS = "/api/v1/namespaces/default/pods"
_CONNECTIONS = 16
_SILENCE_SECONDS = 120
# So high that only cores, memory and disk can fill a node.
_PODS_ON_A_NODE = 1000

Bindings = AsyncIterator[tuple[str, str]]
"""Each pod with its node."""


def _quantities(size: Resources) -> dict[str, str]:
    return {
        "cpu": f"{size.cpu_millis}m",
        "memory": str(size.memory_bytes),
        "ephemeral-storage": str(size.disk_bytes),
    }


def _node(machine: Machine) -> dict[str, Any]:
    room = {**_quantities(machine.capacity), "pods": str(_PODS_ON_A_NODE)}
    return {"metadata": {"name": machine.machine_id}, "status": {"capacity": room}}


def _pod(vm: Vm) -> dict[str, Any]:
    container = {"name": "vm", "image": "vm", "resources": {"requests": _quantities(vm.size)}}
    return {"metadata": {"name": vm.vm_id}, "spec": {"containers": [container]}}


def _start_scheduler(plane: ControlPlane, strategy: str) -> None:
    fit = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": strategy}}}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "default-scheduler", "pluginConfig": [fit]}],
    }
    path = plane.folder / "scheduler.json"
    path.write_text(json.dumps(config))
    plane.spawn("kube-scheduler", f"--config={path}", "--secure-port=0")


async def _bindings(http: aiohttp.ClientSession) -> Bindings:
    """The server ends a watch that falls behind for a moment, so it is taken up again."""
    query = {"watch": "true", "resourceVersion": "0", "fieldSelector": "spec.nodeName!="}
    while True:
        async with http.get(_PODS, params=query, raise_for_status=True) as watch:
            async for line in watch.content:
                pod = msgspec.json.decode(line)["object"]
                if pod["kind"] != "Pod":
                    raise RuntimeError(f"the watch of pods has failed: {pod}")
                query["resourceVersion"] = pod["metadata"]["resourceVersion"]
                yield pod["metadata"]["name"], pod["spec"]["nodeName"]


class _Sender:
    def __init__(self, http: aiohttp.ClientSession, result: Result) -> None:
        self._http, self._result = http, result
        self._room = asyncio.Semaphore(MAX_UNANSWERED)
        self._stored = 0

    async def create_nodes(self, machines: Iterable[Machine]) -> None:
        async def create(machines: Iterable[Machine]) -> None:
            for machine in machines:
                await self._post("/api/v1/nodes", _node(machine))

        shared = iter(machines)
        await asyncio.gather(*(create(shared) for _ in range(_CONNECTIONS)))

    async def play(self, steps: Sequence[Step], bindings: Bindings) -> None:
        shared = iter(steps)
        senders = (self._create_pods(shared) for _ in range(_CONNECTIONS))
        await asyncio.gather(self._read(bindings, len(steps)), *senders)

    async def _create_pods(self, steps: Iterable[Step]) -> None:
        for step in steps:
            await self._room.acquire()
            await self._post(_PODS, _pod(step.record.vms[0]))
            self._stored += 1

    async def _post(self, path: str, body: dict[str, Any]) -> None:
        async with self._http.post(path, data=msgspec.json.encode(body)) as response:
            answer = await response.read()
            if response.status != 201:
                raise RuntimeError(f"kube-apiserver refused {body['metadata']}: {answer!r}")

    async def _read(self, bindings: Bindings, count: int) -> None:
        machine_of = self._result.machine_of
        wanted = len(machine_of) + count
        while len(machine_of) < wanted:
            pod, node = await anext(bindings)
            machine_of[pod] = node
            self._result.backlogs.append(self._stored - len(machine_of))
            self._room.release()


async def _drive(plane: ControlPlane, course: Course, strategy: str, result: Result) -> None:
    async with aiohttp.ClientSession(
        plane.url,
        connector=aiohttp.TCPConnector(ssl=plane.tls()),
        headers={"Authorization": f"Bearer {plane.token}", "Content-Type": "application/json"},
        timeout=aiohttp.ClientTimeout(sock_read=_SILENCE_SECONDS),
    ) as http:
        sender = _Sender(http, result)
        await sender.create_nodes(course.machines)
        _start_scheduler(plane, strategy)
        async with aclosing(_bindings(http)) as bindings:
            await sender.play(course.warm_up, bindings)
            with result.timing({name: child.pid for name, child in plane.children.items()}):
                await sender.play(course.timed, bindings)


def run(course: Course, strategy: str) -> Result:
    result = Result()
    with ControlPlane() as plane:
        try:
            asyncio.run(_drive(plane, course, strategy, result))
        finally:
            plane.check()
    return result
