"""Sums to a state: the decomposition, the choice of k, and refits."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pcastream.engine.machine import blas_threads, memory_limit, thread_limit
from pcastream.engine.plan import FEWER_COLUMNS, SLACK, too_little_memory
from pcastream.errors import OptionError, listed, quoted
from pcastream.model.state import ModelSettings, ModelState
from pcastream.options import DecomposeOptions, RunOptions
from pcastream.rows.variables import Variables
from pcastream.sources.columns.per_column import column_weights
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats import spectrum
from pcastream.stats.scree import count_for
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums

# Finds the whole spectrum of so many variables; a workspace passes one that remembers.
Decomposer = Callable[[Sums, ModelSettings, int], Spectrum]


def decomposer(running: RunOptions, held: int = 0) -> Decomposer:
    """`held` is the bytes of any models that the new one is made from."""

    def decompose(sums: Sums, recipe: ModelSettings, p: int) -> Spectrum:
        needed = spectrum.decomposition_bytes(p, "error" if sums.pairs is None else "mean") + held + SLACK
        if p > 256 and needed > (memory := memory_limit(running)):
            raise too_little_memory(needed, memory, FEWER_COLUMNS)
        with blas_threads(thread_limit(running)):
            return spectrum.decompose(sums, recipe.factors(sums, p), center=recipe.center)

    return decompose


def check_request(variables: Variables, recipe: ModelSettings, k: Any) -> None:
    """What can be refused before any data is read."""
    if isinstance(k, int):
        variables.check_count(k)
    if variables.targets and not recipe.center:
        raise OptionError("`targets` are regressed on deviations from the mean, so they need `center` true.")


def solve(
    variables: Variables, sums: Sums, recipe: ModelSettings, choice: DecomposeOptions, decompose: Decomposer
) -> ModelState:
    check_request(variables, recipe, choice.k)
    if sums.n:
        sums.check_usable()
    # Under a half-life, the spread of a column that has come to rest dwindles without end.
    spectrum.check_magnitudes(sums, center=recipe.center, scale=recipe.scale and recipe.half_life is None)
    return with_chosen_k(ModelState(variables, sums, recipe, decompose(sums, recipe, variables.p)), choice)


def _count(state: ModelState, choice: DecomposeOptions) -> int:
    if isinstance(choice.k, str):
        state.need_full_sums("A rule for `k`")
        if choice.k == "gavish-donoho":
            state.need_rows("The rule gavish-donoho")
        return max(1, state.scree().suggested[choice.k])
    if choice.variance is not None:
        count = count_for(state.scree(), choice.variance)
        if count is None:
            state.need_full_sums("So large a `variance`")
        return count or state.p
    return choice.k or state.k


def with_chosen_k(state: ModelState, choice: DecomposeOptions) -> ModelState:
    k, found = _count(state, choice), state.spectrum
    if state.is_iterative:
        found = replace(found, eigenvalues=found.eigenvalues[:k])
    return replace(state, spectrum=found.leading(k))


def refitted(state: ModelState, given: Mapping[str, Any], paths: PathPolicy, decompose: Decomposer) -> ModelState:
    """Of the options that are not in `given`, the model's own stay."""
    given = {name: value for name, value in given.items() if name not in RunOptions.declared()}
    if unread := [name for name in given if name not in DecomposeOptions.declared()]:
        raise OptionError(
            f"A refit reads no data, so it cannot take {listed(unread)}. It takes: {', '.join(DecomposeOptions.declared())}."
        )
    choice, old = DecomposeOptions.parse(given), state.recipe
    recipe = replace(
        old, **{name: getattr(choice, name) for name in ("center", "scale") if given.get(name) is not None}
    )
    if "column_weights" in given:
        recipe = replace(recipe, column_weights=column_weights(choice.column_weights, state.variables, paths))
    if choice.k is None and choice.variance is None:
        choice = replace(choice, k=state.p if "k" in given and not state.is_iterative else state.k)
    same = not recipe_difference(recipe, old)
    if same and _count(state, choice) <= state.k:
        return with_chosen_k(state, choice)
    state.need_full_sums("More components" if same else "Another `center`, `scale` or `column_weights`")
    if not recipe.center:
        state.need_rows("`center` false")
    found = solve(state.variables, state.sums, recipe, choice, decompose)
    turned = found.spectrum.aligned(state.spectrum.axes) if same else found.spectrum
    return replace(found, spectrum=turned, sample=state.sample)


def recipe_difference(a: ModelSettings, b: ModelSettings) -> str | None:
    for (name, mine), theirs in zip(a.settings().items(), b.settings().values(), strict=True):
        if mine != theirs and name != "precision":
            return f"`{name}` is {quoted(mine)} in one and {quoted(theirs)} in another"
    return None if np.array_equal(a.column_weights, b.column_weights) else "their `column_weights` differ"  # type: ignore[arg-type]
