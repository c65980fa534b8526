"""The routes that make a model."""

from fastapi import APIRouter, Request, Response

from pcastream.operations.answers import FitAnswer, PlanAnswer
from pcastream_service import openapi
from pcastream_service.routes.jobs import long_work
from pcastream_service.submissions import idempotency_key

router = APIRouter(tags=["fitting"])


@router.post("/fit", **openapi.long_route("fit", (FitAnswer, PlanAnswer)))
async def fit(request: Request) -> Response:
    """Fit one of `source`, `rows`, `covariance` or a file, or refit a `model`, and point `name` at the result."""
    return await long_work(request, "fit")


@router.post("/update", **openapi.long_route("update", FitAnswer))
async def update(request: Request) -> Response:
    """Add `rows` or a `source` to a named model. With an `Idempotency-Key`, a retry has no second effect."""
    return await long_work(request, "update", idempotency_key(request))


@router.post("/merge", **openapi.long_route("merge", FitAnswer))
async def merge(request: Request) -> Response:
    """Make the model of all the rows of some `models`, and point `name` at it. It takes an `Idempotency-Key` too."""
    return await long_work(request, "merge", idempotency_key(request))
