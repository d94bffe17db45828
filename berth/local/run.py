"""Plays a trace through Kafka, with its own agents and reconciler, and reads the result back."""

import time
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from allocator.warm_up import warm_up
from berth.analysis.decisions_file import HEADER, rows_of, time_cell
from berth.analysis.setup_steps import SetupError, setup_of
from berth.analysis.simulate import write_summary
from berth.analysis.trace import Step, Trace
from berth.files import csv_writer
from berth.local.load_driver import LoadDriver
from berth.local.processes import Processes
from berth.progress import progress
from schemas.keys import key_of
from schemas.ledger import Event, Verdict
from schemas.model import Quota
from schemas.outputs import Decision
from schemas.settings import Setting
from schemas.snapshots import Checkpoint
from streams.client.exchange import ticket_of
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.kafka.topics import DEFAULT_PARTITIONS, create_zone
from streams.ledger.commits import CommitReader


def is_prefix_used(connection: Connection) -> bool:
    return any(topic.startswith(f"{connection.prefix}.") for topic in connection.metadata().topics)


def unused_prefix(connection: Connection) -> str:
    """A run must never mix with a real zone, or with the request ids of an earlier run."""
    if is_prefix_used(connection):
        return f"{connection.prefix}-run-{uuid.uuid4().hex[:8]}"
    return connection.prefix


def run_trace(
    connection: Connection,
    broker: str,
    trace: Trace,
    out: Path,
    policy: str = "",
    quotas: Sequence[Quota] = (),
    agents: int = 1,
    settings: Sequence[Setting] = (),
) -> dict[str, object]:
    with ExitStack() as stack:
        for zone in trace.machines:
            create_zone(connection, zone, max(DEFAULT_PARTITIONS, agents))
        warm_up()  # once here, so that the children find it compiled
        state = Path(stack.enter_context(TemporaryDirectory(prefix="berth-")))
        arguments = [f"--zone={zone}" for zone in trace.machines] + ["--log-level=warning"]
        processes = stack.enter_context(Processes(connection, state, arguments))
        processes.start("reconciler")
        for number in range(agents):
            processes.start("agent", f"agent-{number + 1}")
        driver = stack.enter_context(
            closing(LoadDriver(connection, trace.machines, processes.check))
        )
        driver.on_answer = _insist_on_applied
        for zone in trace.machines:
            driver.play(
                Step(0, zone, change) for change in setup_of(trace, zone, policy, quotas, settings)
            )
            processes.await_agents(zone, agents)
        driver.on_answer = None
        began = time.monotonic()
        driver.play(progress(trace.steps(), len(trace), "Placing", "requests"))
        seconds = time.monotonic() - began
    outcomes, conflicts = _write_decisions(connection, trace, out, driver)
    return write_summary(
        out,
        outcomes,
        packing_density=None,
        requests=len(trace),
        conflicts=conflicts,
        broker=broker,
        prefix=connection.prefix,
        seconds=round(seconds, 3),
    )


def _insist_on_applied(decision: Decision) -> None:
    if decision.outcome != "applied":
        raise SetupError(f"zone {decision.zone}: {decision.reason}")


def _write_decisions(
    connection: Connection, trace: Trace, out: Path, driver: LoadDriver
) -> tuple[Counter[str], int]:
    """From the ledger, which alone has the commit order. Times are those of the input."""
    outcomes, conflicts = Counter[str](), 0
    time_of = {ticket_of("", step.record)[1]: step.time for step in trace.steps()}
    with csv_writer(out / "decisions.csv", HEADER) as write:
        ledgers = {zone: _commits(connection, zone) for zone in trace.machines}
        ledgers[""] = iter([list[Event](driver.refused)])
        for zone, commits in ledgers.items():
            for events in progress(commits, None, "Reading back", "commits"):
                conflicts += sum(event.contested for event in events if type(event) is Verdict)
                for verdict, row in rows_of(events):
                    key = key_of(verdict.tenant, verdict.request_id)
                    if (zone, key) not in driver.passed_on:
                        outcomes[row[1]] += 1
                        write((time_cell(time_of[key]), *row))
    return outcomes, conflicts


def _commits(connection: Connection, zone: str) -> Iterator[list[Event]]:
    with TopicReader(connection, zone, "ledger") as reader:
        for commit in CommitReader(reader, Checkpoint()).to_end():
            yield [event for record in commit.records for event in record.events]
