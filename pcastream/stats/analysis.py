"""Loadings and principal component regression."""

from dataclasses import dataclass

import numpy as np

from pcastream.stats import Array
from pcastream.stats.merging import FullSums


@dataclass(frozen=True, eq=False)
class Loadings:
    """Each is (k, p), as FactoMineR defines them. A constant variable has a correlation of 0."""

    correlation: Array  # between a component's scores and a variable
    contribution: Array  # a variable's share of a component, in percent
    cos2: Array  # a component's share of a variable


@dataclass(frozen=True, eq=False)
class Regression:
    """targets ≈ rows @ coefficients.T + intercept, in the original units."""

    coefficients: Array  # (targets, p)
    intercept: Array
    r2: Array


def loadings(axes: Array, roots: Array, spreads: Array) -> Loadings:
    """`spreads` is the standard deviation of each variable as it was decomposed."""
    covariance = axes * roots[:, None]
    correlation = np.clip(np.divide(covariance, spreads, out=np.zeros_like(axes), where=spreads > 0), -1, 1)
    return Loadings(correlation, 100 * axes**2, correlation**2)


def regression(sums: FullSums, factors: Array, axes: Array, whitening: Array) -> Regression:
    """Least squares of the columns past the first p on the scores, which are uncorrelated."""
    p = len(factors)
    covariance = sums.target_scatter(p) / sums.divisor
    to_white_scores = axes * factors * whitening[:, None]
    slopes = covariance @ to_white_scores.T
    coefficients = slopes @ to_white_scores
    variances = sums.squares[p:] / sums.divisor
    r2 = np.divide((slopes**2).sum(1), variances, out=np.zeros_like(variances), where=variances > 0)
    return Regression(coefficients, sums.mean[p:] - coefficients @ sums.mean[:p], np.minimum(r2, 1.0))
