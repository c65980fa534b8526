"""Variables and sums as JSON values and arrays, and the hash of those."""

from typing import Any

import numpy as np

from pcastream.rows.grid import pack_grid, unpack_grid
from pcastream.rows.variables import Variables
from pcastream.stats import Array
from pcastream.stats.sums import Sums


def pack(variables: Variables, sums: Sums) -> tuple[dict[str, Any], dict[str, Array]]:
    """Variables and sums as JSON values and arrays."""
    grid, arrays = pack_grid(variables.grid) if variables.grid else (None, {})
    meta = {name: getattr(variables, name) for name in ("p", "names", "width", "weight_position", "weight_name", "na")}
    meta |= {"grid": grid, "n": sums.n, "weight": sums.weight, "weight2": sums.weight2}
    arrays["positions"] = variables.positions.astype(np.int64, copy=False)
    for name in ("shift", "first", "second", "cross", "pairs"):
        if (array := getattr(sums, name)) is not None:
            arrays[name] = array
    return meta, arrays


def unpack(meta: dict[str, Any], arrays: dict[str, Array]) -> tuple[Variables, Sums]:
    variables = Variables(
        meta["p"],
        arrays["positions"],
        None if meta["names"] is None else tuple(meta["names"]),
        meta["width"],
        meta["grid"] and unpack_grid(meta["grid"], arrays),
        meta["weight_position"],
        meta["weight_name"],
        tuple(meta["na"]),
    )
    totals = meta["n"], meta["weight"], meta["weight2"]
    sums = Sums(*totals, arrays["shift"], arrays["first"], arrays["second"], arrays.get("cross"), arrays.get("pairs"))
    return variables, sums
