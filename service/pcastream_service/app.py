"""The application: the routes, and the layers around them."""

import gc
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from pcastream.errors import Error
from pcastream.operations.hosting import ModelStore, WorkspaceFolder, use_one_blas_thread
from pcastream_service import openapi
from pcastream_service.access import Guard
from pcastream_service.context import Context
from pcastream_service.jobs.runner import JobRunner
from pcastream_service.jobs.store import JobStore
from pcastream_service.metrics import Metrics
from pcastream_service.observing import Observer
from pcastream_service.problems import HttpError, problem_response
from pcastream_service.responses import MODEL_HEADER
from pcastream_service.routes import analysis, fitting, jobs, models, operating, projecting
from pcastream_service.settings import Settings, read_settings


async def _refusal(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = "method_not_allowed" if error.status_code == 405 else "not_found"
        detail = "No route takes this method and path. GET /docs lists the routes."
        error = HttpError(error.status_code, code, detail, dict(error.headers or {}))
    return problem_response(error)


class _Shortcut:
    """Calls the handler of POST /project directly. FastAPI's own layers would take longer than one row does."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._route = app, projecting.router.routes[0]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or scope["path"] != scope["root_path"] + "/project":
            await self._app(scope, receive, send)
            return
        scope["route"], request = self._route, Request(scope, receive)
        try:
            response = await projecting.project(request)
        except Error as error:
            response = problem_response(error)
        await response(scope, receive, send)


@asynccontextmanager
async def _lifespan(context: Context, _: FastAPI) -> AsyncIterator[dict[str, Any]]:
    def noting(uvicorns_handler: Any, *arguments: Any) -> None:
        context.told_to_stop_at = min(context.told_to_stop_at, time.monotonic())
        uvicorns_handler(*arguments)

    for number in (signal.SIGTERM, signal.SIGINT):  # the lifespan's own shutdown runs only after the requests end
        signal.signal(number, partial(noting, signal.getsignal(number)))
    use_one_blas_thread()  # more would spin beside the jobs and the other workers
    sys.setswitchinterval(0.0005)  # a small request waits this long for a thread, at each step
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)  # a full collection stops every thread, and a large body would set off many
    runner = JobRunner(context.jobs, context.store, context.metrics)
    runner.start()
    yield {"context": context}
    runner.stop()


def create_app(settings: Settings, home: WorkspaceFolder) -> ASGIApp:
    context = Context(settings, ModelStore(home), JobStore(home), Metrics())
    api = FastAPIOffline(
        title="pcastream",
        version=version("pcastream"),
        description=openapi.INTRODUCTION,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=partial(_lifespan, context),
        exception_handlers=dict.fromkeys((Error, HTTPException, Exception), _refusal),
    )
    for routes in (fitting, analysis, projecting, models, jobs, operating):
        api.include_router(routes.router)
    api.mount("/static", StaticFiles(directory=operating.WEB))
    openapi.complete(api.openapi(), keyed=settings.api_key is not None)
    app: ASGIApp = Guard(_Shortcut(api), settings)
    if settings.cors:
        exposed = (MODEL_HEADER, "Location", "Retry-After", "X-Request-ID")
        app = CORSMiddleware(app, settings.cors, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed)
    return Observer(app, settings, context.metrics)


def from_environment() -> ASGIApp:
    settings = read_settings()
    return create_app(settings, WorkspaceFolder(settings.home, settings.cache_size))
