"""The random inputs, on machines that have NUMA nodes, devices and taints."""

from msgspec.structs import replace

from schemas.inputs import InventoryChange
from schemas.model import Device, Needs
from schemas.units import resources_of
from tests.allocator.bench import size
from tests.allocator.naive_parts import amounts
from tests.allocator.random_inputs import RandomInputs


class HardwareInputs(RandomInputs):
    def __init__(self, rng, machines):
        super().__init__(rng, machines)
        self._last_puts = {}

    def put(self, machine_id=None):
        """A machine that comes again mostly keeps its size, or nearly all would be overfull."""
        pick, change = self.rng.choice, super().put(machine_id)
        machine = self._last_puts.get(change.subject)
        if machine is None or self.chance(0.2):
            extra = pick([{}, {"gpu": 2}, {"gpu": 4, "fpga": 2}, {"huge_pages": 8}])
            whole = {**amounts(change.machine.capacity), **amounts(size(**extra))}
            machine = replace(change.machine, capacity=resources_of(whole))
        whole = amounts(machine.capacity)
        if not machine.numa_nodes or self.chance(0.2):
            quarters = pick([(), (2, 2), (2, 2), (1, 3), (1, 1, 2), (1, 1, 1, 1)])
            names = ("cpu", "memory", "huge_pages")
            nodes = (resources_of({name: whole[name] * n // 4 for name in names}) for n in quarters)
            machine = replace(machine, numa_nodes=tuple(nodes))
        devices = [
            Device(name, index, pick(range(-1, len(machine.numa_nodes))), self.chance(0.15))
            for name in ("gpu", "fpga")
            for index in range(whole[name] // 1000)
        ]
        machine = self._last_puts[change.subject] = replace(
            machine,
            devices=tuple(devices) if self.chance(0.7) else (),
            taints=("lab",) * self.chance(0.15),
            cpu_overcommit_percent=pick([machine.cpu_overcommit_percent] * 5 + [100, 250]),
        )
        return InventoryChange("put", change.request_id, machine=machine)

    def size(self):
        scarce = [{"gpu": n} for n in (0.25, 0.5, 0.7, 1, 2)] + [{"fpga": 1}, {"huge_pages": 3}]
        extra = self.rng.choice(scarce) if self.chance(0.3) else {}
        return resources_of({**amounts(super().size()), **amounts(size(**extra))})

    def needs(self):
        needs = replace(
            super().needs() or Needs(),
            numa_nodes=self.rng.choice([0, 0, 0, 1, 1, 2, 3]),
            dedicated_cores=self.chance(0.15),
            tolerates=("lab",) * self.chance(0.3),
            prefers=("ssd",) * self.chance(0.15),
        )
        return None if needs == Needs() else needs
