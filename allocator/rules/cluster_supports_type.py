from allocator.model.columns import GENERATION, Ask, Clusters, Each
from allocator.rules.enough_resources import enough_resources
from schemas.compiled import formula


@formula
def supports_type(clusters: Clusters, c: Each, ask: Ask) -> Each:
    """The cluster has hardware that is new enough, and large enough in each resource."""
    new_enough = clusters.facts[GENERATION, c] >= ask.min_generation
    return new_enough & enough_resources(clusters.largest, c, ask.demand)
