"""Sums to a solution: the choice of k, and what makes a new model of old ones without reading data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcastream.engine.machine import blas_threads, memory_limit, thread_limit
from pcastream.engine.plan import too_little_memory
from pcastream.errors import DataError, InputError, OptionError, listed, quoted
from pcastream.options import Decomposing, Running
from pcastream.solution import Recipe, Solution
from pcastream.sources.paths import Reach
from pcastream.sources.per_column import column_weights
from pcastream.stats import Array, spectrum
from pcastream.stats.scree import count_for
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums, merge
from pcastream.variables import Variables

# Finds the whole spectrum of so many variables; a workspace passes one that remembers.
Decomposer = Callable[[Sums, Recipe, int], Spectrum]


def decomposer(running: Running) -> Decomposer:
    def decompose(sums: Sums, recipe: Recipe, p: int) -> Spectrum:
        needed = spectrum.decomposition_bytes(p, "error" if sums.pairs is None else "mean")
        if p > 256 and needed > (memory := memory_limit(running)):
            raise too_little_memory(needed, memory, for_columns=True)
        with blas_threads(thread_limit(running)):
            return spectrum.decompose(sums, recipe.factors(sums, p), center=recipe.center)

    return decompose


def check_request(variables: Variables, recipe: Recipe, k: Any) -> None:
    """What can be refused before any data is read."""
    if isinstance(k, int) and k > variables.p:
        raise OptionError(f"`k` is {k}, and there are only {variables.p} variables. Give 1 to {variables.p}.")
    if variables.targets and not recipe.center:
        raise OptionError("`targets` are regressed on deviations from the mean, so they need `center` true.")


def solve(variables: Variables, sums: Sums, recipe: Recipe, choice: Decomposing, decompose: Decomposer) -> Solution:
    check_request(variables, recipe, choice.k)
    if sums.n:
        sums.check_usable()
    if len(empty := np.flatnonzero(sums.observed == 0)):
        raise DataError(
            f"Column {listed(map(variables.label, empty.tolist()))} has no value to take a mean of. Exclude it."
        )
    spectrum.check_magnitudes(sums, center=recipe.center, scale=recipe.scale)
    return with_chosen_k(Solution(variables, sums, recipe, decompose(sums, recipe, variables.p)), choice)


def _count(solution: Solution, choice: Decomposing) -> int:
    if isinstance(choice.k, str):
        solution.need_full_sums("A rule for `k`")
        if choice.k == "gavish-donoho":
            solution.need_rows("The rule gavish-donoho")
        return max(1, solution.scree().suggested[choice.k])
    if choice.variance is not None:
        count = count_for(solution.scree(), choice.variance)
        if count is None:
            solution.need_full_sums("So large a `variance`")
        return count or solution.p
    return choice.k or solution.k


def with_chosen_k(solution: Solution, choice: Decomposing) -> Solution:
    k, found = _count(solution, choice), solution.spectrum
    if solution.is_iterative:
        found = replace(found, eigenvalues=found.eigenvalues[:k])
    return replace(solution, spectrum=found.leading(k))


def refitted(solution: Solution, given: Mapping[str, Any], reach: Reach, decompose: Decomposer) -> Solution:
    """Of the options that are not in `given`, the model's own stay."""
    given = {name: value for name, value in given.items() if name not in Running.declared()}
    if unread := [name for name in given if name not in Decomposing.declared()]:
        raise OptionError(
            f"A refit reads no data, so it cannot take {listed(unread)}. It takes: {', '.join(Decomposing.declared())}."
        )
    choice, old = Decomposing.parse(given), solution.recipe
    recipe = replace(old, **{name: getattr(choice, name) for name in ("center", "scale") if name in given})
    if "column_weights" in given:
        recipe = replace(recipe, column_weights=column_weights(choice.column_weights, solution.variables, reach))
    if choice.k is None and choice.variance is None:
        choice = replace(choice, k=solution.p if "k" in given and not solution.is_iterative else solution.k)
    same = not recipe_difference(recipe, old)
    if same and _count(solution, choice) <= solution.k:
        return with_chosen_k(solution, choice)
    solution.need_full_sums("More components" if same else "Another `center`, `scale` or `column_weights`")
    if not recipe.center:
        solution.need_rows("`center` false")
    found = solve(solution.variables, solution.sums, recipe, choice, decompose)
    turned = found.spectrum.aligned(solution.spectrum.axes) if same else found.spectrum
    return replace(found, spectrum=turned, sample=solution.sample)


