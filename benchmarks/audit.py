"""How fast the audit replays a zone, against another commit's audit of the same trace.

Each commit plays the trace into a zone of its own. Then the audits take turns.
"""

import json
import os
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import click

from benchmarks.release import HERE, against_option, berth_in, unpacked
from benchmarks.report import figure, target
from berth.local.broker import LocalKafka

_WORKLOAD = ("--machines=4000", "--hours=24", "--grouped=0.2", "--ganged=0.1", "--urgent=0.01")


def audit(tree: Path, where: list[str]) -> tuple[float, float]:
    """Its own count of seconds, and the CPU time of its processes. It must be clean."""
    before = os.times()
    report = json.loads(berth_in(tree, "audit", "--settled", "--json", *where))
    return report["seconds"], sum(os.times()[2:4]) - sum(before[2:4])


@click.command()
@click.argument("files", nargs=2, required=False, type=Path, metavar="[MACHINES VMS]")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@against_option
def main(files: tuple[Path, Path] | None, rounds: int, against: str) -> None:
    with unpacked(against) as release, LocalKafka() as kafka, TemporaryDirectory() as out:
        if not files:  # the older commit writes files that both read
            berth_in(release, "generate", f"--out={out}/trace", *_WORKLOAD)
        machines, vms = files or (f"{out}/trace/machines.csv", f"{out}/trace/vms.csv")
        zones = [
            (tree, [f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}"])
            for prefix, tree in (("now", HERE), ("then", release))
        ]
        for tree, where in reversed(zones):
            berth_in(tree, "run", f"--machines={machines}", f"--vms={vms}", f"--out={out}", *where)
        played = json.loads(Path(out, "summary.json").read_text())
        turns = [[audit(*zone) for zone in zones] for _ in range(rounds)]
    (ours, our_cpu), (theirs, their_cpu) = (
        map(median, zip(*own, strict=True)) for own in zip(*turns, strict=True)
    )
    figure(f"the pipeline, for {played['requests']:,} requests", f"{played['seconds']:.1f} s")
    figure("the audit of every topic: now, then", f"{ours:.1f} s, {theirs:.1f} s")
    figure("its CPU time: now, then", f"{our_cpu:.1f} s, {their_cpu:.1f} s")
    target("the audit's speed, against then", theirs / ours, least=2)


if __name__ == "__main__":
    main()
