"""Population PCA: a model from a covariance matrix."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pcastream.errors import DataError, OptionError
from pcastream.model.solving import solve
from pcastream.operations.decompose import decomposer
from pcastream.operations.environment import Environment, Outcome
from pcastream.options import (
    ColumnOptions,
    DecomposeOptions,
    ModelSettings,
    ReadOptions,
    RunOptions,
    ScaleSettings,
    whole,
)
from pcastream.rows.variables import Variables
from pcastream.sources.columns.per_column import column_weights
from pcastream.sources.columns.reading import open_side_column, read_whole
from pcastream.sources.columns.resolver import ColumnResolver
from pcastream.sources.opening import open_source
from pcastream.stats.spectrum import covariance_sums


def fit_covariance(sigma: Any, options: Mapping[str, Any], env: Environment) -> Outcome:
    """`options` may have `mean` and `n`, and the options that choose the components."""
    paths, decompose = env.paths, decomposer(RunOptions.among(options), env)
    given = {name: value for name, value in options.items() if name not in RunOptions.declared() and value is not None}
    mean, n = given.pop("mean", None), given.pop("n", None)
    reading = ReadOptions.parse({name: given.pop(name) for name in ReadOptions.declared() if name in given})
    choice, source = DecomposeOptions.parse(given), open_source(sigma, reading, paths)
    resolver = ColumnResolver(source, paths)
    columns = resolver.chosen(ColumnOptions(), np.array([], np.int64))
    if source.schema.grid and len(source.schema.grid.shape) > 1:
        raise DataError("A covariance must be a square matrix, and this has more than two axes.")
    if len(matrix := read_whole(source, columns, len(columns))) > len(columns):
        raise DataError(
            f"A covariance must be a square matrix, and this has more rows than its {len(columns)} columns."
        )
    if isinstance(mean, str) and "," in mean:
        mean = mean.split(",")
    try:
        mean = None if mean is None else np.array(open_side_column(mean, "mean", paths).whole(), np.float64)
    except (ValueError, TypeError) as error:
        raise error if hasattr(error, "code") else DataError("`mean` must be numbers, one for each variable.") from None
    sums = covariance_sums(matrix, mean, None if n is None else whole(2)("n", n))
    del matrix
    if not choice.center and n is None:
        raise OptionError("`center` false needs the number of rows, and this covariance came without. Give `n`.")
    names = source.schema.names
    variables = Variables.plain(len(columns), names and tuple(names[i] for i in columns))
    settings = ModelSettings(**vars(choice.part(ScaleSettings)))
    settings = replace(settings, column_weights=column_weights(choice.column_weights, variables, paths))
    return Outcome(solve(variables, sums, settings, choice, decompose))
