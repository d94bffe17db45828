"""All that is known of a zone. It changes only through `apply`, so the ledger can rebuild it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec.structs import replace

from allocator.model.access import Access
from allocator.model.bookings import BookingKey, Bookings
from allocator.model.columns import CPU, SERIAL
from allocator.model.fleet import Fleet
from allocator.model.groups import Groups
from allocator.model.last_hour import LastHour
from allocator.model.quotas import Quotas
from allocator.model.remnants import Identity, Remnants
from allocator.model.statuses import Statuses
from allocator.model.topology import paths_of
from allocator.model.waitlist import Waiter, Waitlist
from allocator.packing.learning import Packing
from allocator.policy import parse_policy, preset_text
from allocator.table.layout import CPU_ALLOCATED, CPU_IN_USE
from allocator.table.picked_rows import PickedRows
from allocator.table.table import Table
from allocator.table.views import Residents, RunningVms
from schemas.hosts import MachineStatus
from schemas.inputs import ACCESS_OPS, STATE_AFTER, ConfigChange, InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import Cleared, Event, Held, Remnant, Seated, Stranded, Tuned, Verdict, VmChange
from schemas.model import Machine, MachineState, Resources, VmType
from schemas.picked import WITH_EFFECTS, PickedRecord
from schemas.releases import FORMAT
from schemas.reservations import GONE, Booking, Earmark
from schemas.settings import Setting, Settings, with_safe_defaults, with_setting

_tenant_of, _vm_id_of = attrgetter("tenant"), attrgetter("vm.vm_id")


def size_of(vm: VmChange) -> Resources:
    size = vm.vm.size
    assert size is not None
    return size


def is_spot(zone: "Zone", vm: VmChange) -> bool:
    return vm.priority < zone.settings.evictable_below and not vm.vm.reservation


@dataclass
class Unsaved:
    """What has changed since a store last looked. Machines map to their cluster then."""

    since: float = math.inf
    """The zone's sequence then. The store has no VM of a later generation."""
    rows: set[int] = field(default_factory=set)
    """Of the table. Those that are running VMs by now are to be stored."""
    outdated: list[tuple[str, str, str]] = field(default_factory=list)
    """The cluster, the tenant and the id of each stored VM that has changed or gone."""
    machines: dict[str, str | None] = field(default_factory=dict)
    types: set[str] = field(default_factory=set)
    quotas: set[str] = field(default_factory=set)
    waiters: set[str] = field(default_factory=set)
    tuning: set[str] = field(default_factory=set)
    remnants: set[Identity] = field(default_factory=set)
    statuses: set[str] = field(default_factory=set)
    access: set[tuple[str, str]] = field(default_factory=set)
    bookings: set[BookingKey] = field(default_factory=set)
    earmarks: set[tuple[BookingKey, int]] = field(default_factory=set)


