"""The leading components of data too wide for a p×p matrix: a survey of the columns, then repeated products."""

from collections import Counter
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd, ior
from typing import Any

import numpy as np

from pcastream.engine import Progress
from pcastream.engine.graph import Arrival, BadWeightError, Work, counted, total
from pcastream.engine.runners import Runner, open_runner
from pcastream.errors import DataError
from pcastream.methods.covariance import DROPPED, FILLED, Checkpoint, PartialFit, Summation, checked_weights, without
from pcastream.methods.iterative.tiling import Tiling, plan_tiling
from pcastream.model.state import ModelSettings
from pcastream.rows.variables import Variables
from pcastream.sources.columns.reading import column_of
from pcastream.sources.shards.base import Selection
from pcastream.sources.shards.side_column import SideColumn
from pcastream.stats import EPS, Array, krylov, spectrum
from pcastream.stats.sample import Sample, chosen, sample_size
from pcastream.stats.sums import Sums, aged_weights, weight_totals
from pcastream.stats.values import BadValueError, find_missing
from pcastream.stats.wide import Centring, ColumnSums, strips


def _rows(arrival: Arrival) -> slice:
    return slice(arrival.position, arrival.position + len(arrival.batch))


@dataclass(frozen=True, eq=False)
class _Survey:
    p: int
    weights: "Array | None"

    def __call__(self, arrivals: Iterator[Arrival]) -> tuple[ColumnSums, Counter[str]]:
        sums, notes = ColumnSums(self.p), Counter[str]()
        for arrival in arrivals:
            sums.add(
                arrival.batch.values, arrival.slots, None if self.weights is None else self.weights[_rows(arrival)]
            )
            notes += arrival.batch.notes
            del arrival
        return sums, notes


def _merge_surveys(a: tuple[ColumnSums, Counter[str]], b: tuple[ColumnSums, Counter[str]]) -> Any:
    return a[0].merged(b[0]), a[1] + b[1]


@dataclass(frozen=True, eq=False)
class _RowsWithGaps:
    n: int
    missing: str

    def __call__(self, arrivals: Iterator[Arrival]) -> Array:
        found = np.zeros(self.n, bool)
        for arrival in arrivals:
            for start, _, strip in strips(arrival.batch.values, arrival.slots):
                try:
                    found[_rows(arrival)] |= find_missing(strip, self.missing).any(1)
                except BadValueError as bad:
                    raise BadValueError(bad.row, start + bad.column, bad.value) from None
        return found


@dataclass(frozen=True, eq=False)
class _Product:
    """The tasks that multiply rows of `vectors` by the centred data U, its transpose, or both."""

    centring: Centring
    vectors: Array
    n: int
    p: int
    middle: "Array | None" = None  # the diagonal between U and its transpose
    watched: "Array | None" = None  # the rows whose scores are wanted as well

    def to_rows(self, arrivals: Iterator[Arrival]) -> Array:
        result = np.zeros((len(self.vectors), self.n))
        for arrival in arrivals:
            result[:, _rows(arrival)] += self.centring.along_rows(arrival.batch.values, arrival.slots, self.vectors)
            del arrival
        return result

    def to_columns(self, arrivals: Iterator[Arrival]) -> Array:
        result = np.zeros((len(self.vectors), self.p))
        for arrival in arrivals:
            self.centring.add_along_columns(
                arrival.batch.values, arrival.slots, self.vectors[:, _rows(arrival)], result
            )
            del arrival
        return result

    def through_rows(self, arrivals: Iterator[Arrival]) -> Array:
        """The product with UᵀWU, followed by the scores of the watched rows."""
        assert self.watched is not None
        result = np.zeros((len(self.vectors), self.p + len(self.watched)))
        for arrival in arrivals:
            x, rows = arrival.batch.values, _rows(arrival)
            scores = self.centring.along_rows(x, arrival.slots, self.vectors)
            low, high = np.searchsorted(self.watched, (rows.start, rows.stop))
            result[:, self.p + low : self.p + high] = scores[:, self.watched[low:high] - rows.start]
            scores = scores if self.middle is None else scores * self.middle[rows]
            self.centring.add_along_columns(x, arrival.slots, scores, result)
            del arrival, x
        return result

    def through_columns(self, arrivals: Iterator[Arrival]) -> Array:
        assert self.middle is not None
        result = np.zeros((len(self.vectors), self.n))
        for arrival in arrivals:
            for slots, u in self.centring.strips(arrival.batch.values, arrival.slots):
                result += (self.vectors @ u * self.middle[slots]) @ u.T
            del arrival
        return result


