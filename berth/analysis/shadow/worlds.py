"""The same VMs in two worlds: where they really are, and where Berth would have put them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Literal, NamedTuple

from allocator.model.groups import add_count
from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from berth.adopt.flaws import excess_on
from berth.adopt.listing import Resident
from schemas.inputs import OPERATOR, Input, InventoryChange, Request
from schemas.keys import key_of
from schemas.ledger import VmChange
from schemas.model import Machine, Vm
from schemas.outputs import Decision
from schemas.units import amounts_of

Outcome = Literal["placed", "rejected", "preempted", "inherited", "moved", "not_placed"]


class Choice(NamedTuple):
    time: float
    tenant: str
    vm_id: str
    real_machine_id: str
    outcome: Outcome
    """`moved` and `not_placed` are the other scheduler's doing, and the rest are Berth's."""
    berth_machine_id: str = ""
    reason: str = ""
    real_fault: str = ""
    """Starts with `overfull` or `unknown machine`."""


class Worlds:
    def __init__(self, zone: Zone, report: Callable[[Choice], None]) -> None:
        self.zone, self._allocator, self._report = zone, Allocator(zone), report
        self.real: dict[str, Resident] = {}
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._in_use: Counter[str] = Counter()
        """How many VMs each known machine really has."""
        self._homeless: Counter[str] = Counter()
        """How many VMs each machine really has that Berth would not run."""
        self._ids = map(str, count())

    @property
    def machines_in_use(self) -> tuple[int, int]:
        """Really, and under Berth. Berth also pays for the real machine of any VM that it lacks."""
        return len(self._in_use), len(self.zone.residents) + len(self._homeless)

    def set_clock(self, time: float) -> None:
        self._allocator.advance(time)
        self._allocator.take_batch()

    def send(self, record: Input) -> tuple[Decision, list[VmChange]]:
        record.request_id = next(self._ids)
        self._allocator.handle(record)
        batch = self._allocator.take_batch()
        decision = batch.decisions[key_of(getattr(record, "tenant", OPERATOR), record.request_id)]
        return decision, [event for event in batch.events if type(event) is VmChange]

    def put_machines(self, machines: Iterable[Machine]) -> list[str]:
        """Gives the reasons for any that were refused."""
        answers = [(m, self.send(InventoryChange("put", machine=m))[0]) for m in machines]
        slot_of = self.zone.fleet.slot_of
        self._in_use = Counter(m for m, _ in self.real.values() if m in slot_of)
        return [f"{m.machine_id}: {decision.reason}" for m, decision in answers if decision.code]

    def start(self, residents: Sequence[Resident]) -> None:
        """The VMs of one request."""
        first = residents[0].adoptee
        vms = tuple(resident.adoptee.vm for resident in residents)
        decision, changes = self.send(Request("create", "", first.tenant, vms, first.priority))
        for victim in (change for change in changes if change.cause == "preempted"):
            resident = self.real[key_of(victim.tenant, victim.vm.vm_id)]
            self._homeless[resident.machine_id] += 1
            self.tell(resident, "preempted", f"to make room for {first.vm.vm_id!r}")
        for resident in residents:
            fault = self._arrive(resident)
            self.tell(resident, "rejected" if decision.code else "placed", decision.reason, fault)

    def inherit(self, resident: Resident) -> None:
        """It ran before Berth had a say, so it stays where it is."""
        if resident.machine_id not in self.zone.fleet.slot_of:
            self.start([resident])
            return
        adoptees = (resident.adoptee,)
        change = InventoryChange("adopt", machine_id=resident.machine_id, adoptees=adoptees)
        decision, _ = self.send(change)
        fault = self._arrive(resident)
        self.tell(resident, "rejected" if decision.code else "inherited", decision.reason, fault)

    def move(self, key: str, machine_id: str) -> None:
        """Only the real VM moves."""
        resident = self._leave(key)._replace(machine_id=machine_id)
        self.tell(resident, "moved", "", self._arrive(resident))

    def end(self, key: str) -> None:
        adoptee = self._leave(key).adoptee
        if key in self.zone.vms:
            self.send(Request("delete", "", adoptee.tenant, (Vm(adoptee.vm.vm_id),)))

    def tell(self, resident: Resident, outcome: Outcome, reason: str = "", fault: str = "") -> None:
        ours = self.zone.vms.get(key_for(resident))
        vm = resident.adoptee.tenant, resident.adoptee.vm.vm_id, resident.machine_id
        chosen = ours.machine_id if ours else ""
        self._report(Choice(self.zone.now, *vm, outcome, chosen, reason, fault))

    def _arrive(self, resident: Resident) -> str:
        """Says what is wrong with the real placement, if anything."""
        self.real[key_for(resident)] = resident
        self._count(resident, 1)
        fleet, name = self.zone.fleet, resident.machine_id
        if name not in fleet.slot_of:
            return "unknown machine"
        excess = excess_on(fleet.records[fleet.slot_of[name]], self._used[name])
        return excess and f"overfull: {excess}"

    def _leave(self, key: str) -> Resident:
        self._count(resident := self.real.pop(key), -1)
        return resident

    def _count(self, resident: Resident, sign: int) -> None:
        name, size = resident.machine_id, resident.adoptee.vm.size
        assert size is not None
        used = self._used[name]
        for resource, amount in amounts_of(size):
            used[resource] += sign * amount
        if name in self.zone.fleet.slot_of:
            add_count(self._in_use, name, sign)
        if key_for(resident) not in self.zone.vms:
            add_count(self._homeless, name, sign)


def key_for(resident: Resident) -> str:
    return key_of(resident.adoptee.tenant, resident.adoptee.vm.vm_id)