class Zone:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self.fleet = Fleet()
        self.groups = Groups(self.fleet)
        self.table = Table(self.fleet, self.groups.regroup)
        self.vms, self.residents = RunningVms(self.table), Residents(self.table)
        self._picked_rows = PickedRows(self.table)
        self.quotas = Quotas(self.table)
        self.waitlist = Waitlist(self.table)
        self.remnants = Remnants(self.table)
        self.bookings = Bookings(self.table)
        self.statuses = Statuses(self.fleet)
        self.settings = Settings()
        self.access = Access()
        self.packing = Packing(self.table)
        self.types: dict[str, VmType] = {}
        self.policy_text = ""
        """Empty until one is given; the default preset applies until then."""
        self.policy = parse_policy(preset_text())
        self.policy_version = 0
        self.machines_added = 0
        self.now = 0.0
        self.sequence = 0
        self.last_hour = LastHour()
        self.format = FORMAT
        self.unsaved: Unsaved | None = None

    @property
    def cpu_allocated(self) -> int:
        return int(self.table.totals.item(CPU_ALLOCATED))

    @property
    def cpu_of_machines_in_use(self) -> int:
        return int(self.table.totals.item(CPU_IN_USE))

    @property
    def packing_density(self) -> float | None:
        in_use = self.cpu_of_machines_in_use
        return self.cpu_allocated / in_use if in_use else None

    def residents_of(self, machine_id: str) -> list[VmChange]:
        return self.residents.on(self.fleet.slot_of[machine_id])

    def begin(self, now: float, version: int = FORMAT) -> None:
        """Takes the time and the format of the events that come next."""
        if self.format == 1 < version:
            self.settings = with_safe_defaults(self.settings)
        if now < self.now and self.waitlist.in_order:
            self.waitlist.restart_waits(now)
            (self.unsaved or Unsaved()).waiters.update(self.waitlist.by_request)
        self.last_hour.pass_time(self.now, now, self.sequence)
        self.now, self.format = now, version
        self.table.forget_unused()

    def apply(self, event: Event) -> None:
        if type(event) is VmChange:
            self._apply_changes([event])
        elif type(event) is not Verdict:
            self._apply_note(event, self.unsaved or Unsaved())
        elif event.outcome in WITH_EFFECTS or self.waitlist.by_request:
            self._apply_verdict(event)
        self.sequence += 1

    def apply_all(self, events: Iterable[Event]) -> None:
        """The same as one by one, but each run of changes goes through the kernel at once."""
        run: list[VmChange] = []
        waiting, passed = self.waitlist.by_request, 0
        for event in events:
            if type(event) is VmChange:
                run.append(event)
            elif type(event) is Verdict and event.outcome not in WITH_EFFECTS and not waiting:
                passed += 1
            else:
                self._apply_changes(run)
                self.sequence += len(run) + passed
                run, passed = [], 0
                self.apply(event)
        self._apply_changes(run)
        self.sequence += len(run) + passed

    @property
    def takes_picked(self) -> bool:
        """Whether only the table has to hear of VMs that come and go, and of their verdicts."""
        return not self.waitlist.by_request

    def apply_picked(self, record: PickedRecord) -> None:
        """The same as `apply_all` of its events."""
        if not self.takes_picked or (self.bookings and self._picked_rows.has_draws(record)):
            self.apply_all(record.all_events())
            return
        if record.rests:
            results = self._picked_rows.follow(record)
            self.note_unsaved(record.columns["tenant"], record.columns["vm.vm_id"], *results)
        self.sequence += record.count

    def note_unsaved(
        self,
        tenants: Iterable[str],
        vm_ids: Iterable[str],
        rows: Iterable[int],
        slots_before: Iterable[int],
        generations_before: Iterable[int],
    ) -> None:
        """For changes of VMs. One that is new had the generation 0."""
        if unsaved := self.unsaved:
            records, since = self.fleet.records, unsaved.since
            unsaved.rows.update(rows)
            each = zip(tenants, vm_ids, slots_before, generations_before, strict=True)
            unsaved.outdated += [
                (records[slot].cluster, tenant, vm_id)
                for tenant, vm_id, slot, generation in each
                if 0 < generation <= since
            ]

    def put_machine(self, machine: Machine, state: MachineState, serial: int) -> None:
        fleet, machine_id = self.fleet, machine.machine_id
        slot, vms = fleet.slot_of.get(machine_id), []
        remnants = [] if slot is None else self.remnants.on(machine_id)
        for remnant in remnants:
            self.remnants.clear(machine_id, remnant.generation)
        earmarks = [] if slot is None else self.bookings.on(slot)
        for earmark in earmarks:
            self.bookings.mark(replace(earmark, machine_id=""))
        if slot is not None and paths_of(fleet.records[slot]) != paths_of(machine):
            # Its domains change, and with its cluster its slot, so its VMs leave and come again.
            vms = self.residents.on(slot)
            self._follow([replace(vm, cause="released", machine_id="") for vm in vms])
            fleet.remove(machine_id)
            slot = None
        before = 0 if slot is None else self._cpu_in_use(slot)
        with nullcontext() if slot is None else self.table.rebuilding(slot):
            slot = fleet.put(machine, state, serial)
        self.table.totals[CPU_IN_USE] += self._cpu_in_use(slot) - before
        self._follow(vms)
        for remnant in remnants:
            self.remnants.put(remnant)
        for earmark in earmarks:
            self.bookings.mark(earmark)
        if self.groups.members:
            self.groups.mark_anchors(slot)

    def set_policy(self, text: str, version: int) -> None:
        self.policy = parse_policy(text or preset_text())
        self.policy_text, self.policy_version = text, version
        self.fleet.shuffle(self.policy.seed)

    def _cpu_in_use(self, slot: int) -> int:
        return self.fleet.machines.capacity.item(CPU, slot) if slot in self.residents else 0

    def _follow(self, changes: Sequence[VmChange]) -> None:
        if changes:
            results = self.table.follow(changes)
            self.note_unsaved(map(_tenant_of, changes), map(_vm_id_of, changes), *results)

    def _apply_changes(self, changes: Sequence[VmChange]) -> None:
        if changes:
            self._follow(changes)
            if self.bookings:
                self.bookings.follow(changes)

    def _apply_note(self, event: Event, unsaved: Unsaved) -> None:
        if type(event) is Remnant:
            self.remnants.put(event)
            unsaved.remnants.add((event.copy.machine_id, event.generation))
        elif type(event) is Cleared:
            self.remnants.clear(event.machine_id, event.generation)
            unsaved.remnants.add((event.machine_id, event.generation))
        elif type(event) is MachineStatus:
            self.statuses.put(event)
            unsaved.statuses.add(event.machine_id)
        elif type(event) is Held:
            waiter = self.waitlist.by_request[key_of(event.tenant, event.request_id)]
            self.waitlist.extend(waiter, event.until)
            self.waitlist.set_holds(waiter, event.holds)
            unsaved.waiters.add(waiter.key)
        elif type(event) is Stranded:
            waiter = self.waitlist.by_request[key_of(event.vm.tenant, event.request_id)]
            self.waitlist.strand(waiter, event)
            unsaved.waiters.add(waiter.key)
        elif type(event) is Seated:
            self.table.set_seat(row := self.table.find(event.tenant, event.vm_id), event.seat)
            self._note_unsaved_row(row)
        elif type(event) is Earmark:
            self.bookings.mark(event)
            unsaved.earmarks.add(((event.tenant, event.reservation_id), event.number))
        elif type(event) is Booking:
            unsaved.bookings.add(key := (event.tenant, event.reservation.reservation_id))
            if event.state in GONE:
                unsaved.earmarks.update((key, number) for number in self.bookings[key].earmarks)
            self.bookings.put(event)
        elif type(event) is Setting:
            self.settings = with_setting(self.settings, event.name, event.value)
        elif type(event) is Tuned:
            self.packing.tune(event)
            unsaved.tuning.add(event.name)

    def _apply_verdict(self, verdict: Verdict) -> None:
        source = verdict.input
        if verdict.op == "consolidate" and source is None:
            self.last_hour.count_moves(self.now, verdict.moves)
        elif verdict.outcome == "applied" and isinstance(source, InventoryChange):
            self._apply_inventory(source)
        elif verdict.outcome == "applied" and isinstance(source, ConfigChange):
            self._apply_config(source)
        elif verdict.outcome == "waiting" or self.waitlist.by_request:
            key = key_of(verdict.tenant, verdict.request_id)
            if verdict.outcome == "waiting":
                assert isinstance(source, Request)
                if key not in self.waitlist.by_request:
                    self.waitlist.add(Waiter(source, self.now, self.sequence))
            elif waiter := self.waitlist.by_request.get(key):
                self.waitlist.remove(waiter)
            else:
                return
            if self.unsaved:
                self.unsaved.waiters.add(key)

    def _apply_inventory(self, change: InventoryChange) -> None:
        fleet, machine_id = self.fleet, change.subject
        slot = fleet.slot_of.get(machine_id)
        if change.op == "started" and change.vm:
            self._note_start(change.vm.tenant, change.vm.vm_id)
        elif change.op in ("adopt", "correct") and slot is not None:
            fleet.redescribe(slot)  # so that it is examined for flaws
        is_added = change.machine is not None and slot is None
        if not (is_added or change.op in ("put", "remove", *STATE_AFTER)):
            return
        if self.unsaved:
            cluster = None if slot is None else fleet.records[slot].cluster
            self.unsaved.machines.setdefault(machine_id, cluster)
        if slot is None:
            assert change.machine is not None
            self.put_machine(change.machine, change.state, self.machines_added)
            self.machines_added += 1
        elif change.op == "remove":
            fleet.remove(machine_id)
        else:
            state = STATE_AFTER.get(change.op, fleet.states[slot])
            serial = fleet.machines.facts.item(SERIAL, slot)
            self.put_machine(change.machine or fleet.records[slot], state, serial)

    def _note_start(self, tenant: str, vm_id: str) -> None:
        if self.table.note_start(row := self.table.find(tenant, vm_id)):
            self._note_unsaved_row(row)

    def _note_unsaved_row(self, row: int) -> None:
        if self.unsaved:
            self.unsaved.rows.add(row)

    def _apply_config(self, change: ConfigChange) -> None:
        unsaved = self.unsaved or Unsaved()
        if change.op == "put_policy":
            self.set_policy(change.policy, self.policy_version + 1)
        elif change.op in ACCESS_OPS:
            unsaved.access.update(self.access.apply(change))
        elif change.op == "put_setting":
            self.settings = with_setting(self.settings, change.name, change.value)
        elif change.op == "put_type" and change.vm_type:
            self.types[change.vm_type.name] = change.vm_type
            unsaved.types.add(change.vm_type.name)
        elif change.op == "put_quota" and change.quota:
            self.quotas.put(change.quota)
            unsaved.quotas.add(change.quota.tenant)
        elif change.op == "remove_type":
            del self.types[change.name]
            unsaved.types.add(change.name)
        elif change.op == "remove_quota":
            self.quotas.remove(change.name)
            unsaved.quotas.add(change.name)
