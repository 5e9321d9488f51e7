"""The routes for approvers, who answer as the person named on their token."""

from collections.abc import Callable
from functools import partial

from fastapi import APIRouter, Response

from signoff.api.access import Caller, Calling, in_turn
from signoff.api.bodies import Body, json_of, reply, takes
from signoff.api.errors import documented
from signoff.channels import granting, together
from signoff.errors import Conflict, Forbidden, InvalidRequest, NotFound
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.schemas.base import Model
from signoff.schemas.bodies import ApproveBody, DenyBody, ModifyBody, TogetherBody
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import read

router = APIRouter(prefix="/v1/decisions", tags=["approvers"], responses=documented(404, 409, 413))


class Answered(Model):
    id: str
    status: Status | None
    """None if there is no such decision for this token."""
    refusal: str
    """Empty if the answer was taken."""


class Answers(Model):
    answered: tuple[Answered, ...]
    summary: str


def _answer(
    caller: Caller, decision_id: str, round: int | None, *acts: Act, hint: str = ""
) -> Response:
    def give() -> Transition:
        name = caller.token.name
        return caller.desk.answer(decision_id, *acts, name=name, via="http", round=round)

    return _reply_to(give, caller, decision_id, round, hint)


def _reply_to(
    give: Callable[[], Transition], caller: Caller, decision_id: str, round: int | None, hint: str
) -> Response:
    if not caller.token.covers(caller.store.get(decision_id).policy):
        raise NotFound(f"no decision {decision_id!r}")
    done = give()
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
    hint = "" if "round" in said.model_fields_set else " Without `round`, it is 1."
    if said.grant is None:
        act = partial(answers.override if said.override else answers.approve, reason=said.reason)
        return _answer(caller, id, said.round, act, hint=hint)
    if said.override:
        raise InvalidRequest("grant: an override cannot come with a grant", field="grant")
    grant = partial(granting.approve, caller.desk, id, lasting=said.grant, reason=said.reason)
    name = caller.token.name
    return _reply_to(
        lambda: grant(name=name, via="http", round=said.round).done, caller, id, said.round, hint
    )


@router.post(
    "/answers",
    response_model=Answers,
    openapi_extra={
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": TogetherBody.model_json_schema()}},
        }
    },
)
@in_turn
def answer_together(caller: Calling, body: Body) -> Response:
    """Approve or deny several. Each is taken or refused by itself, so read every `refusal`."""
    caller.must_be("approver")
    said, token = read(TogetherBody, json_of(body)), caller.token
    if said.answer == "approve" and said.instead:
        raise InvalidRequest("instead: only a denial has one", field="instead")
    denial = partial(together.deny, instead=said.instead)
    answered = (together.approve if said.answer == "approve" else denial)(
        caller.desk,
        said.decisions,
        name=token.name,
        via="http",
        reason=said.reason,
        covers=token.covers,
    )
    each = (Answered(id=one.id, status=one.status, refusal=one.refusal) for one in answered)
    return reply(Answers(answered=tuple(each), summary=together.summary(answered)))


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
