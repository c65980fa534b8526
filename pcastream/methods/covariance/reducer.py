"""Batches to sums and a sample."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcastream.engine.plan import MemoryNeeds
from pcastream.errors import Notice
from pcastream.methods.base import PartialFit
from pcastream.options import SumSettings
from pcastream.rows.batch import Batch
from pcastream.rows.missing import DROPPED, FILLED
from pcastream.stats.decomposition import matrix_bytes
from pcastream.stats.fading import FadingMeans, log_weights
from pcastream.stats.kernel import Kernel
from pcastream.stats.merging import FullSums, aged, as_matrix
from pcastream.stats.sample import Sampler, merge_samples, sample_size
from pcastream.stats.sums import Accumulator, decay

FEWER_COLUMNS = "or use fewer columns, or `method` iterative with a `k`"
_MERGE_SECONDS_PER_CELL = 1.5e-8
_SPARSE_SHARE_OF_FLOPS = 0.2


@dataclass(frozen=True, eq=False)
class SumsReducer:
    """Sums q columns, the variables and then the targets. `kernel` does the multiplying."""

    q: int
    settings: SumSettings
    kernel: type[Kernel]
    rows_before: int = 0
    tile: int = 0
    rank_limit: int = 0  # rows that rank above it are not offered to the sample

    @property
    def sample_width(self) -> int:
        return self.q

    @property
    def sample_size(self) -> int:
        return sample_size(self.sample_width)

    def add(self, batches: Iterator[Batch]) -> PartialFit:
        q, missing, total = self.q, self.settings.missing, Accumulator(self.q)
        kernel = self.kernel(total, q, self.tile, missing=missing, fast=self.settings.precision == "fast")
        sampler = Sampler(self.sample_size, self.rank_limit, complete_only=missing == "drop")
        rows, counts, half_life = 0, Counter[Notice](), self.settings.half_life
        fading = FadingMeans.empty(q) if half_life and missing == "mean" else None
        for batch in batches:
            rows += len(batch.span)
            counts += batch.counts
            weights = batch.weights
            if half_life:
                total.age(decay(half_life, len(batch.span)))
                ages = np.exp2((batch.row_numbers - (batch.span.stop - 1)) / half_life)
                weights = ages if weights is None else weights * ages
            kernel.add(batch.values, weights)
            if half_life and fading:
                logs = log_weights(batch.row_numbers, batch.weights, half_life)
                fading = fading.merged(FadingMeans.of_rows(batch.values, logs))
            sampler.offer(self.rows_before + batch.row_numbers, batch.values, batch.labels)
            del batch
        counts += Counter({DROPPED: kernel.dropped, FILLED: kernel.filled})
        del kernel
        return PartialFit(total.finish(), sampler.finish(q), rows, counts, fading=fading)

    def merge(self, earlier: PartialFit, later: PartialFit) -> PartialFit:
        assert isinstance(earlier.sums, FullSums) and isinstance(later.sums, FullSums)
        sums = self._merged(aged(earlier.sums, decay(self.settings.half_life, later.rows)), later.sums)
        sample = merge_samples(earlier.sample, later.sample, size=self.sample_size)
        fading = earlier.fading and later.fading and earlier.fading.merged(later.fading)
        return PartialFit(sums, sample, earlier.rows + later.rows, earlier.counts + later.counts, fading=fading)

    def _merged(self, earlier: Any, later: Any) -> FullSums:
        return as_matrix(earlier, later)

    def needs(self, rows: int | None, *, sparse: bool, held: int) -> MemoryNeeds:
        """The memory of a pass over so many rows and of the decomposition after it, beside `held` bytes."""
        q, missing = self.q, self.settings.missing
        sample = 8 * q * min(self.sample_size, rows or self.sample_size)
        # A merge holds two sums and their total, and under a half-life an aged copy.
        matrices = 10 if missing == "mean" else 3 if self.settings.half_life is None else 4
        held += self.kernel.library_bytes
        return MemoryNeeds(
            self.kernel.best_tile(q),
            thread=lambda tile: self.kernel.most_bytes(q, tile, missing) + 2 * sample,
            driver=8 * q * q * matrices + 4 * sample + held,
            afterwards=matrix_bytes(q, gaps=missing == "mean") + 3 * sample + held,
            flops=q * q * (_SPARSE_SHARE_OF_FLOPS if sparse else 1),
            merge=_MERGE_SECONDS_PER_CELL * q * q,
            least_tile=256,
            cure=FEWER_COLUMNS,
        )
