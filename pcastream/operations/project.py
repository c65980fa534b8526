"""A whole source through a model, a block at a time."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from pcastream.engine import Progress, no_progress
from pcastream.engine.machine import memory_limit
from pcastream.engine.map_rows import Mapping, map_lazily
from pcastream.engine.plan import MemoryNeeds
from pcastream.errors import DataError, LimitError, OptionError, listed
from pcastream.model.projector import Scored, Scorer
from pcastream.model.state import ModelState
from pcastream.options import ProjectOptions, ReadOptions, RunOptions
from pcastream.rows.arrays import concatenated, plain
from pcastream.sinks.choosing import write_results
from pcastream.sinks.results import About, Results
from pcastream.sources.columns.resolver import ColumnResolver
from pcastream.sources.finding import is_group
from pcastream.sources.opening import open_for
from pcastream.sources.shards.base import Selection, counted_notes
from pcastream.sources.shards.side_column import SideColumn, memory_column
from pcastream.sources.shards.tensor import DaskTensor
from pcastream.sources.source import Source
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats import Array
from pcastream.stats.linear_map import TILE_CELLS
from pcastream.stats.values import BadValueError, mark_missing, numeric_markers

_BYTES_FOR_A_NUMBER_IN_JSON = 80


def _needs(p: int, k: int, output: int, copies: int = 2) -> MemoryNeeds:
    return MemoryNeeds(
        max(64, min(16384, (1 << 20) // p)),
        thread=lambda _: 8 * copies * max(TILE_CELLS, 16 * p),
        driver=(32 << 20) + 16 * p * k,  # the writer's buffers, and the projection's matrix
        output=8 * output,
        flops=2 * p * k,
    )


def _locate(state: ModelState, dataset: Source) -> tuple[Array, list[str]]:
    variables, missing = state.variables, state.recipe.missing
    dataset.fingerprint()
    for shard in dataset.shards if missing != "error" else ():
        shard.keep_empty_rows()  # so that the scores line up with the rows
    return variables.locate(dataset.schema), variables.matching_notes(dataset.schema)


def apply_to_source(
    function: Callable[[Any], Array], source: Any, state: ModelState, *, lazy: bool
) -> tuple[Any, list[str]]:
    """The function of every row, and any warnings. With `lazy`, a Dask array gives a Dask array."""
    dataset = open_for(state.variables, source, ReadOptions(), PathPolicy())
    (columns, notes), shard = _locate(state, dataset), dataset.shards[0]
    tensor, labels = getattr(shard, "tensor", None), getattr(shard, "labels", None)
    empty = function(np.empty((0, len(columns))))
    if lazy and len(dataset.shards) == 1 and isinstance(tensor, DaskTensor) and labels:
        array = tensor.array.map_blocks(labels.decode, dtype=np.float64) if labels.decode else tensor.array
        if markers := numeric_markers(dataset.na):
            array = array.map_blocks(partial(mark_missing, markers), dtype=np.float64)
        result = map_lazily(array, getattr(shard, "axis", 0), columns, dataset.schema, function)
    else:
        needs = _needs(len(columns), empty.shape[1], empty.shape[1])
        mapping = Mapping(dataset, Selection(columns), function, needs, RunOptions(), no_progress)
        result = concatenated([mapped.result for mapped in mapping] or [empty])
        notes += counted_notes(mapping.notes)
    if not (lazy and hasattr(source, "dims") and labels):
        return result, notes
    import xarray

    dim, coordinate = labels.dims[getattr(shard, "axis", 0)], shard.row_coordinate()
    coords = {"component": np.arange(1, result.shape[1] + 1)} | ({} if coordinate is None else {dim: coordinate})
    found = xarray.DataArray(result, coords, (dim, "component"))
    return found if dim in source.dims else found[0], notes


@dataclass(frozen=True, eq=False)
class _Summarised:
    """A scorer that keeps only the largest of each row's contributions, a few rows at a time."""

    scorer: Scorer

    def __call__(self, x: Any) -> list[Results]:
        step = max(16, TILE_CELLS // x.shape[1]) if self.scorer.options.diagnose else x.shape[0]
        found = []
        for start in range(0, x.shape[0], step):
            try:
                found.append(Results.of(self.scorer(x[start : start + step]), self.scorer.state.variables))
            except BadValueError as bad:
                raise BadValueError(start + bad.row, bad.column, bad.value) from None
        return found


class Projection:
    """Making one checks the source against the model; iterating reads it."""

    def __init__(
        self,
        state: ModelState,
        source: Any,
        options: ProjectOptions,
        paths: PathPolicy,
        progress: Progress = no_progress,
    ) -> None:
        self.scorer, self._options, self._progress = Scorer(state, options), options, progress
        self.dataset = dataset = open_for(state.variables, source, options, paths)
        columns, self._notes = _locate(state, dataset)
        kept = self._kept(ColumnResolver(dataset, paths))
        self._selection = Selection(columns, tuple(value for value in kept.values() if isinstance(value, int)))
        self._series = [value for value in kept.values() if isinstance(value, SideColumn)]
        self._arriving = sorted(kept, key=lambda name: isinstance(kept[name], SideColumn))
        self._names, self.rows = list(kept), 0
        self._dim: str | None = None
        self._mapping: Mapping[Any] | None = None

    def _kept(self, resolver: ColumnResolver) -> dict[str, int | SideColumn]:
        keep, kept, schema = self._options.keep, dict[str, int | SideColumn](), self.dataset.schema
        if isinstance(keep, str):
            keep = (keep,) if keep in schema.index else tuple(keep.split(","))
        if keep is not None and not (isinstance(keep, tuple) and all(isinstance(item, str) for item in keep)):
            keep = tuple(resolver.positions("keep", keep).tolist())
        for item in keep or ():
            if isinstance(item, str) and item not in schema.index and (series := self.dataset.side_column(item)):
                kept[item] = series
            else:
                kept |= {schema.label(i) or "row": i for i in resolver.positions("keep", (item,)).tolist()}
        return kept

    def carry_coordinate(self) -> None:
        """Pass a field's coordinate along the rows through, such as its times."""
        found = [shard.row_coordinate() for shard in self.dataset.shards]
        if all(coordinate is not None for coordinate in found):
            self._dim = name = str(found[0].name)
            if name not in self._names:
                values = concatenated([coordinate.to_numpy() for coordinate in found])
                stacked = len(values) and isinstance(values[0], tuple)
                self._series.append(memory_column(plain(values) if stacked else values, name))
                self._arriving.append(name)
                self._names.insert(0, name)

    @property
    def about(self) -> About:
        scorer = self.scorer
        empty = Results.of(scorer(np.empty((0, scorer.state.p))), scorer.state.variables)
        if taken := set(self._names) & {*empty.table(), "scores", "predictions", "component", "target"}:
            raise OptionError(f"`keep` has {listed(sorted(taken))}, which is the name of a result. Rename that column.")
        empty = empty.keeping({name: np.empty(0, object) for name in self._names})
        return About(scorer.state.id, empty, self._dim, self.dataset.rows)

    def _start(self, function: Callable[[Any], Any], output: int) -> Iterator[tuple[Any, dict[str, Array]]]:
        needs = _needs(len(self._selection.columns), self.scorer.k, output + 16 * len(self._names), 8)
        self._mapping = Mapping(
            self.dataset, self._selection, function, needs, self._options, self._progress, self._series
        )
        return ((m.result, dict(zip(self._arriving, m.kept, strict=True))) for m in self._mapping)

    def results(self) -> Iterator[Results]:
        """The plan is made, or refused, by this call; the rows are read as the results are taken."""
        output = self.scorer.k + 8 * self._options.diagnose + len(self.scorer.state.variables.targets)
        return self._results(self._start(_Summarised(self.scorer), output))

    def _results(self, mapped: Iterator[tuple[list[Results], dict[str, Array]]]) -> Iterator[Results]:
        for parts, kept in mapped:
            start = 0
            for part in parts:
                rows = slice(start, start + len(part.scores))
                yield part.keeping({name: kept[name][rows] for name in self._names})
                start = rows.stop
            self.rows += start

    def in_memory(self) -> tuple[Scored, dict[str, Array]]:
        """Everything at once, contributions included, for a source that is small."""
        mapped, cells, scorer = [], 0, self.scorer
        width, memory = scorer.k + 2 * scorer.state.p * self._options.diagnose, memory_limit(self._options)
        for part in self._start(scorer, scorer.k):
            mapped.append(part)
            if (cells := cells + width * len(part[0].scores)) * _BYTES_FOR_A_NUMBER_IN_JSON > memory:
                raise LimitError("So many results cannot be held in `memory`. Stream them as CSV, or to a file.")
        if not mapped:
            raise DataError("There are no rows to project. Give some.")
        kept = {name: np.concatenate([columns[name] for _, columns in mapped]) for name in self._names}
        return Scored.joined([scored for scored, _ in mapped]), kept

    def write(self, out: Path, *, overwrite: bool) -> None:
        target = os.path.realpath(out)
        for identity in filter(None, (shard.identity for shard in self.dataset.shards)):
            if Path(identity).is_relative_to(target) or Path(target).is_relative_to(identity):
                raise OptionError("`out` would replace the source, or a part of it. Give another path.")
        folder = Path(self.dataset.family or os.devnull)
        if folder in Path(target).parents and not is_group(folder):
            raise OptionError("`out` lies in the source's folder, where it would pass for data. Give another path.")
        if out.suffix.lower() != ".npy":
            self.carry_coordinate()
        write_results(out, self.about, self.results(), overwrite=overwrite)

    def write_csv(self, file: BinaryIO) -> None:
        from pcastream.sinks.tables import write_csv

        self.carry_coordinate()
        write_csv(file, self.about.empty.table(), map(Results.table, self.results()))

    def written(self, out: str) -> dict[str, Any]:
        return {
            "model": self.scorer.state.id,
            "out": out,
            "n": self.rows,
            "k": self.scorer.k,
            "warnings": self.warnings,
        }

    @property
    def warnings(self) -> list[str]:
        return [*self._notes, *self.scorer.warnings, *(counted_notes(self._mapping.notes) if self._mapping else ())]
