"""Rotations of k axes: varimax, the one that best matches other axes, and the angles to those."""

import numpy as np

from pcastream.stats import Array

_MOST_STEPS = 1000  # as in R
_TOLERANCE = 1e-14
_MOST_RESTARTS = 10


def varimax(loadings: Array) -> Array:
    """T, for which T.T @ loadings has the simplest structure. The (k, p) loadings get Kaiser's normalisation.

    The rotated rows go in order of variance, each with its largest entry positive.
    """
    lengths = np.linalg.norm(loadings, axis=0)
    varying = lengths > 1e-12 * lengths.max()  # a constant variable has no direction to normalise
    unit, turn = (loadings[:, varying] / lengths[varying]).T, np.eye(len(loadings))
    for _ in range(_MOST_RESTARTS):
        turn = _climbed(unit, turn)
        if (better := _better_in_a_plane(unit @ turn)) is None:
            break
        turn = turn @ better
    rotated = turn.T @ loadings
    sizes = np.abs(rotated)
    largest = (sizes >= sizes.max(1, keepdims=True) * (1 - 1e-9)).argmax(1)
    variances = (sizes**2).sum(1)
    order = np.argsort(-(variances / variances.sum()).round(12), kind="stable")
    return (turn * np.sign(rotated[np.arange(len(turn)), largest]))[:, order]


def _climbed(unit: Array, turn: Array) -> Array:
    """Step to the rotation that is nearest to the criterion's gradient, until that gains nothing."""
    reached = 0.0
    for _ in range(_MOST_STEPS):
        rotated = unit @ turn
        squares = rotated * rotated
        left, sizes, right = np.linalg.svd(unit.T @ (rotated * (squares - squares.mean(0))))
        if sizes.sum() <= max(reached * (1 + _TOLERANCE), _TOLERANCE):
            break
        turn, reached = left @ right, sizes.sum()
    return turn


def _better_in_a_plane(rotated: Array) -> "Array | None":
    """The turn of two components that gains most, by Kaiser's formula; None if none gains.

    Symmetric loadings, such as those of two scaled variables, have no gradient even at their worst rotation.
    """
    p, squares = len(rotated), rotated * rotated
    totals, products, fourths = squares.sum(0), rotated.T @ rotated, squares.T @ squares
    cubes, difference = (squares * rotated).T @ rotated, totals[:, None] - totals
    sine = 4 * (cubes - cubes.T) - 4 * difference * products / p
    cosine = fourths.diagonal()[:, None] + fourths.diagonal() - 6 * fourths - (difference**2 - 4 * products**2) / p
    gains = np.triu(np.hypot(sine, cosine) - cosine, 1)
    if gains.max() < 1e-9 * p:
        return None
    i, j = np.unravel_index(gains.argmax(), gains.shape)
    angle, turn = np.arctan2(sine[i, j], cosine[i, j]) / 4, np.eye(len(gains))
    turn[np.ix_([i, j], [i, j])] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return turn


def procrustes(cross: Array) -> Array:
    """The orthogonal R that brings A @ R nearest to B, from their (k, k) cross products AᵀB."""
    left, _, right = np.linalg.svd(cross)
    return left @ right


def principal_angles(a: Array, b: Array) -> Array:
    """(k,), in radians and ascending, between the spaces that two sets of k orthonormal rows span."""
    if len(a) == a.shape[1]:
        return np.zeros(len(a))
    shared = b @ a.T
    cosines, sines = (np.linalg.svd(part, compute_uv=False) for part in (shared, b - shared @ a))
    return np.arctan2(sines[::-1], cosines)  # a cosine alone loses half the digits of a small angle
