"""What hosts and their operators tell a zone."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple, Self

from schemas.hosts import StopOrder
from schemas.inputs import Adoptee, HostAnswer, InventoryChange, VmRef
from schemas.model import Machine, MachineState
from schemas.outputs import Placement


class Answer(NamedTuple):
    """What a host did with one generation of a VM. The generation 0 is whichever is current."""

    op: HostAnswer
    machine_id: str
    tenant: str
    vm_id: str
    generation: int = 0
    reason: str = ""
    request_id: str = ""
    vm_at_fault: bool = False
    """With `start_failed`: the cause lies with the VM, so it does not count against the machine."""

    @classmethod
    def to(
        cls,
        event: Placement | StopOrder,
        op: HostAnswer,
        reason: str = "",
        machine_id: str = "",
        *,
        vm_at_fault: bool = False,
    ) -> Self:
        """From the event's machine unless another is given. Sending it again changes nothing."""
        host = machine_id or event.machine_id
        # By sequence, since a stop order is given again with the same generation.
        name = uuid.uuid5(uuid.NAMESPACE_OID, f"{op}/{event.sequence}/{host}").hex
        return cls(op, host, event.tenant, event.vm_id, event.generation, reason, name, vm_at_fault)

    def record(self) -> InventoryChange:
        vm = VmRef(self.tenant, self.vm_id, self.generation)
        return InventoryChange(
            self.op,
            self.request_id,
            self.machine_id,
            reason=self.reason,
            vm=vm,
            vm_at_fault=self.vm_at_fault,
        )


class Adoption(NamedTuple):
    """A machine with VMs that already run on it. An id will do for one that the zone has."""

    machine: Machine | str
    vms: Sequence[Adoptee] = ()
    state: MachineState = "enabled"

    def record(self) -> InventoryChange:
        change = InventoryChange("adopt", adoptees=tuple(self.vms), state=self.state)
        if isinstance(self.machine, str):
            change.machine_id = self.machine
        else:
            change.machine = self.machine
        return change
