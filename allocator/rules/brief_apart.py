from allocator.model.columns import AMONG_BRIEF, VM_COUNT, Ask, Each, Machines
from schemas.compiled import formula


@formula
def brief_apart(machines: Machines, m: Each, ask: Ask) -> Each:
    """Keeps VMs that are forecast to be brief on machines of their own, which then empty.

    Among lasting VMs, they would leave gaps that nothing fills until the next peak.
    """
    if not ask.brief:
        return 1.0
    return 1.0 * ((machines.facts[AMONG_BRIEF, m] > 0) | (machines.facts[VM_COUNT, m] == 0))
