"""Searching history, and reading trails."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from signoff.api.access import Calling
from signoff.api.bodies import reply
from signoff.api.errors import documented
from signoff.api.listing import Cursor, Limit, Lister, Page, Searching
from signoff.audit import search as searches
from signoff.channels.view import masked_event
from signoff.errors import InvalidRequest
from signoff.schemas.base import Model
from signoff.schemas.decision import Event, Status

router = APIRouter(prefix="/v1", tags=["history"])

Name = Annotated[str | None, Query(min_length=1, max_length=200)]
_PARAMETERS = (
    *("text", "action", "approver", "agent", "policy", "status"),
    *("since", "until", "limit", "cursor"),
)


class Trail(Model):
    events: tuple[Event, ...]


def _zoned(moment: datetime | None) -> datetime | None:
    return moment.replace(tzinfo=UTC) if moment and not moment.tzinfo else moment


@router.get("/search", response_model=Page, responses=documented())
async def search(
    caller: Lister,
    request: Request,
    text: Annotated[str | None, Query(min_length=1, max_length=searches.LONGEST_TEXT)] = None,
    action: Name = None,
    approver: Name = None,
    agent: Name = None,
    policy: Name = None,
    status: Status | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
    limit: Limit = 50,
    cursor: Cursor = None,
) -> Response:
    """Find decisions, newest first. Pass `next` as `cursor` until it is null.

    Every word of `text` must be in the masked arguments or goal. A time without a zone is in UTC.
    """
    for name in request.query_params:  # A misspelt filter must not find everything.
        if name not in _PARAMETERS:
            why = f"no parameter {name[:50]!r}; known: {', '.join(_PARAMETERS)}"
            raise InvalidRequest(why, field=name[:50])
    query = searches.Query(
        text=text,
        action=action,
        approver=approver,
        agent=agent,
        policy=policy,
        status=status,
        since=_zoned(since),
        until=_zoned(until),
    )
    return await Searching(caller, query, limit, cursor).response()


@router.get("/decisions/{id}/events", response_model=Trail, responses=documented(404))
async def events(caller: Calling, id: str) -> Response:
    """Get a decision's audit trail, oldest event first. It needs an auditor's token."""
    caller.must_be("auditor")  # It holds lookups, which agents may not see, and shadow rules.

    def trail() -> Response:
        decision = caller.find(id)
        found = caller.store.events(decision.id)
        return reply(Trail(events=tuple(masked_event(decision, event) for event in found)))

    return await caller.line.run(trail, large=True)
