"""Compares `decisions`, `repeats` and `placements` with the ledger.

The zone may be running. So the ledger is read, then these topics, then the ledger again: a record
that was ahead of the first reading is judged after the second, and only what the first reading
held must be present. Compaction may have removed any record but the last of its key.
"""

from bisect import bisect_right
from collections.abc import Iterable

from schemas.codec import codec
from schemas.keys import key_of, split_key
from schemas.outputs import Decision, Placement
from streams.audit.findings import Violation, fail
from streams.audit.ledger import LedgerAudit
from streams.audit.published import (
    Expected,
    digest_of_change,
    digest_of_decision,
    digest_of_placement,
    digest_of_tombstone,
)
from streams.reading import Message

_UNREADABLE = (ValueError, KeyError, AttributeError)


class Outputs:
    def __init__(self, ledger: LedgerAudit, expected: Expected, zone: str) -> None:
        self._ledger, self._expected, self._zones = ledger, expected, (zone, "")
        self._seen = bytearray()
        """For each event, whether its record has been read."""
        self._ahead: list[tuple[str, Message, int, int]] = []
        self._running: dict[str, tuple[int, int, int]] = {}
        """What a subscriber would believe: each VM's generation, and its partition and offset."""

    def read_decisions(self, topic: str, messages: Iterable[Message]) -> None:
        decode, compare = codec(Decision).decode, self._compare
        for message in messages:
            try:
                decision, key = decode(message.value() or b""), (message.key() or b"").decode()
            except _UNREADABLE as error:
                fail("unreadable", topic, message, str(error))
            if decision.zone not in self._zones:
                fail(topic, topic, message, f"it names another zone, {decision.zone!r}")
            compare(topic, message, decision.sequence, digest_of_decision(key, decision))

    def read_placements(self, messages: Iterable[Message]) -> None:
        decode, running = codec(Placement).decode, self._running
        first_sequence = self._expected.first_sequence
        for message in messages:
            try:
                key, value = (message.key() or b"").decode(), message.value()
                if value is None:
                    headers = dict(message.headers() or ())
                    sequence, digest = int(headers["sequence"]), digest_of_tombstone(key, headers)
                    running.pop(key, None)
                else:
                    placement = decode(value)
                    sequence = placement.sequence
                    digest = digest_of_placement(key, placement, placement.time)
                    running[key] = placement.generation, message.partition(), message.offset()
                    if placement.zone not in self._zones:
                        fault = f"it names another zone, {placement.zone!r}"
                        fail("placements", "placements", message, fault)
                    if sequence < first_sequence:
                        self._compare_with_snapshot(message, key, placement)
            except _UNREADABLE as error:
                fail("unreadable", "placements", message, f"{type(error).__name__}: {error}")
            self._compare("placements", message, sequence, digest)

    def judge_ahead(self) -> None:
        """Call it once the ledger has been read again."""
        ahead, self._ahead = self._ahead, []
        for topic, message, sequence, digest in ahead:
            if sequence >= self._ledger.sequence:
                fail(topic, topic, message, f"the ledger ends before its event, {sequence}")
            self._compare(topic, message, sequence, digest)

    def first_missing(self, settled: int, busy: set[str], expired: float) -> Violation | None:
        """Of the events before `settled`. The `busy` VMs have changed since, and decisions made
        before the time `expired` may have passed the topic's retention."""
        return self._missing_placement(busy) or self._missing_decision(settled, expired)

    def _compare(self, topic: str, message: Message, sequence: int, digest: int) -> None:
        digests, seen = self._expected.digests, self._seen
        index = sequence - self._expected.first_sequence
        if index >= len(digests):
            self._ahead.append((topic, message, sequence, digest))
        elif index >= 0:
            if digests[index] != digest:
                fail(topic, topic, message, f"{message.key()!r} differs from the ledger", sequence)
            if topic == "repeats":
                return
            if index >= len(seen):
                seen.extend(bytes(len(digests) - len(seen)))
            if seen[index]:
                fail(topic, topic, message, f"{message.key()!r} is published twice", sequence)
            seen[index] = True

    def _compare_with_snapshot(self, message: Message, key: str, placement: Placement) -> None:
        vm = self._ledger.zone.vms.get(split_key(key))
        same_change = vm and vm.generation == placement.generation
        if vm and same_change and digest_of_change(vm, 0) != digest_of_placement(key, placement, 0):
            fail("placements", "placements", message, f"{key!r} differs from the snapshot")

    def _missing_placement(self, busy: set[str]) -> Violation | None:
        vms, agreed = self._ledger.zone.vms, 0
        for key, (generation, partition, offset) in self._running.items():
            vm = vms.get(split_key(key))
            if vm is not None and vm.generation == generation:
                agreed += 1
            elif key not in busy:
                truth = f"has generation {vm.generation}, on {vm.machine_id!r}" if vm else "is gone"
                fault = f"its last word on {key!r} is generation {generation}, but the VM {truth}"
                return Violation("placements", "placements", partition, offset, fault)
        for (tenant, vm_id), vm in vms.items() if agreed < len(vms) else ():
            if (key := key_of(tenant, vm_id)) not in self._running and key not in busy:
                fault = f"{key!r} runs on {vm.machine_id!r}, but `placements` does not say so"
                return self._expected.at_event("placements", vm.generation - 1, fault)
        return None

    def _missing_decision(self, settled: int, expired: float) -> Violation | None:
        expected, seen = self._expected, self._seen
        seen.extend(bytes(len(expected.digests) - len(seen)))
        old_commits = bisect_right(expected.commit_times, expired)
        first = expected.first_sequence
        kept_from = expected.commit_ends[old_commits - 1] if old_commits else first
        for (tenant, request_id), sequence in self._ledger.answers.answered.items():
            if kept_from <= sequence < settled and not seen[sequence - first]:
                fault = f"`decisions` has no answer to {key_of(tenant, request_id)!r}"
                return self._expected.at_event("decisions", sequence, fault)
        return None
