from allocator.model.columns import Mask
from allocator.rules.base import Preference
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class Healthy(Preference):
    """A machine on which starts keep failing stays empty, and so would keep being chosen."""

    def score(self, machines: MachineView, vm: Traits) -> Mask:
        return ~machines.failing()
