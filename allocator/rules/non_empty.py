from allocator.model.columns import VM_COUNT, Ask, Each, Machines
from schemas.compiled import formula


@formula
def non_empty(machines: Machines, m: Each, ask: Ask) -> Each:
    """Keeps empty machines empty, for large VMs and for repairs."""
    return 1.0 * (machines.facts[VM_COUNT, m] > 0)
