"""The operations that make a model, with a workspace: they use its cache, store the model and point a name at it."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pcastream.disk.hashing import digest
from pcastream.errors import ConflictError, Notice, OptionError
from pcastream.model.public import Model, state_of
from pcastream.model.state import ModelState
from pcastream.operations.answers import FitAnswer, PlanAnswer, fit_answer, table_answer
from pcastream.operations.environment import Environment, Outcome
from pcastream.operations.fit import fit_source, plan_fit
from pcastream.operations.merge import merge_models
from pcastream.operations.population import fit_covariance
from pcastream.operations.refit import refit
from pcastream.operations.update import sum_increment
from pcastream.options import RunOptions
from pcastream.workspace.models import ModelStore
from pcastream.workspace.names import Pointer, Receipt, checked_name, is_id


class Idempotency(NamedTuple):
    """The hashes of an idempotency key and of the request that carried it."""

    key: str
    request: str


class Named(NamedTuple):
    answer: FitAnswer
    state: ModelState


class NamedOperations:
    """The command line, the service and `Workspace` make their models through this."""

    def __init__(self, store: ModelStore, env: Environment | None = None) -> None:
        self.store, self.env = store, replace(env or Environment(), cache=store.cache)

    def plan(self, data: Any, options: Mapping[str, Any]) -> PlanAnswer:
        return plan_fit(data, options, self.env)

    def fit(self, data: Any, name: str | None, options: Mapping[str, Any]) -> Named:
        started, name = time.perf_counter(), checked_name(name)
        outcome = fit_source(data, options, self.env)
        with self.store.name_lock(name):
            return self._move(_pointer(name, outcome), outcome, started)

    def from_covariance(self, sigma: Any, name: str | None, options: Mapping[str, Any]) -> Named:
        started, name = time.perf_counter(), checked_name(name)
        outcome = fit_covariance(sigma, options, self.env)
        with self.store.name_lock(name):
            named = self._move(_pointer(name, outcome), outcome, started)
        named.answer.cached = False
        return named

    def refit(self, model: str, name: str | None, options: Mapping[str, Any]) -> Named:
        """Without a `name`, a model that is given by name keeps it."""
        started, name = time.perf_counter(), checked_name(model if name is None and not is_id(model) else name)
        # The lock comes first, or an update that landed meanwhile would be lost.
        with self.store.name_lock(name):
            base = self.store.get_with_sample(model)
            outcome = refit(base, options, self.env)
            former = next((one for one in self.store.names.all()[0] if one.model == base.id), Pointer(name, base.id))
            return self._move(replace(former, name=name, model=outcome.state.id), outcome, started, [base.id])

    def merge(self, models: Iterable[str | Model], name: str | None, running: RunOptions) -> Named:
        started = time.perf_counter()
        if name is None:
            raise OptionError("A merge needs a `name` for its result. Give one.")
        with self.store.name_lock(checked_name(name)):
            states = [state_of(model) if isinstance(model, Model) else self.store.get(model) for model in models]
            outcome = merge_models(states, running, self.env)
            return self._move(_pointer(name, outcome), outcome, started, [state.id for state in states])

    def update(self, data: Any, name: str | None, options: Mapping[str, Any], once: Idempotency | None = None) -> Named:
        started, name = time.perf_counter(), checked_name(name)
        if earlier := self.replayed(name, once):
            return earlier
        # The rows are summed outside the lock, and added to whatever the name points at by then.
        increment = sum_increment(base := self.store.get_with_sample(name), data, options, self.env)
        with self.store.name_lock(name):
            if earlier := self.replayed(name, once):
                return earlier
            outcome = increment.added_to(
                base if self.store.resolve(name) == base.id else self.store.get_with_sample(name)
            )
            state, former = outcome.state, self.store.names.get(name)
            assert former is not None
            answer = fit_answer(state, name, outcome.rows_read, started, outcome.notices)
            receipt = once and Receipt(*once, state.id, state.sums.n, answer.explained)
            self.store.put(state, replace(former, model=state.id, updates=former.updates + 1), receipt)
        return Named(answer, state)

    def replayed(self, name: str, once: Idempotency | None) -> Named | None:
        """The answer that this idempotency key has had already."""
        if once is None or (receipt := self.store.names.receipt(name, once.key)) is None:
            return None
        if receipt.body != once.request:
            raise ConflictError("This Idempotency-Key was used for another request. Give each update a key of its own.")
        notice = Notice("replayed", "An earlier request with this Idempotency-Key made this update.")
        answer = fit_answer(state := self.store.get(name), name, 0, time.perf_counter(), [notice])
        answer.model, answer.n, answer.explained = receipt.model, receipt.n, receipt.explained
        return Named(answer, state)

    def _move(self, pointer: Pointer, outcome: Outcome, started: float, bases: Sequence[str] = ()) -> Named:
        """Store the model and move the name, under its lock. Warns if the former model is not among `bases`."""
        former, notices = self.store.names.get_unless_damaged(pointer.name), outcome.notices
        if (
            former
            and former.model not in (pointer.model, *bases)
            and (former.updates or former.origin != pointer.origin)
        ):
            lost = "had updates ({updates:,}) that this fit lacks" if former.updates else "came from another source"
            text = (
                "The name {name!r} has moved. Its former model, {former}, "
                + lost
                + ". To keep that one, give its id a name."
            )
            notices.append(Notice("name_moved", text, name=pointer.name, former=former.model, updates=former.updates))
        self.store.put(outcome.state, pointer)
        answer = fit_answer(outcome.state, pointer.name, outcome.rows_read, started, notices)
        answer.table = table_answer(outcome.reading, outcome.state.variables)
        return Named(answer, outcome.state)


def _pointer(name: str, outcome: Outcome) -> Pointer:
    return Pointer(name, outcome.state.id, outcome.origin or digest(outcome.state.sums_hash()))
