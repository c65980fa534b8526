"""Answers and arrays as responses, in the form that the client accepts."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import orjson
from msgspec import Struct
from starlette.responses import Response

from pcastream.errors import quoted
from pcastream.operations.answers import as_dict, to_json
from pcastream.operations.project import table_as_csv
from pcastream_service.problems import HttpError
from pcastream_service.submissions import CSV, JSON, NPY

MODEL_HEADER = "PCAStream-Model"
_BATCH_CELLS = 1 << 16


@lru_cache(maxsize=64)
def negotiated(accept: str) -> str:
    """The best of JSON, CSV and NPY for an Accept header."""
    qualities = {}
    for item in (accept or "*/*").lower().replace(" ", "").split(","):
        media, *parameters = item.split(";")
        quality = next((parameter[2:] for parameter in parameters if parameter.startswith("q=")), "1")
        qualities[media] = float(quality) if quality.replace(".", "", 1).isdecimal() else 1.0

    def merit(media: str) -> tuple[float, bool]:
        patterns = (media, f"{media.partition('/')[0]}/*", "*/*")
        return next((qualities[pattern] for pattern in patterns if pattern in qualities), 0), media in qualities

    if not merit(best := max((JSON, CSV, NPY), key=merit))[0]:
        raise HttpError(406, "not_acceptable", f"Accept is {quoted(accept)}. Ask for one of: {JSON}, {CSV}, {NPY}.")
    return best


def _in_batches(value: Any) -> Any:
    """Large arrays written a part at a time, so that other threads get their turns."""
    value = as_dict(value) if isinstance(value, Struct) else value
    if isinstance(value, dict):
        return {name: item if type(item) is str else _in_batches(item) for name, item in value.items()}
    if not isinstance(value, np.ndarray) or value.size <= _BATCH_CELLS:
        return value
    step = max(1, _BATCH_CELLS * len(value) // value.size)
    parts = (to_json(value[start : start + step])[1:-1] for start in range(0, len(value), step))
    return orjson.Fragment(b"[%b]" % b",".join(parts))


def json_response(
    answer: Struct | dict[str, Any], status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    document = _in_batches(answer)
    if model := document.get("model"):
        headers = (headers or {}) | {MODEL_HEADER: model}
    return Response(to_json(document), status, headers, JSON)


def rows_response(media: str, model: str, matrix: Any, table: Callable[[], dict[str, Any]]) -> Response:
    """The matrix as NPY, or the table as CSV."""
    if media == CSV:
        return Response(table_as_csv(table()), 200, {MODEL_HEADER: model}, CSV)
    np.save(file := io.BytesIO(), matrix)
    return Response(file.getvalue(), 200, {MODEL_HEADER: model}, NPY)
