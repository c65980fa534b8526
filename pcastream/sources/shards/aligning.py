"""Shards whose columns differ, put together by the names that an option or a model gives."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pcastream.errors import DataError, Notice, listed, quoted
from pcastream.rows.missing import columns_to_fill, filled_notice
from pcastream.rows.schema import VECTOR_ELEMENT, Schema
from pcastream.sources.shards.aligned import AlignedShard
from pcastream.sources.shards.base import Shard
from pcastream.sources.shards.partitions import Keys, key_number


@dataclass(frozen=True)
class Wanted:
    """The columns that will be read, as far as names tell."""

    names: tuple[str, ...]
    fillable: tuple[str, ...] = ()  # those that count as missing values where a shard lacks them


def aligned(shards: list[Shard], keys: Sequence[Keys], wanted: Wanted) -> tuple[list[Shard], list[Notice]]:
    """The shards, all with the columns of the first, and then any that are wanted and can be made up."""
    first = shards[0].schema
    if first.names is None or any(shard.schema.names is None for shard in shards):
        return shards, []
    constants, filled = [], dict[str, None]()
    for shard, own_keys in zip(shards, keys, strict=True):
        asked = [name for name in own_keys if name in wanted.names and name not in shard.schema.index]
        gaps = [name for name in columns_to_fill(wanted.fillable, shard.schema) if name not in asked]
        constants.append({name: key_number(name, own_keys[name]) for name in asked} | dict.fromkeys(gaps, math.nan))
        filled |= dict.fromkeys(gaps)
    added = tuple(dict.fromkeys(name for own in constants for name in own if name not in first.index))
    columns = replace(first, width=first.width + len(added), names=first.names + added, grid=None) if added else first
    result = []
    for shard, own in zip(shards, constants, strict=True):
        if shard.schema.names != columns.names:
            _check_vectors(shards[0], shard)
            shard = AlignedShard(shard, columns, own)
        result.append(shard)
    return result, [filled_notice(list(filled), len(wanted.fillable))] if filled else []


def _vector_lengths(schema: Schema) -> Counter[str]:
    elements = map(VECTOR_ELEMENT.fullmatch, schema.names or ()) if schema.vectors else ()
    return Counter(element[1] for element in elements if element)


def _check_vectors(first: Shard, other: Shard) -> None:
    due, found = _vector_lengths(first.schema), _vector_lengths(other.schema)
    if odd := [name for name in due if name in found and due[name] != found[name]]:
        raise DataError(
            f"The vectors {listed(odd)} of {quoted(other.name)} have {found[odd[0]]:,} values, and those of "
            f"{quoted(first.name)} have {due[odd[0]]:,}. Give vectors of one length."
        )
