"""Whether the zone had room, for judging rejections."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence

from schemas.ledger import Cleared, Hold, VmChange
from schemas.model import Needs, Resources, Vm
from schemas.reservations import Earmark
from schemas.units import resources_of
from streams.audit.commits import Entry
from streams.audit.hosts import Host, amounts
from streams.audit.parts import Part
from streams.audit.promises.bookings import Bookings
from streams.audit.zone import Zone

HoldsAgainst = Callable[[int, Sequence[Vm]], Iterable[Hold]]
"""The holds of that priority or above, but for those that these new VMs may borrow."""
_Question = tuple[str, Resources, Needs | None]
_LONGEST_JOURNAL = 200_000


class Room:
    """A full zone rejects the same thing over and over, so a repeat looks only at the machines
    that had room the time before, and those that have gained some since."""

    def __init__(self, zone: Zone, bookings: Bookings) -> None:
        self._zone, self._bookings = zone, bookings
        self._coming: dict[str, list[VmChange]] = {}
        self._gained: list[str] = []
        self.known: dict[_Question, tuple[int, list[str]]] = {}
        self._reserving: set[str] | None = None

    def note_coming(self, entry: Entry) -> None:
        """Earmarks may shift amid an entry's changes, so each counts in its new place as well."""
        self._coming = {}
        for _, event in entry.promises:
            if type(event) is Earmark:
                promised = self._bookings.all.get((event.tenant, event.reservation_id))
                if promised and event.machine_id:
                    self._coming.setdefault(event.machine_id, []).append(promised.as_vm(event))

    def forget_coming(self) -> None:
        self._coming = {}

    def reserved_on(self, host: Host) -> list[Hold]:
        name = host.machine.machine_id
        if name not in self._bookings.on_machine and name not in self._coming:
            return []
        vms = [*(vm for _, vm in self._bookings.earmarks_on(name)), *self._coming.get(name, ())]
        return [Hold(name, resources_of(dict(host.taken_by(vm.vm))), vm.seat) for vm in vms]

    def note_gains(self, entry: Entry) -> None:
        for _, change in entry.changes:
            if change.previous_machine_id:
                self.note_gain(change.previous_machine_id)
        for _, note in entry.notes:
            if type(note) is Cleared:
                self.note_gain(note.machine_id)

    def note_gain(self, machine_id: str) -> None:
        if self.known:
            self._gained.append(machine_id)
            if len(self._gained) + len(self.known) > _LONGEST_JOURNAL:
                self.known.clear()
                self._gained.clear()

    def note_inventory(self, machine_id: str) -> None:
        self.note_gain(machine_id)
        host = self._zone.hosts.get(machine_id)
        if host and self._reserving is not None:
            self._reserving.add(host.machine.reserved_for)

    def machines_for(
        self,
        tenant: str,
        size: Resources,
        needs: Needs | None,
        copies: int,
        holds: Iterable[Hold],
        but: Container[str] = (),
    ) -> list[str]:
        """Machines that together take that many copies beside holds and earmarks, if any do."""
        held, vm = holds_by_machine(holds), Vm("", size, needs=needs)
        found = []
        for host in self._with_room(tenant, size, needs):
            machine_id = host.machine.machine_id
            fitting = copies_on(host, vm, [*held.get(machine_id, ()), *self.reserved_on(host)])
            if fitting and machine_id not in but:
                found.append(machine_id)
                copies -= fitting
                if copies <= 0:
                    return found
        return []

    def _with_room(self, tenant: str, size: Resources, needs: Needs | None) -> list[Host]:
        hosts = self._zone.hosts
        if self._reserving is None:
            self._reserving = {host.machine.reserved_for for host in hosts.values()}
        question = (tenant if tenant in self._reserving else ""), size, needs
        found: Iterable[Host] = hosts.values()
        if question in self.known:
            seen, earlier = self.known[question]
            names = dict.fromkeys([*earlier, *self._gained[seen:]])
            found = [hosts[name] for name in names if name in hosts]
        for name, amount in amounts(size):
            found = [host for host in found if host.free.get(name, 0) >= amount]
            if reserved := self._bookings.room_on:
                found = [
                    host
                    for host in found
                    if (there := reserved.get(host.machine.machine_id)) is None
                    or host.free[name] - there[name] >= amount
                ]
        found = [host for host in found if not host.objection(tenant, needs)]
        self.known[question] = len(self._gained), [host.machine.machine_id for host in found]
        return found


def holds_by_machine(holds: Iterable[Hold]) -> dict[str, list[Hold]]:
    held: dict[str, list[Hold]] = {}
    for hold in holds:
        held.setdefault(hold.machine_id, []).append(hold)
    return held


def copies_on(host: Host, vm: Vm, holds: Iterable[Hold], gone: Iterable[VmChange] = ()) -> int:
    """How many are sure to fit. On nodes or devices, the first one's seat may shut out a second."""
    asked, wanted = dict(host.taken_by(vm)), vm.needs.numa_nodes if vm.needs else 0
    free, free_parts = Counter(host.free), Counter[Part](host.parts.free)
    for hold in holds:
        free.subtract(held := dict(amounts(hold.size)))
        free_parts.subtract(host.parts.taken_by(held, hold.seat))
    for change in gone:
        free.update(dict(host.taken_by(change.vm)))
        free_parts.update(host.parts_taken_by(change))
    copies = max(0, min((free[name] // amount for name, amount in asked.items()), default=1))
    if copies and (wanted or host.parts.devices_needed(asked)):
        return int(host.parts.have_seat(asked, wanted, free_parts))
    return copies
