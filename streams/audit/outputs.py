"""Compares the output topics with the ledger.

The zone may be running, and compaction may have removed any record but the last of its key. So
the ledger is read on until it covers all that was gathered, and only what it held before the
gathering began must be present.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from schemas.keys import key_of, split_key
from streams.audit import digests
from streams.audit.expected import Expected
from streams.audit.findings import Violation
from streams.audit.gathering import OUTPUT_TOPICS, Gathered, LastWord, Place, Records
from streams.audit.ledger import LedgerAudit
from streams.kafka.topics import TOPICS


class Outputs:
    def __init__(self, ledger: LedgerAudit, expected: Expected, gathered: Gathered) -> None:
        self._ledger, self._expected, self._gathered = ledger, expected, gathered
        self._seen = np.zeros(len(expected.outputs), bool)
        """For each event, whether its record is there."""

    def first_violation(self, settled: int, busy: set[str], now: float) -> Violation | None:
        """The events before `settled` must be published, unless they have passed their topic's
        retention by `now`. The `busy` VMs have changed since."""
        for place, records in self._gathered.records.items():
            if place[0] in OUTPUT_TOPICS and (violation := self._compare(place, records)):
                return violation
        return (
            self._gathered.fault
            or self._gathered.repeats.unfounded(self._ledger, self._expected.first_sequence)
            or self._missing_placement(busy)
            or self._missing_decision(settled, now)
            or self._missing_record(settled, now)
        )

    def _compare(self, place: Place, records: Records) -> Violation | None:
        wanted = np.append(np.array(self._expected.outputs), 0)
        events = np.array(records.sequences) - self._expected.first_sequence
        covered = events >= 0  # the rest is from before the snapshot
        beyond = events >= len(self._seen)
        events = events.clip(0, len(self._seen))
        faults: dict[str, NDArray[np.bool_]] = {
            "the ledger ends before its event": beyond,
            "it differs from the ledger": covered & (wanted[events] != np.array(records.digests)),
        }
        if place[0] != "repeats":
            again = np.ones(len(events), bool)
            again[np.flatnonzero(covered)[np.unique(events[covered], return_index=True)[1]]] = False
            again |= np.append(self._seen, False)[events]
            faults["it is published twice"] = covered & again
            self._seen[events[covered & ~beyond]] = True
        firsts = {fault: int(mask.argmax()) for fault, mask in faults.items() if mask.any()}
        if not firsts:
            return None
        fault = min(firsts, key=firsts.__getitem__)
        offset, sequence = records.offsets[firsts[fault]], records.sequences[firsts[fault]]
        return Violation(place[0], *place, offset, fault, sequence)

    def _missing_placement(self, busy: set[str]) -> Violation | None:
        vms, running, agreed = self._ledger.zone.vms, self._gathered.running, 0
        due = dict(zip(vms, digests.of_vms([*vms.values()]).tolist(), strict=True))
        for raw, fields in running.items():
            key, word = raw.decode(), LastWord(*fields)
            if due.get(split_key(key)) == word.digest:
                agreed += 1
            elif key not in busy:
                vm = vms.get(split_key(key))
                truth = f"has generation {vm.generation}, on {vm.machine_id!r}" if vm else "is gone"
                fault = f"this is the last word on {key!r}, but by the ledger that VM {truth}"
                where = word.partition, word.offset
                return Violation("placements", "placements", *where, fault, word.sequence)
        for (tenant, vm_id), vm in vms.items() if agreed < len(vms) else ():
            if (key := key_of(tenant, vm_id)).encode() not in running and key not in busy:
                fault = f"{key!r} runs on {vm.machine_id!r}, but `placements` does not say so"
                return self._expected.at_event("placements", vm.generation - 1, fault)
        return None

    def _missing_decision(self, settled: int, now: float) -> Violation | None:
        answered = self._ledger.answers.answered
        first = self._first_missing("decisions", answered.values(), settled, now, "retention.ms")
        if first is None:
            return None
        key = next(key_of(*key) for key, sequence in answered.items() if sequence == first)
        return self._expected.at_event("decisions", first, f"`decisions` has no answer to {key!r}")

    def _missing_record(self, settled: int, now: float) -> Violation | None:
        expected, bookings = self._expected, self._expected.last_bookings.values()
        due = (
            ("machines", expected.last_statuses.values(), "retention.ms"),
            ("stops", expected.stop_orders, "retention.ms"),
            ("reservations", [at for at, is_gone in bookings if not is_gone], "retention.ms"),
            ("reservations", [at for at, is_gone in bookings if is_gone], "delete.retention.ms"),
        )
        for topic, sequences, limit in due:
            if (first := self._first_missing(topic, sequences, settled, now, limit)) is not None:
                return expected.at_event(topic, first, f"`{topic}` lacks this event's record")
        return None

    def _first_missing(
        self, topic: str, sequences: Iterable[int], settled: int, now: float, limit: str
    ) -> int | None:
        """`limit` names the topic's setting that says for how long they are kept."""
        expected, retention = self._expected, TOPICS[topic].config.get(limit)
        kept_from = expected.first_since(now - float(retention or "inf") / 1000)
        due = np.fromiter(sequences, np.int64)
        due = due[(due >= kept_from) & (due < settled)]
        missing = due[~self._seen[due - expected.first_sequence]]
        return int(missing.min()) if len(missing) else None