def recipe_difference(a: Recipe, b: Recipe) -> str | None:
    for (name, mine), theirs in zip(a.settings().items(), b.settings().values(), strict=True):
        if mine != theirs and name != "precision":
            return f"`{name}` is {quoted(mine)} in one and {quoted(theirs)} in another"
    return None if np.array_equal(a.column_weights, b.column_weights) else "their `column_weights` differ"  # type: ignore[arg-type]


def _order_of(first: Variables, other: Variables) -> "Array | None":
    """Where `other` has each of the columns of `first`; None if in the same places."""
    if first.names and other.names and first.names != other.names:
        for kind, part in (("variable", slice(first.p)), ("target", slice(first.p, None))):
            theirs = other.names[: other.p] if kind == "variable" else other.names[other.p :]
            if odd := sorted(set(first.names[part]) ^ set(theirs)):
                raise DataError(f"only one has the {kind} {listed(odd)}")
        if len(set(first.names)) < len(first.names) or len(other.names) != len(first.names):
            raise DataError("their columns repeat a name, and are in different orders")
        places = {name: i for i, name in enumerate(other.names)}
        return np.array([places[name] for name in first.names])
    if (first.p, len(first.positions)) != (other.p, len(other.positions)):
        raise DataError(
            f"one has {first.p:,} variables and {len(first.targets)} targets, "
            f"another {other.p:,} and {len(other.targets)}"
        )
    if (first.names is None) != (other.names is None):
        raise DataError("one has column names, and another has none")
    cells = first.grid.cells_in(other.grid)[first.positions] if first.grid and other.grid else first.positions
    if first.names or np.array_equal(cells, other.positions):
        return None
    if not np.array_equal(np.sort(cells), np.sort(other.positions)) or first.targets:
        raise DataError("they use different columns or cells of their sources")
    ascending = np.argsort(other.positions)
    return ascending[np.searchsorted(other.positions[ascending], cells)]


def comparable_sums(first: Solution, other: Solution) -> Sums:
    """The sums of `other` with the columns of `first`. Refuses models that describe different things."""
    try:
        order, recipe = _order_of(first.variables, other.variables), other.recipe
        if order is not None and recipe.column_weights is not None:
            recipe = replace(recipe, column_weights=recipe.column_weights[order[: other.p]])
        if difference := recipe_difference(first.recipe, recipe):
            raise DataError(difference)
    except DataError as error:
        cause = str(error).rstrip(".")
        raise DataError(f"The models {first.id} and {other.id} cannot be merged: {cause}. Fit them alike.") from None
    return other.sums if order is None else other.sums.take(order)


def merged(solutions: Sequence[Solution], decompose: Decomposer) -> tuple[Solution, list[str]]:
    if not solutions:
        raise InputError("There are no models to merge. Give some.")
    for solution in solutions:
        solution.need_full_sums("A merge")
        solution.need_rows("A merge")
    first = solutions[0]
    sums = merge(*(comparable_sums(first, solution) for solution in solutions))
    fast = any(solution.recipe.precision == "fast" for solution in solutions)
    recipe = replace(first.recipe, precision="fast" if fast else "exact")
    markers = tuple(sorted({marker for solution in solutions for marker in solution.variables.na}))
    found = solve(
        replace(first.variables, na=markers), sums, recipe, Decomposing(k=max(s.k for s in solutions)), decompose
    )
    repeated = len({solution.id for solution in solutions}) < len(solutions)
    return found, ["A model is given more than once, so its rows count more than once."] * repeated
