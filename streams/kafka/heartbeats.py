"""The records of `heartbeats`, from which every reader works out who leads a zone.

The topic has one partition, so all readers see one order. A claim holds only if no leader was heard
between what its sender had read and the claim itself. Its offset is then the new leader's term, and
a beat of an earlier term counts for nothing.
"""

import time
from typing import Literal

import msgspec

from streams.kafka.connection import Connection
from streams.kafka.reading import Message, TopicReader

BEAT_SECONDS = 0.2
LEAST_PATIENCE_SECONDS = 1.2
_TAIL = 256
# How much longer than a standby an onlooker waits for a beat.
_SLACK_SECONDS = 2.0

State = Literal["leading", "claiming", "standby", "aside", "gone"]


class Beat(msgspec.Struct, omit_defaults=True):
    sender: str
    state: State
    """One that is `aside` is loading, or unfit."""
    client_id: str = ""
    host: str = ""
    offset: int = -1
    """A leader's term, or the last offset that a claimant had read."""
    patience: float = LEAST_PATIENCE_SECONDS
    """The seconds of silence that its sender asks to be allowed."""
    busy: float = 0.0
    """The seconds since its loop last took a step."""
    obstacle: str = ""


class Tally:
    def __init__(self, first_offset: int = 0) -> None:
        self.leader: Beat | None = None
        self.term = -1
        self.led_at = self.read_to = first_offset - 1
        """The offsets of the last sign of a leader, and of the last record."""
        self.latest: dict[str, tuple[Beat, float]] = {}
        """Each sender's last beat, with the broker's time."""
        self.time = 0.0

    def add(self, message: Message) -> Beat | None:
        offset = self.read_to = message.offset()
        try:
            beat = msgspec.json.decode(message.value() or b"", type=Beat)
        except msgspec.DecodeError:  # such as a question about the time
            return None
        self.time = message.timestamp()[1] / 1000
        self.latest[beat.sender] = beat, self.time
        if beat.state == "claiming" and self.led_at <= beat.offset:
            self.leader, self.term, self.led_at = beat, offset, offset
        elif beat.state == "leading" and self.term <= beat.offset < offset:
            self.leader, self.term, self.led_at = beat, beat.offset, offset
        elif beat.state in ("aside", "gone") and self.is_led_by(beat.sender):
            self.leader = None
        if beat.state == "gone":
            del self.latest[beat.sender]
        return beat

    def is_led_by(self, sender: str) -> bool:
        return self.leader is not None and self.leader.sender == sender


def read_tail(reader: TopicReader) -> Tally:
    first, end = reader.bounds()
    tally = Tally(start := max(first, end - _TAIL))
    for message in reader.start_at({0: start}).to_end():
        tally.add(message)
    return tally


def roll_call(connection: Connection, zone: str) -> tuple[Beat | None, list[Beat]]:
    """The leader and the other reconcilers. It listens for new beats, and so trusts no clock."""
    if connection.topic(zone, "heartbeats") not in connection.metadata().topics:
        return None, []
    with TopicReader(connection, zone, "heartbeats") as reader:
        tally = read_tail(reader)
        known_to, led_at = tally.read_to, tally.led_at
        patience = tally.leader.patience if tally.leader else LEAST_PATIENCE_SECONDS
        deadline = time.monotonic() + min(patience, 5) + _SLACK_SECONDS
        while tally.latest and tally.led_at == led_at and time.monotonic() < deadline:
            for message in reader.poll(BEAT_SECONDS):
                tally.add(message)
            if tally.read_to > known_to and not tally.leader:
                break
    if tally.read_to == known_to:
        return None, []
    leader = tally.leader if tally.led_at > led_at else None
    return leader, [
        beat
        for beat, heard in tally.latest.values()
        if tally.time - heard <= beat.patience + _SLACK_SECONDS and not tally.is_led_by(beat.sender)
    ]
