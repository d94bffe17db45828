"""Keeps some cores free on each machine for VMs that burst. Urgent VMs may use them."""

from berth import MachineView, Traits, Validator


class RoomToBurst(Validator):
    traits = ("size", "priority")
    reads_usage = True

    def __init__(self, cores: float = 2) -> None:
        self.cores = cores

    def allows(self, machines: MachineView, vm: Traits):
        left = machines.free("cpu") - vm.size.cpu_millis / 1000
        return (left >= self.cores) | (vm.priority > 0)
