"""Sums to eigenvalues and axes."""

from dataclasses import dataclass, replace

import numpy as np

from pcastream.errors import DataError
from pcastream.stats import EPS, Array
from pcastream.stats.sums import DiagonalSums, Sums


@dataclass(frozen=True, eq=False)
class Spectrum:
    eigenvalues: Array  # descending: all p, or the leading ones after an iterative fit
    axes: Array  # one unit row for each component kept
    total: float  # the trace, so it counts absent eigenvalues too
    residual: float | None = None  # what an iterative fit reached

    def leading(self, k: int) -> "Spectrum":
        return self if k == len(self.axes) else replace(self, axes=self.axes[:k].copy())

    def aligned(self, former: Array) -> "Spectrum":
        """A copy in which each axis has the sign that agrees with the same row of `former`."""
        axes, shared = self.axes.copy(), min(len(former), len(self.axes))
        axes[:shared][np.einsum("ij,ij->i", axes[:shared], former[:shared]) < 0] *= -1
        return replace(self, axes=axes)


def decomposition_bytes(p: int, missing: str) -> int:
    """The sums, the matrix, LAPACK's copy and workspace, and the axes."""
    return 8 * p * (p + 200) * (8 if missing == "mean" else 6)


def spreads(sums: DiagonalSums, *, center: bool) -> Array:
    """The root of the diagonal of the matrix that is decomposed, before any scaling."""
    with np.errstate(over="ignore"):
        squares = sums.squares() if center else sums.squares() + sums.weight * sums.mean**2
    return np.sqrt(squares / sums.divisor)


def is_constant(sums: DiagonalSums, spread: Array) -> Array:
    """A column whose weighted squares have underflowed counts too, as one that is at rest under a half-life does."""
    return spread * min(1.0, sums.divisor**0.5) < 1e-150


def multipliers(sums: DiagonalSums, *, center: bool, scale: bool, column_weights: "Array | None") -> Array:
    """What each centred variable is multiplied by. `scale` leaves a constant one as it is."""
    spread = spreads(sums, center=center)
    factors = 1 / np.where(is_constant(sums, spread), 1, spread) if scale else np.ones(len(spread))
    if column_weights is not None:
        factors[: len(column_weights)] *= column_weights
    return factors


def decompose(sums: Sums, factors: Array, *, center: bool) -> Spectrum:
    """The whole spectrum of the first len(factors) columns; any later ones are targets."""
    p = len(factors)
    matrix = sums.scatter(center=center)[:p, :p]
    with np.errstate(over="ignore", invalid="ignore"):
        matrix *= factors / sums.divisor
        matrix *= factors[:, None]
        total = float(matrix.trace())
    if not np.isfinite(total):
        raise DataError("The weighted values are too large: their squares overflow float64. Rescale them.")
    values, vectors = np.linalg.eigh(matrix)
    del matrix
    return Spectrum(np.maximum(values[::-1], 0.0), with_fixed_signs(vectors.T[::-1]), total)


def with_fixed_signs(axes: Array) -> Array:
    """Turn each row, in place if it can be, so that its largest entry is positive. Near ties go by the first."""
    axes = np.ascontiguousarray(axes)
    for axis in axes:
        sizes = np.abs(axis)
        axis *= np.sign(axis[(sizes >= sizes.max() * (1 - 1e-9)).argmax()])
    axes += 0.0  # turns -0.0 into 0.0
    return axes


def rounding_level(eigenvalues: Array, p: int, precision: str) -> float:
    """The size up to which an eigenvalue may be rounding alone."""
    return eigenvalues[0] * (1e-6 if precision == "fast" else max(p, 64) * EPS)


def covariance_sums(sigma: Array, mean: "Array | None", n: int | None) -> Sums:
    """Sums that have this covariance. Without `n` they have n = 0 and a divisor of 1."""
    if sigma.ndim != 2 or sigma.shape[0] != sigma.shape[1] or not sigma.size:
        raise DataError(f"A covariance must be a square matrix, and this has shape {sigma.shape}.")
    p = len(sigma)
    rounding = max(p, 64) * (EPS if sigma.dtype.kind != "f" else max(EPS, float(np.finfo(sigma.dtype).eps)))
    sigma = sigma.astype(np.float64)
    if not np.isfinite(sigma).all():
        row, column = np.argwhere(~np.isfinite(sigma))[0]
        raise DataError(f"The covariance has {sigma[row, column]} at row {row}, column {column}. Give finite values.")
    if np.abs(sigma).max() > 1e290:
        raise DataError("The covariance is too large for float64 to decompose. Rescale it.")
    # Judged as a correlation, so that a large variable cannot hide a fault in a small one.
    roots = np.sqrt(np.maximum(sigma.diagonal(), EPS * np.abs(sigma).max() + 1e-300))
    unit = sigma / roots / roots[:, None]
    lopsided = np.abs(unit - unit.T)
    if lopsided.max() > rounding:
        row, column = np.unravel_index(lopsided.argmax(), lopsided.shape)
        raise DataError(
            f"A covariance must be symmetric, and this has {sigma[row, column]} at row {row}, column {column} "
            f"but {sigma[column, row]} across the diagonal."
        )
    values = np.linalg.eigvalsh(unit)
    if values[0] < -rounding * max(values[-1], 1):
        raise DataError(
            "A covariance must be positive semidefinite, and this gives some direction a negative variance. "
            "Check its entries, or give them with more digits."
        )
    mean = np.zeros(p) if mean is None else mean.astype(np.float64)
    if mean.shape != (p,) or not np.isfinite(mean).all():
        raise DataError(f"`mean` must be {p} finite numbers, one for each variable of the covariance.")
    weight = float(n or 2)
    return Sums(n or 0, weight, weight, mean, np.zeros(p), (sigma + sigma.T) * ((weight - 1) / 2))
