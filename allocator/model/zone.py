"""All that is known of a zone. It changes only through `apply`, so the ledger can rebuild it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain

from msgspec.structs import replace

from allocator.model.columns import CPU, SERIAL
from allocator.model.fleet import Fleet
from allocator.model.groups import Groups, add_count
from allocator.model.quotas import Quotas
from allocator.model.remnants import Identity, Remnants
from allocator.model.statuses import Statuses
from allocator.model.topology import paths_of
from allocator.model.waitlist import Waiter, Waitlist
from allocator.packing.learning import Packing
from allocator.policy import parse_policy, preset_text
from schemas.hosts import MachineStatus
from schemas.inputs import STATE_AFTER, ConfigChange, InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import Cleared, Event, Held, Remnant, Stranded, Tuned, Verdict, VmChange
from schemas.model import Machine, MachineState, Resources, VmType
from schemas.releases import FORMAT
from schemas.settings import Setting, Settings, with_safe_defaults, with_setting

# Any other verdict changes nothing by itself, unless its request waits.
_WITH_EFFECTS = frozenset(("applied", "waiting"))


def size_of(vm: VmChange) -> Resources:
    size = vm.vm.size
    assert size is not None
    return size


@dataclass
class Unsaved:
    """What has changed since a store last looked. VMs and machines map to their cluster then."""

    vms: dict[str, str | None] = field(default_factory=dict)
    machines: dict[str, str | None] = field(default_factory=dict)
    types: set[str] = field(default_factory=set)
    quotas: set[str] = field(default_factory=set)
    waiters: set[str] = field(default_factory=set)
    tuning: set[str] = field(default_factory=set)
    remnants: set[Identity] = field(default_factory=set)
    statuses: set[str] = field(default_factory=set)


class Zone:
    def __init__(self, name: str = "") -> None:
        self.name = name
        self.fleet = Fleet()
        self.vms: dict[str, VmChange] = {}
        """The last change of each running VM, by tenant/VM."""
        self.residents: dict[int, dict[str, VmChange]] = {}
        """The same for each slot that has any."""
        self.priorities: dict[int, int] = {}
        self.groups = Groups(self.fleet)
        self.quotas = Quotas()
        self.waitlist = Waitlist(self.fleet)
        self.remnants = Remnants(self.fleet, self.groups)
        self.statuses = Statuses(self.fleet)
        self.settings = Settings()
        self.packing = Packing(self.fleet)
        self.types: dict[str, VmType] = {}
        self.policy_text = ""
        """Empty until one is given; the default preset applies until then."""
        self.policy = parse_policy(preset_text())
        self.policy_version = 0
        self.machines_added = 0
        self.cpu_allocated = self.cpu_of_machines_in_use = 0
        self.now = 0.0
        self.sequence = 0
        self.format = FORMAT
        self.unsaved: Unsaved | None = None

    @property
    def packing_density(self) -> float | None:
        in_use = self.cpu_of_machines_in_use
        return self.cpu_allocated / in_use if in_use else None

    def residents_of(self, machine_id: str) -> Collection[VmChange]:
        return self.residents.get(self.fleet.slot_of[machine_id], {}).values()

    def begin(self, now: float, version: int = FORMAT) -> None:
        """Takes the time and the format of the events that come next."""
        if self.format == 1 < version:
            self.settings = with_safe_defaults(self.settings)
        self.now, self.format = now, version

    def apply(self, event: Event) -> None:
        if type(event) is Verdict:
            if event.outcome in _WITH_EFFECTS or self.waitlist.by_request:
                self._apply_verdict(event)
        elif type(event) is VmChange:
            self.apply_change(event)
            return
        else:
            self._apply_note(event, self.unsaved or Unsaved())
        self.sequence += 1

    def apply_change(self, change: VmChange, key: str = "", occupied: bool = False) -> None:
        """With `occupied`, the caller has already made the call to `occupy` that it implies."""
        key, cluster = key or key_of(change.tenant, change.vm.vm_id), None
        if key in self.vms:
            cluster = self._unsettle(key, occupied).cluster
        if change.machine_id:
            self.settle(key, change, occupied)
        if self.unsaved:
            self.unsaved.vms.setdefault(key, cluster)
        self.sequence += 1

    def settle(self, key: str, vm: VmChange, occupied: bool = False) -> None:
        fleet = self.fleet
        slot = fleet.slot_of[vm.machine_id]
        vm.machine_id = fleet.records[slot].machine_id  # one string for all its VMs
        if (residents := self.residents.get(slot)) is None:
            residents = self.residents[slot] = {}
            self.cpu_of_machines_in_use += self._cpu(slot)
        self.vms[key] = residents[key] = vm
        self._count(vm, slot, 1, occupied)

    def occupy(self, vm: VmChange, slot: int, sign: int) -> None:
        """All of a VM's coming or going that rules can see. Trials and overlays undo their own."""
        size, groups = vm.vm.size, vm.vm.groups
        assert size is not None
        self.packing.occupy(vm, slot, sign)
        self.fleet.charge(slot, size, sign, sign)
        if groups:
            for group in groups:
                self.groups.count(vm.tenant, group, slot, sign)
        if self.quotas.counting:
            self.quotas.count(vm.tenant, size, sign)

    def add_waiter(self, waiter: Waiter) -> None:
        self.waitlist.add(waiter)
        self._count_stranded(waiter, 1)

    def put_machine(self, machine: Machine, state: MachineState, serial: int) -> None:
        slot = self.fleet.slot_of.get(machine.machine_id)
        if slot is not None and paths_of(self.fleet.records[slot]) != paths_of(machine):
            self.fleet.remove(machine.machine_id)
        elif slot in self.residents:
            self.cpu_of_machines_in_use -= self._cpu(slot)
        slot = self.fleet.put(machine, state, serial)
        if slot in self.residents:
            self.cpu_of_machines_in_use += self._cpu(slot)
        if self.groups.members:
            self.groups.mark_anchors(slot)

    def set_policy(self, text: str, version: int) -> None:
        self.policy = parse_policy(text or preset_text())
        self.policy_text, self.policy_version = text, version
        self.fleet.shuffle(self.policy.seed)

    def _count_stranded(self, waiter: Waiter, sign: int) -> None:
        if waiter.stranded and self.quotas.counting:
            self.quotas.count(waiter.request.tenant, size_of(waiter.stranded.vm), sign)

    def _cpu(self, slot: int) -> int:
        return self.fleet.machines.capacity.item(CPU, slot)

    def _unsettle(self, key: str, occupied: bool) -> Machine:
        vm = self.vms.pop(key)
        slot = self.fleet.slot_of[vm.machine_id]
        self._count(vm, slot, -1, occupied)
        residents = self.residents[slot]
        del residents[key]
        if not residents:
            del self.residents[slot]
            self.cpu_of_machines_in_use -= self._cpu(slot)
        return self.fleet.records[slot]

    def _count(self, vm: VmChange, slot: int, sign: int, occupied: bool) -> None:
        if not occupied:
            self.occupy(vm, slot, sign)
        self.cpu_allocated += sign * size_of(vm).cpu_millis
        add_count(self.priorities, vm.priority, sign)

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
            self.waitlist.set_holds(waiter, event.holds)
            self.waitlist.extend(waiter, event.until)
            unsaved.waiters.add(waiter.key)
        elif type(event) is Stranded:
            waiter = self.waitlist.by_request[key_of(event.vm.tenant, event.request_id)]
            self._count_stranded(waiter, -1)
            self.waitlist.strand(waiter, event)
            self._count_stranded(waiter, 1)
            unsaved.waiters.add(waiter.key)
        elif type(event) is Setting:
            self.settings = with_setting(self.settings, event.name, event.value)
        elif type(event) is Tuned:
            self.packing.tune(event)
            unsaved.tuning.add(event.name)

    def _apply_verdict(self, verdict: Verdict) -> None:
        source = verdict.input
        if verdict.outcome == "applied" and isinstance(source, InventoryChange):
            self._apply_inventory(source)
        elif verdict.outcome == "applied" and isinstance(source, ConfigChange):
            self._apply_config(source)
        elif verdict.outcome == "waiting" or self.waitlist.by_request:
            key = key_of(verdict.tenant, verdict.request_id)
            if verdict.outcome == "waiting":
                assert isinstance(source, Request)
                if key not in self.waitlist.by_request:
                    self.add_waiter(Waiter(source, self.now, self.sequence))
            elif waiter := self.waitlist.by_request.get(key):
                self.waitlist.remove(waiter)
                self._count_stranded(waiter, -1)
            else:
                return
            if self.unsaved:
                self.unsaved.waiters.add(key)

    def _apply_inventory(self, change: InventoryChange) -> None:
        fleet, machine_id = self.fleet, change.subject
        slot = fleet.slot_of.get(machine_id)
        if change.op == "started" and change.vm:
            self._note_start(key_of(change.vm.tenant, change.vm.vm_id))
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

    def _note_start(self, key: str) -> None:
        if (vm := self.vms[key]).unstarted:
            vm = replace(vm, unstarted=False)
            slot = self.fleet.slot_of[vm.machine_id]
            self.vms[key] = self.residents[slot][key] = vm
            if self.unsaved:
                self.unsaved.vms.setdefault(key, self.fleet.records[slot].cluster)

    def _apply_config(self, change: ConfigChange) -> None:
        unsaved = self.unsaved or Unsaved()
        if change.op == "put_policy":
            self.set_policy(change.policy, self.policy_version + 1)
        elif change.op == "put_setting":
            self.settings = with_setting(self.settings, change.name, change.value)
        elif change.op == "put_type" and change.vm_type:
            self.types[change.vm_type.name] = change.vm_type
            unsaved.types.add(change.vm_type.name)
        elif change.op == "put_quota" and change.quota:
            self.quotas.put(change.quota, chain(self.vms.values(), self.waitlist.stranded_vms()))
            unsaved.quotas.add(change.quota.tenant)
        elif change.op == "remove_type":
            del self.types[change.name]
            unsaved.types.add(change.name)
        elif change.op == "remove_quota":
            self.quotas.remove(change.name)
            unsaved.quotas.add(change.name)
