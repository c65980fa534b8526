"""The functions of the Python door. None of them touches a workspace."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pcastream.engine import no_progress
from pcastream.model.public import Model, load, state_of, warn_all
from pcastream.operations.decompose import decomposer, refitted
from pcastream.operations.fit import Fitting, from_matrix
from pcastream.operations.merge import merged
from pcastream.operations.project import Projection
from pcastream.operations.update import sum_increment
from pcastream.options import FLAG, FitOptions, ProjectOptions, RunOptions, UpdateOptions
from pcastream.sinks.choosing import output_path
from pcastream.sources.storage.policy import PathPolicy


def fit(source: Any, **options: Any) -> Model:
    """Fit a PCA in one pass over a path, URL, array or data frame of n rows and p columns.

    docs/options.md lists the options. What the user should know, such as columns left out, comes as warnings.
    """
    fitting = Fitting(source, FitOptions.parse(options), PathPolicy())
    tally, _ = fitting.run(no_progress)
    state = fitting.state(tally, decomposer(fitting.options))
    state = replace(state, sample=fitting.sample(tally, fitting.read_labels))
    warn_all([*fitting.resolver.notes, *fitting.notes(tally), *fitting.running_notes(), *state.warnings()])
    return Model(state)


def from_covariance(
    sigma: Any, mean: Any = None, n: int | None = None, k: int | str | None = None, scale: bool = False, **options: Any
) -> Model:
    """Population PCA of a (p, p) covariance. It also takes `variance`, `center` and `column_weights`."""
    given = {"mean": mean, "n": n, "k": k, "scale": scale, **options}
    state = from_matrix(sigma, given, PathPolicy(), decomposer(RunOptions.among(options)))
    warn_all(state.warnings())
    return Model(state)


def merge(models: Iterable[Model | str | os.PathLike[str]]) -> Model:
    """The model of all the rows of these models, or model files. It keeps the largest k among them."""
    given = [models] if isinstance(models, Model | str | os.PathLike) else models
    opened = [load(model) if isinstance(model, str | os.PathLike) else model for model in given]
    state, notes = merged([state_of(model) for model in opened], decomposer(RunOptions()))
    warn_all(notes + state.warnings())
    return Model(state)


def project(model: Model, source: Any, out: str | os.PathLike[str], overwrite: bool = False, **options: Any) -> None:
    """Stream the scores of a source into a Zarr store, or a Parquet, NPY or CSV file, by the name of `out`."""
    projection = Projection(state_of(model), source, ProjectOptions.parse(options), PathPolicy())
    projection.write(output_path(out), overwrite=FLAG("overwrite", overwrite))
    warn_all(projection.warnings)


def refit(model: Model, options: Mapping[str, Any]) -> Model:
    decompose = decomposer(RunOptions.among(options), state_of(model).nbytes)
    state = refitted(state_of(model), options, PathPolicy(), decompose)
    warn_all(state.warnings(), stacklevel=4)
    return Model(state)


def update(model: Model, rows: Any, options: Mapping[str, Any]) -> Model:
    parsed = UpdateOptions.parse(options)
    increment = sum_increment(state_of(model), rows, parsed, PathPolicy(), no_progress)
    warn_all(increment.notes, stacklevel=4)
    return Model(increment.added_to(increment.base, decomposer(parsed)))
