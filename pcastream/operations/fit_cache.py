"""The cached sums of sources and of their prefixes, and the labels of their samples."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pcastream.disk import archive
from pcastream.disk.hashing import digest
from pcastream.engine import Progress
from pcastream.errors import Error
from pcastream.methods.covariance import Checkpoint, PartialFit, without
from pcastream.model.packing import pack, unpack
from pcastream.operations.fit import WIDEST_COVARIANCE, Fitting
from pcastream.options import ReadOptions, SumOptions
from pcastream.sources.columns.per_column import stored
from pcastream.sources.shards.side_column import SideColumn, memory_column
from pcastream.sources.source import ShardPrefix
from pcastream.stats import Array
from pcastream.stats.krylov import TOLERANCE
from pcastream.stats.sample import Sample
from pcastream.stats.spectrum import Spectrum
from pcastream.workspace.cache import ALGORITHM, read_entry
from pcastream.workspace.models import ModelStore

_WRITE_SPEED = 5e8
_WORK_FOR_EACH_CHECKPOINT = 50  # times what writing one takes


def _key_of(value: Any) -> Any:
    """An option as JSON, with a hash for an array."""
    if value is None or isinstance(value, str | int | float | tuple):
        return value
    labels = [value[dim] for dim in value.dims] if hasattr(value, "dims") else getattr(value, "axes", [])
    fingerprints = [memory_column(np.asarray(part).ravel(), "").fingerprint(None) for part in (value, *labels)]
    return digest(fingerprints, np.shape(value), str(getattr(value, "dims", "")))


@dataclass(frozen=True, eq=False)
class Entry:
    tally: Checkpoint
    notes: list[str]  # of the columns that were chosen
    meta: dict[str, Any]


class SumsCache:
    """The entries of one source under one set of options. It is consulted before the source's columns are known."""

    def __init__(self, store: ModelStore, fitting: Fitting) -> None:
        self._store, self._fitting, self._dataset = store, fitting, fitting.dataset
        options = fitting.options
        keyed = options.group(ReadOptions) | options.group(SumOptions) | {"method": None}
        # Weights are judged by their fingerprint, which for a prefix covers only its rows.
        keyed["weights"] = options.weights if isinstance(options.weights, str | int) else options.weights is not None
        self._key = digest(ALGORITHM, {name: _key_of(value) for name, value in keyed.items()})
        folder, family = store.home.cache, digest(self._key, self._dataset.family)
        held_weights = None if hasattr(options.weights, "store") else _key_of(options.weights)
        self._whole = digest(self._key, self._dataset.identities, held_weights)
        self._prefix, self._latest = folder / f"prefix-{family}.npz", folder / f"latest-{family}.npz"
        self._saved_at = time.monotonic()
        self.labels_were_read = False

    def _path(self, *, iterative: bool) -> Path:
        options = self._fitting.options
        recipe = digest(options.center, options.scale, _key_of(options.column_weights))
        return self._store.home.cache / (
            f"leading-{digest(self._whole, recipe)}.npz" if iterative else f"sums-{self._whole}.npz"
        )

    def _label_key(self) -> Any:
        label = self._fitting.options.label
        return label if isinstance(label, str | int) else None

    def _write(self, path: Path, tally: Checkpoint, *, whole: bool) -> None:
        fitting, summary, sample = self._fitting, tally.summary, tally.summary.sample
        meta, arrays = pack(tally.variables, summary.sums)
        weights = fitting.summation.weights
        meta |= {
            "key": self._key,
            "parts": tally.parts,
            "rows": summary.rows,
            "counts": summary.notes,
            "notes": fitting.resolver.notes,
            "masks": fitting.resolver.masks,
            "weights": weights.fingerprint(None if whole else summary.rows)
            if isinstance(weights, SideColumn)
            else None,
            "weights_so_far": weights.fingerprint(summary.rows) if isinstance(weights, SideColumn) else None,
            "label": self._label_key(),
            "labels": None if sample.labels is None else sample.labels.tolist(),
            "sample": self._store.put_sample(sample) if whole else None,
        }
        arrays |= {"land": tally.land} | (
            {} if whole else {"sample_positions": sample.positions, "sample_rows": sample.rows}
        )
        if found := tally.spectrum:
            meta |= {"total": found.total, "residual": found.residual, "column_weights": self._column_weights(tally)}
            arrays |= {"eigenvalues": found.eigenvalues, "axes": found.axes}
        archive.write(path, meta, arrays)

    def _column_weights(self, tally: Checkpoint) -> Any:
        return _key_of(self._fitting.recipe(tally.variables).column_weights)

    def _load(self, path: Path) -> Entry | None:
        try:
            meta, arrays = read_entry(path) or ({}, {})
            if meta["key"] != self._key:
                return None
            if meta["sample"] is None:
                sample = Sample(arrays["sample_positions"], arrays["sample_rows"])
            elif not (sample := self._store.sample(meta["sample"])):  # type: ignore[assignment]
                return None
            if meta["labels"] is not None and meta["label"] == self._label_key():
                sample = replace(sample, labels=np.fromiter(meta["labels"], object))
            variables, sums = unpack(meta, arrays)
            found = (
                Spectrum(arrays["eigenvalues"], arrays["axes"], meta["total"], meta["residual"])
                if "axes" in arrays
                else None
            )
            summary = PartialFit(sums, sample, meta["rows"], Counter(meta["counts"]))
            return Entry(
                Checkpoint(variables, summary, [ShardPrefix(*p) for p in meta["parts"]], arrays["land"], found),
                meta["notes"],
                meta,
            )
        except (LookupError, TypeError, ValueError):
            return None

    def _holds(self, entry: Entry, *, whole: bool) -> bool:
        """Whether everything that the entry was made from is as it was."""
        fitting, meta, parts = self._fitting, entry.meta, entry.tally.parts
        in_order = meta["weights"] is not None or fitting.options.half_life is not None
        if whole and (len(parts) != len(self._dataset.shards) or not all(part.whole for part in parts)):
            return False
        if self._dataset.find_parts(parts, in_order=in_order) is None:
            return False
        try:
            for path, fingerprint in meta["masks"].items():
                if stored("columns", path, None, entry.tally.variables.grid, fitting.paths)[1] != fingerprint:
                    return False
            if meta["weights"] is None:
                return True
            weights = fitting.resolver.series("weights", fitting.options.weights)
            return bool(
                weights.fingerprint(None) == meta["weights"]
                if whole
                else weights.fingerprint(meta["rows"]) == meta["weights_so_far"]
            )
        except Error:  # the fit itself will say what is wrong
            return False

    def find(self) -> Entry | None:
        """The entry of the source as it is now."""
        options = self._fitting.options
        for iterative in (False, True):
            if options.method == ("covariance" if iterative else "iterative") or not (
                entry := self._load(self._path(iterative=iterative))
            ):
                continue
            tally = entry.tally
            if options.method == "auto" and iterative != (tally.variables.p + len(tally.land) > WIDEST_COVARIANCE):
                continue
            if tally.spectrum and not (isinstance(options.k, int) and options.k <= len(tally.spectrum.axes)):
                continue
            if tally.spectrum and (tally.spectrum.residual or 0) > TOLERANCE:  # another k or `memory` may converge
                continue
            if self._holds(entry, whole=True) and (
                not iterative or entry.meta["column_weights"] == self._column_weights(tally)
            ):
                return entry
        return None

    def _furthest_prefix(self) -> Checkpoint | None:
        paths = [self._prefix]
        if len(self._dataset.shards) > 1 and (latest := read_entry(self._latest)):
            paths.append(self._store.home.cache / f"sums-{latest[0].get('whole')}.npz")
        best = None
        for entry in filter(None, map(self._load, paths)):
            tally = entry.tally
            if self._holds(entry, whole=False) and (best is None or tally.summary.rows > best.summary.rows):
                now, then = without(self._fitting.summation.variables, tally.land), tally.variables
                if (now.p, now.names, now.weight_position) == (
                    then.p,
                    then.names,
                    then.weight_position,
                ) and np.array_equal(now.positions, then.positions):
                    best = tally
        return best

    def _checkpoint(self, tally: Checkpoint, settled: bool) -> None:
        cost = (tally.summary.sums.second.nbytes + tally.summary.sample.rows.nbytes) / _WRITE_SPEED + 0.002
        due = time.monotonic() - self._saved_at > _WORK_FOR_EACH_CHECKPOINT * cost
        # Past the settled rows, a checkpoint would displace the one that the next append needs.
        last = self._dataset.shards[-1]
        unsettled = tally.parts[-1].identity == last.identity and 0 < last.settled_rows < tally.parts[-1].rows
        if settled or (due and not unsettled):
            self._write(self._prefix, tally, whole=False)
            self._saved_at = time.monotonic()

    def compute(self, progress: Progress) -> tuple[Entry, int]:
        """Fit what no prefix covers. Returns the rows read too."""
        fitting = self._fitting
        resume = None if fitting.iteration else self._furthest_prefix()
        self._store.home.create()
        tally, rows_read = fitting.run(progress, resume, self._checkpoint)
        self._write(self._path(iterative=tally.spectrum is not None), tally, whole=True)
        if tally.spectrum is None:
            archive.write(self._latest, {"whole": self._whole}, {})
            if not self._dataset.shards[-1].settled_rows:
                self._prefix.unlink(missing_ok=True)
        return Entry(tally, fitting.resolver.notes + fitting.running_notes(), {}), rows_read

    def labels_path(self, tally: Checkpoint) -> Path:
        label = self._fitting.label
        column = label.fingerprint(None) if isinstance(label, SideColumn) else label
        key = digest(self._key, tally.parts, column, tally.summary.sample.positions.tolist())
        return self._store.home.cache / f"labels-{key}.npz"

    def labels(self, tally: Checkpoint) -> Array:
        path = self.labels_path(tally)
        if found := read_entry(path):
            return np.fromiter(found[0]["labels"], object)
        labels, self.labels_were_read = self._fitting.read_labels(tally), True
        archive.write(path, {"labels": labels.tolist()}, {})
        return labels
