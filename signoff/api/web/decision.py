"""One decision's page, with its answers and its stream."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from signoff.api.web import answers, decision_stream
from signoff.api.web.decision_page import Panel, draw, unread, visible_to
from signoff.api.web.pages import HOME
from signoff.api.web.visitors import Visiting, in_turn
from signoff.errors import Unavailable

router = APIRouter(prefix=HOME)
router.include_router(answers.router)
router.include_router(decision_stream.router)


@router.get("/decisions/{id}")
@in_turn
def show(visitor: Visiting, id: str, request: Request) -> Response:
    decision, asked = visible_to(visitor, id), request.query_params
    if change := unread(decision, asked):
        return draw(visitor, decision, refusal=change)
    following = None
    if "answered" in asked:
        with suppress(Unavailable):  # Their answer was taken, and must not look as if it failed.
            rows = request.app.state.waiting.for_person(visitor.name, visitor.vouched)
            following = next((row.id for row in rows if row.id != id), "")
    return draw(visitor, decision, Panel(asked.get("open", "")), following=following)
