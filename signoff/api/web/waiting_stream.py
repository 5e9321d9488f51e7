"""Sends the list of what waits to an open page, whenever that page would read differently."""

import threading
from dataclasses import dataclass
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from fastapi import Request, Response
from markupsafe import Markup

from signoff.api.web.no_role import NoRole
from signoff.api.web.pages import fragment
from signoff.api.web.streams import Beat, event, stream
from signoff.api.web.visitors import Visiting, Visitor
from signoff.api.web.waiting_list import Asked, Group, Listing, Query, holds_no_role, listing_of
from signoff.channels.waiting import Waiting

_LOOK_EVERY = 5.0

_drawn: WeakKeyDictionary[Listing, dict[NoRole | None, bytes]] = WeakKeyDictionary()
_drawing = threading.Lock()


async def live(visitor: Visiting, request: Request, query: Asked) -> Response:
    waiting = request.app.state.waiting
    return stream(visitor, waiting, partial(_Look, waiting, query))


@dataclass
class _Look:
    waiting: Waiting
    query: Query
    shown: tuple[Listing, NoRole | None] | None = None

    def __call__(self, visitor: Visitor, changed: bool) -> Beat:
        selection = self.waiting.select(visitor.name, visitor.vouched, woken=True)
        listing = listing_of(selection, self.query)
        no_role = holds_no_role(visitor, listing)
        before, self.shown = self.shown, (listing, no_role)
        if before and before[0].reads_as(listing) and before[1] == no_role:
            return Beat(again_in=_LOOK_EVERY)
        with _drawing:  # All who see the same share it.
            drawn = _drawn.setdefault(listing, {})
            if no_role not in drawn:
                html = fragment("waiting_list.html", listing=listing, no_role=no_role, draw=_group)
                drawn[no_role] = event("list", html)
            return Beat(drawn[no_role], _LOOK_EVERY)


@lru_cache(maxsize=128)
def _group(group: Group) -> Markup:
    """Most of a page is as it was. Its times have grown old, but the script sets those."""
    return Markup(fragment("waiting_group.html", group=group))
