"""The answers on a decision's page. Each names the round that was shown, and goes to the desk."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response

from signoff.api.web import modify_form
from signoff.api.web.decision_page import Panel, address, draw, has_answered, unread, visible_to
from signoff.api.web.pages import HOME, go_to
from signoff.api.web.visitors import Visiting, Visitor, in_turn
from signoff.channels import granting, together, words
from signoff.channels.shown import having_read
from signoff.errors import InvalidAction, InvalidRequest
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.schemas.base import parse_duration
from signoff.schemas.decision import Decision, Status
from signoff.store.rechecks import NotRechecked

router = APIRouter(prefix="/decisions/{id}")

_OPENS = {"deny": "deny", "modify": "modify", "override": "override", "grant": "approve"}
_IN_WORDS = ("reason", "instead", "feedback")
_JUDGED_WITHIN = 1.5
"""Seconds to wait for an edit to be judged, so that the next page can already ask about it."""


async def _posted(_: Visiting, request: Request) -> dict[str, str]:
    """No stranger's form is read."""
    return {name: text for name, text in (await request.form()).items() if isinstance(text, str)}


Posted = Annotated[dict[str, str], Depends(_posted)]


@dataclass(frozen=True)
class _Answer:
    visitor: Visitor
    id: str
    round: int
    posted: dict[str, str]
    panel: str
    """The form that it came from."""

    @classmethod
    def of(cls, visitor: Visitor, id: str, posted: dict[str, str], panel: str = "") -> "_Answer":
        visible_to(visitor, id)
        if not re.fullmatch(r"[1-9][0-9]{0,5}", round := posted.get("round", "")):
            problem = "the answer does not say which round it is for; open the decision again"
            raise InvalidRequest(problem, field="round")
        return cls(visitor, id, int(round), posted, panel)

    def text(self, name: str) -> str:
        return self.posted.get(name, "").replace("\r\n", "\n")

    def approving(self, act: Act) -> Act:
        return having_read(frozenset(self.text("warnings").split()), act)

    def give(self, *acts: Act) -> Transition:
        who = self.visitor
        try:
            return who.desk.answer(
                self.id, *acts, name=who.name, via="web", round=self.round, vouched=who.vouched
            )
        except NotRechecked as error:
            return self.put_off(error)

    def put_off(self, error: NotRechecked) -> Transition:
        return Transition(self.visitor.store.get(self.id), refusal=f"For now, {error}.")

    def settle(self, done: Transition, doing: str, said: str) -> Response:
        """The second half of a double click is refused, though the answer stands."""
        decision = done.decision
        complete = decision.round == self.round and (decision.ended or not self.panel)
        if not done.refusal:
            self.visitor.tell(f"{said} {together.twins_of(done)}".strip())
        elif complete and has_answered(self.visitor, decision) == doing:
            self.visitor.tell(f"{words.prose(done.refusal)} Your first answer stands.")
        else:
            return self.refused(done.refusal)
        return go_to(f"{address(self.id)}?answered=1" if self.visitor.sees(decision) else HOME)

    def refused(self, why: str) -> Response:
        decision = visible_to(self.visitor, self.id)
        return draw(self.visitor, decision, self.as_typed(decision), refusal=why, status=409)

    def invalid(self, problem: InvalidAction) -> Response:
        decision = visible_to(self.visitor, self.id)
        return draw(self.visitor, decision, self.as_typed(decision, problem), status=422)

    def as_typed(self, decision: Decision, problem: InvalidAction | None = None) -> Panel:
        """Edits belong to their round's action. Words are kept whatever has happened."""
        typed = {name: text for name in _IN_WORDS if (text := self.text(name))}
        form, at = None, problem.field if problem else None
        if self.panel == "modify" and decision.round == self.round:
            with suppress(InvalidAction):
                form, changes = modify_form.typed_in(decision, self.posted)
                typed, at = typed | changes, form.field_at(problem, changes) if problem else None
        return Panel(self.panel, typed, form, words.prose(str(problem or "")), at)


