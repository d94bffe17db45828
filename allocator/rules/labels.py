from allocator.model.columns import Mask
from allocator.rules.base import Validator
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class Labels(Validator):
    """A machine has each label that the VM requires, and none that it forbids."""

    traits = ("requires", "forbids")

    def allows(self, machines: MachineView, vm: Traits) -> Mask:
        allowed = ~machines.has_any_label(vm.forbids)
        for label in vm.requires:
            allowed &= machines.has_label(label)
        return allowed

    def objection(self, machines: MachineView, vm: Traits) -> str:
        asked = [f"with {label!r} ({machines.has_label(label).sum()} are)" for label in vm.requires]
        asked += [f"without {x!r} ({(~machines.has_label(x)).sum()} are)" for x in vm.forbids]
        return f"asked for a machine {' and '.join(asked)}; none of {len(machines)} will do"
