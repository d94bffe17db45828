"""The real zone, followed through its ledger."""

import time
import uuid
from collections.abc import Iterable, Sequence
from typing import Self

from berth.client import Client
from berth.client.operations import new_id
from berth.roll.room import Move
from berth.roll.steps import RollError, Write
from schemas.digests import REUSED
from schemas.inputs import STATE_AFTER, InventoryChange, StateOp
from schemas.ledger import Verdict
from schemas.outputs import Decision
from state.image import restore
from streams.kafka.connection import Connection
from streams.kafka.reading import TopicReader
from streams.ledger.commits import Commit, CommitReader
from streams.ledger.snapshots import read_snapshot, starting_points

_POLL_SECONDS = 0.1
_OP_FOR = {state: op for op, state in STATE_AFTER.items()}


class _Sender(Client):
    def send(self, changes: Iterable[InventoryChange], reason: str) -> list[Decision]:
        """Under the request ids that they have."""
        return self._many(self._signed(changes, reason))


class LiveSite:
    def __init__(
        self, connection: Connection, zone: str, actor: str, timeout: float, reason: str
    ) -> None:
        start = starting_points(connection, zone)[-1]
        self.zone, checkpoint = restore(zone, read_snapshot(connection, zone, start))
        self._reader = TopicReader(connection, zone, "ledger")
        self._commits, self._reason = CommitReader(self._reader, checkpoint), reason
        self._states_before: dict[str, str] = {}
        """By request id: the state in which each change that is under way found its machine."""
        self._sender = _Sender(
            connection.bootstrap,
            zone=zone,
            prefix=connection.prefix,
            kafka_settings=connection.settings,
            actor=actor,
            timeout=timeout,
        )

    def __enter__(self) -> Self:
        self._apply(self._commits.to_end())
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self._sender.close()

    def now(self) -> float:
        return time.monotonic()

    def wait(self) -> None:
        self._apply(self._commits.poll(_POLL_SECONDS))
        self._apply(self._commits.to_end())

    def write(self, writes: Sequence[Write]) -> bool:
        """A request id is used only once, so two steps that follow the same one get the same id."""
        changes = [
            InventoryChange("roll", _id_of(write), write.machine_id, roll=write.roll)
            for write in writes
        ]
        return not any(decision.code for decision in self._send(changes))

    def change(self, op: StateOp, machine_ids: Sequence[str]) -> None:
        """Any state tells the zone that a fenced machine is back, so a lost race is undone."""
        seen = [self.zone.fleet.state_of(machine_id) for machine_id in machine_ids]
        changes = [InventoryChange(op, new_id(), machine_id) for machine_id in machine_ids]
        self._states_before = {c.request_id: s for c, s in zip(changes, seen, strict=True)}
        self._send(changes)
        found, self._states_before = self._states_before.values(), {}
        self._send(
            [
                InventoryChange(_OP_FOR[state], new_id(), machine_id)  # type: ignore[arg-type,index]
                for machine_id, expected, state in zip(machine_ids, seen, found, strict=True)
                if state not in (expected, STATE_AFTER[op])
            ]
        )

    def move(self, moves: Sequence[Move]) -> None:
        self._send([move.record() for move in moves])

    def _send(self, changes: list[InventoryChange]) -> list[Decision]:
        decisions = self._sender.send(changes, self._reason) if changes else []
        # A refusal may be no event, and then has the number of the next.
        needed = max((d.sequence + (not d.code) for d in decisions), default=0)
        for change, decision in zip(changes, decisions, strict=True):
            if change.op != "move" and decision.code not in ("", REUSED, "unknown_machine"):
                raise RollError(f"{change.machine_id}: {change.op} is rejected: {decision.reason}")
        while self.zone.sequence < needed:
            self._apply(self._commits.poll(_POLL_SECONDS))
        return decisions

    def _apply(self, commits: Iterable[Commit]) -> None:
        zone = self.zone
        for record in (record for commit in commits for record in commit.records):
            zone.begin(record.time, record.format)
            if not self._states_before:
                zone.apply_all(record.events)
                continue
            for event in record.events:
                if type(event) is Verdict and event.outcome == "applied":
                    self._note_state(event)
                zone.apply(event)

    def _note_state(self, verdict: Verdict) -> None:
        if verdict.request_id in self._states_before and type(verdict.input) is InventoryChange:
            state = self.zone.fleet.state_of(verdict.input.machine_id)
            self._states_before[verdict.request_id] = state


def _id_of(write: Write) -> str:
    if not write.after:
        return new_id()
    return uuid.uuid5(uuid.NAMESPACE_OID, f"roll/{write.after}/{write.machine_id}").hex
