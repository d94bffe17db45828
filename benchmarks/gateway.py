"""The Kafka route against the direct one, and creates over HTTPS beside kube-apiserver's.

Both pairs run in rounds that alternate. Berth answers a create once the VM is placed and committed;
kube-apiserver answers once the pod is stored, before any scheduler has seen it.
"""

import asyncio
import ssl
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Any

import aiohttp
import msgspec
import numpy as np
from msgspec.structs import replace

from benchmarks.race.control_plane import ControlPlane, program
from benchmarks.report import figure, target
from benchmarks.rig import ZONE, cpu_seconds, running_zone
from berth import Client, Tenant, new_token
from berth.analysis.generate import Recipe, generate
from berth.analysis.trace import Step
from berth.local.broker import LocalKafka
from berth.local.broker.settings import HOST, free_port
from berth.local.load_driver import LoadDriver
from berth.local.processes import Processes
from streams.client.own_exchange import OwnExchange
from streams.kafka.connection import Connection
from streams.kafka.own_topics import TENANT, owner_named
from streams.kafka.topics import create_topics
from streams.runtime.memory import spare_the_collector

MACHINES = 5000
ROUNDS = 3
REQUESTS_IN_A_ROUND = 30_000
WARM_UP = 15_000
CONNECTIONS = 32
SECONDS_IN_AN_HTTP_ROUND = 2
NAME = "bench"


@dataclass
class Server:
    url: str
    token: str
    tls: ssl.SSLContext
    body: Callable[[str], dict[str, Any]]
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0.0
    names: Any = field(default_factory=count)

    async def round(self) -> None:
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connector = aiohttp.TCPConnector(ssl=self.tls)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as http:
            await asyncio.gather(*(self._create(http) for _ in range(CONNECTIONS)))  # handshakes
            began = time.monotonic()

            async def caller() -> None:
                while time.monotonic() - began < SECONDS_IN_AN_HTTP_ROUND:
                    self.latencies.append(await self._create(http))

            await asyncio.gather(*(caller() for _ in range(CONNECTIONS)))
            self.seconds += time.monotonic() - began

    async def _create(self, http: aiohttp.ClientSession) -> float:
        data, began = msgspec.json.encode(self.body(f"h{next(self.names)}")), time.monotonic()
        async with http.post(self.url, data=data) as response:
            answer = await response.read()
        if response.status != 201:
            raise RuntimeError(f"{self.url} refused a create: {answer!r}")
        return time.monotonic() - began


def vm_named(name: str) -> dict[str, Any]:
    return {"vms": [{"vm_id": name, "size": {"cpu_millis": 100, "memory_bytes": 1 << 27}}]}


def pod_named(name: str) -> dict[str, Any]:
    resources = {"requests": {"cpu": "100m", "memory": "128Mi"}}
    containers = [{"name": "vm", "image": "vm", "resources": resources}]
    return {"metadata": {"name": name}, "spec": {"containers": containers}}


def start_gateway(processes: Processes, client: Client) -> Server:
    connection, folder, port = processes.connection, Path(processes.state), free_port()
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    files = ["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    options = [f"--api-port={port}", f"--tls-cert={certificate}", f"--tls-key={key}"]
    processes.launch("gateway", ["gateway", "--log-level=warning", *options])
    secret, token = new_token(NAME)
    client.put_tenant(Tenant(NAME, max_priority=2**31 - 1, rate=10**9))
    client.put_token(token)
    create_topics(connection, ZONE, owner_named(TENANT, NAME).topics())
    tls = ssl.create_default_context(cafile=certificate)
    return Server(f"https://{HOST}:{port}/v1/zones/{ZONE}/vms", secret, tls, vm_named)


def of_one_tenant(step: Step) -> Step:
    return replace(step, record=replace(step.record, tenant=NAME))


def main() -> None:
    spare_the_collector()
    trace = generate(Recipe(machines=MACHINES, hours=12))
    steps = list(map(of_one_tenant, islice(trace.steps(), WARM_UP + ROUNDS * REQUESTS_IN_A_ROUND)))
    with ExitStack() as stack:
        kafka = stack.enter_context(LocalKafka())
        connection = Connection(kafka.bootstrap, "relayed")
        processes, _ = stack.enter_context(running_zone(connection, trace))
        where: dict[str, Any] = {"prefix": connection.prefix, "tenant": NAME, "timeout": 120}
        gateway = start_gateway(processes, stack.enter_context(Client(kafka.bootstrap, **where)))
        exchange = OwnExchange(connection, owner_named(TENANT, NAME), NAME, linger_ms=200)
        relayed = LoadDriver(connection, [ZONE], processes.check, exchange)
        with closing(relayed), running_zone(Connection(kafka.bootstrap), trace) as (_, direct):
            seconds, pid = {direct: 0.0, relayed: 0.0}, processes.children["gateway"].pid
            for driver in seconds:
                driver.play(steps[:WARM_UP])
            cpu = cpu_seconds(pid)
            for first in range(WARM_UP, len(steps), REQUESTS_IN_A_ROUND):
                for driver in seconds:
                    began = time.monotonic()
                    driver.play(steps[first : first + REQUESTS_IN_A_ROUND])
                    seconds[driver] += time.monotonic() - began
        requests = len(steps) - WARM_UP
        rates = (f"{requests / spent:,.0f}" for spent in seconds.values())
        figure("requests a second: direct, Kafka route", ", ".join(rates))
        target("share of the direct rate", seconds[direct] / seconds[relayed], least=0.7)
        figure("the gateway's CPU a request", f"{(cpu_seconds(pid) - cpu) / requests * 1e6:.1f} µs")
        with Client(kafka.bootstrap, own_topics=True, **where) as client:
            began = time.monotonic()
            client.vm("none")
            figure(
                "the first read, while its index catches up", f"{time.monotonic() - began:.1f} s"
            )

        plane = stack.enter_context(ControlPlane())
        pods = f"{plane.url}/api/v1/namespaces/default/pods"
        servers = gateway, Server(pods, plane.token, plane.tls(), pod_named)
        for _ in range(ROUNDS):
            for server in servers:
                asyncio.run(server.round())
    rates = (f"{len(server.latencies) / server.seconds:,.0f}" for server in servers)
    figure(
        f"creates a second on {CONNECTIONS} connections: Berth, kube-apiserver", ", ".join(rates)
    )
    for share in (50, 99):
        times = (f"{np.percentile(server.latencies, share) * 1000:.0f} ms" for server in servers)
        figure(f"p{share}: Berth, kube-apiserver", ", ".join(times))


if __name__ == "__main__":
    main()
