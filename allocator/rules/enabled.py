from allocator.model.columns import Mask
from allocator.rules.base import Validator
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class Enabled(Validator):
    """A machine that is cordoned, draining, unreachable or fenced takes no VM."""

    def allows(self, machines: MachineView, vm: Traits) -> Mask:
        return machines.enabled()

    def objection(self, machines: MachineView, vm: Traits) -> str:
        return "asked for an enabled machine; all are cordoned, draining, unreachable or fenced"
