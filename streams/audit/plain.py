"""A short way through the checks, for the create or the delete of one VM with nothing special.

It reports nothing. It takes an entry only if the general checks would find nothing in it, and
then leaves all as they would, but for the totals by cluster and by kind, which no check reads.
A new check that bears on such entries needs a condition here.
"""

from collections.abc import Iterable, Iterator

from schemas.inputs import Request
from schemas.ledger import VmChange
from schemas.model import OUT_OF_TOUCH, Vm
from streams.audit.answers import AnswerChecks
from streams.audit.commits import Entry
from streams.audit.hosts import VmKey, amounts
from streams.audit.safety import SafetyChecks
from streams.audit.zone import Zone


class PlainEntries:
    def __init__(self, zone: Zone, safety: SafetyChecks, answers: AnswerChecks) -> None:
        self._zone, self._owed, self._answers = zone, safety.releases.owed, answers

    def others_among(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        """Applies the plain ones. Each of the others must be applied before the next is drawn."""
        zone, answers, owed = self._zone, self._answers, self._owed
        answered, waiting, outcomes = answers.answered, answers.waiting, answers.outcomes
        room, cancels = answers.rejections.room, answers.cancels
        stranded, with_copies = zone.stranded, zone.remnants.by_vm
        place, release = self._place, self._release
        for entry in entries:
            verdict = entry.verdict
            request = verdict.input
            if (
                type(request) is not Request
                or len(entry.changes) != 1
                or len(request.vms) != 1
                or entry.notes
                or entry.holds
                or verdict.code
                or owed
                or zone.counts_usage
            ):
                yield entry
                continue
            (sequence, change), asked, tenant = entry.changes[0], request.vms[0], request.tenant
            request_key, vm_key = (tenant, request.request_id), (tenant, asked.vm_id)
            op, outcome = verdict.op, verdict.outcome
            if (
                verdict.tenant == tenant == change.tenant
                and verdict.request_id == request.request_id != ""
                and change.generation == sequence + 1
                and change.cause == outcome
                and request_key not in answered
                and not (waiting and request_key in waiting)
                and not (stranded and vm_key in stranded)
                and not (with_copies and vm_key in with_copies)
                and (
                    op == "create" and place(vm_key, change, asked, request)
                    if outcome == "placed"
                    else op == "delete" and outcome == "released" and release(vm_key, change)
                )
            ):
                answered[request_key] = entry.sequence
                outcomes[outcome] += 1
                if room.known:
                    room.note_gains(entry)
                if cancels.is_indexed:
                    cancels.note(entry)
            else:
                yield entry

    def _place(self, key: VmKey, change: VmChange, asked: Vm, request: Request) -> bool:
        """Changes nothing unless it returns true."""
        zone, size = self._zone, asked.size
        host = zone.hosts.get(change.machine_id)
        if (
            host is None
            or not host.takes_anyone
            or host.state != "enabled"
            or not change.machine_id
            or change.vm != asked
            or size is None
            or asked.needs is not None
            or asked.groups
            or change.seat is not None
            or change.request_id != request.request_id
            or change.priority != request.priority
            or key in zone.vms
        ):
            return False
        free, fits = host.free, True
        for name, amount in amounts(size):
            free[name] = left = free[name] - amount
            if left < 0:
                fits = False
        if not fits:
            for name, amount in amounts(size):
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
            change.machine_id
            or "" in zone.hosts
            or change.previous_machine_id != before.machine_id
            or change.vm != vm
            or vm.needs is not None
            or vm.groups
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
