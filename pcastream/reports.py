"""The objects that `--json` prints and the service answers. Arrays stay arrays until `to_json`."""

import time
from typing import Any

import numpy as np
import orjson

from pcastream.scoring import Scored
from pcastream.solution import Solution
from pcastream.stats import Array
from pcastream.stats.scree import Scree

Report = dict[str, Any]


def to_json(report: Any) -> bytes:
    """Floats are written with the fewest digits that read back exactly, and NaN as null."""
    return orjson.dumps(report, _plain, orjson.OPT_SERIALIZE_NUMPY)


def _plain(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return str(value)
    numeric = value.dtype.kind in "biuf" and not (value.flags.c_contiguous and value.dtype.isnative)
    return np.ascontiguousarray(value, value.dtype.newbyteorder("=")) if numeric else value.tolist()


def _shape(solution: Solution) -> Report:
    explained = float(solution.scree().cumulative[solution.k - 1])
    return {
        "n": solution.n,
        "p": solution.p,
        "k": solution.k,
        "columns": solution.variables.columns,
        "explained": explained,
    }


def fitted(solution: Solution, name: str, rows_read: int, started: float, warnings: list[str]) -> Report:
    work = {"cached": rows_read == 0, "rows_read": rows_read, "seconds": round(time.perf_counter() - started, 6)}
    return {"model": solution.id, "name": name, **_shape(solution), **work, "warnings": warnings}


def described(solution: Solution, name: str | None, names: list[str]) -> Report:
    return {
        "model": solution.id,
        "name": name,
        "names": names,
        **_shape(solution),
        **solution.recipe.settings(),
        "method": "iterative" if solution.is_iterative else "covariance",
        "residual": solution.spectrum.residual,
        "targets": solution.variables.targets,
        "mean": solution.sums.mean[: solution.p],
        "std": solution.std,
        "components": solution.spectrum.axes,
    }


def scree(meta: dict[str, Any], found: Scree) -> Report:
    """`meta` is that of the model's file."""
    report = {"model": meta["id"], "n": meta["n"] or None, "k": meta["k"], **vars(found)}
    if absent := meta["p"] - len(found.eigenvalues):
        report["warnings"] = [f"An iterative fit finds only the leading eigenvalues. The other {absent:,} are absent."]
    return report


def sample(solution: Solution, k: int | None = None) -> Report:
    scores, found = solution.sample_scores(k), solution.sample
    assert found is not None
    pve = solution.scree().pve[: scores.shape[1]]
    return {
        "model": solution.id,
        "rows": found.positions if found.row_numbers is None else found.row_numbers,
        "scores": scores,
        "pve": pve,
        "label": found.label,
        "labels": found.labels,
    }


def loadings(solution: Solution, k: int | None) -> Report:
    return {"model": solution.id, "columns": solution.variables.columns, **vars(solution.loadings(k))}


def regression(solution: Solution, k: int | None) -> Report:
    found, variables = solution.regression(k), solution.variables
    return {
        "model": solution.id,
        "k": k or solution.k,
        "columns": variables.columns,
        "targets": variables.targets,
        **vars(found),
    }


def projected(solution: Solution, scored: Scored, kept: dict[str, Array], warnings: list[str]) -> Report:
    report: Report = {"model": solution.id, "scores": scored.scores}
    if kept:
        report["kept"] = kept
    if scored.predictions is not None:
        report["predictions"] = scored.predictions
    if scored.diagnosis:
        report |= vars(scored.diagnosis) | {"contributions": scored.diagnosis.contributions._asdict()}
    if warnings:
        report["warnings"] = warnings
    return report
