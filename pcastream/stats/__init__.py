"""The mathematics. It knows arrays, and nothing of where they come from."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
EPS = float(np.finfo(np.float64).eps)


# Something stored: its JSON values, and its arrays by name.
Packed: TypeAlias = "tuple[dict[str, Any], dict[str, Array]]"
