"""For operators: how Signoff is doing, and pausing."""

from typing import Annotated

from fastapi import APIRouter, Form, Response

from signoff.api.web.pages import HOME, go_to, page
from signoff.api.web.visitors import Visiting, Visitor, in_turn
from signoff.channels.words import prose
from signoff.errors import Forbidden, InvalidRequest
from signoff.report.status import Condition
from signoff.store import pauses_and_limits
from signoff.store.pauses_and_limits import Pause

router = APIRouter(prefix=f"{HOME}/status")

Field = Annotated[str, Form(max_length=500)]


def _must_operate(visitor: Visitor) -> None:
    if not visitor.operator:
        raise Forbidden("Only those listed under operators in signoff.yaml can use this page.")


def _scope(visitor: Visitor, agent: str, policy: str) -> Pause:
    _must_operate(visitor)
    if agent.strip() and policy:
        raise InvalidRequest("Choose a policy or name an agent, but not both.")
    return Pause(agent=agent.strip() or None, policy=policy or None, by=visitor.name)


@router.get("")
@in_turn
def status(visitor: Visiting) -> Response:
    _must_operate(visitor)
    return page("status.html", visitor, found=Condition.of(visitor.store))


@router.post("/pause")
@in_turn
def pause(visitor: Visiting, agent: Field = "", policy: Field = "", reason: Field = "") -> Response:
    store, what = visitor.store, _scope(visitor, agent, policy)
    what = what.model_copy(update={"reason": reason.strip(), "at": store.now()})
    pauses_and_limits.pause(store, what)
    visitor.tell(prose(f"Paused {what.scope}."))
    if what.agent and pauses_and_limits.never_asked(store, what.agent):
        why = f"No agent {what.agent!r} has asked for anything. Check its spelling."
        visitor.tell(prose(why), "warning")
    return go_to(router.prefix)


@router.post("/resume")
@in_turn
def resume(visitor: Visiting, agent: Field = "", policy: Field = "") -> Response:
    what = _scope(visitor, agent, policy)
    if pauses_and_limits.resume(visitor.store, what):
        visitor.tell(prose(f"Resumed {what.scope}."))
    else:
        visitor.tell(prose(f"There was no pause on {what.scope}."), "warning")
    return go_to(router.prefix)
