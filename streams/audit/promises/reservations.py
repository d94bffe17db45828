"""A reservation comes, changes and goes only as asked, and always has the room that it says."""

from collections import Counter
from heapq import heappop, heappush

from msgspec.structs import replace

from schemas.inputs import RESERVATION_OPS, Request
from schemas.ledger import VmChange
from schemas.model import Needs, Vm
from schemas.reservations import GONE, Booking, Earmark, Reservation
from schemas.settings import Settings
from streams.audit.answers import AnswerChecks
from streams.audit.asked import size_and_needs
from streams.audit.commits import Commit, Entry
from streams.audit.findings import Report, about
from streams.audit.hosts import amounts, limits
from streams.audit.promises.bookings import BookingKey, Promised, key_of_booking
from streams.audit.promises.draws import covers, is_as_reserved
from streams.audit.promises.earmarks import fault_in_group, fault_on_machine
from streams.audit.start import Start
from streams.audit.terms import keeps_quota

# A reconciler that has been down may take some commits to catch up.
_GRACE_SECONDS = 60.0
_OWN_OPS = frozenset(("create", "delete", "resize", "cancel", "route", "", *RESERVATION_OPS))
"""These leave the fleet as it is, so they cost no reservation its room."""


class ReservationChecks:
    """Earmarks shift ahead of a verdict and are mended after it, so a commit is judged whole."""

    def __init__(self, start: Start, answers: AnswerChecks, report: Report) -> None:
        self._zone, self._bookings = start.zone, start.bookings
        self._answers, self._report = answers, report
        self._changed: set[BookingKey] = set()
        self._machines: set[str] = set()
        self._groups: set[tuple[str, str]] = set()
        self._shortened: set[BookingKey] = set()
        """Those that have come to lack more room in this commit."""
        self._excused: set[BookingKey] = set()
        """Those whose VMs have left room that may no longer suit."""
        self._is_shaken = False
        """Whether this commit may have changed what the fleet has room for."""
        self._settings: Settings | None = None
        self._last_time = start.checkpoint.time
        self._notices: list[tuple[float, BookingKey]] = []
        self._ends = sorted((promised.end, key) for key, promised in start.bookings.all.items())

    def check_changes(self, entry: Entry) -> None:
        """Call it once the zone has the entry, and before its answer is checked."""
        verdict, bookings = entry.verdict, self._bookings
        if verdict.op not in _OWN_OPS and verdict.outcome == "applied":
            self._is_shaken = True
            self._note_machine(getattr(verdict.input, "subject", ""))
        for sequence, change in entry.changes:
            if change.vm.reservation or bookings.all:
                self._check_change(entry, sequence, change)
            elif verdict.op in ("expire", "reclaim"):
                fault = f"is {change.cause} for a reservation, but the zone has none"
                self._report("reservation", sequence, about(change, fault))
        if verdict.op in ("create", "resize") and self._zone.quotas and bookings.all:
            self._check_quota_of_vms(entry)

    def check_promises(self, entry: Entry) -> None:
        """Call it last. It gives the bookings the entry's own events."""
        verdict, request = entry.verdict, entry.verdict.input
        is_asked = verdict.op in RESERVATION_OPS and verdict.outcome == "applied"
        asked = request.reservation if is_asked and type(request) is Request else None
        for sequence, event in entry.promises:
            if isinstance(event, Earmark):
                self._take_earmark(sequence, event)
            elif asked and key_of_booking(event) == (verdict.tenant, asked.reservation_id):
                self._take_booking(entry, sequence, event, asked)
                asked = None
            else:
                self._take_booking(entry, sequence, event, None)
        if asked:
            fault = f"the {verdict.op} of {asked.reservation_id!r} is applied, but has no effect"
            self._report("reservation", entry.sequence, fault)

    def end_commit(self, commit: Commit) -> None:
        if self._bookings.all and (finding := self._first_fault(commit.time)):
            self._report(finding[0], commit.end - 1, finding[1])
        for touched in (self._changed, self._machines, self._groups, self._excused):
            touched.clear()
        self._shortened.clear()
        self._is_shaken, self._last_time = False, commit.time

    def _check_change(self, entry: Entry, sequence: int, change: VmChange) -> None:
        bookings = self._bookings
        before, after = bookings.holder_of(change), bookings.of(change.tenant, change.vm)
        if entry.verdict.op == "expire":
            fault = _in_expiry(before or after, change, entry.time)
        elif entry.verdict.op == "reclaim":
            fault = self._in_reclaim(change, entry.time)
        elif change.vm.reservation and change.machine_id and not before:
            fault = self._in_draw(entry, after, change)
        else:
            fault = ""
        if fault:
            self._report("reservation", sequence, about(change, fault))
        bookings.follow(change)
        for promised in filter(None, (before, after)):
            self._changed.add(promised.key)
        if before:
            self._excused.add(before.key)
        if change.machine_id in bookings.on_machine:
            self._machines.add(change.machine_id)
        self._groups.update((change.tenant, group.name) for group in change.vm.groups)

    def _in_draw(self, entry: Entry, promised: Promised | None, change: VmChange) -> str:
        if promised is None:
            return f"draws on {change.vm.reservation!r}, which its tenant does not have"
        waiter = self._answers.waiting.get((change.tenant, entry.verdict.request_id))
        if change.cause == "corrected" or (waiter and waiter.stranded and not promised.is_open):
            return ""  # it has been running
        if not (promised.is_open and promised.start <= entry.time < promised.end):
            return f"draws on {promised} outside its period"
        if not promised.yet_to_give:
            return f"draws on {promised} beyond its count"
        if not (is_as_reserved(promised, change.vm) or (waiter and waiter.stranded)):
            return f"has another size, other needs or other hard groups than {promised}"
        return ""

    def _in_reclaim(self, victim: VmChange, time: float) -> str:
        here = self._bookings.earmarks_on(victim.previous_machine_id)
        if any(promised.notice_due(self._zone.settings) <= time for promised, _ in here):
            return ""
        return "is preempted for reserved room, but none on its machine is wanted yet"

    def _check_quota_of_vms(self, entry: Entry) -> None:
        """The zone's own check of a quota knows nothing of what has yet to be drawn."""
        waiter = self._answers.waiting.get((entry.verdict.tenant, entry.verdict.request_id))
        if waiter and keeps_quota(waiter.stranded):
            return
        for sequence, change in entry.changes:
            if change.machine_id and not change.vm.reservation:
                had = dict(amounts(entry.resized_from))
                grown = [name for name, n in amounts(change.vm.size) if n > had.get(name, 0)]
                self._check_quota(sequence, change.tenant, grown if had else ["vms", *grown])

    def _check_quota(self, sequence: int, tenant: str, grown: list[str]) -> None:
        zone = self._zone
        quota = zone.quotas.get(tenant) or zone.quotas.get("*")
        allowed, unclaimed = limits(quota) if quota else {}, self._bookings.unclaimed[tenant]
        usage = Counter(zone.usage.get(tenant))
        for name in sorted(allowed.keys() & grown):
            if usage[name] + unclaimed[name] > allowed[name]:
                fault = f"with what it has reserved, tenant {tenant!r} passes its quota of {name}"
                self._report("quota", sequence, fault)

    def _take_earmark(self, sequence: int, earmark: Earmark) -> None:
        promised = self._bookings.all.get((earmark.tenant, earmark.reservation_id))
        if promised is None:
            fault = f"room is kept for {earmark.reservation_id!r}, which is no reservation"
            self._report("earmarks", sequence, fault)
            return
        if before := promised.earmarks.get(earmark.number):
            self._answers.rejections.room.note_gain(before.machine_id)
        self._bookings.mark(earmark)
        self._changed.add(promised.key)
        self._machines.add(earmark.machine_id)
        self._note_groups(promised)

    def _take_booking(
        self, entry: Entry, sequence: int, booking: Booking, asked: Reservation | None
    ) -> None:
        bookings, key, terms = self._bookings, key_of_booking(booking), booking.reservation
        known = bookings.all.get(key)
        before = known.booking if known else None
        if fault := self._in_booking(entry, known, booking, asked):
            self._report("reservation", sequence, f"{Promised(booking)} {fault}")
        for earmark in known.earmarks.values() if known and booking.state in GONE else ():
            self._answers.rejections.room.note_gain(earmark.machine_id)
        bookings.put(booking)
        if (promised := bookings.all.get(key)) is None:
            return
        self._changed.add(key)
        if booking.missing > (before.missing if before else 0):
            self._shortened.add(key)
        if before is None or before.reservation != terms:
            heappush(self._ends, (promised.end, key))
            heappush(self._notices, (promised.notice_due(self._zone.settings), key))
            self._note_room_of(promised)
            if (terms.count or 0) > (before.reservation.count or 0 if before else 0):
                self._check_quota(sequence, key[0], ["vms", *dict(amounts(terms.size))])

    def _in_booking(
        self, entry: Entry, known: Promised | None, booking: Booking, asked: Reservation | None
    ) -> str:
        op, terms = entry.verdict.op if asked else "", booking.reservation
        is_open = booking.state in ("confirmed", "at_risk")
        if asked and op == "reserve":
            size, needs = size_and_needs(self._zone, Vm("", asked.size, asked.type, asked.needs))
            start = max(asked.start or entry.time, entry.time)
            wanted = replace(asked, size=size, needs=needs, start=start)
            if known or booking.state != "confirmed" or not _are_alike(terms, wanted):
                return "is not made as it was asked for"
            return ""
        if known is None:
            return "appears, which nobody asked"
        wanted = known.booking.reservation
        if asked and op == "amend":
            start = known.start if asked.start is None else asked.start
            start = max(start, min(known.start, entry.time))
            end = wanted.end if asked.end is None else asked.end
            wanted = replace(wanted, count=asked.count or wanted.count, start=start, end=end)
        if terms != wanted:
            return "changes its terms in a way that nobody asked"
        if is_open and (op == "unreserve" or not known.is_open):
            return "goes on, though it is over"
        if known.is_open and not is_open and op != "unreserve" and entry.time < known.end:
            return "is given up before its end, which nobody asked"
        return "is gone, but VMs still draw on it" if booking.state in GONE and known.vms else ""

    def _note_machine(self, machine_id: str) -> None:
        """It may have changed its rack, and so the groups of all that is on it."""
        self._machines.add(machine_id)
        for promised, _ in self._bookings.earmarks_on(machine_id):
            self._note_groups(promised)

    def _note_groups(self, promised: Promised) -> None:
        groups = promised.booking.reservation.groups
        self._groups.update((promised.key[0], group.name) for group in groups)

    def _note_room_of(self, promised: Promised) -> None:
        self._machines.update(earmark.machine_id for earmark in promised.earmarks.values())
        running = (self._zone.vms[promised.key[0], vm_id] for vm_id in promised.vms)
        self._machines.update(vm.machine_id for vm in running)
        self._note_groups(promised)

    def _note_time(self, now: float) -> None:
        bookings, settings = self._bookings, self._zone.settings
        if settings != self._settings:
            self._settings, self._is_shaken = settings, self._is_shaken or bool(self._settings)
            self._machines.update(bookings.on_machine)
            self._notices = sorted((p.notice_due(settings), k) for k, p in bookings.all.items())
        while self._notices and self._notices[0][0] <= now:
            if promised := bookings.all.get(heappop(self._notices)[1]):
                self._note_room_of(promised)

    def _first_fault(self, now: float) -> tuple[str, str] | None:
        zone, bookings = self._zone, self._bookings
        self._note_time(now)
        for key in sorted(self._changed & bookings.all.keys()):
            if fault := _in_sum(bookings.all[key]):
                return "earmarks", f"{bookings.all[key]} {fault}"
        for machine_id in sorted(self._machines & bookings.on_machine.keys()):
            if fault := fault_on_machine(zone, bookings, machine_id, now):
                return "earmarks", fault
        for tenant, name in sorted(self._groups & bookings.in_group.keys()):
            if fault := fault_in_group(zone, bookings, tenant, name, now):
                return "earmarks", fault
        fault = self._in_risks() or self._in_ends(now)
        return ("reservation", fault) if fault else None

    def _in_risks(self) -> str:
        bookings = self._bookings
        for key in sorted(bookings.at_risk):
            promised = bookings.all[key]
            if key in self._shortened and not (self._is_shaken or key in self._excused):
                return f"{promised} has lost room, though the fleet has not changed"
            terms = promised.booking.reservation
            if found := self._answers.rejections.room_to_reserve(key[0], terms, 1):
                return f"{promised} is at risk, though {found[0]!r} has room for it"
        return ""

    def _in_ends(self, now: float) -> str:
        while self._ends and self._ends[0][0] < min(now - _GRACE_SECONDS, self._last_time):
            end, key = heappop(self._ends)
            promised = self._bookings.all.get(key)
            if promised and promised.end == end and (promised.is_open or promised.gone_by == end):
                return f"{promised} still holds room {now - end:.0f} s after its end"
        return ""


