"""Rows to scores, and scores to rows."""

import re
from typing import Any

import numpy as np
from anyio import to_thread
from fastapi import APIRouter, Request, Response

from pcastream.errors import DataError, OptionError
from pcastream.model.projector import Scorer, apply_to_rows
from pcastream.model.public import Model
from pcastream.model.state import ModelState
from pcastream.operations import answers
from pcastream.operations.project import Projection
from pcastream.options import ProjectOptions, ReadOptions, ScoreOptions, client_options
from pcastream.rows.memory import Rows
from pcastream.sinks.results import Results
from pcastream.sources.columns.reading import read_whole
from pcastream.sources.opening import open_source
from pcastream.sources.storage.location import Upload
from pcastream.sources.storage.policy import PathPolicy
from pcastream.stats import Array
from pcastream_service import openapi
from pcastream_service.answers import json_answer, negotiated, rows_answer
from pcastream_service.context import Context, context_of
from pcastream_service.limits import check_size
from pcastream_service.problems import HttpError
from pcastream_service.routes.jobs import long_work
from pcastream_service.submissions import CSV, JSON, NPY, Submission, check_known, header, receive

router = APIRouter(tags=["projecting"])

_SMALL_BODY, _SMALL_PRODUCT = 1 << 16, 1 << 22
_PROJECT = dict.fromkeys(("rows", "model", *client_options(ProjectOptions)))
_RECONSTRUCT = ("scores", "model", "whiten")
_PLAIN = {"rows", "model", "k", "whiten", "dtype"}
_READING = frozenset(ReadOptions.declared())
_DEFAULTS = ScoreOptions()


@router.post("/project", **openapi.rows_route("project", "Projection", _PROJECT))
async def project(request: Request) -> Response:
    """The scores of `rows`. Rows with names are matched to the model's columns by name."""
    context, media = context_of(request), negotiated(header(request, b"accept"))
    submission = await receive(request, context.settings.max_body, openapi.BODIES["project"])
    if len(submission.body) > _SMALL_BODY:
        return await to_thread.run_sync(
            lambda: _projected(context, submission.options(), media), limiter=context.large_bodies
        )
    given = submission.options()
    # The usual request is answered here and now: a thread would cost more than its product.
    if media != CSV and isinstance(rows := given.get("rows"), Rows) and given.keys() <= _PLAIN:
        state = context.store.loaded(given.get("model"))
        if state and len(rows) * state.spectrum.axes.size <= _SMALL_PRODUCT:
            return _projected(context, given, media, state)
    return await to_thread.run_sync(_projected, context, given, media)


def _projected(context: Context, given: dict[str, Any], media: str, state: ModelState | None = None) -> Response:
    check_known(given, _PROJECT)
    rows, model = _matrix(given, "rows"), given.pop("model", None)
    state = state or context.store.get(model)
    if isinstance(rows, Rows) and "keep" not in given and _READING.isdisjoint(given):
        scorer = Scorer(state, ScoreOptions.parse(given) if given else _DEFAULTS)
        scored, warnings = apply_to_rows(scorer, rows, state.variables), scorer.warnings
        kept: dict[str, Array] = {}
    else:
        options = ProjectOptions.parse(given | {"memory": context.settings.memory, "threads": 1})
        projection = Projection(state, rows, options, PathPolicy(context.settings.data))
        (scored, kept), warnings = projection.in_memory(), projection.warnings
    if media == JSON:
        response = json_answer(answers.projected(state, scored, kept, warnings))
    else:
        results = Results.of(scored, state.variables).keeping(kept)
        if media == NPY and not results.is_bare:
            raise HttpError(406, "not_acceptable", f"NPY holds scores alone. For more, accept {JSON} or {CSV}.")
        response = rows_answer(media, state.id, scored.scores, results.table)
    context.metrics.rows_projected.inc(len(scored.scores))
    return response


def _matrix(given: dict[str, Any], name: str) -> Rows | Upload:
    if not isinstance(rows := given.pop(name, None), Rows | Upload):
        raise OptionError(f'The body must have `{name}`, as in {{"{name}": [[1, 2], [3, 4]]}}, or be CSV or NPY.')
    return rows


@router.post("/project/bulk", **openapi.long_route("bulk", "Written"))
async def project_bulk(request: Request) -> Response:
    """Stream the scores of a `source` into `out`, a Zarr, Parquet, NPY or CSV path under the output folder."""
    return await long_work(request, "bulk")


@router.post("/reconstruct", **openapi.rows_route("reconstruct", "Reconstruction", _RECONSTRUCT))
async def reconstruct(request: Request) -> Response:
    """Rows in the original units, from `scores` on the leading components."""
    context, media = context_of(request), negotiated(header(request, b"accept"))
    submission = await receive(request, context.settings.max_body, openapi.BODIES["reconstruct"])
    return await to_thread.run_sync(_reconstructed, context, submission, media, limiter=context.large_bodies)


def _reconstructed(context: Context, submission: Submission, media: str) -> Response:
    check_known(given := submission.options("scores"), _RECONSTRUCT)
    scores, state = _matrix(given, "scores"), context.store.get(given.get("model"))
    scores = _scores_in(scores) if isinstance(scores, Upload) else scores
    check_size(len(scores), state.p)
    rows = Model(state).reconstruct(scores, given.get("whiten") or False)
    if media == JSON:
        return json_answer({"model": state.id, "rows": rows})
    labels = [state.variables.label(column) for column in range(state.p)]
    if media == CSV and len(set(labels)) < len(labels):
        raise HttpError(406, "not_acceptable", f"The model's columns repeat a name, so accept {JSON} or {NPY}.")
    return rows_answer(media, state.id, rows, lambda: dict(zip(labels, rows.T, strict=True)))


def _scores_in(table: Upload) -> Rows:
    """The columns PC1, PC2 and so on, or every column of a table that has no header."""
    dataset = open_source(table, ReadOptions(), PathPolicy(()))
    schema, columns = dataset.schema, list(range(dataset.schema.width))
    if schema.names:
        count = sum(bool(re.fullmatch(r"PC\d+", name)) for name in schema.names)
        columns = [found for i in range(count) if (found := schema.find(f"PC{i + 1}")) is not None]
        if len(columns) < max(1, count):
            raise DataError("A table of scores needs the columns PC1, PC2 and so on, with none skipped. Rename them.")
    return Rows(read_whole(dataset, np.array(columns)))
