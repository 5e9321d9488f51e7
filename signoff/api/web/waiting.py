"""What waits for me, and answers to several of those at once."""

import re
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from starlette.datastructures import FormData

from signoff.api.web.pages import HOME, go_to, page
from signoff.api.web.visitors import Tone, Visiting, in_turn
from signoff.api.web.waiting_list import Asked, holds_no_role, listing_of
from signoff.api.web.waiting_stream import live
from signoff.channels import together, words
from signoff.errors import InvalidRequest

router = APIRouter(prefix=HOME)
router.add_api_route("/live", live)

_SHOWN = re.compile(r"(d[0-9a-f]{19}):([0-9]{1,6})")


async def _form(request: Request, visitor: Visiting) -> FormData:
    return await request.form()  # `Visiting` has read it, within its limits.


@router.get("")
@in_turn
def waiting(visitor: Visiting, request: Request, query: Asked) -> Response:
    listing = listing_of(request.app.state.waiting.select(visitor.name, visitor.vouched), query)
    return page("waiting.html", visitor, listing=listing, no_role=holds_no_role(visitor, listing))


@router.post("/answers")
@in_turn
def answer(visitor: Visiting, query: Asked, form: Annotated[FormData, Depends(_form)]) -> Response:
    """The button's value names the ticks that it is for, each of which is an id and a round."""
    if ("approve" in form) == ("deny" in form):
        raise InvalidRequest("the form must say either approve or deny, so nothing was answered")
    key = str(form.get("approve", form.get("deny")))
    ticks = [_SHOWN.fullmatch(str(value)) for value in form.getlist(key)]
    shown = {tick[1]: int(tick[2]) for tick in ticks if tick}
    if len(shown) < len(ticks):
        raise InvalidRequest("each tick must be one ID:ROUND of its own, so nothing was answered")
    if not shown:
        visitor.tell("Nothing was ticked, so nothing was answered.", "warning")
        return go_to(HOME + query.address())
    desk, name, vouched = visitor.desk, visitor.name, visitor.vouched
    if "approve" in form:
        answered = together.approve(desk, shown, name=name, via="web", vouched=vouched)
    else:
        reason = str(form.get(f"reason-{key}", "")).strip()
        answered = together.deny(desk, shown, name=name, via="web", vouched=vouched, reason=reason)
    tone: Tone = "warning" if any(one.refusal for one in answered) else "good"
    visitor.tell(words.prose(together.summary(answered)), tone)
    return go_to(HOME + query.address())
