"""The stored models and their names."""

import io
from collections.abc import Iterator
from typing import BinaryIO

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from starlette.responses import StreamingResponse

from pcastream.errors import OptionError
from pcastream.model.file import load_model
from pcastream.workspace.names import checked_name
from pcastream_service import openapi
from pcastream_service.answers import MODEL_HEADER, json_answer
from pcastream_service.context import Context, context_of
from pcastream_service.submissions import FILE, JSON, Submission, check_known, query_of, receive

router = APIRouter(tags=["models"])

_UNPACKED_FOR_EACH_BYTE_ALLOWED = 4
# A browser asks before it sends a PUT, so whatever type curl or a client gives a file is safe to take.
_MODEL_BODIES = (
    *openapi.BODIES["promote"],
    "application/zip",
    "application/x-npz",
    "application/x-www-form-urlencoded",
)


@router.get("/models", **openapi.route("Models"))
def list_models(request: Request) -> Response:
    """Each name with its model, then the models that have no name."""
    query_of(request)
    return json_answer({"models": context_of(request).store.listing()})


@router.get("/models/{name}", **openapi.route("Model", path="name"))
def show_model(request: Request) -> Response:
    """One model, by name or id, with its mean, standard deviations and components."""
    query_of(request)
    return json_answer(context_of(request).store.described(request.path_params["name"]))


@router.get("/models/{name}/file", **openapi.route(FILE, path="name"))
def download_model(request: Request) -> Response:
    """The model's .npz file, for `pcastream.load` or another server."""
    query_of(request)
    model, file = context_of(request).store.opened(request.path_params["name"])
    headers = {MODEL_HEADER: model, "Content-Disposition": f'attachment; filename="{model}.npz"'}
    return StreamingResponse(_parts(file), 200, headers, FILE)


def _parts(file: BinaryIO) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(1 << 20), b"")


@router.put("/models/{name}", **openapi.route("Naming", ("model",), path="name", body="promote"))
async def promote_model(request: Request) -> Response:
    """Point a name at a stored `model`, or at the model file in the body. Every worker sees it at once."""
    context, name = context_of(request), checked_name(request.path_params["name"])
    submission = await receive(request, context.settings.max_body, _MODEL_BODIES)
    return await to_thread.run_sync(_promoted, context, name, submission, limiter=context.quick_work)


def _promoted(context: Context, name: str, submission: Submission) -> Response:
    check_known(given := submission.options("file"), ("model", "file")[: 1 + (submission.media != JSON)])
    if (given.get("model") is None) == (submission.media == JSON):
        raise OptionError('Give one thing: JSON such as {"model": "ID"}, or a model file as the body.')
    if submission.media == JSON:
        state = context.store.get(given["model"])
    else:
        most_bytes = _UNPACKED_FOR_EACH_BYTE_ALLOWED * context.settings.max_body
        state = load_model(io.BytesIO(submission.body), "The body", most_bytes)
    return json_answer(context.store.tag(state, name))


@router.delete("/models/{name}", **openapi.route("Naming", path="name"))
def remove_model(request: Request) -> Response:
    """Remove a name, whose model stays until the budget drops it; or by its id, a model that has no name."""
    query_of(request)
    return json_answer(context_of(request).store.remove(request.path_params["name"]))
