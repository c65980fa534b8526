"""A node as a shard or a column, by whichever convention it follows."""

from dataclasses import replace

from pcastream.errors import SourceError, listed, quoted
from pcastream.sources.conventions import anndata
from pcastream.sources.conventions.field import coordinate_beside, field_metadata, stored_decoder
from pcastream.sources.conventions.imported import imported_metadata
from pcastream.sources.conventions.node import Node
from pcastream.sources.shards.base import OpenOptions, Shard
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.side_column import SideColumn, stored_column


def node_shard(node: Node, options: OpenOptions) -> Shard:
    if anndata.is_anndata(node):
        node = node.child("X") or node
    if anndata.is_sparse_matrix(node):
        return anndata.sparse_shard(node)
    if not node.is_array:
        arrays = [f"{node.name.rstrip('/')}/{key}" for key in node.arrays()]
        found = f"Give one of its arrays: {listed(arrays, 20)}" if arrays else "It holds no array"
        raise SourceError(f"{quoted(node.name)} is a group, not an array. {found}.")
    return DenseShard(
        node.tensor, options, imported_metadata(node) or anndata.anndata_metadata(node) or field_metadata(node)
    )


def node_column(node: Node) -> SideColumn | None:
    """None unless the node is a 1-D array, or a column of an AnnData data frame."""
    if not (anndata.is_column(node) or (node.is_array and len(node.tensor.shape) == 1)):
        return None
    decode = node.is_array and stored_decoder(node)
    column = stored_column([node.tensor], decode) if decode else anndata.column(node)
    return (
        replace(column, index=lambda: coordinate_beside(node) or column.index())
        if node.is_array and node.dims
        else column
    )