def _are_alike(terms: Reservation, wanted: Reservation) -> bool:
    """A type's needs may be joined with the reservation's own in any order."""
    kept, asked = (each.needs or Needs() for each in (terms, wanted))
    return replace(terms, needs=None) == replace(wanted, needs=None) and covers(kept, asked)


def _in_expiry(promised: Promised | None, change: VmChange, time: float) -> str:
    if promised is None or promised.is_open:
        return f"is {change.cause} as if its reservation were over"
    if change.cause == "released" and time < promised.gone_by:
        return f"is deleted, though {promised} does not end its VMs now"
    if change.cause == "changed" and promised.booking.reservation.ends_vms:
        return f"goes on, though {promised} must end its VMs"
    return ""


def _in_sum(promised: Promised) -> str:
    booking, marked = promised.booking, len(promised.earmarks)
    if booking.drawn != len(promised.vms):
        return f"says that {booking.drawn} of its VMs run, but {len(promised.vms)} do"
    if (booking.state == "at_risk") != (booking.missing > 0):
        return f"is {booking.state}, and lacks room for {booking.missing} VMs"
    if marked + booking.missing != promised.yet_to_give:
        owed = f"has {promised.yet_to_give} VMs yet to give"
        return f"{owed}, but room for {marked}, and says that it lacks {booking.missing}"
    return ""
