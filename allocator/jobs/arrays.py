"""Names for the array types that job scheduling uses."""

import numpy as np
from numpy.typing import NDArray

Amounts = NDArray[np.int64]
Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Indexes = NDArray[np.int32]
