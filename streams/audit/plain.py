"""A short way through the checks, for the create or the delete of one VM with nothing special.

It reports nothing. It takes an entry only if the general checks would find nothing in it, and
then leaves all as they would, but for the totals by cluster and by kind, which no check reads.
A new check that bears on such entries needs a condition here: in `plain_among` if the entry alone
decides it, and else in `PlainEntries`.
"""

from collections.abc import Callable, Iterator
from heapq import merge
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from schemas.ledger import Verdict, VmChange
from schemas.model import OUT_OF_TOUCH
from streams.audit.answers import AnswerChecks
from streams.audit.commits import Commit, Entry
from streams.audit.digests import CHANGE, VERDICT
from streams.audit.hosts import VmKey, amounts
from streams.audit.safety import SafetyChecks
from streams.audit.skimming.outline import Column, Columns
from streams.audit.skimming.steps import hash_of
from streams.audit.start import Start
from streams.audit.terms import headroom_of

_REQUEST = f"{VERDICT}input.Request."
PLAIN_PATHS = (
    *(VERDICT + name for name in ("tenant", "request_id", "op", "outcome", "code")),
    *(
        _REQUEST + name
        for name in ("tenant", "request_id", "priority", "vms#", "vms*", "vms.vm_id")
    ),
    *(CHANGE + name for name in ("tenant", "request_id", "priority", "cause", "generation")),
    *(CHANGE + name for name in ("machine_id", "seat", "vm", "vm.vm_id", "vm.size", "vm.needs")),
    *(CHANGE + name for name in ("vm.groups", "vm.reservation")),
)
_CREATE, _DELETE, _REMOVE = map(hash_of, ("create", "delete", "remove"))
_PLACED, _RELEASED = map(hash_of, ("placed", "released"))


def plain_among(ledger: Columns, sequences: Column, starts_commit: Column) -> NDArray[np.bool_]:
    """For each event but the last, whether it is the verdict of an entry that looks plain."""

    def verdict(name: str) -> Column:
        return ledger[VERDICT + name][:-1]

    def asked(name: str) -> Column:
        return ledger[_REQUEST + name][:-1]

    def change(name: str) -> Column:
        return ledger[CHANGE + name][1:]

    # What comes before a placement or a removal may need to see it: see `Commit`.
    may_precede = np.append(True, ledger[CHANGE + "cause"][:-1] != 0)
    may_follow = (ledger[VERDICT + "outcome"] != 0) & (ledger[VERDICT + "op"] != _REMOVE)
    may_precede[starts_commit] = may_follow[starts_commit] = True
    creates = (
        (verdict("op") == _CREATE)
        & (verdict("outcome") == _PLACED)
        & (change("machine_id") != 0)
        & (change("vm") == asked("vms*"))
        & (change("vm.size") != 0)
        & (change("seat") == 0)
        & (change("request_id") == asked("request_id"))
        & (change("priority") == asked("priority"))
    )
    deletes = (
        (verdict("op") == _DELETE)
        & (verdict("outcome") == _RELEASED)
        & (change("machine_id") == 0)
        & (change("vm.vm_id") == asked("vms.vm_id"))
    )
    plain: NDArray[np.bool_] = (
        (creates | deletes)
        & may_precede[:-1]
        & np.append(may_follow[2:], True)
        & (ledger.not_ascii[: ledger.items - 1] == 0)
        & (asked("vms#") == 1)
        & (verdict("code") == 0)
        & (verdict("tenant") == asked("tenant"))
        & (verdict("tenant") == change("tenant"))
        & (verdict("request_id") == asked("request_id"))
        & (verdict("request_id") != 0)
        & (change("generation") == sequences[1:] + 1)
        & (change("cause") == verdict("outcome"))
        & (change("vm.needs") | change("vm.groups") | change("vm.reservation") == 0)
    )
    return plain


