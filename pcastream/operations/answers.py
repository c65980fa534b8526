"""The objects that `--json` prints and the service answers. Arrays stay arrays until `to_json`."""

import time
from typing import Any

import numpy as np
import orjson

from pcastream.model.projector import Scored
from pcastream.model.state import ModelState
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


def _shape(state: ModelState) -> Report:
    explained = float(state.scree().cumulative[state.k - 1])
    return {
        "n": state.n,
        "p": state.p,
        "k": state.k,
        "columns": state.variables.columns,
        "explained": explained,
    }


def fitted(state: ModelState, name: str, rows_read: int, started: float, warnings: list[str]) -> Report:
    work = {"cached": rows_read == 0, "rows_read": rows_read, "seconds": round(time.perf_counter() - started, 6)}
    return {"model": state.id, "name": name, **_shape(state), **work, "warnings": warnings}


def described(state: ModelState, name: str | None, names: list[str]) -> Report:
    return {
        "model": state.id,
        "name": name,
        "names": names,
        **_shape(state),
        **state.recipe.settings(),
        "method": "iterative" if state.is_iterative else "covariance",
        "residual": state.spectrum.residual,
        "targets": state.variables.targets,
        "mean": state.sums.mean[: state.p],
        "std": state.std,
        "components": state.spectrum.axes,
    }


def scree(meta: dict[str, Any], found: Scree) -> Report:
    """`meta` is that of the model's file."""
    report = {"model": meta["id"], "n": meta["n"] or None, "k": meta["k"], **vars(found)}
    if absent := meta["p"] - len(found.eigenvalues):
        report["warnings"] = [f"An iterative fit finds only the leading eigenvalues. The other {absent:,} are absent."]
    return report


def sample(state: ModelState, k: int | None = None) -> Report:
    scores, found = state.sample_scores(k), state.sample
    assert found is not None
    pve = state.scree().pve[: scores.shape[1]]
    return {
        "model": state.id,
        "rows": found.positions if found.row_numbers is None else found.row_numbers,
        "scores": scores,
        "pve": pve,
        "label": found.label,
        "labels": found.labels,
    }


def loadings(state: ModelState, k: int | None) -> Report:
    return {"model": state.id, "columns": state.variables.columns, **vars(state.loadings(k))}


def regression(state: ModelState, k: int | None) -> Report:
    found, variables = state.regression(k), state.variables
    return {
        "model": state.id,
        "k": k or state.k,
        "columns": variables.columns,
        "targets": variables.targets,
        **vars(found),
    }


def projected(state: ModelState, scored: Scored, kept: dict[str, Array], warnings: list[str]) -> Report:
    report: Report = {"model": state.id, "scores": scored.scores}
    if kept:
        report["kept"] = kept
    if scored.predictions is not None:
        report["predictions"] = scored.predictions
    if scored.diagnosis:
        report |= vars(scored.diagnosis) | {"contributions": scored.diagnosis.contributions._asdict()}
    if warnings:
        report["warnings"] = warnings
    return report
