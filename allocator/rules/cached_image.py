from allocator.model.columns import Mask
from allocator.rules.base import Preference
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class CachedImage(Preference):
    """A machine that has the VM's image starts it fast."""

    traits = ("image",)

    def score(self, machines: MachineView, vm: Traits) -> Mask | float:
        return machines.has_image(vm.image) if vm.image else 1.0
