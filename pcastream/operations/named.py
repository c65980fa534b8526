"""What makes a model and gives it a name. The command line, the service and `Workspace` all come here."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pcastream.disk.hashing import digest
from pcastream.engine import Progress, no_progress
from pcastream.errors import ConflictError, OptionError
from pcastream.model.state import ModelSettings, ModelState
from pcastream.operations import answers
from pcastream.operations.decompose import Decomposer, decomposer, refitted
from pcastream.operations.fit import Fitting, from_matrix
from pcastream.operations.fit_cache import Entry, SumsCache
from pcastream.operations.merge import merged
from pcastream.operations.spectrum_cache import SpectrumCache
from pcastream.operations.update import sum_increment
from pcastream.options import FitOptions, RunOptions, UpdateOptions
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums
from pcastream.workspace.models import ModelStore
from pcastream.workspace.names import Pointer, Receipt, checked_name, is_id

QUICK_COLUMNS = 512  # whose decomposition takes a few hundredths of a second


class TooSlowError(Exception):
    """With `quick`, work that would read a stored source or decompose a large matrix."""


@dataclass(frozen=True, eq=False)
class Outcome:
    state: ModelState
    answer: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Operations:
    store: ModelStore
    paths: PathPolicy
    progress: Progress = no_progress
    quick: bool = False

    def _decomposer(self, running: RunOptions, held: int = 0) -> Decomposer:
        def decompose(sums: Sums, recipe: ModelSettings, p: int) -> Spectrum:
            if self.quick and p > QUICK_COLUMNS:
                raise TooSlowError
            return decomposer(running, held)(sums, recipe, p)

        return decompose

    def _remembering(self, running: RunOptions, held: int = 0) -> Decomposer:
        return SpectrumCache(self.store, self._decomposer(running, held))

    def plan(self, source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """What a fit would do. It reads no rows and keeps nothing."""
        fitting = Fitting(source, FitOptions.parse(options), self.paths)
        cached = fitting.dataset.identities is not None and SumsCache(self.store, fitting).find() is not None
        return {"dry_run": True, "cached": cached, **fitting.described()}

    def fit(self, source: Any, name: str | None, options: Mapping[str, Any]) -> Outcome:
        started, name = time.perf_counter(), checked_name(name)
        fitting = Fitting(source, FitOptions.parse(options), self.paths)
        cache = SumsCache(self.store, fitting) if fitting.dataset.identities else None
        entry, rows_read = cache and cache.find(), 0
        if self.quick and cache:
            unlabelled = entry and fitting.options.label is not None and entry.tally.summary.sample.labels is None
            if not entry or (unlabelled and not cache.labels_path(entry.tally).exists()):
                raise TooSlowError
        elif self.quick and fitting.dataset.schema.width > QUICK_COLUMNS:
            raise TooSlowError
        if cache and not entry:
            entry, rows_read = cache.compute(self.progress)
        elif not entry:
            tally, rows_read = fitting.run(self.progress)
            entry = Entry(tally, fitting.resolver.notes + fitting.running_notes(), {})
        state = fitting.state(entry.tally, self._remembering(fitting.options))
        state = state.having(fitting.sample(entry.tally, cache.labels if cache else fitting.read_labels))
        if cache and cache.labels_were_read:
            rows_read = rows_read or entry.tally.summary.rows
        dataset = fitting.dataset
        first_of_a_list = dataset.shards[0].identity if str(dataset.family).endswith("/*") else None
        origin = digest(dataset.family, first_of_a_list) if cache else digest(state.sums_hash())
        notes = [*entry.notes, *fitting.notes(entry.tally)]
        return self._named(state, Pointer(name, state.id, origin), notes, rows_read, started)

    def from_covariance(self, sigma: Any, name: str | None, options: Mapping[str, Any]) -> Outcome:
        started, name = time.perf_counter(), checked_name(name)
        state = from_matrix(sigma, options, self.paths, self._remembering(RunOptions.among(options)))
        found = self._named(state, Pointer(name, state.id, digest(state.sums_hash())), [], 0, started)
        return replace(found, answer=found.answer | {"cached": False})

    def refit(self, model: str, name: str | None, options: Mapping[str, Any]) -> Outcome:
        """Without a `name`, a model that is given by name keeps it."""
        started, name = time.perf_counter(), checked_name(model if name is None and not is_id(model) else name)
        # The lock comes first, or an update that landed meanwhile would be lost.
        with self.store.name_lock(name):
            base = self.store.with_sample(self.store.get(model))
            state = refitted(base, options, self.paths, self._remembering(RunOptions.among(options), base.nbytes))
            kin = [pointer for pointer in self.store.names.all()[0] if pointer.model == base.id]
            pointer = replace(kin[0], name=name, model=state.id) if kin else Pointer(name, state.id)
            return self._moved(state, pointer, [], 0, started, bases=[base.id])

    def merge(self, models: Iterable[str | ModelState], name: str | None, running: RunOptions) -> Outcome:
        started = time.perf_counter()
        if name is None:
            raise OptionError("A merge needs a `name` for its result. Give one.")
        with self.store.name_lock(checked_name(name)):
            states = [model if isinstance(model, ModelState) else self.store.get(model) for model in models]
            state, notes = merged(states, self._decomposer(running, sum(s.nbytes for s in states)))
            pointer = Pointer(name, state.id, digest(state.sums_hash()))
            return self._moved(state, pointer, notes, 0, started, bases=[s.id for s in states])

    def update(
        self, source: Any, name: str | None, options: Mapping[str, Any], once: tuple[str, str] | None = None
    ) -> Outcome:
        """`once` is the hashes of an idempotency key and of its request."""
        started, name, parsed = time.perf_counter(), checked_name(name), UpdateOptions.parse(options)
        if once and (earlier := self.replayed(name, once)):
            return earlier
        base = self.store.with_sample(self.store.get(name))
        if self.quick and base.p > QUICK_COLUMNS:
            raise TooSlowError
        # The rows are summed outside the lock, and added to whatever the name points at by then.
        increment = sum_increment(base, source, parsed, self.paths, self.progress)
        with self.store.name_lock(name):
            if once and (earlier := self.replayed(name, once)):
                return earlier
            current = base if self.store.resolve(name) == base.id else self.store.with_sample(self.store.get(name))
            state, former = increment.added_to(current, decomposer(parsed)), self.store.names.get(name)
            assert former is not None
            answer = answers.fitted(state, name, increment.summary.rows, started, increment.notes + state.warnings())
            receipt = once and Receipt(*once, state.id, state.sums.n, answer["explained"])
            self.store.put(state, replace(former, model=state.id, updates=former.updates + 1), receipt)
        return Outcome(state, answer)

    def replayed(self, name: str, once: tuple[str, str]) -> Outcome | None:
        """The answer that this idempotency key has had already."""
        if (receipt := self.store.names.receipt(name, once[0])) is None:
            return None
        if receipt.body != once[1]:
            raise ConflictError("This Idempotency-Key was used for another request. Give each update a key of its own.")
        state, note = self.store.get(name), "An earlier request with this Idempotency-Key made this update."
        answer = answers.fitted(state, name, 0, time.perf_counter(), [note])
        return Outcome(state, answer | {"model": receipt.model, "n": receipt.n, "explained": receipt.explained})

    def _named(self, state: ModelState, pointer: Pointer, notes: list[str], rows_read: int, started: float) -> Outcome:
        with self.store.name_lock(pointer.name):
            return self._moved(state, pointer, notes, rows_read, started, bases=[])

    def _moved(
        self, state: ModelState, pointer: Pointer, notes: list[str], rows_read: int, started: float, bases: list[str]
    ) -> Outcome:
        former, warnings = self.store.names.get_unless_damaged(pointer.name), notes + state.warnings()
        if former and former.model not in (state.id, *bases) and (former.updates or former.origin != pointer.origin):
            lost = (
                f"had updates ({former.updates:,}) that this fit lacks"
                if former.updates
                else "came from another source"
            )
            warnings.append(
                f"The name {pointer.name!r} has moved. Its former model, {former.model}, {lost}. "
                "To keep that one, give its id a name."
            )
        self.store.put(state, pointer)
        return Outcome(state, answers.fitted(state, pointer.name, rows_read, started, warnings))
