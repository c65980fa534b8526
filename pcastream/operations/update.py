"""New rows added to a model's sums."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.runners import runs_here
from pcastream.errors import ConflictError, DataError
from pcastream.methods.covariance import PartialFit, Summation
from pcastream.model.state import ModelState
from pcastream.operations.decompose import Decomposer, solve
from pcastream.operations.merge import comparable_sums
from pcastream.options import DecomposeOptions, UpdateOptions
from pcastream.sources.columns.resolver import ColumnResolver
from pcastream.sources.opening import open_for
from pcastream.sources.shards.base import counted_notes
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats.sample import Sample, merge_samples, sample_size
from pcastream.stats.sums import decay, merge


@dataclass(frozen=True, eq=False)
class Increment:
    """New rows, summed for the columns of `base`. It can be added to any model that has those."""

    base: ModelState
    summary: PartialFit
    notes: list[str]

    def added_to(self, state: ModelState, decompose: Decomposer) -> ModelState:
        new, sample = self.summary.sums, state.sample
        if state is not self.base and state.id != self.base.id:
            try:
                reordered = comparable_sums(state, self.base) is not self.base.sums
            except DataError:
                reordered = True
            if reordered or state.is_iterative or state.n is None:
                raise ConflictError(
                    "The name moved to another kind of model while the rows were read. Send them again."
                )
        sums = merge(state.sums.aged(decay(state.recipe.half_life, self.summary.rows)), new)
        found = solve(state.variables, sums, state.recipe, DecomposeOptions(k=state.k), decompose)
        return replace(
            found, spectrum=found.spectrum.aligned(state.spectrum.axes), sample=sample and self._joined(sample)
        )

    def _joined(self, sample: Sample) -> Sample:
        unlabelled = replace(self.summary.sample, labels=np.full(len(self.summary.sample.positions), None, object))
        joined = merge_samples(sample, unlabelled, size=sample_size(sample.rows.shape[1]))
        return replace(joined, label=sample.label)


def held_by_an_update(state: ModelState) -> int:
    """The bytes of the former model, the new sums and their samples, beside those of a fit."""
    return 2 * state.nbytes + 4 * 8 * state.p * sample_size(state.p)


def sum_increment(
    state: ModelState, source: Any, options: UpdateOptions, paths: PathPolicy, progress: Progress
) -> Increment:
    state.need_full_sums("An update")
    state.need_rows("An update")
    dataset = open_for(state.variables, source, options, paths)
    dataset.fingerprint()
    variables = replace(state.variables, positions=state.variables.locate(dataset.schema, targets=True))
    weights = ColumnResolver(dataset, paths).column("weights", options.weights)
    if weights is None:
        beside = variables.weight_name and dataset.side_column(variables.weight_name)
        weights = beside or variables.locate_weights(dataset.schema)
    seen = int(state.sample.positions.max(initial=0)) + 1 if state.sample else 0
    summation = Summation(
        dataset,
        variables,
        state.recipe,
        options,
        weights,
        first_position=max(seen, state.sums.n),
        held=held_by_an_update(state),
    )
    tally, _ = summation.run(progress)
    notes = [
        *variables.matching_notes(dataset.schema),
        *counted_notes(tally.summary.notes),
        *runs_here(dataset, options),
    ]
    if weights is None and state.recipe.half_life is None and state.sums.weight != state.sums.n:
        notes.append("The model's earlier rows are weighted, and each of these weighs 1. If not, give `weights`.")
    return Increment(state, tally.summary, notes)