def _merge_a_copy(merge: Callable[[Any, Any], Any], earlier: Any, later: Any) -> Any:
    return merge(deepcopy(earlier), later)


class Iteration:
    """An iterative fit of what `source` would have summed. `recipe_for` is asked once the land is known."""

    _runner: Runner

    def __init__(self, source: Summation, k: int, recipe_for: Callable[[Variables], ModelSettings]) -> None:
        self._source, self._dataset, self._k, self._recipe_for = source, source.dataset, k, recipe_for
        self._variables, self._passes = source.variables, 0
        # A CSV file's rows are not known yet, and matter little to the plan.
        self.tiling = self._tiling(source.dataset.rows or 1024)

    def _tiling(self, n: int) -> Tiling:
        return plan_tiling(self._dataset, self._variables.positions, n, self._k, self._source.running)

    def run(self, progress: Progress) -> tuple[Checkpoint, int]:
        """The tally, with its spectrum, and the rows that were read for it."""
        dataset = self._dataset
        dataset.fingerprint()
        nothing = Selection(np.array([], np.int64))
        counts = [
            max((block.stop for block in shard.blocks(nothing, 0, 1024)), default=0)
            if shard.rows is None
            else shard.rows
            for shard in dataset.shards
        ]
        self._n, self._progress = sum(counts), progress
        if self._n < 2:
            raise DataError(f"A fit needs at least two rows, and {self._n} could be used. Give more rows.")
        self.tiling = self._tiling(self._n)
        with open_runner(dataset, self._source.running, self.tiling.plan.threads) as self._runner:
            sums, weights, land, has_gaps, notes = self._survey()
            found, sample = self._decompose(sums, weights, has_gaps)
        dataset.check_unchanged()
        parts = [dataset.part(shard, rows, whole=True) for shard, rows in enumerate(counts)]
        return Checkpoint(
            self._variables, PartialFit(sums, sample, self._n, notes), parts, land, found
        ), self._passes * self._n

    def _pass(self, task: Callable[[Iterator[Arrival]], Any], merge: Callable[[Any, Any], Any] = iadd) -> Any:
        columns, progress = self._variables.positions, counted(self._progress, None, self._passes * self._n)
        self._passes += 1
        # A cluster may run a merge twice, so there it must leave its inputs alone.
        work = Work(task, merge if self._runner.counter else partial(_merge_a_copy, merge), columns)
        return total(
            self._dataset, self.tiling.pieces(self._dataset, columns), work, self.tiling.plan, self._runner, progress
        )

    def _weights(self) -> "Array | None":
        source, weights = self._source, None
        if source.weights is not None:
            series = (
                source.weights if isinstance(source.weights, SideColumn) else column_of(self._dataset, source.weights)
            )
            series.fingerprint(None)
            try:
                weights = checked_weights(series.whole(), source.recipe.missing)
            except BadWeightError as bad:
                raise DataError(
                    f"The weight at row {bad.row} is {bad.value}. Give finite weights, none negative."
                ) from None
            series.check_unchanged()
            if len(weights) != self._n:
                raise series.mismatch(f"{self._n:,}")
        return aged_weights(weights, self._n, source.recipe.half_life)

    def _survey(self) -> tuple[Sums, "Array | None", Array, bool, Counter[str]]:
        n, missing, weights = self._n, self._source.recipe.missing, self._weights()
        dropped = np.zeros(n, bool) if weights is None else np.isnan(weights)
        weights = None if weights is None else np.where(dropped, 0, weights)
        survey, notes = self._pass(_Survey(self._variables.p, weights), _merge_surveys)
        is_land = (survey.gaps == n) & self._source.find_land
        land, sea = self._variables.positions[is_land], np.flatnonzero(~is_land)
        self._variables = without(self._variables, land)
        gaps = int(survey.gaps[sea].sum())
        if gaps and missing != "mean":
            del survey
            dropped |= self._pass(_RowsWithGaps(n, missing), ior)
            weights = np.where(dropped, 0, 1.0 if weights is None else weights)
            survey, sea = self._pass(_Survey(self._variables.p, weights), _merge_surveys)[0], np.arange(len(sea))
        else:
            self._variables.check_observed((survey.weight[sea] == 0) & (survey.gaps[sea] > 0))
        notes += Counter({DROPPED: int(dropped.sum()), FILLED: gaps * (missing == "mean")})
        sums = survey.sums(sea, n - int(dropped.sum()), *weight_totals(n, weights))
        sums.check_usable()
        return sums, weights, land, bool(gaps), notes

    def _decompose(self, sums: Sums, weights: "Array | None", has_gaps: bool) -> tuple[spectrum.Spectrum, Sample]:
        n, p, k, recipe = self._n, self._variables.p, self._k, self._recipe_for(self._variables)
        self._variables.check_count(k)
        spectrum.check_magnitudes(sums, center=recipe.center, scale=recipe.scale)
        spreads = spectrum.spreads(sums, center=recipe.center)
        # The divisor goes into the factors, and a constant column takes no part.
        factors = recipe.factors(sums, p) * (spreads > 0)
        trace = float(((spreads * factors) ** 2).sum())
        factors /= np.sqrt(sums.divisor)
        centring = Centring(None, None, sums.mean if has_gaps else None, True)
        if recipe.center:
            offset = sums.offset if (np.abs(sums.offset) > 1e-9 * spreads).any() else None
            near_zero = bool((np.abs(sums.shift) * (spreads > 0) <= 100 * spreads).all())
            centring = Centring(sums.shift, offset, np.zeros(p) if has_gaps else None, near_zero)
        del spreads
        counting = np.arange(n) if weights is None else np.flatnonzero(weights > 1e-6 * weights.max())
        watched = chosen(counting, sample_size(k))
        base = _Product(centring, np.empty(0), n, p)
        solve = self._on_rows if self.tiling.on_rows else self._on_columns
        found = solve(base, factors, weights, watched, trace)
        reference = [(int(np.abs(axis).argmax()), axis[int(np.abs(axis).argmax())]) for axis in found.vectors]
        axes = spectrum.with_fixed_signs(found.vectors)
        turned = np.array([np.sign(axis[at] * value) for axis, (at, value) in zip(axes, reference, strict=True)])
        scores = found.shadows.T * (turned * np.sqrt(sums.divisor))
        return spectrum.Spectrum(found.values, axes, trace, found.residual), Sample(watched, scores, projected=True)

    def _on_columns(
        self, base: _Product, factors: Array, weights: "Array | None", watched: Array, trace: float
    ) -> krylov.Leading:
        def product(vectors: Array) -> tuple[Array, Array]:
            tasks = replace(base, vectors=vectors * factors, middle=weights, watched=watched)
            if self.tiling.cut == "rows":
                images, scores = np.split(self._pass(tasks.through_rows), [base.p], axis=1)
            else:
                every = self._pass(tasks.to_rows)
                scores = every[:, watched]
                images = self._pass(replace(base, vectors=every if weights is None else every * weights).to_columns)
            images *= factors
            return images, scores.copy()

        return krylov.leading(product, base.p, self._k, self.tiling.block, self.tiling.blocks, trace)

    def _on_rows(
        self, base: _Product, factors: Array, weights: "Array | None", watched: Array, trace: float
    ) -> krylov.Leading:
        """The n×n matrix has the same eigenvalues, and one more pass turns its vectors into the axes."""
        k, roots, squares = self._k, np.ones(base.n) if weights is None else np.sqrt(weights), factors**2

        def product(vectors: Array) -> tuple[Array, Array]:
            tasks = replace(base, vectors=vectors * roots, middle=squares)
            if self.tiling.cut == "columns":
                return self._pass(tasks.through_columns) * roots, np.empty((len(vectors), 0))
            between = self._pass(tasks.to_columns)
            between *= squares
            return self._pass(replace(base, vectors=between).to_rows) * roots, np.empty((len(vectors), 0))

        found = krylov.leading(product, base.n, min(k, base.n), self.tiling.block, self.tiling.blocks, trace)
        absent = k - len(found.values)
        values, vectors = np.pad(found.values, (0, absent)), np.pad(found.vectors, ((0, absent), (0, 0)))
        axes = self._pass(replace(base, vectors=vectors * roots).to_columns)
        axes *= factors
        rank = int((values > 64 * EPS * values[0]).sum())
        values[rank:], axes[rank:] = 0, 0
        random = np.random.default_rng(0)
        for row in range(k):  # in order, so that a weak axis takes nothing from a strong one
            krylov.orthonormalise(axes[row : row + 1], axes[:row], random)
        scores = np.sqrt(values)[:, None] * vectors[:, watched] / roots[watched]
        return krylov.Leading(values, axes, scores, found.residual)
