"""Sums to a solution: the decomposition, the choice of k, and refits."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pcastream.engine.machine import blas_threads, memory_limit, thread_limit
from pcastream.engine.plan import FEWER_COLUMNS, SLACK, too_little_memory
from pcastream.errors import OptionError, listed, quoted
from pcastream.options import Decomposing, Running
from pcastream.solution import Recipe, Solution
from pcastream.sources.paths import Reach
from pcastream.sources.per_column import column_weights
from pcastream.stats import spectrum
from pcastream.stats.scree import count_for
from pcastream.stats.spectrum import Spectrum
from pcastream.stats.sums import Sums
from pcastream.variables import Variables

# Finds the whole spectrum of so many variables; a workspace passes one that remembers.
Decomposer = Callable[[Sums, Recipe, int], Spectrum]


def decomposer(running: Running, held: int = 0) -> Decomposer:
    """`held` is the bytes of any models that the new one is made from."""

    def decompose(sums: Sums, recipe: Recipe, p: int) -> Spectrum:
        needed = spectrum.decomposition_bytes(p, "error" if sums.pairs is None else "mean") + held + SLACK
        if p > 256 and needed > (memory := memory_limit(running)):
            raise too_little_memory(needed, memory, FEWER_COLUMNS)
        with blas_threads(thread_limit(running)):
            return spectrum.decompose(sums, recipe.factors(sums, p), center=recipe.center)

    return decompose


def check_request(variables: Variables, recipe: Recipe, k: Any) -> None:
    """What can be refused before any data is read."""
    if isinstance(k, int):
        variables.check_count(k)
    if variables.targets and not recipe.center:
        raise OptionError("`targets` are regressed on deviations from the mean, so they need `center` true.")


def solve(variables: Variables, sums: Sums, recipe: Recipe, choice: Decomposing, decompose: Decomposer) -> Solution:
    check_request(variables, recipe, choice.k)
    if sums.n:
        sums.check_usable()
    # Under a half-life, the spread of a column that has come to rest dwindles without end.
    spectrum.check_magnitudes(sums, center=recipe.center, scale=recipe.scale and recipe.half_life is None)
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
    recipe = replace(
        old, **{name: getattr(choice, name) for name in ("center", "scale") if given.get(name) is not None}
    )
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
