from allocator.model.columns import Mask
from allocator.rules.base import Preference
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class NoMaintenance(Preference):
    """A VM on a machine with maintenance due would soon have to move."""

    def score(self, machines: MachineView, vm: Traits) -> Mask:
        return ~machines.maintenance_due()
