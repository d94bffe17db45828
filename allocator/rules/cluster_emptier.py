import numpy as np

from allocator.model.columns import CPU, MEMORY, Clusters, Each
from schemas.compiled import formula


@formula
def emptier(clusters: Clusters, c: Each) -> Each:
    """The free share of cores or of memory, whichever is less. Evens out the clusters' load."""
    cores = clusters.free[CPU, c] / np.maximum(clusters.capacity[CPU, c], 1)
    memory = clusters.free[MEMORY, c] / np.maximum(clusters.capacity[MEMORY, c], 1)
    return np.minimum(cores, memory)
