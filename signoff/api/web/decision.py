"""One decision's page, with its answers and its stream."""

from fastapi import APIRouter, Request, Response

from signoff.api.web import answers, decision_stream
from signoff.api.web.decision_page import Panel, draw, visible_to
from signoff.api.web.pages import HOME
from signoff.api.web.visitors import Visiting, in_turn

router = APIRouter(prefix=HOME)
router.include_router(answers.router)
router.include_router(decision_stream.router)


@router.get("/decisions/{id}")
@in_turn
def show(visitor: Visiting, id: str, request: Request) -> Response:
    decision, asked = visible_to(visitor, id), request.query_params
    if asked.get("round", str(decision.round)) != str(decision.round):
        # They pressed a button on an earlier version, and must not take this one for it.
        return draw(visitor, decision, refusal="It has been modified since you read it.")
    following = None
    if "answered" in asked:
        rows = request.app.state.waiting.for_person(visitor.name, visitor.vouched)
        following = next((row.id for row in rows if row.id != id), "")
    return draw(visitor, decision, Panel(asked.get("open", "")), following=following)
