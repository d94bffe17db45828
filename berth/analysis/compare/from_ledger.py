"""Policies on the inputs that a zone has recorded, beside what it did."""

from collections.abc import Mapping

from berth.analysis.compare.meter import Result
from berth.analysis.replay.bars import ledger_progress
from berth.analysis.replay.recording import Recording, Until
from streams.kafka.connection import Connection

RECORDED = "(recorded)"


def play_ledger(connection: Connection, name: str, policies: Mapping[str, str]) -> list[Result]:
    """From the oldest point that is still recorded."""
    with ledger_progress() as progress:
        sides, commits = Recording(connection, name, progress).rerun(policies.values(), Until())
        for commit in commits:
            sides.play(commit)
    if not sides.meters:
        raise ValueError(f"the ledger of zone {name} holds no request for a VM")
    for meter in sides.meters:
        meter.stop_clock()
    titles = [RECORDED, *policies]
    return [meter.result(title) for meter, title in zip(sides.meters, titles, strict=True)]
