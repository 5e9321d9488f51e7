"""One decision's page, with its answers and its stream."""

from fastapi import APIRouter, Request, Response

from signoff.api.web import answers, decision_stream
from signoff.api.web.decision_page import Panel, draw, visible_to
from signoff.api.web.pages import HOME
from signoff.api.web.visitors import Visiting, in_turn
from signoff.channels.shown import warnings_of

router = APIRouter(prefix=HOME)
router.include_router(answers.router)
router.include_router(decision_stream.router)


@router.get("/decisions/{id}")
@in_turn
def show(visitor: Visiting, id: str, request: Request) -> Response:
    decision, asked = visible_to(visitor, id), request.query_params
    # A button opens the page part of the way down, past what has changed at its top.
    if "round" in asked and not decision.ended:
        if asked["round"] != str(decision.round):
            return draw(visitor, decision, refusal="It has been modified since you read it.")
        if warnings_of(decision).keys() - asked.get("warnings", "").split():
            return draw(visitor, decision, refusal="There is a new warning. Read it first.")
    following = None
    if "answered" in asked:
        rows = request.app.state.waiting.for_person(visitor.name, visitor.vouched)
        following = next((row.id for row in rows if row.id != id), "")
    return draw(visitor, decision, Panel(asked.get("open", "")), following=following)
