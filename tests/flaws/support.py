"""A bench whose every batch is audited, and must come back whole from its stored state."""

from allocator.flaws.tracker import flaws_of
from schemas.inputs import Adoptee, Change, InventoryChange
from schemas.ledger import LedgerRecord
from schemas.model import Vm
from schemas.releases import FORMAT
from state import layout
from streams.audit.ledger import LedgerAudit
from streams.audit.snapshots import difference_from
from streams.audit.start import Start
from tests.allocator.bench import Bench
from tests.allocator.playing import Stored


class Audited(Bench):
    def __init__(self, **cores):
        super().__init__()
        self.audit, self.records, self._stored = LedgerAudit(Start()), [], Stored(self.zone)
        for machine_id, cpu in cores.items():
            self.machine(machine_id, cpu)

    def commit(self):
        super().commit()
        batch = self.batch
        self.records.append(
            LedgerRecord(batch.sequence, self.zone.now, (*batch.events,), format=FORMAT)
        )
        self.audit.check(len(self.records) - 1, self.records[-1])

    def restored(self):
        zone = self._stored.restore(self.zone)
        assert not difference_from(self.audit, layout.items_in(self._stored.entries))
        return zone

    def put_on(self, machine_id, *vms):
        adoptees = tuple(Adoptee("t", each) for each in vms)
        assert not self.send(
            InventoryChange("adopt", machine_id=machine_id, adoptees=adoptees)
        ).code

    def correct(self, vm_id, machine_id, size=None):
        found = (Adoptee("t", Vm(vm_id, size)),)
        return self.send(InventoryChange("correct", machine_id=machine_id, adoptees=found))

    def change(self, *vm_ids, **terms):
        return self.request("change", *map(Vm, vm_ids), change=Change(**terms))

    def flaws(self):
        """The tracker that has followed each step must agree with a fresh look."""
        followed = [*self.allocator.flaws.look_at_all().listed()]
        assert sorted(map(repr, followed)) == sorted(map(repr, flaws_of(self.restored())))
        return sorted((flaw.kind, flaw.subject) for flaw in followed)

    def run_for(self, seconds):
        """As the simulator does: it wakes only when the allocator asks to."""
        end = self.zone.now + seconds
        while (time := self.allocator.next_deadline) is not None and time < end:
            self.at(time)
        self.at(end)
