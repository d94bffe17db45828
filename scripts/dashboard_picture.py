"""Takes docs/dashboard.png: `berth up`, a generated workload, and headless Chromium.

The charts follow the real clock, so this takes a quarter of an hour:

    .venv/bin/python scripts/dashboard_picture.py
"""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from playwright.sync_api import sync_playwright

from berth.analysis.generate import HOUR, Recipe, generate
from berth.analysis.trace import Step
from berth.local.broker.settings import free_port
from berth.local.load_driver import LoadDriver
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.model import Needs, Quota, Resources, Vm
from streams.kafka.connection import Connection

PICTURE = Path(__file__).parents[1] / "docs" / "dashboard.png"
ZONE = "z1"
RECIPE = Recipe(machines=3200, hours=8, cluster_size=200, grouped=0.1, ganged=0.1, urgent=0.01)
TICK_SECONDS = 0.5
# Near the end, an operator drains a rack, and a few machines are cordoned or fail.
OPERATIONS = {
    "drain": range(440, 460),
    "cordon": range(1012, 1018),
    "unreachable": (1490, 1491, 1492),
    "fenced": (77, 1903),
}


def refused_at(tick: int) -> list[Step]:
    """A few requests that cannot be met."""
    wishes = (
        (7, "default", Vm("huge", Resources(512_000))),
        (13, "default", Vm("trainer", Resources(8000), needs=Needs(requires=("gpu",)))),
        (29, "trial", Vm("big", Resources(16_000))),
    )
    return [
        Step(0, ZONE, Request("create", f"{vm.vm_id}-{tick}", tenant, (vm,)))
        for every, tenant, vm in wishes
        if tick % every == 0
    ]


def play(connection: Connection, minutes: float) -> None:
    """Plays the recipe's hours in that many minutes."""
    trace, ticks = generate(RECIPE), int(minutes * 60 / TICK_SECONDS)
    setup = [
        ConfigChange("put_quota", "quota", quota=Quota("trial", cpu_millis=8000)),
        *(InventoryChange("put", m.machine_id, machine=m) for m in trace.machines[ZONE]),
    ]
    operations = [
        Step(0, ZONE, InventoryChange(op, f"{op}-m{number}", f"m{number}"))
        for op, numbers in OPERATIONS.items()
        for number in numbers
    ]

    def tick_of(step: Step) -> int:
        return -1 if step.time <= 0 else int(step.time / (RECIPE.hours * HOUR) * ticks)

    with closing(LoadDriver(connection, [ZONE], lambda: None)) as driver:
        driver.play(Step(0, ZONE, change) for change in setup)
        for tick, steps in groupby(trace.steps(), tick_of):
            if tick >= ticks:
                break
            began = time.monotonic()
            driver.play([*steps, *refused_at(tick)], unanswered=500)
            if tick < 0:  # the VMs that run from the start are to be off the charts
                began = time.monotonic() + 60
            if tick >= ticks * 0.9:
                driver.play(operations)
                operations = []
            time.sleep(max(began + TICK_SECONDS - time.monotonic(), 0))


def photograph(address: str, out: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(f"{address}#/?zone={ZONE}")
        page.wait_for_selector(".tile canvas")
        page.screenshot(path=out, full_page=True)


@click.command()
@click.option("--minutes", default=15.0, show_default=True, help="How long the workload runs.")
@click.option("--out", type=Path, default=PICTURE, help="The picture's file.")
def main(minutes: float, out: Path) -> None:
    port = free_port()
    with TemporaryDirectory() as data:
        options = [f"--data={data}", f"--port={port}", f"--dashboard-port={free_port([port])}"]
        command = [sys.executable, "-m", "berth", "up", f"--zone={ZONE}", *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as up:
            try:
                address = next(line for line in up.stdout if "dashboard" in line).split()[-1]
                click.echo(f"Playing the workload at {address}")
                play(Connection(f"127.0.0.1:{port}"), minutes)
                photograph(address, out)
            finally:
                up.send_signal(signal.SIGTERM)
    click.echo(f"{out}: {out.stat().st_size // 1000} KB")


if __name__ == "__main__":
    main()
