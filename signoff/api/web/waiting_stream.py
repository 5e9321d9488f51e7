"""Sends the list of what waits to an open page, whenever that page would read differently.

`list` has the HTML, as a JSON string. After `trouble` the stream goes on, and after `ended` not.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from markupsafe import Markup

from signoff.api.web.pages import fragment
from signoff.api.web.visitors import Visiting, Visitor
from signoff.api.web.waiting_list import Asked, Group, Listing, Query, holds_no_role, listing_of
from signoff.channels.waiting import Waiting
from signoff.errors import Unavailable
from signoff.schemas.values import encode

_LOOK_EVERY = 5.0
"""No decision changes when a login ends, or when someone joins a group."""
_REST = 0.25
_SAME, _TROUBLE, _ENDED = b":\n\n", b"event: trouble\ndata:\n\n", b"event: ended\ndata:\n\n"

_Shown = tuple[Listing, bool]

# Whole events, since FastAPI's own would be encoded anew, and kept, for each open page.
_drawn: WeakKeyDictionary[Listing, dict[bool, bytes]] = WeakKeyDictionary()
_drawing = threading.Lock()


async def live(visitor: Visiting, request: Request, query: Asked) -> Response:
    events = _events(visitor, request.app.state.waiting, query)
    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=unbuffered)


async def _events(visitor: Visitor, waiting: Waiting, query: Query) -> AsyncIterator[bytes]:
    changed, loop = asyncio.Event(), asyncio.get_running_loop()
    shown: _Shown | None = None
    with waiting.watch(partial(loop.call_soon_threadsafe, changed.set)):
        while True:
            changed.clear()
            shown, event = await visitor.line.run(partial(_look, visitor, waiting, query, shown))
            yield event
            if event is _ENDED:
                return
            await asyncio.sleep(_REST)
            with suppress(TimeoutError):
                async with asyncio.timeout(_LOOK_EVERY):
                    await changed.wait()


def _look(
    visitor: Visitor, waiting: Waiting, query: Query, shown: _Shown | None
) -> tuple[_Shown | None, bytes]:
    """What the page is to show, and the event that makes it so."""
    try:
        if visitor.again() is None:
            return None, _ENDED
        listing = listing_of(waiting.select(visitor.name, visitor.vouched, woken=True), query)
        no_role = holds_no_role(visitor, listing)
    except Unavailable:
        return None, _TROUBLE
    if shown and shown[0].reads_as(listing) and shown[1] == no_role:
        return (listing, no_role), _SAME
    with _drawing:  # It holds nothing of any one visitor's, so all who see the same share it.
        drawn = _drawn.setdefault(listing, {})
        if no_role not in drawn:
            html = fragment("waiting_list.html", listing=listing, no_role=no_role, draw=_group)
            drawn[no_role] = b"event: list\ndata: %b\nretry: 1000\n\n" % encode(html)
        return (listing, no_role), drawn[no_role]


@lru_cache(maxsize=128)
def _group(group: Group) -> Markup:
    """Most of a page is as it was. Its times have grown old, but the script sets those."""
    return Markup(fragment("waiting_group.html", group=group))
