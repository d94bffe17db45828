"""`make fuzz`: runs each target under atheris, with indexes checked and memory and time capped.

What it finds stays in out/fuzz. `python -m tests.fuzz TARGET --replay FILE` runs one input again.
"""

import gc
import logging
import os
import subprocess
import sys
from pathlib import Path
from types import FunctionType

import click

NAMES = ("codec", "intake", "policy", "tables", "documents")
_GUIDES = ("allocator.", "berth.", "schemas.", "tomllib.")
_CAPS = ("-rss_limit_mb=1500", "-timeout=5", "-max_len=8192")


def fuzz(name: str, folder: Path, seconds: int) -> None:
    """It ends the process."""
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TMPDIR"] = str(folder.resolve())  # libFuzzer ends without cleaning up
    logging.disable()
    import atheris

    from schemas.codec import use_bulk
    from tests.fuzz.targets import TARGETS

    use_bulk()  # Numba must see the loops before they are instrumented
    target, seeds = TARGETS[name]
    corpus = folder / name
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
        target(seed)
    for found in gc.get_objects():
        if type(found) is FunctionType and str(found.__module__).startswith(_GUIDES):
            atheris.instrument_func(found)
    options = [f"-max_total_time={seconds}", f"-artifact_prefix={folder}/{name}-", "-verbosity=0"]
    atheris.Setup([name, *_CAPS, *options, "-print_final_stats=1", str(corpus)], target)
    atheris.Fuzz()


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(NAMES))
@click.option("--seconds", default=30, show_default=True, help="For each target.")
@click.option("--out", type=Path, default="out/fuzz", show_default=True)
@click.option("--replay", type=Path, help="Run this input, and nothing else.")
def main(names: tuple[str, ...], seconds: int, out: Path, replay: Path | None) -> None:
    os.environ["NUMBA_BOUNDSCHECK"] = "1"
    if replay:
        from tests.fuzz.targets import TARGETS

        for name in names or NAMES:
            TARGETS[name][0](replay.read_bytes())
    elif len(names) == 1:
        fuzz(names[0], out, seconds)
    else:
        command = [sys.executable, "-m", "tests.fuzz", f"--seconds={seconds}", f"--out={out}"]
        if failed := [name for name in names or NAMES if subprocess.call([*command, name])]:
            raise SystemExit(f"found a fault in: {', '.join(failed)}; the inputs are in {out}")


if __name__ == "__main__":
    main()
