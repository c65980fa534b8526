"""Variables and sums as JSON values and arrays, and the hash of those."""

import hashlib
import json
from typing import Any

import numpy as np

from pcastream.stats import Array
from pcastream.stats.sums import Sums
from pcastream.variables import Coordinate, Grid, Variables


def content_hash(meta: dict[str, Any], arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(meta, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.dtype.str}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def pack_grid(grid: Grid) -> tuple[dict[str, Any], dict[str, Array]]:
    coords = [{"name": name, "dims": c.dims, "attrs": c.attrs} for name, c in grid.coords.items()]
    arrays = {f"coordinate_{i}": coordinate.values for i, coordinate in enumerate(grid.coords.values())}
    return {"dims": grid.dims, "shape": grid.shape, "coords": coords}, arrays


def unpack_grid(meta: dict[str, Any], arrays: dict[str, Array]) -> Grid:
    coords = {
        c["name"]: Coordinate(tuple(c["dims"]), arrays[f"coordinate_{i}"], dict(c["attrs"]))
        for i, c in enumerate(meta["coords"])
    }
    return Grid(tuple(meta["dims"]), tuple(meta["shape"]), coords)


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
