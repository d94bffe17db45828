import numpy as np

from allocator.model.columns import Mask
from allocator.rules.base import Preference
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class OwnShare(Preference):
    """Agents that collide each prefer the machines that match their partitions of `requests`."""

    def __init__(self, partitions: list[int], partition_count: int) -> None:
        self._partitions, self._count = partitions, partition_count

    def score(self, machines: MachineView, vm: Traits) -> Mask:
        return np.isin(machines.arrival() % self._count, self._partitions)
