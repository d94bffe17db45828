from allocator.model.columns import Mask
from allocator.rules.base import Validator
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class HardwareGeneration(Validator):
    """A newer VM type does not run on older hardware."""

    traits = ("min_hardware_generation",)

    def allows(self, machines: MachineView, vm: Traits) -> Mask:
        return machines.hardware_generation() >= vm.min_hardware_generation

    def objection(self, machines: MachineView, vm: Traits) -> str:
        asked, newest = vm.min_hardware_generation, machines.hardware_generation().max()
        return f"asked for hardware generation {asked}; the newest on offer is {newest}"
