"""The routes for approvers, who answer as the person named on their token."""

from functools import partial

from fastapi import APIRouter, Response

from signoff.api.access import Caller, Calling, in_turn
from signoff.api.bodies import Body, json_of, reply, takes
from signoff.api.errors import documented
from signoff.errors import Conflict, Forbidden, InvalidRequest, NotFound
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.schemas.bodies import ApproveBody, DenyBody, ModifyBody
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import read

router = APIRouter(prefix="/v1/decisions", tags=["approvers"], responses=documented(404, 409, 413))


def _answer(
    caller: Caller, decision_id: str, round: int | None, *acts: Act, hint: str = ""
) -> Response:
    if not caller.token.covers(caller.store.get(decision_id).policy):
        raise NotFound(f"no decision {decision_id!r}")
    done = caller.desk.answer(decision_id, *acts, name=caller.token.name, via="http", round=round)
    if done.refusal:
        decision = done.decision
        if not caller.sees(decision):  # The attempt is audited, and its reason would tell too much.
            raise NotFound(f"no decision {decision_id!r}")
        timely = decision.status is Status.WAITING and round in (None, decision.round)
        hint = hint if decision.status is Status.WAITING else ""
        raise Forbidden(done.refusal) if timely else Conflict(done.refusal + hint)
    return reply(caller.view(done.decision))


@router.post("/{id}/approve", response_model=Decision, openapi_extra=takes(ApproveBody))
@in_turn
def approve(caller: Calling, id: str, body: Body) -> Response:
    """Cast one vote or, with `override` and a reason, settle it alone."""
    caller.must_be("approver")
    said = read(ApproveBody, json_of(body))
    act = partial(answers.override if said.override else answers.approve, reason=said.reason)
    unsaid = "round" not in said.model_fields_set
    return _answer(caller, id, said.round, act, hint=" Without `round`, it is 1." if unsaid else "")


@router.post("/{id}/deny", response_model=Decision, openapi_extra=takes(DenyBody))
@in_turn
def deny(caller: Calling, id: str, body: Body) -> Response:
    caller.must_be("approver")
    said = read(DenyBody, json_of(body))
    act = partial(answers.deny, reason=said.reason, instead=said.instead)
    return _answer(caller, id, said.round, act)


@router.post("/{id}/modify", response_model=Decision, openapi_extra=takes(ModifyBody))
@in_turn
def modify(caller: Calling, id: str, body: Body) -> Response:
    """Start a new round, with another action or with feedback. Masked values stay as they are."""
    caller.must_be("approver")
    said = read(ModifyBody, json_of(body))
    if bool(said.action) == bool(said.feedback):
        raise InvalidRequest("action: give either an action or feedback", field="action")
    act: Act = partial(answers.send_back, feedback=said.feedback)
    if said.action:
        act = partial(answers.modify, action=said.action)
    return _answer(caller, id, said.round, partial(answers.begin, doing="modify"), act)
