from allocator.model.columns import Mask
from allocator.rules.base import Preference
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class SpareGpus(Preference):
    """A VM that needs no GPU would take the cores and memory without which GPUs stand idle."""

    traits = ("needs_gpu",)

    def score(self, machines: MachineView, vm: Traits) -> Mask | float:
        return 1.0 if vm.needs_gpu else machines.capacity("gpu") == 0
