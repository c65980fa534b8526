"""The score plot's sample: the rows whose positions hash lowest.

That choice is uniform, ignores chunking, and merges as the sums do.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pcastream.stats import Array
from pcastream.stats.pages import zeros
from pcastream.stats.values import dense

_MOST_ROWS = 2000
_MOST_CELLS = 1 << 20
LONGEST_LABEL = 200
_EMPTY = 2**64 - 1


def sample_size(p: int) -> int:
    return max(1, min(_MOST_ROWS, _MOST_CELLS // p))


def likely_rank_limit(rows: int | None, size: int) -> int:
    """A rank that, of so many rows, more than `size` are all but certain to be under."""
    return min(_EMPTY, int(_EMPTY * (size + 7 * size**0.5 + 30) / rows)) if rows else _EMPTY


def chosen(positions: Array, size: int) -> Array:
    """Those of these positions that a sample would hold, in order."""
    return np.sort(positions[np.argsort(_ranks(positions))[:size]])


def _ranks(positions: Array) -> Array:
    """SplitMix64: a bijection, so no two positions tie."""
    z = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for bits, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(bits)
        z *= np.uint64(multiplier)
    return z ^ (z >> np.uint64(31))


@dataclass(frozen=True, eq=False)
class Sample:
    """Up to a few thousand rows, for the score plot. `positions` numbers them in the order of summing."""

    positions: Array  # ascending
    rows: Array
    labels: "Array | None" = None
    projected: bool = False  # the rows are scores already, since rows of very wide data are too large to keep
    label: str | None = None  # what the labels are called
    row_numbers: "Array | None" = None  # in the source, if its rows were not summed in their order


class Sampler:
    """Keeps the best `size` rows of those offered, and copies only rows that get in."""

    def __init__(self, size: int, width: int, rank_limit: int = _EMPTY, *, complete_only: bool = False) -> None:
        self._rank_limit, self._complete_only = np.uint64(rank_limit), complete_only
        self._positions = np.zeros(size, np.int64)
        self._ranks = np.full(size, _EMPTY, np.uint64)
        self._rows = zeros(size, width)
        self._labels: Array | None = None

    def offer(self, positions: Array, x: Any, labels: "Array | None" = None) -> None:
        size = len(self._ranks)
        ranks = _ranks(positions)
        candidates = np.flatnonzero(ranks < min(self._rank_limit, self._ranks.max()))
        if self._complete_only and len(candidates):
            groups = np.array_split(candidates, -(-len(candidates) // size))
            candidates = np.concatenate([group[~np.isnan(dense(x[group])).any(1)] for group in groups])
        if not len(candidates):
            return
        kept = np.argpartition(np.concatenate([self._ranks, ranks[candidates]]), size)[:size]
        entering = candidates[kept[kept >= size] - size]
        free = np.ones(size, bool)
        free[kept[kept < size]] = False
        self._positions[free], self._ranks[free] = positions[entering], ranks[entering]
        self._rows[free] = dense(x[entering])
        if labels is not None:
            self._labels = np.empty(size, object) if self._labels is None else self._labels
            self._labels[free] = shortened(labels[entering])

    def finish(self) -> Sample:
        used = np.flatnonzero(self._ranks < _EMPTY)
        order = used[np.argsort(self._positions[used])]
        return Sample(self._positions[order], self._rows[order], None if self._labels is None else self._labels[order])


def merge_samples(*samples: Sample, size: int) -> Sample:
    """The sample of all their rows. It has labels only if each of them has."""
    labelled = all(sample.labels is not None or not len(sample.positions) for sample in samples)
    sampler = Sampler(size, samples[0].rows.shape[1])
    for sample in samples:
        sampler.offer(sample.positions, sample.rows, sample.labels if labelled else None)
    return sampler.finish()


def shortened(labels: Array) -> Array:
    """The labels as objects, each cut to the greatest length."""

    def one(label: Any) -> Any:
        text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
        return label if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 1]}…"

    return np.fromiter(map(one, labels), object, len(labels))
