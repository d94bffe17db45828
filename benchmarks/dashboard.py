"""How the dashboard's speed and payloads grow from 1,000 machines to 100,000.

Each zone is written by the real pipeline and followed by a real observer. The zone changes before
each timing. Sizes are before compression.
"""

import json
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from itertools import islice, takewhile
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, build_opener

import click
from playwright.sync_api import sync_playwright

from benchmarks.report import figure, target
from benchmarks.rig import ZONE, peak_gigabytes, running_zone
from berth.analysis.generate import Recipe, generate
from berth.dashboard.bookings import StateIndex
from berth.dashboard.index import Index
from berth.local.broker import LocalKafka
from berth.local.broker.settings import free_port
from berth.local.supervisor import LOOPBACK, is_listening
from schemas.codec import codec
from schemas.inputs import Request
from schemas.ledger import LedgerRecord
from schemas.snapshots import Checkpoint
from streams.audit.commits import Commits
from streams.kafka.connection import Connection
from streams.kafka.reading import read_all
from streams.observer.watch import ZoneWatch
from streams.runtime.memory import spare_the_collector

SMALL = 1000
REPEATS = 9
VIEWS = {
    "overview": "overview",
    "charts": "series?minutes=1440",
    "zone map": "map",
    "cluster map": "map?cluster=c0",
    "machine": "machine?id=m0",
    "fleet": "fleet",
    "search": "search?q=v1",
    "history": "history?kind=machine&id=m0",
}
# The map is painted in the same task as it is added, so the next frame shows it.
_PAINTED = """() => new Promise(done => {
    const look = () => document.querySelector('canvas')
        ? requestAnimationFrame(() => done(performance.now()))
        : setTimeout(look, 1)
    look()
})"""


def timed(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    began = clock()
    work()
    return clock() - began


class Site:
    """A zone that is filled, with its observer."""

    def __init__(self, stack: ExitStack, connection: Connection, machines: int, fill: float):
        trace, self._port = generate(Recipe(machines, hours=2, fill=fill)), free_port()
        self._later = list(islice((step for step in trace.steps() if step.time > 0), 200))
        self._processes, self._driver = stack.enter_context(running_zone(connection, trace))
        self._driver.play(takewhile(lambda step: step.time <= 0, trace.steps()))
        options = [f"--zone={ZONE}", f"--port={self._port}", "--log-level=error"]
        self.observer = self._processes.launch("observer", ["observer", *options])
        self.address, self._last_create = f"http://{LOOPBACK}:{self._port}", ""
        self._await(lambda: is_listening(self._port) and self._json("zones")[0]["machines"], 2)
        self._await(self._has_caught_up, 2)
        figure(f"VMs on {machines:,} machines", f"{self._overview()['vms']:,}")

    def change(self) -> None:
        """Returns once the observer has the change."""
        before, step = self._sequence(), self._later.pop(0)
        if isinstance(request := step.record, Request) and request.op == "create":
            self._last_create = f"tenant={request.tenant}&id={request.request_id}"
        self._driver.play([step])
        self._await(lambda: self._sequence() > before, 0.02)

    def get(self, path: str) -> bytes:
        with build_opener(ProxyHandler({})).open(self.address + path) as answer:
            return bytes(answer.read())

    def explain(self) -> None:
        view = f"{ZONE}/explanation?{self._last_create}&explain"
        while (answer := self._json(view))["state"] == "working":
            time.sleep(0.1)
        if answer["state"] != "done":
            raise SystemExit(f"there is no explanation: {answer}")

    def _json(self, view: str) -> Any:
        return json.loads(self.get(f"/dashboard/{view}"))

    def _overview(self) -> Any:
        return self._json(f"{ZONE}/overview")

    def _sequence(self) -> Any:
        return json.loads(self.get(f"/zones/{ZONE}"))["sequence"]

    def _has_caught_up(self) -> bool:
        zone = self._overview()
        return not zone["lag_seconds"] and zone["indexed"] == zone["sequence"]

    def _await(self, condition: Callable[[], object], seconds: float) -> None:
        while not condition():
            self._processes.check()
            time.sleep(seconds)


def medians(sites: list[Site], seconds_of: Callable[[Site], float]) -> list[float]:
    """The sites take turns, so that other work on the machine slows both alike."""
    samples: list[list[float]] = [[] for _ in sites]
    for _ in range(REPEATS):
        for site, taken in zip(sites, samples, strict=True):
            site.change()
            taken.append(seconds_of(site))
    return [median(taken) for taken in samples]


def in_milliseconds(seconds: list[float]) -> str:
    return ", ".join(f"{each * 1000:.1f} ms" for each in seconds)


def time_views(sites: list[Site]) -> None:
    for name, view in VIEWS.items():
        path = f"/dashboard/{ZONE}/{view}"
        seconds = medians(sites, lambda site, path=path: timed(lambda: site.get(path)))
        size = len(sites[-1].get(path)) / 1000
        figure(
            f"{name}: small, large; the large one's size",
            f"{in_milliseconds(seconds)}; {size:.1f} KB",
        )


def time_page(sites: list[Site]) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()

        def until_painted(site: Site) -> float:
            page.goto(site.address, wait_until="commit")
            seconds = float(page.evaluate(_PAINTED)) / 1000
            page.goto("about:blank")
            return seconds

        small, large = seconds = medians(sites, until_painted)
    figure("the page, until it is painted: small, large", in_milliseconds(seconds))
    target("the large one's page, in times the small one's", large / small, most=3)


def indexes_against_checks(connection: Connection) -> None:
    """CPU time, over the same ledger, with each one's decoding."""
    records = [(m.offset(), m.value()) for m in read_all(connection, ZONE, "ledger")]
    watch, commits, decode = ZoneWatch(ZONE), Commits(), codec(LedgerRecord).decode

    def check() -> None:
        for record in records:
            watch.read(*record)

    def fill(index: Index) -> None:
        index.start_over(Checkpoint(), ())
        for offset, value in records:
            if commit := commits.add(offset, decode(value)):
                index.add(commit)

    with TemporaryDirectory() as folder, closing(Index(Path(folder), "")) as index:
        indexing = timed(lambda: fill(index), time.process_time)
        size = sum(file.stat().st_size for file in Path(folder).rglob("*.sst"))
        with StateIndex(connection, ZONE, Path(folder) / "states.db") as states:
            stating = timed(states.catch_up, time.process_time)
    figure("the index on disk, for each ledger event", f"{size / commits.sequence:.0f} bytes")
    checking = timed(check, time.process_time)
    figure("the index's CPU time, in times the checks'", f"{indexing / checking:.2f}")
    figure("that of the VMs' states, with reading from Kafka", f"{stating / checking:.2f}")


@click.command()
@click.option("--machines", default=100_000, show_default=True)
@click.option("--fill", default=0.1, show_default=True, help="The share of cores that VMs hold.")
def main(machines: int, fill: float) -> None:
    spare_the_collector()
    with LocalKafka() as kafka, ExitStack() as stack:
        small, large = (Connection(kafka.bootstrap, prefix) for prefix in ("small", "large"))
        sites = [Site(stack, small, SMALL, fill), Site(stack, large, machines, fill)]
        time_views(sites)
        time_page(sites)
        figure(
            "a placement's explanation: small, large",
            ", ".join(f"{timed(s.explain):.1f} s" for s in sites),
        )
        figure(
            "the large observer's peak memory", f"{peak_gigabytes(sites[1].observer.pid):.2f} GB"
        )
        stack.close()
        indexes_against_checks(large)


if __name__ == "__main__":
    main()
