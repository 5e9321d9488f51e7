"""Sends the list of what waits to an open page, whenever that page would read differently."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

from fastapi import Request
from fastapi.sse import ServerSentEvent

from signoff.api.web.pages import fragment
from signoff.api.web.visitors import Visiting, Visitor
from signoff.api.web.waiting_list import Asked, Listing, Query, holds_no_role, listing_of
from signoff.channels.waiting import Waiting
from signoff.errors import Unavailable
from signoff.schemas.values import dumps

_LOOK_EVERY = 3.0
"""No decision changes when a login ends, or when someone joins a group."""
_REST = 0.25
_RETRY_MS = 1000

_Shown = tuple[Listing, bool]

_drawn: WeakKeyDictionary[Listing, dict[bool, str]] = WeakKeyDictionary()
_drawing = threading.Lock()


async def live(visitor: Visiting, request: Request, query: Asked) -> AsyncIterator[ServerSentEvent]:
    """`list` has the HTML as a JSON string. After `trouble` it goes on, and after `ended` not."""
    waiting: Waiting = request.app.state.waiting
    changed, loop = asyncio.Event(), asyncio.get_running_loop()
    sent: _Shown | None = None
    with waiting.watch(lambda: loop.call_soon_threadsafe(changed.set)):
        while True:
            changed.clear()
            try:
                look = partial(_look, visitor, waiting, query, sent)
                sent, html = await visitor.line.run(look)
            except Unavailable:
                sent = None
                yield ServerSentEvent(event="trouble", raw_data="-")
            else:
                if sent is None:
                    yield ServerSentEvent(event="ended", raw_data="-")
                    return
                if html:
                    yield ServerSentEvent(event="list", raw_data=html, retry=_RETRY_MS)
            await asyncio.sleep(_REST)
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _LOOK_EVERY)


def _look(
    visitor: Visitor, waiting: Waiting, query: Query, sent: _Shown | None
) -> tuple[_Shown | None, str]:
    """What the page is to show, or None if the login has ended, and its HTML if that is new."""
    if visitor.again() is None:
        return None, ""
    listing = listing_of(waiting.select(visitor.name, visitor.vouched, woken=True), query)
    no_role = holds_no_role(visitor, listing)
    if sent and sent[0].reads_as(listing) and sent[1] == no_role:
        return (listing, no_role), ""
    with _drawing:  # It holds nothing of any one visitor's, so all who see the same share it.
        drawn = _drawn.setdefault(listing, {})
        if no_role not in drawn:
            drawn[no_role] = dumps(fragment("waiting_list.html", listing=listing, no_role=no_role))
        return (listing, no_role), drawn[no_role]
