"""Tells an open page what has become of its decision. It never sends another action to show."""

import time
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response

from signoff.api.web.decision_page import say_of, visible_to, votes_of
from signoff.api.web.pages import fragment
from signoff.api.web.streams import Beat, event, stream
from signoff.api.web.visitors import Visiting, Visitor
from signoff.channels import words
from signoff.channels.shown import warnings_of
from signoff.errors import NotFound
from signoff.schemas.decision import Decision, Status

router = APIRouter(prefix="/decisions/{id}")

_POLL = 0.2
"""Seconds. Nothing wakes us for a decision that is not waiting yet."""
_REREAD = 30.0


@dataclass(frozen=True)
class _Drawn:
    """What the page shows, in its own words."""

    round: int = 0
    waiting: bool = False
    warnings: str = ""
    answers: str = ""
    votes: int = 0


@dataclass(frozen=True)
class _News:
    message: str = ""
    stale: bool = False
    """The page's buttons would do nothing."""
    outdated: bool = False
    """Drawing it again would show more."""
    votes: str = ""
    last: bool = False
    pending: bool = False


_LOST = _News("This request has changed, and is no longer yours to see.", stale=True, last=True)


def _news(visitor: Visitor, decision_id: str, drawn: _Drawn) -> _News:
    try:
        decision = visible_to(visitor, decision_id)
    except NotFound:
        return _LOST
    pending = not decision.ended and decision.status is not Status.WAITING
    if why := _change(decision, drawn):
        return _News(why, stale=True, outdated=True, last=decision.ended, pending=pending)
    if pending:
        return _News(pending=True)
    say, votes = say_of(visitor, decision), fragment("decision_votes.html", **votes_of(decision))
    offered = set(drawn.answers.split())
    if offered - set(say.answers):
        why = say.why_not or "What you may answer has changed."
        return _News(why, stale=True, outdated=True, votes=votes)
    if set(say.answers) - offered:
        return _News("There is now more that you may answer.", outdated=True, votes=votes)
    if len(decision.votes) <= drawn.votes:
        return _News(votes=votes)
    voters = words.prose(", ".join(vote.by for vote in decision.votes))
    return _News(f"Approved so far by {voters}: {words.quorum(decision)}.", votes=votes)


def _change(decision: Decision, drawn: _Drawn) -> str:
    """Why the page no longer shows what an answer would be about."""
    if decision.ended:
        by = words.prose(f"by {', '.join(decision.decided_by)}") if decision.decided_by else ""
        verb = "has" if decision.status in ("expired", "failed", "abstained") else "was"
        return f"This request {verb} {decision.status} {by}".rstrip() + " while you were reading."
    if decision.round != drawn.round and decision.changes:
        editor = words.prose(decision.changes[-1].by)
        return f"This request was modified by {editor}. What you see is the old version."
    if decision.status is not Status.WAITING:
        return ""
    if not drawn.waiting:
        return "This request has been checked, and now waits for an answer."
    if warnings_of(decision).keys() - drawn.warnings.split():
        return "There is a new warning. Read it before you answer."
    return ""


@dataclass
class _Look:
    id: str
    drawn: _Drawn
    told: _News | None = None
    due: float = 0.0

    def __call__(self, visitor: Visitor, changed: bool) -> Beat:
        if not (changed or time.monotonic() > self.due):
            return Beat()
        before, news = self.told, _news(visitor, self.id, self.drawn)
        self.told, self.due = news, 0.0 if news.pending else time.monotonic() + _REREAD
        beat = Beat() if news == before else Beat(event("news", vars(news)))
        if news.last or news.pending:
            return beat._replace(again_in=None if news.last else _POLL)
        return beat


@router.get("/live")
async def live(
    visitor: Visiting, id: str, drawn: Annotated[_Drawn, Depends()], request: Request
) -> Response:
    await visitor.line.run(partial(visible_to, visitor, id))  # While there can still be a 404.
    return stream(visitor, request.app.state.waiting, partial(_Look, id, drawn), id)
