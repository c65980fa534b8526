"""A source and its options, joined to the engine: the one implementation of a fit."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.runners import runs_here
from pcastream.errors import DataError, OptionError, quoted
from pcastream.methods.covariance import LAND, Checkpoint, Summation
from pcastream.methods.iterative.method import Iteration
from pcastream.model.state import ModelSettings, ModelState
from pcastream.operations.decompose import Decomposer, check_request, solve, with_chosen_k
from pcastream.options import ColumnOptions, DecomposeOptions, FitOptions, ReadOptions, RunOptions, whole
from pcastream.rows.variables import Variables
from pcastream.sources.columns.per_column import column_weights
from pcastream.sources.columns.reading import column_of, open_side_column, read_whole
from pcastream.sources.columns.resolver import ColumnResolver
from pcastream.sources.opening import open_source
from pcastream.sources.shards.base import Selection, counted_notes
from pcastream.sources.shards.dense import DenseShard
from pcastream.sources.shards.side_column import SideColumn
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats import Array
from pcastream.stats.sample import Sample
from pcastream.stats.spectrum import covariance_sums

WIDEST_COVARIANCE = 8192


class Fitting:
    """Making one finds the source's files. Nothing of them is read until it is needed."""

    def __init__(self, source: Any, options: FitOptions, paths: PathPolicy) -> None:
        self.options, self.paths = options, paths
        self.dataset = open_source(source, options, paths)
        self.resolver = ColumnResolver(self.dataset, paths)

    def recipe(self, variables: Variables) -> ModelSettings:
        options = self.options
        weights = column_weights(options.column_weights, variables, self.paths)
        return ModelSettings(
            options.center, options.scale, weights, options.missing, options.half_life, options.precision
        )

    @cached_property
    def label(self) -> int | SideColumn | None:
        return self.resolver.column("label", self.options.label)

    @property
    def label_name(self) -> str:
        return str(self.options.label) if isinstance(self.options.label, str | int) else "label"

    @cached_property
    def summation(self) -> Summation:
        dataset, options = self.dataset, self.options
        dataset.fingerprint()
        weights = self.resolver.column("weights", options.weights)
        variables = self.resolver.variables(options, weights)
        may_have_land = variables.grid is not None and all(
            isinstance(shard, DenseShard) and (shard.tensor.dtype.kind == "f" or shard.may_be_masked or dataset.na)
            for shard in dataset.shards
        )
        # Weights for the cells at sea alone can be judged only once the land is known.
        unsure = may_have_land and not (isinstance(options.column_weights, str) and options.column_weights == "coslat")
        recipe = ModelSettings(
            options.center, missing=options.missing, half_life=options.half_life, precision=options.precision
        )
        check_request(variables, recipe if unsure else self.recipe(variables), options.k)
        label = self.label if isinstance(self.label, int) else None
        return Summation(dataset, variables, recipe, options, weights, label, may_have_land)

    @cached_property
    def iteration(self) -> Iteration | None:
        options, p = self.options, self.summation.variables.p
        if options.method == "covariance" or (options.method == "auto" and p <= WIDEST_COVARIANCE):
            return None
        why = (
            "`method` iterative" if options.method == "iterative" else f"With {p:,} variables the fit is iterative, and"
        )
        if not isinstance(options.k, int):
            raise OptionError(f"{why} finds only the leading components. Give their count as `k`, such as 10.")
        if options.targets is not None:
            raise OptionError(f"{why} keeps no sums for `targets`. Leave them out, or set `method` to covariance.")
        return Iteration(self.summation, options.k, self.recipe)

    def described(self) -> dict[str, Any]:
        """The plan, for a dry run. It refuses whatever can be refused without reading."""
        iteration = self.iteration
        plan = iteration.tiling.plan if iteration else self.summation.plan
        layout = self.dataset.shards[0].layout(Selection(self.summation.variables.positions))
        return {
            "method": "iterative" if iteration else "covariance",
            "rows": self.dataset.rows,
            "p": self.summation.variables.p,
            "shards": len(self.dataset.shards),
            "block_rows": plan.wanted_rows if iteration else plan.block_rows(layout),
            **plan.described(),
            "warnings": self.resolver.notes + self.running_notes(),
        }

    def running_notes(self) -> list[str]:
        return [*(() if self.iteration else self.summation.plan.notes), *runs_here(self.dataset, self.options)]

    def run(
        self,
        progress: Progress,
        resume: Checkpoint | None = None,
        checkpoint: Callable[[Checkpoint, bool], None] | None = None,
    ) -> tuple[Checkpoint, int]:
        """The tally of the source, and the rows that were read for it."""
        return self.iteration.run(progress) if self.iteration else self.summation.run(progress, resume, checkpoint)

    def state(self, tally: Checkpoint, decompose: Decomposer) -> ModelState:
        variables, sums, recipe = tally.variables, tally.summary.sums, self.recipe(tally.variables)
        if tally.spectrum is not None:
            return with_chosen_k(
                ModelState(variables, sums, replace(recipe, precision="exact"), tally.spectrum), self.options
            )
        sums.check_usable()
        variables.check_observed(sums.observed == 0)
        return solve(variables, sums, recipe, self.options, decompose)

    def read_labels(self, tally: Checkpoint) -> Array:
        """The labels of the sample's rows, from the label's column alone."""
        series = column_of(self.dataset, self.label) if isinstance(self.label, int) else self.label
        assert series is not None
        return series.at(self._row_numbers(tally), tally.summary.rows)

    def _row_numbers(self, tally: Checkpoint) -> Array:
        """Where the sample's rows lie. A shard that arrived later was summed last, wherever its name puts it."""
        positions = tally.summary.sample.positions
        shards = self.dataset.identities and self.dataset.find_parts(tally.parts, in_order=False)
        if not shards or shards == sorted(shards):
            return positions
        rows = np.array([part.rows for part in tally.parts])
        summed_at, order = np.cumsum(rows) - rows, np.argsort(shards)
        lies_at = np.empty_like(rows)
        lies_at[order] = np.cumsum(rows[order]) - rows[order]
        return positions + (lies_at - summed_at)[np.searchsorted(summed_at, positions, "right") - 1]

    def sample(self, tally: Checkpoint, labels: Callable[[Checkpoint], Array]) -> Sample:
        sample, numbers = tally.summary.sample, self._row_numbers(tally)
        sample = sample if numbers is sample.positions else replace(sample, row_numbers=numbers)
        if self.options.label is None:
            return replace(sample, labels=None)
        return replace(sample, labels=labels(tally) if sample.labels is None else sample.labels, label=self.label_name)

    def notes(self, tally: Checkpoint) -> list[str]:
        """What the user should know of the rows and cells that were used."""
        found = counted_notes(tally.summary.notes + Counter({LAND: len(tally.land)}))
        if isinstance(label := self.options.label, str) and label in (tally.variables.columns or ()):
            found.append(f"The label {quoted(label)} is one of the variables too. If it should not be, `exclude` it.")
        return found


