"""A reconciler's part in choosing the leader. It has its own thread, to outlast a long batch.

A standby measures the leader's silence in beats of its own that have come back through Kafka, one
after another. While the broker or the standby's machine stalls, none come back, and so nobody is
deposed. The election only avoids needless takeovers: a wrong one is made safe by fencing.
"""

import logging
import socket
import threading
import time
import uuid
from collections import deque

import msgspec
from confluent_kafka import KafkaError, KafkaException

from streams.kafka.connection import REACH_SECONDS
from streams.kafka.errors import StreamError
from streams.kafka.heartbeats import (
    BEAT_SECONDS,
    LEAST_PATIENCE_SECONDS,
    Beat,
    State,
    Tally,
    read_tail,
)
from streams.kafka.lifeline import Lifeline
from streams.kafka.reading import Message, TopicReader
from streams.runtime.worker import Worker

log = logging.getLogger(__name__)

# After a stall of its own, a standby leaves the leader this long to get over the same.
_GRACE_SECONDS = 2.0
_PAUSES_REMEMBERED_SECONDS = 300
_LONGEST_IDLE_PAUSE_SECONDS = 3.0
_STUCK_SECONDS = 300.0
_LONGEST_OBSTACLE = 1000


class Pauses:
    """How long this process has lately kept its heartbeats waiting."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, float]] = deque()

    def note(self, now: float, seconds: float, cpu_seconds: float) -> None:
        """Work that holds the interpreter would hold a successor's too, so it counts in full."""
        if cpu_seconds < seconds / 10:
            seconds = min(seconds, _LONGEST_IDLE_PAUSE_SECONDS)
        if 2 * seconds > LEAST_PATIENCE_SECONDS:
            self._recent.append((now, seconds))

    def patience(self, now: float) -> float:
        """Twice the second longest, since one pause alone may be chance."""
        while self._recent and now - self._recent[0][0] > max(
            _PAUSES_REMEMBERED_SECONDS, 10 * self._recent[0][1]
        ):
            self._recent.popleft()
        lengths = sorted(seconds for _, seconds in self._recent)
        return 2 * lengths[-2] if len(lengths) > 1 else LEAST_PATIENCE_SECONDS


class Silence:
    """The leader's, as one standby can vouch for it."""

    def __init__(self) -> None:
        self._beats = 0

    def leader_heard(self) -> None:
        self._beats = 0

    def own_beat_heard(self, seconds_since_last: float) -> None:
        self._beats += 1
        if seconds_since_last > LEAST_PATIENCE_SECONDS:
            self._beats = -round(_GRACE_SECONDS / BEAT_SECONDS)

    def exceeds(self, patience: float) -> bool:
        return self._beats >= round(patience / BEAT_SECONDS)


class Election:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._name = worker, uuid.uuid4().hex[:12]
        self._topic = worker.connection.topic(worker.zone, "heartbeats")
        self._connect()
        self._tally, self._silence, self._pauses = Tally(), Silence(), Pauses()
        self._stuck_seconds = _STUCK_SECONDS
        self._candidacy: object | None = None
        """Anew each time that it stands. A lead belongs to the candidacy that claimed it."""
        self._claimed_for: object | None = None
        self._refusal = ""
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)
        self._thread.start()

    def stand(self) -> None:
        self._candidacy = object()

    def withdraw(self) -> None:
        self._candidacy = None

    def is_won(self) -> bool:
        """Raises StreamError if it can no longer take part."""
        if self._candidacy is None:
            raise StreamError("it was stuck, and has left the lead to others")
        if self._claimed_for is self._candidacy and self._tally.is_led_by(self._name):
            return True
        if refusal := self._refusal:
            raise StreamError(refusal)
        return False

    @property
    def refusal(self) -> str:
        """Why its beats do not come back, if Kafka has said."""
        return self._refusal

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)
        self._send("gone")
        self._producer.flush(1)
        self._producer.purge(blocking=False)

    def _connect(self) -> None:
        self._lifeline = Lifeline()
        self._producer = self._worker.connection.producer(
            linger_ms=0,
            enable_idempotence=False,  # a beat may come twice, and no error is then fatal
            message_timeout_ms=REACH_SECONDS * 1000,
            reconnect_backoff_max_ms=200,
            **self._lifeline.settings,
        )

    def _run(self) -> None:
        worker = self._worker
        while not self._closing.is_set():
            try:
                with TopicReader(
                    worker.connection, worker.zone, "heartbeats", is_watched=True
                ) as reader:
                    self._tally, self._silence = read_tail(reader), Silence()
                    self._take_part(reader)
            except Exception as error:  # without this thread, the process could never lead
                self._refusal = f"it cannot use {self._topic}: {error}"
                trace = None if isinstance(error, StreamError | KafkaException) else error
                log.warning("zone %s: %s", worker.zone, self._refusal, exc_info=trace)
                self._closing.wait(1)

    def _take_part(self, reader: TopicReader) -> None:
        """One beat is under way at a time."""
        sent_at, is_under_way, said = -float("inf"), False, ""
        heard_at = looked_at = time.monotonic()
        cpu = time.process_time()
        while not self._closing.is_set():
            now, state = time.monotonic(), self._state()
            is_due = state != said or now - sent_at >= BEAT_SECONDS
            if (is_due and not is_under_way) or now - sent_at > REACH_SECONDS:
                self._send(state)
                sent_at, is_under_way, said = now, True, state
            wait = BEAT_SECONDS if is_under_way else sent_at + BEAT_SECONDS - now
            for message in reader.poll(max(wait, 0.001)):
                beat, now = self._tally.add(message), time.monotonic()
                if self._tally.led_at == message.offset():
                    self._silence.leader_heard()
                if beat and beat.sender == self._name:
                    self._silence.own_beat_heard(now - heard_at)
                    heard_at, is_under_way, self._refusal = now, False, ""
            self._producer.poll(0)
            if self._lifeline.is_cut:
                self._connect()
            now, used = time.monotonic(), time.process_time()
            self._pauses.note(now, now - looked_at, used - cpu)
            looked_at, cpu = now, used

    def _state(self) -> State:
        candidacy, leader = self._candidacy, self._tally.leader
        if candidacy and time.monotonic() - self._worker.stepped_at > self._stuck_seconds:
            # It allows itself longer each time, or slow work could depose every leader in turn.
            self._candidacy, candidacy, self._stuck_seconds = None, None, 2 * self._stuck_seconds
        if candidacy is None:
            return "aside"
        if self._tally.is_led_by(self._name):
            return "leading" if self._claimed_for is candidacy else "aside"
        if leader is None or self._silence.exceeds(leader.patience):
            self._claimed_for = candidacy
            return "claiming"
        return "standby"

    def _send(self, state: State) -> None:
        worker, now = self._worker, time.monotonic()
        beat = Beat(
            self._name,
            state,
            worker.connection.client_id,
            socket.gethostname(),
            self._tally.term if state == "leading" else self._tally.read_to,
            round(self._pauses.patience(now), 1),
            round(now - worker.stepped_at),
            worker.connection.redact(worker.obstacle)[:_LONGEST_OBSTACLE],
        )
        value = msgspec.json.encode(beat)
        self._producer.produce(self._topic, value, partition=0, on_delivery=self._delivered)

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self._refusal = f"it cannot use {self._topic}: {error.str()}"
