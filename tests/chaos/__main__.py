import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click
from tqdm import tqdm

from allocator.warm_up import warm_up
from berth.local.broker import LocalKafka
from tests.chaos.faults import schedule
from tests.chaos.launcher import SWITCHES
from tests.chaos.run import run_chaos


@click.command()
@click.option("--faults", type=click.IntRange(1), default=200, show_default=True, help="How many.")
@click.option("--seed", default=0, show_default=True, help="It fixes the faults and the inputs.")
@click.option(
    "--without", type=click.Choice(list(SWITCHES)), help="Switch a safeguard off, to see it fail."
)
def chaos(faults, seed, without):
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
        planned = tqdm(schedule(seed, faults), "Injecting", unit=" faults")
        outcome = run_chaos(kafka, "chaos", folder, planned, seed=seed, without=without or "")
    for fault, count in sorted(outcome.faults.items()):
        click.echo(f"{count:5}  {fault}")
    for line in (*outcome.problems, outcome):
        click.echo(line)
    if outcome.problems:
        sys.exit(1)
    shutil.rmtree(folder)


chaos()
