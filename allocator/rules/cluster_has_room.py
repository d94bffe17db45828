from allocator.model.columns import Ask, Clusters, Each, summand
from schemas.compiled import formula


@formula
def has_room(clusters: Clusters, c: Each, ask: Ask) -> Each:
    """The cluster's machines, taken together, have enough free."""
    enough: Each = True
    for resource in range(len(ask.demand)):
        enough = enough & (clusters.free[resource, c] >= summand(ask.demand[resource]))
    return enough
