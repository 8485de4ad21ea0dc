"""The service's routes, its token and its errors."""

import hmac
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

import fisherkit as fk
from fisherkit.errors import InputError
from fisherkit.runtime.budget import format_bytes
from fisherkit.serving.pool import Pool
from fisherkit.serving.records import as_json
from fisherkit.serving.tasks import TASKS, Task
from fisherkit.serving.uploads import Limits, read_upload
from fisherkit.serving.worker import TooLargeError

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


def create_app(pool: Pool, limits: Limits, token: str | None = None) -> FastAPI:
    """The service in front of a pool of workers."""
    task = TASKS[pool.kind]
    # FastAPI's own pages of documentation load their scripts from the internet.
    app = FastAPI(title="fisherkit", version=fk.__version__, docs_url=None, redoc_url=None)

    @app.get("/health", operation_id="health", summary="Whether the service is up")
    async def health() -> Health:
        if pool.failure is not None:
            raise HTTPException(503, pool.failure)
        return Health(status="ok", kind=pool.kind)

    async def answer(request: Request) -> Response:
        if token is not None:
            _check_token(request, token)
        options = task.options.model_validate(dict(request.query_params))
        with pool.place():
            sample = await read_upload(request, options.name, limits)
            return Response(await pool.answer(sample, options), media_type="application/json")

    # The plain route comes first, and answers in less time. FastAPI's gives the description.
    app.add_route(task.route, answer, ["POST"])
    app.post(
        task.route,
        operation_id=task.route.lstrip("/"),
        summary=task.summary,
        response_model=task.schema,
        responses=_refusals(limits, token),
        openapi_extra=_description(task, token),
    )(answer)

    async def refuse(request: Request, error: Exception) -> Response:
        status, message = _status_and_message(error, task)
        headers = getattr(error, "headers", None)
        return Response(as_json({"detail": message}), status, headers, "application/json")

    for each in (HTTPException, ValidationError, InputError, ChildProcessError):
        app.add_exception_handler(each, refuse)
    if token is not None:
        schemes = {"token": {"type": "http", "scheme": "bearer"}}
        app.openapi()["components"]["securitySchemes"] = schemes
    return app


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
        case ValidationError():
            first, known = error.errors()[0], ", ".join(task.options.model_fields)
            if first["type"] == "extra_forbidden":
                return 422, f"There is no option {first['loc'][-1]!r}. The options are {known}."
            return 422, f"The option {first['loc'][-1]} is {first['input']!r:.60}. {first['msg']}."
        case TooLargeError():
            return 413, str(error)
        case ChildProcessError():
            return 500, f"{error}. Another will take its place."
    return 422, str(error)


def _description(task: Task, token: str | None) -> dict[str, Any]:
    """What FastAPI cannot see: the route checks the token first, and reads the body last."""
    options = task.options.model_json_schema()["properties"]
    parameters = [{"name": name, "in": "query", "schema": each} for name, each in options.items()]
    security: dict[str, Any] = {"security": [{"token": []}]} if token else {}
    return {"parameters": parameters, "requestBody": _BODY, **security}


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
