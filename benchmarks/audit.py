"""How fast the audit replays a zone, against how fast the pipeline wrote it."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.report import figure, target
from berth.analysis.generate import Recipe, generate
from berth.analysis.trace import load_trace
from berth.local.broker import LocalKafka
from berth.local.run import run_trace
from streams.audit.run import audit_zone
from streams.kafka.connection import Connection
from streams.runtime.service import spare_the_collector

RECIPE = Recipe(machines=4000, hours=24, grouped=0.2, ganged=0.1, urgent=0.01)


@click.command()
@click.argument("files", nargs=2, required=False, type=Path, metavar="[MACHINES VMS]")
def main(files: tuple[Path, Path] | None) -> None:
    trace = load_trace(*files) if files else generate(RECIPE)
    (zone,) = trace.machines
    spare_the_collector()
    with LocalKafka() as kafka, TemporaryDirectory() as out:
        connection = Connection(kafka.bootstrap)
        written = run_trace(connection, kafka.description, trace, Path(out))["seconds"]
        began = time.process_time()
        report = audit_zone(connection, zone, settled=True)
        cpu = time.process_time() - began
    if report.violation:
        raise SystemExit(f"the audit is not clean: {report.violation}")
    assert isinstance(written, float)
    figure(
        "requests, ledger events, snapshots",
        f"{len(trace):,}, {report.events:,}, {report.snapshots}",
    )
    figure("the pipeline, with one agent", f"{written:.1f} s")
    figure("the audit of every topic", f"{report.seconds:.1f} s")
    figure("CPU time of its main process, for each request", f"{cpu / len(trace) * 1e6:.1f} µs")
    target("the audit's speed, in times the pipeline's", written / report.seconds, least=3)


if __name__ == "__main__":
    main()
