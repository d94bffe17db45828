"""The leader's loop: take what has arrived, decide it, and commit it in one transaction.

The next batch is decided while the last one commits. That is safe because deciding touches only
memory. Nothing of the next batch reaches Kafka or RocksDB until the last has committed, and if the
last fails, all in memory is dropped. Meanwhile its answers are remembered, so a repeat finds them.
"""

import logging
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from allocator.engine.cached import CachedEngine
from allocator.model.summary import summary_of
from allocator.reconcile import Allocator
from allocator.recorder import Batch
from schemas.inputs import OPERATOR
from schemas.keys import key_of
from schemas.ledger import Position, Verdict
from schemas.outputs import Decision, ZoneSummary
from schemas.releases import FORMAT
from state.store import ZoneStore
from streams.client.backlog import Positions
from streams.ledger.replica import Replica
from streams.reconciler.committer import Committer
from streams.reconciler.fitness import Fitness
from streams.reconciler.inputs import Arrivals, Inputs
from streams.reconciler.snapshotter import Snapshotter
from streams.reconciler.upgrade import have_hosts_reported
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

_IDLE_SECONDS, _BUSY_SECONDS = 0.1, 0.005
_SUMMARY_SECONDS = 1.0
# The VMs that one commit fails over or drains: about a tenth of a second's work.
FAILOVER_STEP = 512


class _InFlight(NamedTuple):
    committed: Future[None]
    batch: Batch
    answers: dict[str, bytes]
    positions: tuple[Position, ...]
    now: float
    counts: Counter[str]


class _Recalled(dict[str, Decision | None]):
    """Earlier answers. Those that a batch is known to ask for are fetched at once."""

    def __init__(self, store: ZoneStore) -> None:
        self._store = store

    def fetch(self, keys: list[str], unsaved: dict[str, Decision]) -> None:
        self.clear()
        if keys:
            self.update(dict.fromkeys(keys))
            self.update(self._store.answers(keys))
        self.update(unsaved)

    def __missing__(self, key: str) -> Decision | None:
        return self._store.answers([key]).get(key)


class Leader:
    def __init__(self, worker: Worker, replica: Replica, fitness: Fitness) -> None:
        self._connection, self._fitness = worker.connection, fitness
        self._replica, self._counts, self._seconds = replica, worker.counts, worker.seconds
        self._committer = Committer(worker.connection, worker.zone)
        self._inputs = Inputs(worker.connection, replica, worker.counts)
        self._snapshotter = Snapshotter(worker.connection, replica)
        self._recalled = _Recalled(replica.store)
        self._committing = ThreadPoolExecutor(1, "commit")
        self._in_flight: _InFlight | None = None
        self.summary: ZoneSummary | None = None
        self._summarised_at, self._is_summary_stale = -_SUMMARY_SECONDS, True

    @property
    def positions(self) -> Positions:
        return dict(self._replica.positions)

    def take_over(self) -> None:
        replica = self._replica
        self._committer.fence()
        for _ in replica.catch_up():
            pass
        replica.stop_following()
        self.engine = CachedEngine(replica.zone)
        self.allocator = Allocator(
            replica.zone, self._recalled.__getitem__, self.engine, FAILOVER_STEP
        )
        is_upgrade = replica.zone.format < FORMAT
        self._hosts_answered = is_upgrade and have_hosts_reported(self._connection, replica.name)
        self._inputs.start()
        self._counts["takeovers"] += 1
        log.info("zone %s: leading from ledger offset %d", replica.name, replica.ledger_offset + 1)

    def step(self) -> None:
        patience = (
            _BUSY_SECONDS if self._snapshotter.is_writing or self._in_flight else _IDLE_SECONDS
        )
        arrivals = self._inputs.take(0 if self.allocator.has_work else patience)
        batch = self.decide(arrivals)
        has_news = (
            batch.events or arrivals.letters or any(s != "proposals" for s, _ in arrivals.moved)
        )
        if has_news or self._is_summary_due(arrivals):
            self._await_commit()
            self._is_summary_stale |= bool(has_news)
            self._start_commit(batch, arrivals, bool(has_news))
        if self._replica.is_save_due():
            self.finish()
        elif self._in_flight and self._in_flight.committed.done():
            self._await_commit()
        self._snapshotter.step()

    def decide(self, arrivals: Arrivals) -> Batch:
        allocator, records = self.allocator, arrivals.records
        keys = [
            key_of(getattr(record, "tenant", OPERATOR), record.request_id) for record in records
        ]
        self._recalled.fetch(keys, self._in_flight.batch.decisions if self._in_flight else {})
        self._advance()
        allocator.handle_all(records, arrivals.choices)
        batch = allocator.take_batch()
        if batch.faults:
            self._counts["faults"] += len(batch.faults)
            self._fitness.examine(self._replica.zone.policy_text)
        return batch

    def finish(self) -> None:
        """Waits until all that is decided has committed, and saves the zone."""
        self._await_commit()
        self._replica.save()

    def close(self) -> None:
        self._snapshotter.close()
        self._committing.shutdown()
        if self._in_flight and (error := self._in_flight.committed.exception()):
            log.warning("zone %s: its last commit failed: %s", self._replica.name, error)
        self._committer.abandon()
        self._inputs.close()

    def _start_commit(self, batch: Batch, arrivals: Arrivals, has_news: bool) -> None:
        committer, now, began = self._committer, self._replica.zone.now, time.monotonic()
        positions = arrivals.positions() if has_news else ()
        # 1. Open the transaction.
        committer.begin()
        # 2. Answers, placements and dead letters.
        answers = committer.write_outputs(batch, now, arrivals.letters)
        if self._is_summary_due(arrivals):
            self._write_summary(self._inputs.positions)
        # 3. The ledger, with the input positions: an input is handled exactly if this commits.
        if has_news:
            committer.write_ledger(batch, now, positions)
        # 4. Commit. Subscribers see all of it or none.
        committed = self._committing.submit(self._commit, began)
        counts = _counts_of(batch, arrivals) if has_news else Counter()
        self._in_flight = _InFlight(committed, batch, answers, positions, now, counts)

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

    def _is_summary_due(self, arrivals: Arrivals) -> bool:
        if not self._is_summary_stale:
            return False
        is_described_anew = any(source in ("inventory", "config") for source, _ in arrivals.moved)
        return is_described_anew or time.monotonic() - self._summarised_at > _SUMMARY_SECONDS

    def _write_summary(self, positions: Positions) -> None:
        self.summary = summary_of(self._replica.zone)
        self._committer.write_summary(self.summary, positions)
        self._summarised_at, self._is_summary_stale = time.monotonic(), False


def _counts_of(batch: Batch, arrivals: Arrivals) -> Counter[str]:
    notable = [e for e in batch.events if type(e) is Verdict and (e.contested or e.code)]
    counts = Counter(
        f"rejected:{verdict.code}" for verdict in notable if verdict.outcome == "rejected"
    )
    counts.update(
        commits=1,
        inputs=len(arrivals.records),
        repeats=len(batch.repeats),
        dead_letters=len(arrivals.letters),
        conflicts=sum(verdict.contested for verdict in notable),
    )
    return counts
