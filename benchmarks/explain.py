"""Dry runs and explanations at 1,000 machines and at 100,000, by each way of asking.

Each zone has a real agent and reconciler with default settings, then a gateway, then an observer.
Before each timing it places a VM and rejects a new request, so no answer is given twice.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import count, takewhile
from statistics import median
from typing import Any
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import click

from benchmarks.report import figure, target
from benchmarks.rig import ZONE, running_zone
from berth import Client, Tenant, Vm, new_token, size
from berth.analysis.generate import Recipe, generate
from berth.client.connecting import environment_for
from berth.local.broker import LocalKafka
from berth.local.broker.settings import free_port
from berth.local.supervisor import LOOPBACK, is_listening
from streams.client.views import await_summary, zone_summary
from streams.kafka.connection import Connection
from streams.runtime.memory import spare_the_collector

SMALL = 1000
REPEATS = 9
TENANT = "bench"
QUIET = "--log-level=error"
DRY_RUN = {"vms": [{"vm_id": "new", "size": {"cpu_millis": 4000, "memory_bytes": 16 << 30}}]}


class Site:
    _has_observer = False

    def __init__(self, stack: ExitStack, connection: Connection, machines: int, fill: float):
        trace, self._numbers = generate(Recipe(machines, hours=0.01, fill=fill)), count()
        self.connection = connection
        self._processes, driver = stack.enter_context(running_zone(connection, trace))
        driver.play(takewhile(lambda step: step.time <= 0, trace.steps()))
        self.client = stack.enter_context(
            Client(
                connection.bootstrap,
                zone=ZONE,
                prefix=connection.prefix,
                tenant=TENANT,
                timeout=120,
            )
        )
        self._secret, token = new_token(TENANT)
        self.client.put_tenant(Tenant(TENANT))
        await_summary(connection, ZONE, self.client.put_token(token).sequence)
        self._api, self._pages = free_port(), free_port()

    def keep_headroom(self, failures: int) -> None:
        self.client.set_setting("failover_headroom", failures)

    def start_gateway(self) -> None:
        self._processes.launch("gateway", ["gateway", f"--api-port={self._api}", QUIET])
        self._await(lambda: is_listening(self._api) and self.gateway("quota"), 2)

    def await_indexes(self) -> None:
        self._await(lambda: self.gateway("vms?limit=1") and self.gateway("usage") is not None, 5)

    def start_observer(self) -> None:
        options = [f"--zone={ZONE}", f"--port={self._pages}", QUIET]
        self._processes.stop("gateway")
        self._processes.launch("observer", ["observer", *options])
        self._has_observer = True
        self._await(lambda: is_listening(self._pages) and self._page("overview")["indexed"], 5)

    def change(self) -> None:
        """Returns once any dashboard has the rejection."""
        number = next(self._numbers)
        placed = self.client.create(Vm(f"placed-{number}", size(2, 4)))
        self.rejected, self.machine = f"rejected-{number}", placed.vms[0].machine_id
        decision = self.client.create(Vm("wide", size(48, 900 + number)), request_id=self.rejected)
        assert decision.code == "enough_resources"
        if self._has_observer:
            self._await(lambda: self._page("overview")["indexed"] > decision.sequence, 0.5)

    def command(self, *arguments: str) -> None:
        environment = environment_for(self.connection)
        command = [sys.executable, "-m", "berth", *arguments, f"--zone={ZONE}"]
        done = subprocess.run(command, env=environment, stdout=subprocess.DEVNULL)
        assert done.returncode in (0, 3)  # 3 is a drain that would leave VMs

    def gateway(self, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self._secret}", "Content-Type": "application/json"}
        address = f"http://{LOOPBACK}:{self._api}/v1/zones/{ZONE}/{path}"
        return fetched(Request(address, json.dumps(body).encode() if body else None, headers))

    def dashboard(self) -> None:
        view = f"explanation?tenant={TENANT}&id={self.rejected}"
        while (answer := self._page(view))["state"] == "working":
            time.sleep(0.005)
        assert answer["explanation"]["nearest_misses"]

    def _await(self, condition: Callable[[], object], seconds: float) -> None:
        while True:
            self._processes.check()
            try:
                if condition():
                    return
            except HTTPError as error:
                if error.code not in (401, 503):  # it has yet to find the zone, or to load it
                    raise
            time.sleep(seconds)

    def _page(self, view: str) -> Any:
        return fetched(Request(f"http://{LOOPBACK}:{self._pages}/dashboard/{ZONE}/{view}"))


def fetched(request: Request) -> Any:
    with build_opener(ProxyHandler({})).open(request) as answer:
        return json.load(answer)


Ways = dict[str, Callable[[Site], object]]
DIRECT: Ways = {
    "a dry run, client": lambda site: site.client.dry_run(Vm("new", size(4, 16))),
    "a drain's dry run, client": lambda site: site.client.dry_run_drain(site.machine),
    "a rejection, client": lambda site: site.client.explain(site.rejected),
    "a dry run, CLI": lambda site: site.command("explain", "--cpu=4", "--memory=16Gi"),
    "a drain's dry run, CLI": lambda site: site.command(
        "machines", "drain", site.machine, "--dry-run"
    ),
    "a rejection, CLI": lambda site: site.command("explain", site.rejected, f"--tenant={TENANT}"),
}
BY_THE_GATEWAY: Ways = {
    "a dry run, gateway": lambda site: site.gateway("dry-runs", DRY_RUN),
    "a rejection, gateway": lambda site: site.gateway(f"requests/{site.rejected}/explanation"),
}


def medians(sites: list[Site], ask: Callable[[Site], object], repeats: int) -> list[float]:
    """The sites take turns, so that other work on the machine slows both alike."""
    samples: list[list[float]] = [[] for _ in sites]
    for _ in range(repeats):
        for site, taken in zip(sites, samples, strict=True):
            site.change()
            began = time.perf_counter()
            ask(site)
            taken.append(time.perf_counter() - began)
    return [median(taken) for taken in samples]


def compare(sites: list[Site], ways: Ways) -> None:
    for name, ask in ways.items():
        small, large = medians(sites, ask, REPEATS)
        target(f"{name}: {small * 1000:.0f} ms, {large * 1000:.0f} ms", large / small, most=3)


@click.command()
@click.option("--machines", default=100_000, show_default=True)
@click.option("--fill", default=0.7, show_default=True, help="The share of cores that VMs hold.")
@click.option("--headroom", default=0, help="The zones' failover_headroom.")
def main(machines: int, fill: float, headroom: int) -> None:
    spare_the_collector()
    with LocalKafka() as kafka, ExitStack() as stack:
        sites = [
            Site(stack, Connection(kafka.bootstrap, prefix), count, fill)
            for prefix, count in (("small", SMALL), ("large", machines))
        ]
        for site in sites:
            if headroom:
                site.keep_headroom(headroom)
            zone = zone_summary(site.connection, ZONE)
            figure(f"VMs on {zone.machines:,} machines", f"{zone.vms:,}")
        compare(sites, DIRECT)
        small, large = medians(sites, lambda site: site.command("machines", "list"), 1)
        figure("machines list, which prints each: small, large", f"{small:.1f} s, {large:.1f} s")
        for site in sites:
            site.start_gateway()
        compare(sites, {f"{name}, as it starts": way for name, way in BY_THE_GATEWAY.items()})
        for site in sites:
            site.await_indexes()
        compare(sites, BY_THE_GATEWAY)
        for site in sites:
            site.start_observer()
        compare(sites, {"a rejection, dashboard": Site.dashboard})


if __name__ == "__main__":
    main()
