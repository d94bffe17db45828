"""The running VMs as mappings, for code that is in no hurry. Records are made as they are read."""

from collections.abc import Iterator, Mapping

import numpy as np

from allocator.model.columns import LISTED_VMS
from allocator.table.layout import MACHINES_IN_USE, VMS
from allocator.table.table import Table
from schemas.keys import key_of, split_key
from schemas.ledger import VmChange


class RunningVms(Mapping[str, VmChange]):
    """The last change of each, by tenant/VM."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def named(self, tenant: str, vm_id: str) -> VmChange | None:
        return self._table.vm(row) if (row := self._table.find(tenant, vm_id)) else None

    def is_current(self, vm: VmChange) -> bool:
        """Whether the VM runs, and has not changed since."""
        row = self._table.find(vm.tenant, vm.vm.vm_id)
        return bool(row and self._table.state().rows["generation"][row] == vm.generation)

    def __getitem__(self, key: str) -> VmChange:
        if (vm := self.named(*split_key(key))) is None:
            raise KeyError(key)
        return vm

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and bool(self._table.find(*split_key(key)))

    def __len__(self) -> int:
        return int(self._table.totals.item(VMS))

    def __iter__(self) -> Iterator[str]:
        return (key_of(vm.tenant, vm.vm.vm_id) for vm in self.values())

    def values(self) -> Iterator[VmChange]:  # type: ignore[override]
        """In the order of their last changes."""
        rows = self._table.running_rows()
        rows = rows[np.argsort(self._table.state().rows["generation"][rows], kind="stable")]
        return map(self._table.vm, map(int, rows))


class Residents(Mapping[int, dict[str, VmChange]]):
    """The same for each slot that has any."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def count(self, slot: int) -> int:
        return int(self._table.fleet.machines.facts.item(LISTED_VMS, slot))

    def on(self, slot: int) -> list[VmChange]:
        vms = map(self._table.vm, self._table.rows_on(slot).tolist())
        return sorted(vms, key=lambda vm: vm.generation)

    def __getitem__(self, slot: int) -> dict[str, VmChange]:
        if slot not in self:
            raise KeyError(slot)
        return {key_of(vm.tenant, vm.vm.vm_id): vm for vm in self.on(slot)}

    def __contains__(self, slot: object) -> bool:
        return isinstance(slot, int) and slot >= 0 and self.count(slot) > 0

    def __len__(self) -> int:
        return int(self._table.totals.item(MACHINES_IN_USE))

    def __iter__(self) -> Iterator[int]:
        return iter(np.flatnonzero(self._table.fleet.machines.facts[LISTED_VMS]).tolist())
