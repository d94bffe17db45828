from allocator.model.columns import ANCHORS, Ask, Each, Machines
from schemas.compiled import formula


@formula
def room_for_groups(machines: Machines, m: Each, ask: Ask) -> Each:
    """Leaves alone the machines and racks in which a `together` group has to grow."""
    return 1.0 * (machines.facts[ANCHORS, m] <= 0)
