"""The JSON Schema of each answer."""

from typing import Any

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
FLAG: Schema = {"type": "boolean"}
_WHOLE: Schema = {"type": "integer"}
_NUMBER: Schema = {"type": "number"}


def named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def list_of(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def or_null(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def _object(optional: dict[str, Schema] | None = None, /, **always: Schema) -> Schema:
    properties = always | (optional or {})
    return {"type": "object", "properties": properties, "required": list(always), "additionalProperties": False}


_WORDS, _VECTOR, _MATRIX = list_of(TEXT), list_of(_NUMBER), list_of(list_of(_NUMBER))
_WITH_GAPS = list_of(list_of(or_null(_NUMBER)))
_SHAPE = {"model": TEXT, "n": or_null(_WHOLE), "p": _WHOLE, "k": _WHOLE, "explained": _NUMBER}
_COLUMNS = or_null(_WORDS)

ANSWERS: dict[str, Schema] = {
    "Problem": _object(type=TEXT, title=TEXT, status=_WHOLE, code=TEXT, detail=TEXT),
    "Fit": _object(
        **_SHAPE, name=TEXT, columns=_COLUMNS, cached=FLAG, rows_read=_WHOLE, seconds=_NUMBER, warnings=_WORDS
    ),
    "Plan": _object(
        **dict.fromkeys(("p", "shards", "block_rows", "threads", "memory", "peak"), _WHOLE),
        dry_run=FLAG,
        cached=FLAG,
        method=TEXT,
        rows=or_null(_WHOLE),
        warnings=_WORDS,
    ),
    "FitOrPlan": {"anyOf": [named("Fit"), named("Plan")]},
    "Scree": _object(
        {"warnings": _WORDS},
        **dict.fromkeys(("eigenvalues", "pve", "cumulative"), _VECTOR),
        model=TEXT,
        n=or_null(_WHOLE),
        k=_WHOLE,
        total_variance=_NUMBER,
        errors=or_null(_VECTOR),
        suggested={"type": "object", "additionalProperties": _WHOLE},
    ),
    "Projection": _object(
        {
            "kept": {"type": "object", "additionalProperties": list_of({})},
            "predictions": _WITH_GAPS,
            "t2": list_of(or_null(_NUMBER)),
            "q": or_null(list_of(or_null(_NUMBER))),
            "t2_limit": _NUMBER,
            "q_limit": or_null(_NUMBER),
            "outlier": list_of(FLAG),
            "contributions": _object(t2=_WITH_GAPS, q=or_null(_WITH_GAPS)),
            "warnings": _WORDS,
        },
        model=TEXT,
        scores=_WITH_GAPS,
    ),
    "Written": _object(model=TEXT, out=TEXT, n=_WHOLE, k=_WHOLE, warnings=_WORDS),
    "Reconstruction": _object(model=TEXT, rows=_MATRIX),
    "Sample": _object(
        model=TEXT, rows=list_of(_WHOLE), scores=_MATRIX, pve=_VECTOR, label=or_null(TEXT), labels=or_null(list_of({}))
    ),
    "Loadings": _object(model=TEXT, columns=_COLUMNS, correlation=_MATRIX, contribution=_MATRIX, cos2=_MATRIX),
    "Regression": _object(
        model=TEXT, k=_WHOLE, columns=_COLUMNS, targets=_WORDS, coefficients=_MATRIX, intercept=_VECTOR, r2=_VECTOR
    ),
    "Models": _object(models=list_of(_object(**_SHAPE, name=or_null(TEXT), used=TEXT))),
    "Model": _object(
        **_SHAPE,
        **dict.fromkeys(("missing", "precision", "method"), TEXT),
        name=or_null(TEXT),
        names=_WORDS,
        columns=_COLUMNS,
        targets=_WORDS,
        center=FLAG,
        scale=FLAG,
        half_life=or_null(_NUMBER),
        residual=or_null(_NUMBER),
        mean=_VECTOR,
        std=_VECTOR,
        components=_MATRIX,
    ),
    "Naming": _object({"former": or_null(TEXT)}, model=or_null(TEXT), name=or_null(TEXT)),
    "Job": _object(
        job=TEXT,
        kind={"enum": ["fit", "update", "merge", "bulk"]},
        request_id=TEXT,
        state={"enum": ["queued", "running", "done", "failed", "cancelled"]},
        rows_done=_WHOLE,
        rows_total=or_null(_WHOLE),
        result=or_null({"anyOf": [named("FitOrPlan"), named("Written")]}),
        error=or_null(named("Problem")),
    ),
    "Jobs": _object(jobs=list_of(named("Job"))),
    "Sources": _object(sources=list_of(_object(source=TEXT, format=TEXT)), truncated=FLAG, warnings=_WORDS),
    "Health": _object(status=TEXT),
}
