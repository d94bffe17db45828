import numpy as np

from allocator.model.columns import Floats
from allocator.rules.base import Preference
from allocator.rules.traits import Traits
from allocator.rules.view import MachineView


class PreferredLabels(Preference):
    """A machine with all that the VM prefers comes first, and then one with more of them."""

    traits = ("prefers",)

    def score(self, machines: MachineView, vm: Traits) -> Floats | float:
        if not vm.prefers:
            return 1.0
        share = np.mean([machines.has_label(label) for label in vm.prefers], axis=0)
        score: Floats = 0.5 * share + 0.25 * (share > 0) + 0.25 * (share == 1)
        return score
