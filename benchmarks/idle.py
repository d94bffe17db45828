"""One create in an idle zone, and a flood from one client, against another commit.

Given files, it also plays them with `berth run`. The two take turns on one broker.
"""

import json
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from subprocess import PIPE
from tempfile import TemporaryDirectory

import click

from benchmarks.release import HERE, against_option, berth_in, python_in, unpacked
from benchmarks.report import figure, target
from berth.local.broker import LocalKafka

CREATES_IN_A_ROUND = 50
FLOOD = 20_000

# It uses only the public API, which both commits have.
_CLIENT = """
import sys, time
from berth import Client, Machine, Vm, size

def idle(name, count):
    times = []
    for n in range(count):
        time.sleep(0.05)
        began = time.perf_counter()
        assert client.create(Vm(f"{name}-{n}", small)).outcome == "placed"
        times.append(time.perf_counter() - began)
    return times

def flood(name, count):
    began = time.perf_counter()
    ids = [client.submit(Vm(f"{name}-{n}", small)) for n in range(count)]
    assert all(client.wait(each).outcome == "placed" for each in ids)
    return [time.perf_counter() - began]

small = size(1, 1)
with Client(sys.argv[1], prefix=sys.argv[2], zone="z1", timeout=300) as client:
    client.load_machines([Machine(f"m{n}", size(1024, 1024)) for n in range(1000)])
    for number, line in enumerate(sys.stdin):
        load, count = line.split()
        print(globals()[load](number, int(count)), flush=True)
"""

Load = Callable[[str, int], list[float]]


def start_zone(stack: ExitStack, tree: Path, bootstrap: str, prefix: str) -> Load:
    """Returns what has its client send a load, and gives the seconds."""
    state = stack.enter_context(TemporaryDirectory())
    where = [f"--bootstrap={bootstrap}", f"--prefix={prefix}", "--zone=z1"]
    berth_in(tree, "topics", "--create", *where)
    for role in ("reconciler", "agent"):
        options = [*where, f"--state={state}/{role}", "--log-level=warning"]
        stack.callback(stack.enter_context(python_in(tree, "-m", "berth", role, *options)).kill)
    client = python_in(tree, "-c", _CLIENT, bootstrap, prefix, stdin=PIPE, stdout=PIPE)
    stack.callback(stack.enter_context(client).kill)

    def load(kind: str, count: int) -> list[float]:
        print(kind, count, file=client.stdin, flush=True)
        return json.loads(client.stdout.readline())

    return load


def in_turns(loads: list[Load], rounds: int, kind: str, count: int) -> list[float]:
    """The median of each."""
    times = [[load(kind, count) for load in loads] for _ in range(rounds)]
    return [median(t for turn in own for t in turn) for own in zip(*times, strict=True)]


def compare_clients(trees: list[Path], bootstrap: str, rounds: int) -> None:
    with ExitStack() as stack:
        loads = [start_zone(stack, tree, bootstrap, f"idle{n}") for n, tree in enumerate(trees)]
        in_turns(loads, 1, "idle", CREATES_IN_A_ROUND)  # the broker's code is still being compiled
        ours, theirs = in_turns(loads, rounds, "idle", CREATES_IN_A_ROUND)
        figure("one create, median: now, then", f"{ours * 1000:.1f} ms, {theirs * 1000:.1f} ms")
        target("one create in an idle zone, against then", ours / theirs, most=0.5)
        for what, times in (("a client's first flood", 1), ("its later floods", rounds)):
            rates = (FLOOD / seconds for seconds in in_turns(loads, times, "flood", FLOOD))
            figure(f"{what}, creates a second: now, then", ", ".join(f"{r:,.0f}" for r in rates))


def rate_of_run(tree: Path, bootstrap: str, machines: Path, vms: Path) -> float:
    with TemporaryDirectory() as out:
        files = [f"--machines={machines}", f"--vms={vms}", f"--out={out}"]
        berth_in(tree, "run", *files, f"--bootstrap={bootstrap}")
        summary = json.loads(Path(out, "summary.json").read_text())
    return summary["requests"] / summary["seconds"]


def compare_runs(trees: list[Path], bootstrap: str, rounds: int, files: tuple[Path, Path]) -> None:
    rates = [[rate_of_run(tree, bootstrap, *files) for tree in trees] for _ in range(rounds)]
    ours, theirs = map(median, zip(*rates, strict=True))
    figure("`berth run`, requests a second: now, then", f"{ours:,.0f}, {theirs:,.0f}")
    target("`berth run`, against then", ours / theirs, least=2)


@click.command()
@click.argument("files", nargs=2, required=False, type=Path, metavar="[MACHINES VMS]")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@against_option
def main(files: tuple[Path, Path] | None, rounds: int, against: str) -> None:
    with unpacked(against) as release, LocalKafka() as kafka:
        compare_clients([HERE, release], kafka.bootstrap, rounds)
        if files:
            compare_runs([HERE, release], kafka.bootstrap, rounds, files)


if __name__ == "__main__":
    main()