def from_matrix(sigma: Any, given: Mapping[str, Any], paths: PathPolicy, decompose: Decomposer) -> ModelState:
    """Population PCA. `given` may have `mean` and `n`, and the options that choose the components."""
    given = {name: value for name, value in given.items() if name not in RunOptions.declared() and value is not None}
    mean, n = given.pop("mean", None), given.pop("n", None)
    reading = ReadOptions.parse({name: given.pop(name) for name in ReadOptions.declared() if name in given})
    choice, dataset = DecomposeOptions.parse(given), open_source(sigma, reading, paths)
    resolver = ColumnResolver(dataset, paths)
    columns = resolver.chosen(ColumnOptions(), np.array([], np.int64))
    if dataset.schema.grid and len(dataset.schema.grid.shape) > 1:
        raise DataError("A covariance must be a square matrix, and this has more than two axes.")
    if len(matrix := read_whole(dataset, columns, len(columns))) > len(columns):
        raise DataError(
            f"A covariance must be a square matrix, and this has more rows than its {len(columns)} columns."
        )
    if isinstance(mean, str) and "," in mean:
        mean = mean.split(",")
    try:
        mean = None if mean is None else np.array(open_side_column(mean, "mean", paths).whole(), np.float64)
    except (ValueError, TypeError) as error:
        raise error if hasattr(error, "code") else DataError("`mean` must be numbers, one for each variable.") from None
    sums = covariance_sums(matrix, mean, None if n is None else whole(2)("n", n))
    del matrix
    if not choice.center and n is None:
        raise OptionError("`center` false needs the number of rows, and this covariance came without. Give `n`.")
    names = dataset.schema.names
    variables = Variables.plain(len(columns), names and tuple(names[i] for i in columns))
    recipe = ModelSettings(choice.center, choice.scale, column_weights(choice.column_weights, variables, paths))
    return solve(variables, sums, recipe, choice, decompose)
