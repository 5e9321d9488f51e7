"""A page of decisions, sent a portion at a time, so that it is never all in memory."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from fastapi import Response
from fastapi.responses import StreamingResponse

from signoff.api.access import Caller
from signoff.errors import Unavailable
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode
from signoff.store.batches import batches

_MOST_SCANNED = 1000
_LOOK_AHEAD = 100


class Page(Model):
    decisions: tuple[Decision, ...]
    next: str | None


class Listing:
    """Writes a Page. Between two portions it holds only its place."""

    def __init__(
        self,
        caller: Caller,
        index: str,
        wanted: Callable[[Decision], bool],
        limit: int,
        cursor: str | None,
    ) -> None:
        self._caller, self._index, self._wanted = caller, index, wanted
        self._limit, self._cursor = limit, cursor
        self._listed = self._scanned = 0
        self._done = False

    async def response(self) -> Response:
        start = b'{"decisions":[' + await self._caller.line.run(self._portion, large=True)
        if self._done:
            return Response(start + self._end(), media_type="application/json")
        return StreamingResponse(self._from(start), media_type="application/json")

    async def _from(self, start: bytes) -> AsyncIterator[bytes]:
        yield start
        with suppress(Unavailable):  # The status has been sent. A short page has its `next`.
            while not self._done:
                yield await self._caller.line.run(self._portion, large=True)
        yield self._end()

    def _end(self) -> bytes:
        return b'],"next":' + encode(self._cursor) + b"}"

    def _portion(self) -> bytes:
        """It changes nothing unless it returns."""
        caller, store = self._caller, self._caller.store
        ids = store.ids(self._index, self._cursor, _LOOK_AHEAD + 1)
        most = min(_LOOK_AHEAD, _MOST_SCANNED - self._scanned)
        batch = next(batches(store, ids[:most]), [])
        found: list[bytes] = []
        for decision in store.readable(batch):
            if self._wanted(decision) and caller.sees(decision):
                found.append(encode(caller.view(decision).model_dump()))
            if self._listed + len(found) == self._limit:
                batch = batch[: batch.index(decision.id) + 1]
                break
        comma = b"," if found and self._listed else b""
        self._listed += len(found)
        self._scanned += len(batch)
        self._cursor = batch[-1] if len(batch) < len(ids) else None
        self._done = (
            not self._cursor or self._listed == self._limit or self._scanned == _MOST_SCANNED
        )
        return comma + b",".join(found)
