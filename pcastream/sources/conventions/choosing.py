"""A node as a shard or a column, by whichever convention it follows."""

import math
from dataclasses import replace

from pcastream.errors import Notice, SourceError, SourceNotFoundError, listed, quoted
from pcastream.sources.conventions import anndata, cf
from pcastream.sources.conventions.field import coordinate_beside, field_metadata, stored_decoder
from pcastream.sources.conventions.imported import imported_metadata
from pcastream.sources.conventions.node import Node
from pcastream.sources.shards.base import OpenOptions, Shard
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.joined import side_by_side
from pcastream.sources.shards.side_column import SideColumn, stored_column


def node_shard(node: Node, options: OpenOptions) -> Shard:
    if options.variables or (options.grid and options.grid.parts and not node.is_array):
        return side_by_side(node.name, lambda key, own: _array_shard(member(node, key), own), options)
    return _array_shard(node, options)


def member(group: Node, path: str) -> Node:
    if found := None if group.is_array else group.descendant(path):
        return found
    raise SourceNotFoundError(f"{quoted(group.name)} has no array {quoted(path)}. {_choices(group)}.")


def _choices(group: Node) -> str:
    if group.is_array:
        return "It is an array itself"
    arrays = [f"{group.name.rstrip('/')}/{key}" for key in group.arrays()]
    return f"Give one of its arrays: {listed(arrays, 20)}" if arrays else "It holds no array"


def _only_variable(group: Node) -> tuple[Node, list[Notice]]:
    """The one array of a group that is data. A matrix or a field is preferred to 1-D arrays, with a notice."""
    nodes = {path: node for path in group.arrays() if (node := group.descendant(path))}
    found = [nodes[path] for path in cf.data_variables({path: node.attrs for path, node in nodes.items()})]
    found = [node for node in found if not (node.is_array and node.dims == (node.key,))]
    lesser = [node for node in found if len(found) > 1 and node.is_array and len(node.tensor.shape) < 2]
    found = [node for node in found if node not in lesser]
    if len(found) != 1 or anndata.is_anndata(group):
        also = ", or name some in `variables`" if len(found + lesser) > 1 else ""
        raise SourceError(f"{quoted(group.name)} is a group, not an array. {_choices(group)}{also}.")
    others = [node.key for node in lesser if math.prod(node.tensor.shape) > 1]
    text = "{source:quoted} was read, as the only matrix or field beside {others:listed}. To say so, give that path."
    return found[0], [Notice("array_chosen", text, source=found[0].name, others=others[:20])] if others else []


def _array_shard(node: Node, options: OpenOptions) -> Shard:
    notices = list[Notice]()
    anndata.refuse_outdated(node)
    if anndata.is_anndata(node):
        node = node.child("X") or node
    if not (node.is_array or anndata.is_sparse_matrix(node)):
        node, notices = _only_variable(node)
    if anndata.is_sparse_matrix(node):
        return anndata.sparse_shard(node)
    metadata = imported_metadata(node) or anndata.anndata_metadata(node) or field_metadata(node)
    return DenseShard(node.tensor, options, replace(metadata, notices=(*metadata.notices, *notices)))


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
