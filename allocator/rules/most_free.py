from allocator.model.columns import Ask, Each, Machines
from allocator.rules.best_fit import best_fit
from schemas.compiled import formula


@formula
def most_free(machines: Machines, m: Each, ask: Ask) -> Each:
    """Spreads the load, for the most headroom on each machine."""
    return 1.0 - best_fit(machines, m, ask)