class PlainRun(NamedTuple):
    """Entries in a row that look plain. Their verdicts are not decoded unless one is asked for."""

    sequence: int
    time: float
    request_ids: list[str]
    changes: tuple[VmChange, ...]
    verdict_at: Callable[[int], Verdict]
    """By its sequence."""

    @property
    def end(self) -> int:
        return self.sequence + 2 * len(self.changes)


class PlainEntries:
    def __init__(self, start: Start, safety: SafetyChecks, answers: AnswerChecks) -> None:
        self._zone, self._owed, self._answers = start.zone, safety.releases.owed, answers
        self._earmarked = start.bookings.on_machine

    @property
    def is_open(self) -> bool:
        return not (self._zone.counts_usage or headroom_of(self._zone.settings))

    def others_among(self, commit: Commit, runs: list[PlainRun]) -> Iterator[Entry]:
        """Applies the plain ones. Each of the others must be applied before the next is drawn.

        Those that only looked plain are added to the commit's entries.
        """
        parts: list[list[Entry | PlainRun]] = [[*commit.entries], [*runs]]
        for part in merge(*parts, key=attrgetter("sequence")):
            if isinstance(part, Entry):
                yield part
            else:
                for entry in self._others_in(part):
                    commit.entries.append(entry)
                    yield entry

    def _others_in(self, run: PlainRun) -> Iterator[Entry]:
        zone, answers, owed = self._zone, self._answers, self._owed
        answered, waiting, outcomes = answers.answered, answers.waiting, answers.outcomes
        room, cancels = answers.rejections.room, answers.cancels
        stranded, with_copies = zone.stranded, zone.remnants.by_vm
        place, release, is_open = self._place, self._release, self.is_open
        sequences = range(run.sequence, run.end, 2)
        for sequence, request_id, change in zip(sequences, run.request_ids, run.changes):  # noqa: B905
            tenant = change.tenant
            request_key, vm_key = (tenant, request_id), (tenant, change.vm.vm_id)
            if (
                is_open
                and not owed
                and request_key not in answered
                and not (waiting and request_key in waiting)
                and not (stranded and vm_key in stranded)
                and not (with_copies and vm_key in with_copies)
                and (place(vm_key, change) if change.machine_id else release(vm_key, change))
            ):
                answered[request_key] = sequence
                outcomes[change.cause] += 1
                if room.known and change.previous_machine_id:
                    room.note_gain(change.previous_machine_id)
                if cancels.is_indexed and change.machine_id:
                    cancels.index([change])
            else:
                yield Entry(run.verdict_at(sequence), sequence, run.time, [(sequence + 1, change)])

    def _place(self, key: VmKey, change: VmChange) -> bool:
        """Changes nothing unless it returns true."""
        zone = self._zone
        host = zone.hosts.get(change.machine_id)
        if host is None or not host.takes_anyone or host.state != "enabled" or key in zone.vms:
            return False
        if change.machine_id in self._earmarked:
            return False
        free, fits, taken = host.free, True, amounts(change.vm.size)
        for name, amount in taken:
            free[name] = left = free[name] - amount
            if left < 0:
                fits = False
        if not fits:
            for name, amount in taken:
                free[name] += amount
            return False
        zone.vms[key] = change
        host.vms.add(key)
        return True

    def _release(self, key: VmKey, change: VmChange) -> bool:
        """Changes nothing unless it returns true."""
        zone = self._zone
        before = zone.vms.get(key)
        if before is None:
            return False
        vm, host = before.vm, zone.hosts[before.machine_id]
        if (
            "" in zone.hosts
            or change.previous_machine_id != before.machine_id
            or change.vm != vm
            or before.seat is not None
            or host.state in OUT_OF_TOUCH
            or zone.settings.confirm_release
        ):
            return False
        free = host.free
        for name, amount in amounts(vm.size):
            free[name] += amount
        del zone.vms[key]
        host.vms.remove(key)
        return True
