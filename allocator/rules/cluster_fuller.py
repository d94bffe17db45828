from allocator.model.columns import Clusters, Each
from allocator.rules.cluster_emptier import emptier
from schemas.compiled import formula


@formula
def fuller(clusters: Clusters, c: Each) -> Each:
    """Keeps whole clusters empty."""
    return 1.0 - emptier(clusters, c)
