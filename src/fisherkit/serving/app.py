"""The service's routes, its token and its errors."""

import hmac
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

import fisherkit as fk
from fisherkit.errors import InputError, UnreadableSampleError
from fisherkit.images.preparer import ImagePreparer
from fisherkit.images.samples import Sample
from fisherkit.runtime.budget import format_bytes
from fisherkit.runtime.progress import muted
from fisherkit.serving.records import as_json
from fisherkit.serving.tasks import TASKS, Options, Task
from fisherkit.serving.uploads import Limits, check_pixels, read_upload
from fisherkit.serving.workers import Workers

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["image"], "properties": {"image": _FILE, "mask": _FILE}}
_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": _FORM},
    },
}


class Refusal(BaseModel):
    detail: str


class Health(BaseModel):
    status: str
    kind: str


def create_app(model: Any, kind: str, limits: Limits, token: str | None = None) -> FastAPI:
    """The service of a fitted model of this kind, with the jobs and memory of the current run."""
    task, workers = TASKS[kind], Workers(limits.waiting)
    _rehearse(task, model)
    band_axis = _preparer(model).band_axis
    # FastAPI's own pages of documentation load their scripts from the internet.
    app = FastAPI(title="fisherkit", version=fk.__version__, docs_url=None, redoc_url=None)

    def compute(sample: Sample, options: Options) -> str:
        check_pixels(sample, band_axis, limits.pixels)
        return as_json(task.answer(model, sample, options))

    @app.get("/health", operation_id="health", summary="Whether the service is up")
    async def health() -> Health:
        return Health(status="ok", kind=kind)

    @app.post(
        task.route,
        operation_id=task.route.lstrip("/"),
        summary=task.summary,
        response_model=task.schema,
        responses=_refusals(limits, token),
        openapi_extra={"requestBody": _BODY} | ({"security": [{"token": []}]} if token else {}),
    )
    async def answer(request: Request, options: Annotated[task.options, Query()]) -> Response:  # type: ignore[name-defined]
        if token is not None:
            _check_token(request, token)
        with workers.place():
            sample = await read_upload(request, options.name, limits)
            text = await workers.run(partial(compute, sample, options))
        return Response(text, media_type="application/json")

    async def refuse(request: Request, error: Exception) -> Response:
        status, message = _status_and_message(error, task)
        headers = getattr(error, "headers", None)
        return Response(as_json({"detail": message}), status, headers, "application/json")

    for each in (HTTPException, RequestValidationError, InputError, MemoryError):
        app.add_exception_handler(each, refuse)
    if token is not None:
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["components"]["securitySchemes"] = schemes
    return app


def _preparer(model: Any) -> ImagePreparer:
    return (model.extractor_ if hasattr(model, "extractor_") else model.inspector_.scanner).preparer


def _rehearse(task: Task, model: Any) -> None:
    """Answer once, so that a model that cannot is refused now, and no client waits for imports."""
    shape: tuple[int, ...] = (64, 64)
    if hasattr(model, "extractor_") or hasattr(model, "inspector_"):
        if (preparer := _preparer(model)).holds_bags_:
            raise InputError("The service takes images, but this model takes bags of descriptors.")
        shape += (max(preparer.bands) + 1 if preparer.bands else preparer.n_bands_,)
    with muted(), suppress(UnreadableSampleError):
        task.answer(model, Sample(np.full(shape, 255, np.uint8), "a blank"), task.options())


def _check_token(request: Request, token: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(
        given.strip().encode(), token.encode()
    ):
        message = "The token is missing or wrong. Send the header 'Authorization: Bearer TOKEN'."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _status_and_message(error: Exception, task: Task) -> tuple[int, str]:
    match error:
        case HTTPException(status_code=404 | 405):
            routes = f"POST {task.route}, GET /health and GET /openapi.json"
            return error.status_code, f"There is no such route. This service has {routes}."
        case HTTPException():
            return error.status_code, error.detail
        case RequestValidationError():
            first, known = error.errors()[0], ", ".join(task.options.model_fields)
            if first["type"] == "extra_forbidden":
                return 422, f"There is no option {first['loc'][-1]!r}. The options are {known}."
            return 422, f"The option {first['loc'][-1]} is {first['input']!r:.60}. {first['msg']}."
        case MemoryError():
            return 503, "Out of memory. Send a smaller image, or serve with fewer --jobs."
    return 422, str(error)


def _refusals(limits: Limits, token: str | None) -> dict[int | str, dict[str, Any]]:
    reasons = {
        400: "The form is not one image and an optional mask.",
        **({401: "The token is missing or wrong."} if token else {}),
        408: f"The body took more than {limits.upload_seconds:g} seconds to arrive.",
        413: f"The body is over {format_bytes(limits.body_bytes)}, "
        f"or the image over {limits.pixels:,} pixels.",
        422: "The image cannot be used, or an option is wrong.",
        503: f"{limits.waiting} requests are waiting already.",
    }
    return {status: {"model": Refusal, "description": text} for status, text in reasons.items()}
