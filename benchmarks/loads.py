"""The CPU time of `berth simulate` on each folder, against the first: `benchmarks.loads FOLDER...`.

Each folder has a machines.csv and a vms.csv.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.release import HERE, berth_in
from benchmarks.report import figure


def cpu_seconds_of(folder: Path) -> float:
    files = [f"--machines={folder / 'machines.csv'}", f"--vms={folder / 'vms.csv'}"]
    before = os.times()
    with TemporaryDirectory() as out:
        berth_in(HERE, "simulate", *files, f"--out={out}")
    after = os.times()
    return (
        after.children_user + after.children_system - before.children_user - before.children_system
    )


def main(*folders: Path) -> None:
    first = 0.0
    for folder in folders:
        seconds = cpu_seconds_of(folder)
        first = first or seconds
        figure(str(folder), f"{seconds:.1f} s, {seconds / first:.2f} times the first")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
