"""A page of decisions, sent a portion at a time, so that it is never all in memory."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Response
from fastapi import Query as Parameter
from fastapi.responses import StreamingResponse

from signoff.api.access import Caller, Calling
from signoff.audit.search import Query, candidates
from signoff.errors import Unavailable
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision
from signoff.schemas.values import encode
from signoff.store.batches import batches

_MOST_SCANNED = 1000
_LOOK_AHEAD = 100
_FEWEST_SOUGHT = 20


class Page(Model):
    decisions: tuple[Decision, ...]
    next: str | None


async def _with_a_place(caller: Calling) -> AsyncIterator[Caller]:
    async with caller.line.listings:
        yield caller


Lister = Annotated[Caller, Depends(_with_a_place)]
Limit = Annotated[int, Parameter(ge=1, le=200)]
Cursor = Annotated[str | None, Parameter(pattern="^d[0-9a-f]{19}$")]


class _Paging(ABC):
    """Writes a Page. Between two portions it holds only its place."""

    def __init__(
        self, caller: Caller, wanted: Callable[[Decision], bool], limit: int, cursor: str | None
    ) -> None:
        self._caller, self._wanted, self._limit = caller, wanted, limit
        self._place, self._next = cursor, cursor
        self._listed = 0
        self._done = False

    @abstractmethod
    def _ids(self) -> tuple[list[str], str | None]:
        """Those to read next, and where to go on after them, if anywhere."""

    @abstractmethod
    def _passed(self, read: int, last_shown: str | None) -> None:
        """Set `_next`, and `_done` if the page is to end early."""

    async def response(self) -> Response:
        start = b""
        while not (start or self._done):  # So far, a failure can still be answered as one.
            start = await self._caller.line.run(self._portion, large=True)
        start = b'{"decisions":[' + start
        if self._done:
            return Response(start + self._end(), media_type="application/json")
        return StreamingResponse(self._from(start), media_type="application/json")

    async def _from(self, start: bytes) -> AsyncIterator[bytes]:
        yield start
        with suppress(Unavailable):  # The status has been sent. A short page has its `next`.
            while not self._done:
                if portion := await self._caller.line.run(self._portion, large=True):
                    yield portion
        yield self._end()

    def _end(self) -> bytes:
        return b'],"next":' + encode(self._next) + b"}"

    def _portion(self) -> bytes:
        """It changes nothing unless it returns."""
        caller, store = self._caller, self._caller.store
        ids, rest = self._ids()
        batch = next(batches(store, ids), [])
        found: dict[str, bytes] = {}
        for decision in store.readable(batch):
            if self._wanted(decision) and caller.sees(decision):
                found[decision.id] = encode(caller.view(decision).model_dump())
            if self._listed + len(found) == self._limit:
                batch = batch[: batch.index(decision.id) + 1]
                break
        comma = b"," if found and self._listed else b""
        self._listed += len(found)
        self._place = batch[-1] if len(batch) < len(ids) else rest
        self._done = not self._place or self._listed == self._limit
        self._passed(len(batch), min(found, default=None))
        return comma + b",".join(found.values())


class Listing(_Paging):
    """Reads an index, and only so far for one page."""

    def __init__(
        self,
        caller: Caller,
        index: str,
        wanted: Callable[[Decision], bool],
        limit: int,
        cursor: str | None,
    ) -> None:
        super().__init__(caller, wanted, limit, cursor)
        self._index, self._scanned = index, 0

    def _ids(self) -> tuple[list[str], str | None]:
        most = min(_LOOK_AHEAD, _MOST_SCANNED - self._scanned)
        ids = self._caller.store.ids(self._index, self._place, most + 1)
        return ids[:most], ids[most - 1] if len(ids) > most else None

    def _passed(self, read: int, last_shown: str | None) -> None:
        self._scanned += read
        self._next, self._done = self._place, self._done or self._scanned == _MOST_SCANNED


class Searching(_Paging):
    """Goes on until the page is full, and `next` is only ever an id that was shown.

    How far it had got, or whether more was to be read, would tell of what the caller may not see.
    """

    def __init__(self, caller: Caller, query: Query, limit: int, cursor: str | None) -> None:
        super().__init__(caller, query.admits, limit, cursor)
        self._query = caller.within(query)

    def _ids(self) -> tuple[list[str], str | None]:
        most = max(_FEWEST_SOUGHT, min(self._limit, _LOOK_AHEAD))
        return candidates(self._caller.store, self._query, self._place, most)

    def _passed(self, read: int, last_shown: str | None) -> None:
        exhausted = self._done and self._listed < self._limit
        self._next = None if exhausted else last_shown or self._next
