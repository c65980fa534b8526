"""The routes that describe a model."""

from typing import Any

from fastapi import APIRouter, Request, Response

from pcastream.errors import OptionError
from pcastream.model.state import ModelState
from pcastream.operations import answers
from pcastream.options import COUNT, choice
from pcastream_service import openapi
from pcastream_service.answers import MODEL_HEADER, json_answer
from pcastream_service.context import context_of
from pcastream_service.submissions import query_of

router = APIRouter(tags=["analysis"])

_SCREE, _PLOTTED, _REGRESSION = ("model", "format"), ("model", "k", "format", "x", "y"), ("model", "k")
_INERT = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def _wants_plot(given: dict[str, Any]) -> bool:
    wanted = choice("json", "svg")("format", given.get("format", "json")) == "svg"
    if not wanted and given.keys() & {"x", "y"}:
        raise OptionError("`x` and `y` choose a plot's axes, so they go with `format` svg.")
    return wanted


def _plot(kind: str, state: ModelState, given: dict[str, Any]) -> Response:
    from pcastream.model.plots import render

    drawn = render(kind, state, "svg", **{axis: COUNT(axis, given[axis]) for axis in "xy" if axis in given})
    return Response(drawn, 200, {MODEL_HEADER: state.id, "Content-Security-Policy": _INERT}, openapi.SVG)


def _count(given: dict[str, Any]) -> int | None:
    return COUNT("k", given["k"]) if "k" in given else None


@router.get("/scree", **openapi.route("Scree", _SCREE))
def scree(request: Request) -> Response:
    """The eigenvalues, their shares of the variance, their sampling errors and the k that each rule suggests."""
    given, store = query_of(request, *_SCREE), context_of(request).store
    if _wants_plot(given):
        return _plot("scree", store.get(given.get("model")), given)
    return json_answer(answers.scree(*store.scree(given.get("model"))))


@router.get("/sample", **openapi.route("Sample", _PLOTTED))
def sample(request: Request) -> Response:
    """The scores and labels of the rows that the fit sampled for its score plot."""
    given, store = query_of(request, *_PLOTTED), context_of(request).store
    state, k = store.with_sample(store.get(given.get("model"))), _count(given)
    return _plot("sample", state, given) if _wants_plot(given) else json_answer(answers.sample(state, k))


@router.get("/loadings", **openapi.route("Loadings", _PLOTTED))
def loadings(request: Request) -> Response:
    """Each variable's correlation with each component, its contribution in percent, and its cos²."""
    given = query_of(request, *_PLOTTED)
    state, k = context_of(request).store.get(given.get("model")), _count(given)
    return _plot("loadings", state, given) if _wants_plot(given) else json_answer(answers.loadings(state, k))


@router.get("/regression", **openapi.route("Regression", _REGRESSION))
def regression(request: Request) -> Response:
    """The model's targets regressed on `k` components, in the original units."""
    given = query_of(request, *_REGRESSION)
    return json_answer(answers.regression(context_of(request).store.get(given.get("model")), _count(given)))
