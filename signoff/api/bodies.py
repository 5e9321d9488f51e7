"""Bodies in and out. FastAPI's own handling would round numbers, and read a body of any size."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import cache
from typing import Annotated, Any

from fastapi import Depends, FastAPI, HTTPException, Request, Response
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from signoff.api.access import Calling
from signoff.api.turns import LARGE
from signoff.errors import InvalidRequest
from signoff.schemas import bodies, request
from signoff.schemas.base import Model
from signoff.schemas.request import MAX_REQUEST_BYTES, too_large
from signoff.schemas.values import parse

_PATIENCE = 60
_INPUTS = (
    *(request.Request, bodies.ClaimBody, bodies.OutcomeBody),
    *(bodies.ApproveBody, bodies.DenyBody, bodies.ModifyBody),
)


async def read_body(request: Request, most: int = MAX_REQUEST_BYTES, refusal: str = "") -> bytes:
    if int(request.headers.get("content-length", 0)) > most:
        raise HTTPException(413, refusal or str(too_large()))
    body = bytearray()
    try:
        async with asyncio.timeout(_PATIENCE):  # One that never ends would keep its place.
            async for chunk in request.stream():
                body += chunk
                if len(body) > most:
                    raise HTTPException(413, refusal or str(too_large()))
    except TimeoutError:
        raise HTTPException(408, f"the body took more than {_PATIENCE} s to arrive") from None
    return bytes(body)


async def _callers_body(caller: Calling, request: Request) -> AsyncIterator[bytes]:
    """No stranger's body is read, and only a few of one caller's large ones at a time."""
    length = int(request.headers.get("content-length", 0))
    large = LARGE < length <= MAX_REQUEST_BYTES or "transfer-encoding" in request.headers
    async with caller.line.uploads if large else nullcontext():
        yield await read_body(request)


Body = Annotated[bytes, Depends(_callers_body)]


def json_of(body: bytes) -> Any:
    """Whatever its content type, since `curl -d` calls everything a form."""
    try:
        return parse(body.decode("utf-8-sig").strip() or "{}")
    except UnicodeDecodeError:
        raise InvalidRequest("the body is not UTF-8 text") from None


def reply(value: Model) -> Response:
    return Response(value.to_json(), media_type="application/json")


def takes(model: type[BaseModel]) -> dict[str, Any]:
    """For OpenAPI: a route's body."""
    schema = {"$ref": f"#/components/schemas/Input.{model.__name__}"}
    required = any(field.is_required() for field in model.model_fields.values())
    return {
        "requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}
    }


def describe_inputs(app: FastAPI) -> None:
    """Add the schemas that `takes` refers to, when the OpenAPI document is first asked for."""
    generate = app.openapi

    @cache
    def openapi() -> dict[str, Any]:
        document = generate()
        _, schemas = models_json_schema(
            [(model, "validation") for model in _INPUTS],
            ref_template="#/components/schemas/Input.{model}",
        )
        inputs = {f"Input.{name}": schema for name, schema in schemas["$defs"].items()}
        for name, schema in inputs.items():
            schema["title"] = name.replace(".", "")  # Some generators name a type by its title.
        document["components"]["schemas"] |= inputs
        for schema in document["components"]["schemas"].values():
            _drop_defaults(schema, tell=schema in inputs.values())
        return document

    app.openapi = openapi  # type: ignore[method-assign]


def _drop_defaults(schema: dict[str, Any], *, tell: bool) -> None:
    """openapi-typescript takes a field with a default for one that must be there."""
    for field in schema.get("properties", {}).values():
        default = field.pop("default", None)
        if tell and default and isinstance(default, str | int):
            said = f"{field.get('description', '')} By default `{default}`."
            field["description"] = said.strip()
