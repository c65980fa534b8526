"""An xarray DataArray, or the variables of a Dataset."""

from typing import Any

from pcastream.errors import SourceError, listed, quoted
from pcastream.rows.arrays import plain
from pcastream.rows.grid import Coordinate
from pcastream.sources.conventions import cf
from pcastream.sources.conventions.packing import decoder_for
from pcastream.sources.shards.base import OpenOptions, Shard
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.joined import side_by_side
from pcastream.sources.shards.metadata import ArrayMetadata
from pcastream.sources.shards.side_column import SideColumn, memory_column
from pcastream.sources.shards.tensor import DaskTensor, SlicedTensor, Tensor


def open_dataset(dataset: Any, options: OpenOptions) -> Shard:
    def open_field(key: str, own: OpenOptions) -> Shard:
        if key not in dataset.data_vars:
            raise SourceError(f"The dataset lacks {quoted(key)}. Its variables are {listed(dataset.data_vars)}.")
        return open_data_array(dataset[key], own)

    if options.variables or (options.grid and options.grid.parts):
        return side_by_side("the dataset", open_field, options)
    described = cf.data_variables({str(key): one.encoding | one.attrs for key, one in dataset.variables.items()})
    if len(found := [key for key in dataset.data_vars if len(dataset) == 1 or str(key) in described]) != 1:
        raise SourceError(
            f"The dataset has the variables {listed(dataset.data_vars)}. Give one of them, or name some in `variables`."
        )
    return open_data_array(dataset[found[0]], options)


def open_data_array(data: Any, options: OpenOptions) -> Shard:
    dims, name = tuple(map(str, data.dims)), str(data.name or "the field")
    tensor: Tensor
    if data.chunks is not None:
        tensor = DaskTensor(data.data, name)
    else:
        stored = data.encoding.get("preferred_chunks", {})
        tensor = SlicedTensor(data.variable, name, tuple(stored.get(d, 1) for d in data.dims))

    def coords(axis: int) -> dict[str, Coordinate]:
        across = {str(key): c for key, c in data.coords.items() if c.ndim and data.dims[axis] not in c.dims}
        return {key: cf.coordinate(tuple(map(str, c.dims)), c.to_numpy(), c.attrs) for key, c in across.items()}

    def side_column(key: str, axis: int) -> SideColumn | None:
        if key not in data.coords or data[key].dims != (data.dims[axis],):
            return None
        values = data[key].to_numpy()
        is_plain = values.dtype.kind != "O" or (values.size and hasattr(values[0], "calendar"))
        return memory_column(values if is_plain else plain(values), key)

    def described(key: Any) -> tuple[tuple[str, ...], dict[str, Any]]:
        """A coordinate's axes and attributes. Dates have lost their units to decoding, so they get CF's mark."""
        found = data[key]
        is_dates = found.dtype.kind == "M" or (
            found.dtype == object and found.size and hasattr(found.values.flat[0], "calendar")
        )
        return tuple(map(str, found.dims)), found.attrs | (
            {"axis": "T"} if is_dates or "calendar" in found.encoding else {}
        )

    stacked = {dim for dim, index in data.indexes.items() if index.nlevels > 1 and dim in dims}
    decoder = decoder_for(data.attrs, tensor, data.encoding)
    metadata = ArrayMetadata(
        dims,
        cf.time_dims(dims, {str(key): described(key) for key in data.coords if key not in stacked}),
        is_field=True,
        units=cf.units(data.attrs),
        names=lambda axis: cf.column_names(coords(axis), dims, axis),
        coords=coords,
        row_coordinate=lambda axis: data[dims[axis]].reset_coords(drop=True) if dims[axis] in data.coords else None,
        side_column=side_column,
        side_names=lambda axis: [str(key) for key, found in data.coords.items() if found.dims == (data.dims[axis],)],
        decode=decoder,
        notices=decoder.notices if decoder else (),
    )
    return DenseShard(tensor, options, metadata)
