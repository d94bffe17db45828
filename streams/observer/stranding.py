"""What is free on machines in use, but out of reach because another resource ran out first."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def stranded(free: NDArray[Any], capacity: NDArray[Any], shape: Floats) -> Floats:
    """By resource and machine: what would be left once VMs of this shape had filled it.

    A machine that lacks a resource altogether is filled with the rest of the shape. A resource
    that is no part of the shape is unwanted, not stranded.
    """
    counts = (capacity > 0) & (shape > 0)[:, None]
    room = np.maximum(free, 0)
    copies = np.divide(room, shape[:, None], out=np.full(room.shape, np.inf), where=counts)
    usable = np.nan_to_num(copies.min(axis=0), posinf=0) * shape[:, None]
    return np.where(counts, np.maximum(room - usable, 0), 0)
