"""Every error is JSON of one shape, which names the field at fault if one is."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from signoff.errors import (
    Conflict,
    Forbidden,
    InvalidRequest,
    NotFound,
    SignoffError,
    TooManyOpen,
    Unavailable,
)
from signoff.logs import log
from signoff.schemas.base import Model, locate
from signoff.store.archive.access import DatabaseDown
from signoff.store.rechecks import NotRechecked

CRASHED = "Signoff failed unexpectedly; the server's log has the cause"

_STATUSES = {InvalidRequest: 422, Forbidden: 403, NotFound: 404, Conflict: 409, TooManyOpen: 429}
_MEANINGS = {
    401: "The token is missing, unknown, expired or revoked",
    403: "The token, or the person, may not do this",
    404: "No such decision, as far as this token can see",
    409: "It is at odds with the decision as it stands",
    413: "The body is too large",
    422: "The input is invalid",
    429: "The agent has too many open decisions, or has used its share of storage; see Retry-After",
    503: "Redis or the archive is unavailable, or no worker did a recheck in time; see Retry-After",
}


class Problem(Model):
    code: str
    message: str
    field: str | None


class Error(Model):
    error: Problem


def documented(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For OpenAPI: these errors, and those that any route can give."""
    every = sorted({*statuses, 401, 403, 422, 503})
    return {status: {"model": Error, "description": _MEANINGS[status]} for status in every}


def _reply(
    status: int, message: str, field: str | None = None, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    code = {413: "too_large", 422: "invalid"}.get(status, HTTPStatus(status).name.lower())
    # A message may quote a key, and a key may hold half of a surrogate pair.
    message = message.encode(errors="replace").decode()
    field = field and field.encode(errors="replace").decode()
    problem = Problem(code=code, message=message, field=field)
    retry = {"Retry-After": "5"} if status in (429, 503) else None
    return JSONResponse(Error(error=problem).model_dump(), status, headers or retry)


def account_of(error: SignoffError) -> tuple[int, str]:
    """Its status, and what the caller may be told."""
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    log.warning("request failed", error=str(error))
    # Where either store lives is none of an agent's business.
    if isinstance(error, DatabaseDown):
        return 503, "Signoff's archive database is unavailable; try again"
    down = isinstance(error, Unavailable) and not isinstance(error, NotRechecked)
    return 503, "Signoff's Redis is unavailable; try again" if down else str(error)


def install(app: FastAPI) -> None:
    @app.exception_handler(SignoffError)
    async def ours(_: Request, error: SignoffError) -> JSONResponse:
        return _reply(*account_of(error), getattr(error, "field", None))

    @app.exception_handler(HTTPException)
    async def of_http(request: Request, error: HTTPException) -> JSONResponse:
        if error.status_code == 404:
            return _reply(404, f"no route {request.url.path[:200]}; /docs lists the routes")
        return _reply(error.status_code, error.detail, headers=error.headers)

    @app.exception_handler(RequestValidationError)
    async def of_parameters(_: Request, error: RequestValidationError) -> JSONResponse:
        path, problem = locate(error.errors()[0])
        return _reply(422, f"{path[-1]}: {problem}", str(path[-1]))

    @app.exception_handler(Exception)
    async def crashed(_: Request, __: Exception) -> JSONResponse:
        return _reply(500, CRASHED)

    @app.exception_handler(ClientDisconnect)
    async def hung_up(_: Request, __: ClientDisconnect) -> JSONResponse:
        return _reply(400, "the body ended early")
