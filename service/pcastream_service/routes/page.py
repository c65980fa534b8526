"""The routes that only the web page uses. They are no part of the API, and change with the page."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from starlette.responses import StreamingResponse

from pcastream.errors import OptionError
from pcastream.operations.environment import Environment
from pcastream.operations.hosting import PathPolicy
from pcastream.operations.preview import preview_model, preview_source
from pcastream.operations.score_table import Overview, ScoreTable
from pcastream.options import TEXT, ProjectOptions, SourceOptions, client_options
from pcastream_service.context import context_of
from pcastream_service.problems import HttpError
from pcastream_service.responses import json_response
from pcastream_service.submissions import CSV, FORM, JSON, check_known, query_of, receive

router = APIRouter(prefix="/page", include_in_schema=False)

_READING_BYTES = 1 << 29  # the `memory` with which data is read
_CLAIMED_BYTES = 1 << 26  # of the pool for answers, which so admits four reads at once
_PREVIEW = ("source", "rows", *client_options(SourceOptions))
_TABLE = ("source", "rows", "model", "label", *(name for name in client_options(ProjectOptions) if name != "keep"))


def _may_see_data(request: Request) -> bool:
    caller = request.scope.get("caller")
    return not caller or caller.may_write


@router.get("/access")
def access(request: Request) -> Response:
    """What this caller may do, so that the page can hide the rest."""
    settings, data = context_of(request).settings, _may_see_data(request)
    return json_response({"data": data, "write": data and not settings.read_only, "max_body": settings.max_body})


@router.get("/model")
def model(request: Request) -> Response:
    return json_response(preview_model(context_of(request).store, query_of(request, "model").get("model")))


async def _submitted(request: Request, known: tuple[str, ...]) -> tuple[Any, dict[str, Any], Environment]:
    """A `source` or the body, its options, and the paths that this caller may read."""
    context = context_of(request)
    submission = await receive(request, context.settings, (JSON, CSV, FORM))
    check_known(given := await to_thread.run_sync(submission.options), known)
    source, rows = given.pop("source", None), given.pop("rows", None)
    if (source is None) == (rows is None) or isinstance(rows, str):
        raise OptionError("Give one thing: a `source`, or rows as the body.")
    if source is not None and not _may_see_data(request):
        raise HttpError(403, "forbidden_key", "A read key may not read a source. Send the rows themselves.")
    request.scope["answer_claim"].grow_to(_CLAIMED_BYTES)
    given |= {"memory": min(context.settings.memory or _READING_BYTES, _READING_BYTES), "threads": 1}
    env = context.environment if _may_see_data(request) else Environment(PathPolicy(()))
    return rows if source is None else TEXT("source", source), given, env


@router.post("/preview")
async def preview(request: Request) -> Response:
    data, given, env = await _submitted(request, _PREVIEW)
    limiter = context_of(request).large_bodies
    return json_response(
        await to_thread.run_sync(preview_source, data, given, env.paths, given["memory"], limiter=limiter)
    )


async def _table(request: Request) -> ScoreTable:
    data, given, env = await _submitted(request, _TABLE)
    context, model, label = context_of(request), given.pop("model", None), given.pop("label", None)
    return await to_thread.run_sync(
        lambda: ScoreTable(context.store.get(model), data, given, label and TEXT("label", label), env),
        limiter=context.large_bodies,
    )


async def _next(request: Request, parts: Iterator[Any]) -> Any:
    return await to_thread.run_sync(next, parts, None, limiter=context_of(request).large_bodies)


@router.post("/scores")
async def scores(request: Request) -> Response:
    """Every row's results as CSV. A fault in the first batch is a refusal, and a later one breaks the download off."""
    parts = (await _table(request)).csv_parts()
    return StreamingResponse(chain([await _next(request, parts)], parts), media_type=CSV)


@router.post("/overview")
async def overview(request: Request) -> Response:
    """The same results, thinned out for a chart. The read stops if the page leaves."""
    table, found = await _table(request), Overview()
    projections = table.projections()
    while projection := await _next(request, projections):
        await to_thread.run_sync(found.add, projection)
        if await request.is_disconnected():
            raise HttpError(409, "cancelled", "The client left before the rows were read.")
    return json_response(found.answer() | table.warnings())
