"""Options that name columns, resolved against a source."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pcastream.errors import DataError, OptionError, SourceNotFoundError, listed, quoted
from pcastream.options import Reading, Selecting, Summing
from pcastream.sources.arrays import ArrayShard
from pcastream.sources.dataset import Dataset
from pcastream.sources.opening import open_series, open_source
from pcastream.sources.paths import Reach
from pcastream.sources.series import Series
from pcastream.stats import Array
from pcastream.variables import Grid, Schema, Variables

_LATITUDES = ("lat", "latitude", "nav_lat", "lats")


def _position(item: str | int, schema: Schema) -> int | None:
    if isinstance(item, str):
        if (found := schema.find(item)) is None and item != item.strip():
            return _position(item.strip(), schema)
        if found is not None or not re.fullmatch(r"[0-9]{1,18}", item):
            return found
    # A number past the last column can only be a name, such as a year.
    return int(item) if 0 <= int(item) < schema.width else schema.find(str(item))


def _span(item: str | int, schema: Schema) -> tuple[range, bool] | None:
    """The positions that one item stands for, and whether it named them outright."""
    if (found := _position(item, schema)) is not None:
        return range(found, found + 1), True
    if not isinstance(item, str):
        return None
    if (first := schema.find(f"{item}[0]")) is not None:
        length = next(i for i in range(1, schema.width + 1) if f"{item}[{i}]" not in schema.index)
        return range(first, first + length), True
    for colon in re.finditer(":", item):
        ends = item[: colon.start()] or 0, item[colon.end() :] or schema.width - 1
        low, high = (_position(end, schema) for end in ends)
        if low is not None and high is not None and low <= high:
            return range(low, high + 1), False
    return None


def _unknown(what: str, item: Any, schema: Schema) -> OptionError:
    known = (
        f"The columns are: {listed(schema.names, 30)}"
        if schema.names
        else f"Positions run from 0 to {schema.width - 1}"
    )
    return OptionError(f"`{what}` has {quoted(item)}, which is not a column, a range of columns or a source. {known}.")


@dataclass
class Resolver:
    """Resolves options for one dataset, and remembers the other sources that it has read for them."""

    dataset: Dataset
    reach: Reach
    masks: dict[str, str] = field(default_factory=dict)  # each one's path and fingerprint
    notes: list[str] = field(default_factory=list)

    def positions(self, what: str, spec: Any, *, numeric_only: bool = False) -> Array:
        """The columns that a list, text or mask stands for. `numeric_only` has a range pass over the others."""
        schema = self.dataset.schema
        if isinstance(spec, str):
            items: Any = [spec] if _span(spec, schema) else spec.split(",")
            if not all(_span(item, schema) for item in items):
                unknown = next(item for item in items if not _span(item, schema))
                return self._masked(what, self._mask_at(what, spec, unknown), numeric_only)
        else:
            items = spec if isinstance(spec, tuple) else np.asarray(spec).ravel().tolist()
            if len(items) and all(isinstance(item, bool) for item in items):
                return self._masked(what, np.array(items), numeric_only)
        found: list[int] = []
        for item in items:
            if type(item) not in (str, int) or not (span := _span(item, schema)):
                raise _unknown(what, item, schema)
            found += span[0] if span[1] or not numeric_only else self._numeric(np.array(span[0])).tolist()
        return np.array(list(dict.fromkeys(found)), np.int64)

    def _mask_at(self, what: str, path: str, unknown: str) -> Array:
        try:
            series = open_series(path, what, self.reach)
        except SourceNotFoundError:
            raise _unknown(what, unknown, self.dataset.schema) from None
        self.masks[path] = series.stamp(None)
        values = series.whole()
        if values.dtype.kind == "O":
            values = np.array([{"true": 1, "false": 0}.get(str(value).strip().lower(), 2) for value in values])
        if not np.isin(values, (0, 1)).all():
            raise OptionError(f"`{what}` is the source {quoted(path)}, which must hold true or false for each column.")
        return values.astype(bool)

    def _masked(self, what: str, mask: Array, numeric_only: bool) -> Array:
        if len(mask) != (width := self.dataset.schema.width):
            raise OptionError(f"`{what}` is a mask of {len(mask):,} values, and the source has {width:,} columns.")
        return self._numeric(np.flatnonzero(mask)) if numeric_only else np.flatnonzero(mask)

    def _numeric(self, positions: Array) -> Array:
        schema, reasons = self.dataset.schema, defaultdict(list)
        passed_over = np.isin(positions, list(schema.left_out))
        for position in positions[passed_over].tolist():
            reasons[schema.left_out[position]].append(schema.label(position) or f"column {position}")
        self.notes += [f"Left out as {reason}: {listed(names, 20)}." for reason, names in reasons.items()]
        return positions[~passed_over]

    def column(self, what: str, spec: Any) -> int | Series | None:
        """A column's position, or a series that runs beside the source."""
        if spec is None:
            return None
        if isinstance(spec, str | int) and (position := _position(spec, self.dataset.schema)) is not None:
            return position
        if isinstance(spec, int):
            raise _unknown(what, spec, self.dataset.schema)
        try:
            series = self.series(what, spec)
        except SourceNotFoundError:
            raise _unknown(what, spec, self.dataset.schema) from None
        if None not in (series.rows, rows := self.dataset.rows) and series.rows != rows:
            raise series.mismatch(f"{rows:,}")
        return series

    def series(self, what: str, spec: Any) -> Series:
        return (isinstance(spec, str) and self.dataset.companion(spec)) or open_series(spec, what, self.reach)

    def chosen(self, options: Selecting, taken: Array) -> Array:
        """The columns that `columns` and `exclude` leave, apart from those `taken` for something else."""
        schema = self.dataset.schema
        self.notes += schema.notes
        if options.exclude is not None:
            taken = np.concatenate([taken, self.positions("exclude", options.exclude)])
        if options.columns is None:
            found = self._numeric(np.setdiff1d(np.arange(schema.width), taken, assume_unique=not len(taken)))
        else:
            found = self.positions("columns", options.columns, numeric_only=True)
            found = found[~np.isin(found, taken)]
        if not len(found):
            raise DataError(
                " ".join([f"No numeric column of {quoted(self.dataset.name)} is left to use.", *self.notes])
            )
        return found

    def variables(self, options: Summing, weights: int | Series | None) -> Variables:
        schema = self.dataset.schema
        targets = np.array([], np.int64) if options.targets is None else self.positions("targets", options.targets)
        weight = weights if isinstance(weights, int) else None
        found = self.chosen(options, targets if weight is None else np.append(targets, weight))
        if schema.names is None and len(found) == schema.width and (np.diff(found) < 0).any():
            raise OptionError(
                "`columns` reorders every column of a source without names, so new rows could be in either order. "
                "Leave `columns` out."
            )
        positions = np.concatenate([found, targets])
        names = schema.names and tuple(schema.names[i] for i in positions)
        weight_name = None if weight is None or schema.names is None else schema.names[weight]
        return Variables(len(found), positions, names, schema.width, schema.grid, weight, weight_name)


