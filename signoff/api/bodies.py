"""Request bodies, refused before they are read whole if they are too large."""

from fastapi import HTTPException, Request

from signoff.schemas.request import MAX_REQUEST_BYTES, too_large


async def read_body(request: Request) -> bytes:
    if int(request.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
        raise HTTPException(413, str(too_large()))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_REQUEST_BYTES:
            raise HTTPException(413, str(too_large()))
    return bytes(body)
