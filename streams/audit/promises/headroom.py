"""The zone keeps its failover headroom when it lets VMs in, and has it when machines fail."""

from copy import copy

from schemas.inputs import InventoryChange
from schemas.ledger import VmChange
from schemas.model import OUT_OF_TOUCH
from schemas.reservations import Earmark
from streams.audit.answers import AnswerChecks
from streams.audit.commits import Entry
from streams.audit.findings import Report, about
from streams.audit.hosts import Host, amounts
from streams.audit.promises.admissions import Admission, is_protected, is_vouched_by
from streams.audit.start import Start
from streams.audit.terms import headroom_of, is_spot, keeps_quota

# To examine an admission takes a look at every machine and VM. This many looks are free, and each
# event of the ledger pays for one more. So a large zone has only some of its admissions examined.
_FREE_LOOKS = 500_000
# A large zone takes a while to see which VMs a new or changed machine could restart.
_SETTLING_SECONDS, _LARGE = 60.0, 100
_HARMLESS_OPS = frozenset(
    (
        *("create", "delete", "cancel", "route", "stop", "start", "change", "started", "stopped"),
        *("reserve", "amend", "unreserve", "expire", "confirm_failover", "evacuate", ""),
        *("put_type", "remove_type", "put_quota", "remove_quota", "reclaim"),
    )
)
"""These may not use headroom up, unless it is for the VMs of a machine that has not failed."""


class HeadroomChecks:
    def __init__(self, start: Start, answers: AnswerChecks, report: Report) -> None:
        self._zone, self._bookings = start.zone, start.bookings
        self._answers, self._report = answers, report
        self.admissions = self.examined = 0
        self._paid_up_to = start.checkpoint.sequence - _FREE_LOOKS
        self._described: dict[str, float] = {}
        """When each machine last changed."""
        self._started = start.checkpoint.time
        self._witness: Host | None = None
        """The machine of the last admission, while nothing but failures has used up headroom."""
        self._failed: set[str] = set()
        """The machines that have failed since."""
        self._stranded: list[VmChange] = []

    def note(self, entry: Entry) -> None:
        """Call it before the zone has the entry."""
        verdict, zone = entry.verdict, self._zone
        given = verdict.input
        if verdict.outcome in ("rejected", "waiting"):
            return
        if type(given) is InventoryChange and not given.vm:
            self._described[given.subject] = entry.time
        if self._witness is None:
            return
        if type(given) is InventoryChange and verdict.op in OUT_OF_TOUCH:
            is_whole = self._covers_failure_of(given.machine_id)
        elif verdict.op == "resize":
            is_whole = all(change.cause == "resized" for _, change in entry.changes)
        else:
            homes = (self._home_of(entry, change) for _, change in entry.changes)
            is_whole = verdict.op in _HARMLESS_OPS and self._failed.issuperset(filter(None, homes))
        if not is_whole or (self._bookings.at_risk and not self._failed):
            self._witness = None
        elif verdict.op == "evacuate":
            lost = (change for _, change in entry.changes if change.cause in ("stranded", "lost"))
            self._stranded += [change for change in lost if is_protected(zone, change)]

    def admitted_by(self, entry: Entry) -> list[VmChange]:
        """Call it before the zone has the entry."""
        zone, verdict = self._zone, entry.verdict
        if verdict.outcome not in ("placed", "resized") or not headroom_of(zone.settings):
            return []
        waiter = self._answers.waiting.get((verdict.tenant, verdict.request_id))
        if waiter and keeps_quota(waiter.stranded):
            return []
        had = dict(amounts(entry.resized_from))
        return [
            change
            for _, change in entry.changes
            if change.machine_id
            and not (change.vm.reservation or is_spot(change, zone.settings))
            and any(amount > had.get(name, 0) for name, amount in amounts(change.vm.size))
        ]

    def reserved_by(self, entry: Entry) -> list[VmChange]:
        """Call it once the bookings have the entry."""
        verdict, terms = entry.verdict, getattr(entry.verdict.input, "reservation", None)
        promised = terms and self._bookings.all.get((verdict.tenant, terms.reservation_id))
        is_made = (verdict.op, verdict.outcome) == ("reserve", "applied")
        # What follows its own earmarks, such as room for one at risk, is not let in but owed.
        earmarks = sum(type(event) is Earmark for _, event in entry.promises)
        is_alone = promised and earmarks == len(promised.earmarks)
        if not (promised and is_made and is_alone and headroom_of(self._zone.settings)):
            return []
        return [promised.as_vm(earmark) for earmark in promised.earmarks.values()]

    def check(self, entry: Entry, newcomers: list[VmChange]) -> None:
        zone, newcomer = self._zone, newcomers[-1]
        self.admissions += 1
        self._witness, self._failed = None, set()
        host = zone.hosts.get(newcomer.machine_id)
        since = entry.time - self._described.get(newcomer.machine_id, self._started)
        if host is None or zone.has_own_validators:
            return
        if len(zone.hosts) > _LARGE and since < _SETTLING_SECONDS:
            return
        self._witness = copy(host)  # which stays enabled
        if self._paid_up_to > entry.sequence:
            return
        self.examined += 1
        promised = self._bookings.of(newcomer.tenant, newcomer.vm)
        earliest = max(entry.time, promised.start if promised else 0)
        latest = max((p.start for p in self._bookings.all.values() if p.earmarks), default=0)
        for time in sorted({earliest, max(earliest, latest)}):
            if promised and time >= promised.gone_by:
                continue
            admission = Admission(zone, self._bookings, newcomer, time)
            if fault := admission.fault():
                what = f"request {entry.verdict.request_id!r} of tenant {newcomer.tenant!r}"
                self._report("headroom", entry.sequence, f"{what} is admitted, though {fault}")
                return
            self._paid_up_to += admission.restarts.work

    def end_commit(self) -> None:
        """A VM may be stranded for as long as hosts take to stop the spot VMs in its way."""
        for vm in self._stranded:
            note = self._zone.stranded.get((vm.tenant, vm.vm.vm_id))
            waiter = note and self._answers.waiting.get((vm.tenant, note.request_id))
            if vm.cause == "lost" or (waiter and waiter.until is None):
                fault = f"is {vm.cause} by a failure that the zone's headroom covers"
                self._report("headroom", vm.generation - 1, about(vm, fault))
        self._stranded.clear()

    def _home_of(self, entry: Entry, change: VmChange) -> str:
        """For a VM that takes new room with no regard for the headroom."""
        stranded = self._zone.stranded.get((change.tenant, change.vm.vm_id))
        if not change.machine_id or is_spot(change, self._zone.settings):
            return ""
        if stranded and keeps_quota(stranded):
            return stranded.vm.previous_machine_id
        return change.previous_machine_id if entry.verdict.op == "evacuate" else ""

    def _covers_failure_of(self, machine_id: str) -> bool:
        zone, bookings, witness = self._zone, self._bookings, self._witness
        if witness is None or machine_id not in zone.hosts or zone.remnants.moves:
            return False
        self._failed.add(machine_id)
        vms = [zone.vms[key] for key in zone.hosts[machine_id].vms]
        vms += [vm for _, vm in bookings.earmarks_on(machine_id)]
        is_vouched_for = all(
            is_vouched_by(zone, bookings, witness, vm) for vm in vms if is_protected(zone, vm)
        )
        return is_vouched_for and any(
            len({zone.hosts[name].domain(scope) for name in self._failed}) <= count
            for scope, count in headroom_of(zone.settings).items()
        )