def column_weights(spec: Any, variables: Variables, reach: Reach) -> "Array | None":
    """A multiplier for each variable, from one for each variable or for each column of the source."""
    if spec is None:
        return None
    used, grid = variables.positions[: variables.p], variables.grid
    if isinstance(spec, str) and spec == "coslat":
        return _coslat(grid)[used]
    try:
        values = np.asarray(_given_weights(spec, grid, reach), np.float64).ravel()
    except (ValueError, TypeError) as error:
        if isinstance(error, DataError | OptionError) or hasattr(error, "code"):
            raise
        raise OptionError("`column_weights` must be numbers, a source of numbers, or coslat.") from None
    if len(values) not in (variables.p, variables.width):
        raise OptionError(f"`column_weights` has {len(values):,} values. Give {variables.p:,}: one for each variable.")
    values = values if len(values) == variables.p else values[used]
    if not (np.isfinite(values) & (values >= 0)).all() or not values.any():
        raise OptionError("`column_weights` must be finite, none of them negative, and not all zero.")
    return values.copy()


def _given_weights(spec: Any, grid: Grid | None, reach: Reach) -> Any:
    if isinstance(spec, str):
        if re.fullmatch(r"[-+.,\de ]*\d[-+.,\de ]*", spec):
            return spec.split(",")
        if grid and len(grid.shape) > 1:
            shard = open_source(spec, Reading(dim=0), reach).shards[0]
            if isinstance(shard, ArrayShard) and shard.tensor.shape == grid.shape:
                values, dims = (shard.labels.decode or np.asarray)(shard.tensor.whole()), shard.labels.dims
                return _on_grid(values, dims, grid) if dims else values
        return open_series(spec, "column_weights", reach).whole()
    if grid and hasattr(spec, "dims"):
        return _on_grid(spec.to_numpy(), spec.dims, grid)
    if grid and np.ndim(spec) == len(grid.shape) > 1:
        return np.broadcast_to(spec, grid.shape)
    return spec


def _on_grid(values: Array, dims: tuple[str, ...], grid: Grid) -> Array:
    order = np.argsort([grid.dims.index(dim) for dim in dims])
    shape = [size if dim in dims else 1 for dim, size in zip(grid.dims, grid.shape, strict=True)]
    return np.broadcast_to(values.transpose(order).reshape(shape), grid.shape).ravel()


def _coslat(grid: Grid | None) -> Array:
    for name, coordinate in grid.coords.items() if grid else ():
        units = coordinate.attrs.get("units", "").lower()
        described = coordinate.attrs.get("standard_name") == "latitude" or re.fullmatch(r"degrees?_?n(orth)?", units)
        if grid and (described or name.lower() in _LATITUDES) and coordinate.values.dtype.kind in "iuf":
            degrees = coordinate.values.astype(np.float64) * (180 / np.pi if units.startswith("rad") else 1)
            if not (np.abs(degrees) <= 90.001).all():
                raise DataError(f"The coordinate {quoted(name)} is not a latitude in degrees. Give weights as a list.")
            return _on_grid(np.sqrt(np.cos(np.deg2rad(degrees)).clip(0)), coordinate.dims, grid)
    raise OptionError("`column_weights` coslat needs a field with a coordinate of latitude, and this has none.")