@router.post("/open")
@in_turn
def open_form(visitor: Visiting, id: str, posted: Posted) -> Response:
    """A POST, since reaching for Deny or Modify stops a time-out from approving."""
    answer = _Answer.of(visitor, id, posted)
    if (kind := answer.text("open")) not in _OPENS:
        raise InvalidRequest(f"the form to open must be one of {', '.join(_OPENS)}", field="open")
    if refusal := answer.give(partial(answers.begin, doing=_OPENS[kind])).refusal:
        return answer.refused(refusal)
    query = urlencode({"open": kind, "round": answer.round, "warnings": answer.text("warnings")})
    # Where there is a reason to type, its field takes the focus. An anchor would stop that.
    return go_to(f"{address(id)}?{query}{'' if kind in ('deny', 'override') else '#answer'}")


@router.post("/again")
@in_turn
def again(visitor: Visiting, id: str, posted: Posted) -> Response:
    """The decision as it is now, or another action's fields, with what was typed."""
    answer = _Answer.of(visitor, id, posted, posted.get("panel", ""))
    decision = visible_to(visitor, id)
    return draw(visitor, decision, answer.as_typed(decision), refusal=unread(decision, posted))


@router.post("/approve")
@in_turn
def approve(visitor: Visiting, id: str, posted: Posted) -> Response:
    answer = _Answer.of(visitor, id, posted)
    done = answer.give(answer.approving(partial(answers.approve, reason=answer.text("reason"))))
    short = f"Your approval counts. So far: {words.quorum(done.decision)}."
    return answer.settle(done, "approve", "You approved it." if done.decision.approved else short)


@router.post("/grant")
@in_turn
def grant(visitor: Visiting, id: str, posted: Posted) -> Response:
    """No grant is given on a decision with a warning, so none can have gone unread."""
    answer = _Answer.of(visitor, id, posted, "grant")
    try:
        lasting = parse_duration(answer.text("lasting"))
    except ValueError as error:
        raise InvalidRequest(f"a grant's length {error}", field="lasting") from None
    give = partial(granting.approve, name=visitor.name, via="web", vouched=visitor.vouched)
    try:
        given = give(visitor.desk, id, lasting=lasting, round=answer.round)
    except NotRechecked as error:
        return answer.settle(answer.put_off(error), "approve", "")
    return answer.settle(given.done, "approve", given.message)


@router.post("/override")
@in_turn
def override(visitor: Visiting, id: str, posted: Posted) -> Response:
    answer = _Answer.of(visitor, id, posted, "override")
    if not (reason := answer.text("reason")).strip():
        return answer.invalid(InvalidAction("An override needs a reason.", field="reason"))
    done = answer.give(answer.approving(partial(answers.override, reason=reason)))
    return answer.settle(done, "approve", "You approved it, as an override.")


@router.post("/deny")
@in_turn
def deny(visitor: Visiting, id: str, posted: Posted) -> Response:
    answer = _Answer.of(visitor, id, posted, "deny")
    act = partial(answers.deny, reason=answer.text("reason"), instead=answer.text("instead"))
    return answer.settle(answer.give(act), "deny", "You denied it.")


@router.post("/modify")
@in_turn
def modify(visitor: Visiting, id: str, posted: Posted) -> Response:
    answer = _Answer.of(visitor, id, posted, "modify")
    begin = partial(answers.begin, doing="modify")  # It counts even if the edit is invalid.
    try:
        done = answer.give(begin, partial(modify_form.modify, posted=posted))
    except InvalidAction as error:
        return answer.invalid(error)
    if done.refusal:
        return answer.refused(done.refusal)
    if done.decision.ended:
        return answer.settle(done, "deny", "You denied it, and the agent has your words.")
    decision, until = done.decision, time.monotonic() + _JUDGED_WITHIN
    while decision.status is Status.REVIEWING and time.monotonic() < until:
        time.sleep(0.05)
        decision = visitor.store.get(id)
    return answer.settle(Transition(decision), "modify", f"You modified it. {_since(decision)}")


def _since(decision: Decision) -> str:
    if decision.status is Status.WAITING:
        return "Nothing is approved yet: the new action waits for an answer."
    if decision.ended:
        return f"The new action was then {decision.status}."
    return "Nothing is approved yet."
