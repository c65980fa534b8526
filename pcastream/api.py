"""The functions of the Python door. None of them touches a workspace."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pcastream.engine import no_progress
from pcastream.fitting import Fitting, from_matrix
from pcastream.merging import merged
from pcastream.model import Model, load, solution_of, warn_all
from pcastream.options import FLAG, FitOptions, ProjectOptions, Running, UpdateOptions
from pcastream.projecting import Projection
from pcastream.sinks.choosing import output_path
from pcastream.solving import decomposer, refitted
from pcastream.sources.paths import Reach
from pcastream.updating import sum_increment


def fit(source: Any, **options: Any) -> Model:
    """Fit a PCA in one pass over a path, URL, array or data frame of n rows and p columns.

    docs/options.md lists the options. What the user should know, such as columns left out, comes as warnings.
    """
    fitting = Fitting(source, FitOptions.parse(options), Reach())
    tally, _ = fitting.run(no_progress)
    solution = fitting.solution(tally, decomposer(fitting.options))
    solution = replace(solution, sample=fitting.sample(tally, fitting.read_labels))
    warn_all([*fitting.resolver.notes, *fitting.notes(tally), *fitting.running_notes(), *solution.warnings()])
    return Model(solution)


def from_covariance(
    sigma: Any, mean: Any = None, n: int | None = None, k: int | str | None = None, scale: bool = False, **options: Any
) -> Model:
    """Population PCA of a (p, p) covariance. It also takes `variance`, `center` and `column_weights`."""
    given = {"mean": mean, "n": n, "k": k, "scale": scale, **options}
    solution = from_matrix(sigma, given, Reach(), decomposer(Running.among(options)))
    warn_all(solution.warnings())
    return Model(solution)


def merge(models: Iterable[Model | str | os.PathLike[str]]) -> Model:
    """The model of all the rows of these models, or model files. It keeps the largest k among them."""
    given = [models] if isinstance(models, Model | str | os.PathLike) else models
    opened = [load(model) if isinstance(model, str | os.PathLike) else model for model in given]
    solution, notes = merged([solution_of(model) for model in opened], decomposer(Running()))
    warn_all(notes + solution.warnings())
    return Model(solution)


def project(model: Model, source: Any, out: str | os.PathLike[str], overwrite: bool = False, **options: Any) -> None:
    """Stream the scores of a source into a Zarr store, or a Parquet, NPY or CSV file, by the name of `out`."""
    projection = Projection(solution_of(model), source, ProjectOptions.parse(options), Reach())
    projection.write(output_path(out), overwrite=FLAG("overwrite", overwrite))
    warn_all(projection.warnings)


def refit(model: Model, options: Mapping[str, Any]) -> Model:
    decompose = decomposer(Running.among(options), solution_of(model).nbytes)
    solution = refitted(solution_of(model), options, Reach(), decompose)
    warn_all(solution.warnings(), stacklevel=4)
    return Model(solution)


def update(model: Model, rows: Any, options: Mapping[str, Any]) -> Model:
    parsed = UpdateOptions.parse(options)
    increment = sum_increment(solution_of(model), rows, parsed, Reach(), no_progress)
    warn_all(increment.notes, stacklevel=4)
    return Model(increment.added_to(increment.base, decomposer(parsed)))
