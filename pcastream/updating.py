"""New rows added to a model's sums."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.runners import runs_here
from pcastream.engine.summing import Summary, Summation
from pcastream.errors import ConflictError, DataError
from pcastream.merging import comparable_sums
from pcastream.options import Decomposing, UpdateOptions
from pcastream.solution import Solution
from pcastream.solving import Decomposer, solve
from pcastream.sources.opening import open_for
from pcastream.sources.paths import Reach
from pcastream.sources.selection import Resolver
from pcastream.sources.shard import counted_notes
from pcastream.stats.sample import Sample, merge_samples, sample_size
from pcastream.stats.sums import decay, merge


@dataclass(frozen=True, eq=False)
class Increment:
    """New rows, summed for the columns of `base`. It can be added to any model that has those."""

    base: Solution
    summary: Summary
    notes: list[str]

    def added_to(self, solution: Solution, decompose: Decomposer) -> Solution:
        new, sample = self.summary.sums, solution.sample
        if solution is not self.base and solution.id != self.base.id:
            try:
                reordered = comparable_sums(solution, self.base) is not self.base.sums
            except DataError:
                reordered = True
            if reordered or solution.is_iterative or solution.n is None:
                raise ConflictError(
                    "The name moved to another kind of model while the rows were read. Send them again."
                )
        sums = merge(solution.sums.aged(decay(solution.recipe.half_life, self.summary.rows)), new)
        found = solve(solution.variables, sums, solution.recipe, Decomposing(k=solution.k), decompose)
        return replace(
            found, spectrum=found.spectrum.aligned(solution.spectrum.axes), sample=sample and self._joined(sample)
        )

    def _joined(self, sample: Sample) -> Sample:
        unlabelled = replace(self.summary.sample, labels=np.full(len(self.summary.sample.positions), None, object))
        joined = merge_samples(sample, unlabelled, size=sample_size(sample.rows.shape[1]))
        return replace(joined, label=sample.label)


def held_by_an_update(solution: Solution) -> int:
    """The bytes of the former model, the new sums and their samples, beside those of a fit."""
    return 2 * solution.nbytes + 4 * 8 * solution.p * sample_size(solution.p)


def sum_increment(
    solution: Solution, source: Any, options: UpdateOptions, reach: Reach, progress: Progress
) -> Increment:
    solution.need_full_sums("An update")
    solution.need_rows("An update")
    dataset = open_for(solution.variables, source, options, reach)
    dataset.stamp()
    variables = replace(solution.variables, positions=solution.variables.locate(dataset.schema, targets=True))
    weights = Resolver(dataset, reach).column("weights", options.weights)
    if weights is None:
        beside = variables.weight_name and dataset.companion(variables.weight_name)
        weights = beside or variables.locate_weights(dataset.schema)
    seen = int(solution.sample.positions.max(initial=0)) + 1 if solution.sample else 0
    summation = Summation(
        dataset,
        variables,
        solution.recipe,
        options,
        weights,
        first_position=max(seen, solution.sums.n),
        held=held_by_an_update(solution),
    )
    tally, _ = summation.run(progress)
    notes = [
        *variables.matching_notes(dataset.schema),
        *counted_notes(tally.summary.notes),
        *runs_here(dataset, options),
    ]
    if weights is None and solution.recipe.half_life is None and solution.sums.weight != solution.sums.n:
        notes.append("The model's earlier rows are weighted, and each of these weighs 1. If not, give `weights`.")
    return Increment(solution, tally.summary, notes)
