from allocator.model.columns import Mask
from allocator.rules.base import Validator
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class Taints(Validator):
    """A tainted machine takes only VMs that tolerate each of its taints."""

    traits = ("tolerates",)

    def allows(self, machines: MachineView, vm: Traits) -> Mask:
        return ~machines.has_taint_but(vm.tolerates)

    def objection(self, machines: MachineView, vm: Traits) -> str:
        taints = machines.each(lambda machine: min(set(machine.taints).difference(vm.tolerates)))
        example = str(min(taints))
        return f"each machine left has a taint that it does not tolerate, such as {example!r}"
