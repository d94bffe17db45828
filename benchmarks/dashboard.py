"""How the dashboard's speed and payloads grow from 1,000 machines to 100,000.

Each zone is written by the real pipeline and followed by a real observer. Requests are answered
between any two timings, so that no timing is of figures that were already worked out.
"""

import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import ProxyHandler, build_opener

import click
from playwright.sync_api import sync_playwright

from benchmarks.report import figure, target
from benchmarks.rig import ZONE, peak_gigabytes, running_zone
from berth.broker import LocalKafka
from berth.broker.settings import free_port
from berth.companions import LOOPBACK, is_listening
from berth.dashboard.index import Index
from berth.generate import Recipe, generate
from schemas.codec import codec
from schemas.inputs import Request
from schemas.ledger import LedgerRecord
from schemas.snapshots import Checkpoint
from streams.audit.commits import Commits
from streams.connection import Connection
from streams.observer.watch import ZoneWatch
from streams.reading import read_all
from streams.service import spare_the_collector

SMALL = 1000
REPEATS = 9
VIEWS = {
    "overview": "overview",
    "charts": "series?minutes=1440",
    "zone map": "map",
    "cluster map": "map?cluster=c0",
    "machine": "machine?id=m0",
    "search": "search?q=v1",
    "history": "history?kind=machine&id=m0",
}
PAGE = "the page, until it is painted"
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


class Visitor:
    def __init__(self, port: int, watch: Callable[[], None]) -> None:
        self.address, self._port, self._watch = f"http://{LOOPBACK}:{port}", port, watch

    def get(self, view: str) -> bytes:
        with build_opener(ProxyHandler({})).open(f"{self.address}/dashboard/{view}") as answer:
            return bytes(answer.read())

    def caught_up(self) -> dict[str, Any]:
        """Until the checks and the index have both reached the end of the ledger."""
        while True:
            self._watch()
            time.sleep(2)
            if is_listening(self._port) and json.loads(self.get("zones"))[0]["machines"]:
                zone: dict[str, Any] = json.loads(self.get(f"{ZONE}/overview"))
                if not zone["lag_seconds"] and zone["history"]["sequence"] == zone["sequence"]:
                    return zone

    def page_seconds(self, between: Callable[[], None]) -> Iterator[float]:
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            for _ in range(REPEATS):
                page.goto("about:blank")
                between()
                page.goto(self.address, wait_until="commit")
                yield page.evaluate(_PAINTED) / 1000

    def explain(self, request: Request) -> None:
        view = f"{ZONE}/explanation?tenant={request.tenant}&id={request.request_id}"
        while (answer := json.loads(self.get(view)))["state"] == "working":
            time.sleep(0.1)
        if answer["state"] != "done":
            raise SystemExit(f"there is no explanation: {answer}")


def measure(connection: Connection, machines: int, fill: float) -> dict[str, tuple[float, int]]:
    """The median seconds, and the bytes before compression."""
    trace, port = generate(Recipe(machines, hours=1, fill=fill)), free_port()
    later = list(islice((s for s in trace.steps() if s.time > 0), 100))
    last = next(step.record for step in later if step.record.op == "create")
    with running_zone(connection, trace) as (processes, pump):
        pump.play(step for step in trace.steps() if step.time <= 0)
        options = [f"--zone={ZONE}", f"--port={port}", "--log-level=warning"]
        observer = processes.launch("observer", ["observer", *options])
        visitor = Visitor(port, processes.check)
        figure(f"VMs on {machines:,} machines", f"{visitor.caught_up()['vms']:,}")

        def change_the_zone() -> None:
            pump.play([later.pop(0)])
            time.sleep(0.1)

        found = {}
        for name, view in VIEWS.items():
            seconds = []
            for _ in range(REPEATS):
                change_the_zone()
                seconds.append(timed(lambda view=view: visitor.get(f"{ZONE}/{view}")))
            found[name] = median(seconds), len(visitor.get(f"{ZONE}/{view}"))
        found[PAGE] = median(visitor.page_seconds(change_the_zone)), 0
        figure("  an explanation", f"{timed(lambda: visitor.explain(last)):.1f} s")
        figure("  the observer's peak memory", f"{peak_gigabytes(observer.pid):.2f} GB")
        return found


def index_against_checks(connection: Connection) -> float:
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
    figure("the index on disk, for each ledger event", f"{size / commits.sequence:.0f} bytes")
    return indexing / timed(check, time.process_time)


@click.command()
@click.option("--machines", default=100_000, show_default=True)
@click.option("--fill", default=0.2, show_default=True, help="The share of cores that VMs hold.")
def main(machines: int, fill: float) -> None:
    spare_the_collector()
    with LocalKafka() as kafka:
        small = measure(Connection(kafka.bootstrap, "small"), SMALL, fill)
        large = measure(connection := Connection(kafka.bootstrap, "large"), machines, fill)
        cost = index_against_checks(connection)
    for name, (seconds, size) in large.items():
        times = f"{small[name][0] * 1000:.1f} ms, {seconds * 1000:.1f} ms"
        figure(f"{name}: small, large", times + (f"; {size / 1000:.1f} KB" if size else ""))
    figure("the index's CPU time, in times that of the checks", f"{cost:.2f}")
    target(
        f"the page at {machines:,} machines, in times {SMALL:,}",
        large[PAGE][0] / small[PAGE][0],
        most=3,
    )


if __name__ == "__main__":
    main()
