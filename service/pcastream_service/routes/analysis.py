"""The routes that describe a model."""

from typing import Any

from fastapi import APIRouter, Request, Response

from pcastream.errors import OptionError
from pcastream.operations.answers import LoadingsAnswer, RegressionAnswer, SampleAnswer, ScreeAnswer
from pcastream.operations.describe import describe_loadings, describe_regression, describe_sample, describe_scree, draw
from pcastream.operations.hosting import ModelStore
from pcastream.options import COUNT, choice
from pcastream_service import openapi
from pcastream_service.context import context_of
from pcastream_service.responses import MODEL_HEADER, json_response
from pcastream_service.submissions import query_of

router = APIRouter(tags=["analysis"])

_SCREE, _PLOTTED, _REGRESSION = ("model", "format"), ("model", "k", "format", "x", "y"), ("model", "k")
_INERT = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _wants_plot(given: dict[str, Any]) -> bool:
    wanted = choice("json", "svg")("format", given.get("format", "json")) == "svg"
    if not wanted and given.keys() & {"x", "y"}:
        raise OptionError("`x` and `y` choose a plot's axes, so they go with `format` svg.")
    return wanted


def _plot(kind: str, store: ModelStore, given: dict[str, Any]) -> Response:
    axes = {axis: COUNT(axis, given[axis]) for axis in "xy" if axis in given}
    model, drawn = draw(store, given.get("model"), kind, "svg", **axes)
    return Response(drawn, 200, {MODEL_HEADER: model, "Content-Security-Policy": _INERT}, openapi.SVG)


def _count(given: dict[str, Any]) -> int | None:
    return COUNT("k", given["k"]) if "k" in given else None


@router.get("/scree", **openapi.route(ScreeAnswer, _SCREE))
def scree(request: Request) -> Response:
    """The eigenvalues, their shares of the variance, their sampling errors and the k that each rule suggests."""
    given, store = query_of(request, *_SCREE), context_of(request).store
    if _wants_plot(given):
        return _plot("scree", store, given)
    return json_response(describe_scree(store, given.get("model"))[0])


@router.get("/sample", **openapi.route(SampleAnswer, _PLOTTED))
def sample(request: Request) -> Response:
    """The scores and labels of the rows that the fit sampled for its score plot."""
    given, store = query_of(request, *_PLOTTED), context_of(request).store
    k = _count(given)
    if _wants_plot(given):
        return _plot("sample", store, given)
    return json_response(describe_sample(store, given.get("model"), k))


@router.get("/loadings", **openapi.route(LoadingsAnswer, _PLOTTED))
def loadings(request: Request) -> Response:
    """Each variable's correlation with each component, its contribution in percent, and its cos²."""
    given = query_of(request, *_PLOTTED)
    store, k = context_of(request).store, _count(given)
    if _wants_plot(given):
        return _plot("loadings", store, given)
    return json_response(describe_loadings(store, given.get("model"), k))


@router.get("/regression", **openapi.route(RegressionAnswer, _REGRESSION))
def regression(request: Request) -> Response:
    """The model's targets regressed on `k` components, in the original units."""
    given = query_of(request, *_REGRESSION)
    return json_response(describe_regression(context_of(request).store, given.get("model"), _count(given)))
