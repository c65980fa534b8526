"""What makes a model and gives it a name. The command line, the service and `Workspace` all come here."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pcastream import reports
from pcastream.engine import Progress, no_progress
from pcastream.errors import ConflictError, OptionError
from pcastream.fitting import Fitting, from_matrix
from pcastream.merging import merged
from pcastream.options import FitOptions, Running, UpdateOptions
from pcastream.solution import Recipe, Solution
from pcastream.solving import Decomposer, decomposer, refitted
from pcastream.sources.paths import Reach
from pcastream.sources.shard import digest
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums
from pcastream.updating import sum_increment
from pcastream.workspace.names import Pointer, Receipt, checked_name, is_id
from pcastream.workspace.shelf import Shelf
from pcastream.workspace.spectra import SpectrumCache
from pcastream.workspace.tallies import Entry, SumsCache

QUICK_COLUMNS = 512  # whose decomposition takes a few hundredths of a second


class NotQuickError(Exception):
    """With `quick`, work that would read a stored source or decompose a large matrix."""


@dataclass(frozen=True, eq=False)
class Outcome:
    solution: Solution
    answer: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Operations:
    shelf: Shelf
    reach: Reach
    progress: Progress = no_progress
    quick: bool = False

    def _decomposer(self, running: Running, held: int = 0) -> Decomposer:
        def decompose(sums: Sums, recipe: Recipe, p: int) -> Spectrum:
            if self.quick and p > QUICK_COLUMNS:
                raise NotQuickError
            return decomposer(running, held)(sums, recipe, p)

        return decompose

    def _remembering(self, running: Running, held: int = 0) -> Decomposer:
        return SpectrumCache(self.shelf, self._decomposer(running, held))

    def plan(self, source: Any, options: Mapping[str, Any]) -> dict[str, Any]:
        """What a fit would do. It reads no rows and keeps nothing."""
        fitting = Fitting(source, FitOptions.parse(options), self.reach)
        cached = fitting.dataset.identities is not None and SumsCache(self.shelf, fitting).find() is not None
        return {"dry_run": True, "cached": cached, **fitting.described()}

    def fit(self, source: Any, name: str | None, options: Mapping[str, Any]) -> Outcome:
        started, name = time.perf_counter(), checked_name(name)
        fitting = Fitting(source, FitOptions.parse(options), self.reach)
        cache = SumsCache(self.shelf, fitting) if fitting.dataset.identities else None
        entry, rows_read = cache and cache.find(), 0
        if self.quick and cache:
            unlabelled = entry and fitting.options.label is not None and entry.tally.summary.sample.labels is None
            if not entry or (unlabelled and not cache.labels_path(entry.tally).exists()):
                raise NotQuickError
        elif self.quick and fitting.dataset.schema.width > QUICK_COLUMNS:
            raise NotQuickError
        if cache and not entry:
            entry, rows_read = cache.compute(self.progress)
        elif not entry:
            tally, rows_read = fitting.run(self.progress)
            entry = Entry(tally, fitting.resolver.notes + fitting.running_notes(), {})
        solution = fitting.solution(entry.tally, self._remembering(fitting.options))
        solution = solution.having(fitting.sample(entry.tally, cache.labels if cache else fitting.read_labels))
        if cache and cache.labels_were_read:
            rows_read = rows_read or entry.tally.summary.rows
        dataset = fitting.dataset
        first_of_a_list = dataset.shards[0].identity if str(dataset.family).endswith("/*") else None
        origin = digest(dataset.family, first_of_a_list) if cache else digest(solution.sums_hash())
        notes = [*entry.notes, *fitting.notes(entry.tally)]
        return self._named(solution, Pointer(name, solution.id, origin), notes, rows_read, started)

    def from_covariance(self, sigma: Any, name: str | None, options: Mapping[str, Any]) -> Outcome:
        started, name = time.perf_counter(), checked_name(name)
        solution = from_matrix(sigma, options, self.reach, self._remembering(Running.among(options)))
        found = self._named(solution, Pointer(name, solution.id, digest(solution.sums_hash())), [], 0, started)
        return replace(found, answer=found.answer | {"cached": False})

    def refit(self, model: str, name: str | None, options: Mapping[str, Any]) -> Outcome:
        """Without a `name`, a model that is given by name keeps it."""
        started, name = time.perf_counter(), checked_name(model if name is None and not is_id(model) else name)
        # The lock comes first, or an update that landed meanwhile would be lost.
        with self.shelf.name_lock(name):
            base = self.shelf.with_sample(self.shelf.get(model))
            solution = refitted(base, options, self.reach, self._remembering(Running.among(options), base.nbytes))
            kin = [pointer for pointer in self.shelf.names.all()[0] if pointer.model == base.id]
            pointer = replace(kin[0], name=name, model=solution.id) if kin else Pointer(name, solution.id)
            return self._moved(solution, pointer, [], 0, started, bases=[base.id])

    def merge(self, models: Iterable[str | Solution], name: str | None, running: Running) -> Outcome:
        started = time.perf_counter()
        if name is None:
            raise OptionError("A merge needs a `name` for its result. Give one.")
        with self.shelf.name_lock(checked_name(name)):
            solutions = [model if isinstance(model, Solution) else self.shelf.get(model) for model in models]
            solution, notes = merged(solutions, self._decomposer(running, sum(s.nbytes for s in solutions)))
            pointer = Pointer(name, solution.id, digest(solution.sums_hash()))
            return self._moved(solution, pointer, notes, 0, started, bases=[s.id for s in solutions])

    def update(
        self, source: Any, name: str | None, options: Mapping[str, Any], once: tuple[str, str] | None = None
    ) -> Outcome:
        """`once` is the hashes of an idempotency key and of its request."""
        started, name, parsed = time.perf_counter(), checked_name(name), UpdateOptions.parse(options)
        if once and (earlier := self.replayed(name, once)):
            return earlier
        base = self.shelf.with_sample(self.shelf.get(name))
        if self.quick and base.p > QUICK_COLUMNS:
            raise NotQuickError
        # The rows are summed outside the lock, and added to whatever the name points at by then.
        increment = sum_increment(base, source, parsed, self.reach, self.progress)
        with self.shelf.name_lock(name):
            if once and (earlier := self.replayed(name, once)):
                return earlier
            current = base if self.shelf.resolve(name) == base.id else self.shelf.with_sample(self.shelf.get(name))
            solution, former = increment.added_to(current, decomposer(parsed)), self.shelf.names.get(name)
            assert former is not None
            answer = reports.fitted(
                solution, name, increment.summary.rows, started, increment.notes + solution.warnings()
            )
            receipt = once and Receipt(*once, solution.id, solution.sums.n, answer["explained"])
            self.shelf.put(solution, replace(former, model=solution.id, updates=former.updates + 1), receipt)
        return Outcome(solution, answer)

    def replayed(self, name: str, once: tuple[str, str]) -> Outcome | None:
        """The answer that this idempotency key has had already."""
        if (receipt := self.shelf.names.receipt(name, once[0])) is None:
            return None
        if receipt.body != once[1]:
            raise ConflictError("This Idempotency-Key was used for another request. Give each update a key of its own.")
        solution, note = self.shelf.get(name), "An earlier request with this Idempotency-Key made this update."
        answer = reports.fitted(solution, name, 0, time.perf_counter(), [note])
        return Outcome(solution, answer | {"model": receipt.model, "n": receipt.n, "explained": receipt.explained})

    def _named(self, solution: Solution, pointer: Pointer, notes: list[str], rows_read: int, started: float) -> Outcome:
        with self.shelf.name_lock(pointer.name):
            return self._moved(solution, pointer, notes, rows_read, started, bases=[])

    def _moved(
        self, solution: Solution, pointer: Pointer, notes: list[str], rows_read: int, started: float, bases: list[str]
    ) -> Outcome:
        former, warnings = self.shelf.names.get_unless_damaged(pointer.name), notes + solution.warnings()
        if former and former.model not in (solution.id, *bases) and (former.updates or former.origin != pointer.origin):
            lost = (
                f"had updates ({former.updates:,}) that this fit lacks"
                if former.updates
                else "came from another source"
            )
            warnings.append(
                f"The name {pointer.name!r} has moved. Its former model, {former.model}, {lost}. "
                "To keep that one, give its id a name."
            )
        self.shelf.put(solution, pointer)
        return Outcome(solution, reports.fitted(solution, pointer.name, rows_read, started, warnings))
