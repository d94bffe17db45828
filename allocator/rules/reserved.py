from allocator.model.columns import Mask
from allocator.rules.base import Validator
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class Reserved(Validator):
    """A machine that is reserved for a tenant takes no other tenant's VM."""

    traits = ("reservation",)

    def allows(self, machines: MachineView, vm: Traits) -> Mask:
        return machines.open_to(vm.reservation)

    def objection(self, machines: MachineView, vm: Traits) -> str:
        return "every machine that is left is reserved for another tenant"
