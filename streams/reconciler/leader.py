"""The leader's loop: take what has arrived, decide for a short time, and commit it at once.

The next batch is decided while the last one commits. That is safe because deciding touches only
memory. Nothing of the next batch reaches Kafka or RocksDB until the last has committed, and if the
last fails, all in memory is dropped. Meanwhile its answers are remembered, so a repeat finds them.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from confluent_kafka import KafkaException

from allocator.batch import Batch, Run
from allocator.duties import FLAWS, SURVEY
from allocator.engine.cached import CachedEngine
from allocator.model.summary import summary_of
from allocator.reconcile import Allocator
from schemas.codec import codec
from schemas.deferrals import Deferrals
from schemas.inputs import OPERATOR, Input, Invalid
from schemas.keys import key_of
from schemas.ledger import Position, Verdict
from schemas.outputs import Decision, ZoneSummary
from schemas.releases import FORMAT
from state.store import StoreDamaged
from streams.client.backlog import Positions
from streams.kafka.errors import StreamError
from streams.kafka.reading import TopicReader
from streams.ledger.replica import Replica
from streams.reconciler.committer import Committer
from streams.reconciler.fitness import Fitness
from streams.reconciler.inputs import Inputs
from streams.reconciler.lanes import Lanes
from streams.reconciler.quarantine import BATCHES, Quarantine
from streams.reconciler.questions import Questions
from streams.reconciler.recalled import Recalled
from streams.reconciler.snapshotter import Snapshotter
from streams.reconciler.surveyor import Surveyor
from streams.reconciler.turns import Progress, Turns
from streams.reconciler.upgrade import have_hosts_reported
from streams.runtime.meter import Meter
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

_IDLE_SECONDS, _BUSY_SECONDS = 0.1, 0.005
_SUMMARY_SECONDS = 1.0
_FLAWS_LISTED = 100
# The VMs that one commit fails over or drains: about a tenth of a second's work.
FAILOVER_STEP = 512


class _InFlight(NamedTuple):
    committed: Future[None]
    answers: dict[str, bytes]
    positions: tuple[Position, ...]
    now: float
    counts: Counter[str]


class Leader:
    def __init__(
        self, worker: Worker, replica: Replica, fitness: Fitness, quarantine: Quarantine
    ) -> None:
        self._worker, self._quarantine = worker, quarantine
        self._connection, self._fitness = worker.connection, fitness
        self._replica, self._counts, self._seconds = replica, worker.counts, worker.seconds
        self._committer = Committer(worker.connection, worker.zone)
        self._inputs = Inputs(worker.connection, replica, worker.counts)
        self._lanes = Lanes(
            Deferrals(), lambda: TopicReader(worker.connection, worker.zone, "requests")
        )
        self._snapshotter = Snapshotter(worker.connection, replica)
        self._recalled = Recalled(replica.store)
        self._committing = ThreadPoolExecutor(1, "commit")
        self._in_flight: _InFlight | None = None
        self._questions: Questions | None = None
        self.summary: ZoneSummary | None = None
        self._surveyor = Surveyor()
        self._summarised_at, self._is_summary_stale = -_SUMMARY_SECONDS, True

    def take_over(self) -> None:
        replica = self._replica
        self._committer.fence()
        for _ in replica.catch_up():
            pass
        replica.stop_following()
        self.engine = CachedEngine(replica.zone)
        self._start_allocator()
        is_upgrade = replica.zone.format < FORMAT
        self._hosts_answered = is_upgrade and have_hosts_reported(self._connection, replica.name)
        self._inputs.start()
        self._lanes.deferrals = Deferrals(replica.deferrals.positions(replica.positions))
        self._turns = Turns(self._inputs, self._lanes, Meter())
        self._questions = Questions(self._connection, lambda: self.allocator, self._answer_to)
        self._counts["takeovers"] += 1
        log.info("zone %s: leading from ledger offset %d", replica.name, replica.ledger_offset + 1)

    def step(self) -> None:
        patience = (
            _BUSY_SECONDS if self._snapshotter.is_writing or self._in_flight else _IDLE_SECONDS
        )
        if self.allocator.duties.barred != self._quarantine.barred():
            self._start_allocator()
        assert self._questions
        with self._questions.pauses.offered():
            self._turns.read(0 if self.allocator.has_work else patience)
        with self._blaming():
            batch, progress = self.decide()
        has_news = bool(
            batch.events
            or batch.in_runs
            or progress.letters
            or any(s != "proposals" for s, _ in progress.moved)
        )
        if has_news or self._is_summary_due(progress):
            self._await_commit()
            self._is_summary_stale |= has_news
            with self._blaming():
                self._start_commit(batch, progress, has_news)
        if self._replica.is_save_due(batch.sequence):
            self.finish()
        elif self._in_flight and self._in_flight.committed.done():
            self._await_commit()
        self._snapshotter.step()
        self._replica.poll(0)  # its idle reader's reports would pile up

    def decide(self) -> tuple[Batch, Progress]:
        allocator = self.allocator
        self._recall(())
        self._advance()
        progress = self._turns.serve(self._steps, singly=BATCHES in allocator.duties.barred)
        batch = allocator.take_batch()
        if batch.faults:
            self._counts["faults"] += len(batch.faults)
            self._fitness.examine(self._replica.zone.policy_text)
        return batch, progress

    def finish(self) -> None:
        """Waits until all that is decided has committed, and saves the zone."""
        self._await_commit()
        self._replica.save()

    def close(self) -> None:
        if self._questions:
            self._questions.close()
        self._snapshotter.close()
        self._committing.shutdown()
        if self._in_flight and (error := self._in_flight.committed.exception()):
            log.warning("zone %s: its last commit failed: %s", self._replica.name, error)
        self._committer.abandon()
        self._inputs.close()
        self._lanes.close()

    def _start_allocator(self) -> None:
        """All that it has yet to do follows from the zone, so one may replace another."""
        recall, barred = self._recalled.__getitem__, self._quarantine.barred()
        self.allocator = Allocator(
            self._replica.zone,
            recall,
            self.engine,
            FAILOVER_STEP,
            barred,
            consolidates=True,
            keeps_columns=True,
        )
        self._worker.report_obstacle(self._quarantine.obstacle())

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        """The zone is loaded again after any error, and would then meet a fault of its own anew."""
        try:
            yield
        except (StreamError, StoreDamaged, KafkaException):
            raise
        except Exception as error:
            self._counts["faults"] += 1
            self._quarantine.blame(self.allocator.duties.current, self._turns.only_input, error)
            raise

    def _steps(
        self, records: Sequence[Input | Invalid], choices: Sequence[Sequence[str]]
    ) -> Iterator[int]:
        self._recall(records)
        return self.allocator.steps(records, choices)

    def _recall(self, records: Sequence[Input | Invalid]) -> None:
        keys = [key_of(getattr(r, "tenant", OPERATOR), r.request_id) for r in records]
        self._recalled.fetch(keys, self._in_flight.answers if self._in_flight else {})

    def _answer_to(self, key: str) -> Decision | None:
        if (last := self._in_flight) and key in last.answers:
            last.committed.result()
            return codec(Decision).decode(last.answers[key])
        return self._replica.store.answers([key]).get(key)

    def _start_commit(self, batch: Batch, progress: Progress, has_news: bool) -> None:
        committer, now, began = self._committer, self._replica.zone.now, time.monotonic()
        positions = progress.positions() if has_news else ()
        # 1. Open the transaction.
        committer.begin()
        # 2. Answers, placements and dead letters.
        answers = committer.write_outputs(batch, now, progress.letters)
        if self._is_summary_due(progress):
            self._write_summary(self._turns.handled)
        # 3. The ledger, with the input positions: an input is handled exactly if this commits.
        if has_news:
            committer.write_ledger(batch, now, positions)
        # 4. Commit. Subscribers see all of it or none.
        committed = self._committing.submit(self._commit, began)
        counts = _counts_of(batch, progress) if has_news else Counter()
        self._in_flight = _InFlight(committed, answers, positions, now, counts)

    def _commit(self, began: float) -> None:
        self._committer.commit()
        self._seconds.add(time.monotonic() - began)

    def _await_commit(self) -> None:
        if last := self._in_flight:
            self._in_flight = None
            last.committed.result()
            # 5. Only now RocksDB, which so may lag the ledger but never leads it.
            if last.counts:
                self._replica.committed(self._committer.ledger_offset, last.positions)
                self._replica.save_answers(last.answers, last.now)
                self._counts.update(last.counts)

    def _advance(self) -> None:
        zone = self._replica.zone
        self.allocator.advance(self._fitness.now(zone.policy_text))
        if self._hosts_answered:
            self.allocator.hosts_answer()
            self._hosts_answered = False

    def _is_summary_due(self, progress: Progress) -> bool:
        if not self._is_summary_stale:
            return False
        is_described_anew = any(source in ("inventory", "config") for source, _ in progress.moved)
        return is_described_anew or time.monotonic() - self._summarised_at > _SUMMARY_SECONDS

    def _write_summary(self, positions: Positions) -> None:
        flaws, self.summary = self.allocator.flaws, summary_of(self._replica.zone)
        self.allocator.duties.run(FLAWS, partial(self._add_flaws, self.summary))
        self._surveyor.is_behind = False  # unless it works, and says so
        self.allocator.duties.run(SURVEY, partial(self._surveyor.work, self.allocator))
        self.summary.resilience = self._surveyor.result
        self._committer.write_summary(self.summary, positions, self._fitness.topics.ids)
        self._summarised_at = time.monotonic()
        self._is_summary_stale = flaws.is_behind or self._surveyor.is_behind

    def _add_flaws(self, summary: ZoneSummary) -> None:
        flaws = self.allocator.flaws
        flaws.look()
        summary.flaw_count, summary.flaws = len(flaws), (*islice(flaws.listed(), _FLAWS_LISTED),)


def _counts_of(batch: Batch, progress: Progress) -> Counter[str]:
    notable = [e for e in batch.events if type(e) is Verdict and (e.contested or e.code)]
    in_runs = [part.verdicts["contested"] for part in batch.parts() if isinstance(part, Run)]
    counts = Counter(
        f"rejected:{verdict.code}" for verdict in notable if verdict.outcome == "rejected"
    )
    counts.update(
        commits=1,
        inputs=progress.inputs,
        deferred=progress.deferred_inputs,
        repeats=len(batch.repeats),
        dead_letters=len(progress.letters),
        conflicts=sum(verdict.contested for verdict in notable) + sum(map(sum, in_runs)),
    )
    return counts
