import shutil
import signal
import sys
import tempfile
import time
from itertools import takewhile
from pathlib import Path

import click
from tqdm import tqdm

from allocator.warm_up import warm_up
from berth.local.broker import LocalKafka
from tests.chaos.faults import schedule
from tests.chaos.launcher import SWITCHES
from tests.chaos.run import EVERYONE, GATEWAYS, run_chaos


@click.command()
@click.option("--faults", type=click.IntRange(1), default=200, show_default=True, help="How many.")
@click.option(
    "--minutes",
    type=click.FloatRange(0),
    default=float("inf"),
    help="Inject no more after this long.",
)
@click.option(
    "--rate", type=click.IntRange(10), default=40, show_default=True, help="Inputs a second."
)
@click.option("--seed", default=0, show_default=True, help="It fixes the faults and the inputs.")
@click.option(
    "--without", type=click.Choice(list(SWITCHES)), help="Switch a safeguard off, to see it fail."
)
def chaos(faults, minutes, rate, seed, without):
    """Inject faults into a zone under load, then audit it. A failed run keeps its logs and broker.

    \b
    Example:
      make chaos ARGS='--faults 40 --without fencing'
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warm_up()  # once here, so that the children find it compiled
    folder = Path(tempfile.mkdtemp(prefix="berth-chaos-"))
    click.echo(f"Logs and data are in {folder}", err=True)
    with LocalKafka(folder / "kafka") as kafka:
        end = time.monotonic() + 60 * minutes
        planned = takewhile(
            lambda _: time.monotonic() < end,
            tqdm(schedule(seed, faults), "Injecting", unit=" faults"),
        )
        outcome = run_chaos(
            kafka,
            "chaos",
            folder,
            planned,
            seed=seed,
            rate=rate,
            names=(*EVERYONE, *GATEWAYS),
            without=without or "",
        )
    for fault, count in sorted(outcome.faults.items()):
        click.echo(f"{count:5}  {fault}")
    for line in (*outcome.problems, outcome):
        click.echo(line)
    if outcome.problems:
        sys.exit(1)
    shutil.rmtree(folder)


chaos()
