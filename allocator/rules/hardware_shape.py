from allocator.model.columns import Ask, Each, Machines
from allocator.rules.shape import likeness
from schemas.compiled import formula


@formula
def hardware_shape(machines: Machines, m: Each, ask: Ask) -> Each:
    """How close the whole machine's shape is to the VM's. Keeps special machines for their VMs."""
    return likeness(machines.capacity, m, ask.demand)
