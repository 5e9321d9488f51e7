"""Searching the decisions that someone may see."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Response
from fastapi import Query as Parameters
from pydantic import BaseModel, ConfigDict, Field

from signoff.api.web.pages import HOME, page
from signoff.api.web.visitors import Visiting, Visitor
from signoff.audit.search import LONGEST_TEXT, Query, search
from signoff.channels import words
from signoff.channels.summary import Pair, line_of
from signoff.schemas.decision import Decision, Status

router = APIRouter(prefix=HOME)

PERIODS = {"1": "Last 24 hours", "7": "Last 7 days", "30": "Last 30 days", "all": "All time"}
Days = Literal["1", "7", "30", "all"]
_PAGE = 30

_Name = Annotated[str, Field(max_length=200)]


class _Filters(BaseModel):
    model_config = ConfigDict(str_strip_whitespace=True)

    q: Annotated[str, Field(max_length=LONGEST_TEXT)] = ""
    status: Status | Literal[""] = ""
    policy: _Name = ""
    agent: _Name = ""
    action: _Name = ""
    approver: _Name = ""
    days: Days = "all"
    before: Annotated[str, Field(pattern="^(d[0-9a-f]{19})?$")] = ""


@dataclass(frozen=True)
class _Line:
    id: str
    status: Status
    action: str
    arguments: tuple[Pair, ...]
    agent: str
    policy: str
    by: str
    withdrawn: str
    at: datetime

    @staticmethod
    def of(decision: Decision) -> "_Line":
        action = decision.action
        return _Line(
            id=decision.id,
            status=decision.status,
            action=words.title(action) if action else "",
            arguments=line_of(decision),
            agent=words.prose(decision.agent),
            policy=words.prose(decision.policy),
            by=words.prose(", ".join(decision.decided_by)),
            withdrawn=words.withdrawal(decision),
            at=decision.created_at,
        )


def since(visitor: Visitor, days: Days) -> datetime | None:
    return None if days == "all" else visitor.store.now() - timedelta(days=int(days))


def seen_by(
    visitor: Visitor, query: Query, *, before: str | None = None, page: int
) -> Iterator[Decision]:
    """Newest first."""
    if not visitor.auditor:
        query = replace(query, asked=visitor.name, vouched=visitor.vouched)
    return filter(visitor.sees, search(visitor.store, query, before=before, page=page))


@router.get("/history")
async def history(visitor: Visiting, filters: Annotated[_Filters, Parameters()]) -> Response:
    def draw() -> Response:
        query = Query(
            text=filters.q or None,
            status=filters.status or None,
            since=since(visitor, filters.days),
            policy=filters.policy or None,
            agent=filters.agent or None,
            action=filters.action or None,
            approver=filters.approver or None,
        )
        found = seen_by(visitor, query, before=filters.before or None, page=_PAGE + 1)
        lines = list(map(_Line.of, islice(found, _PAGE + 1)))
        chosen = filters.model_dump(mode="json", exclude_defaults=True, exclude={"before"})
        older = chosen | {"before": lines[_PAGE - 1].id} if len(lines) > _PAGE else None
        return page(
            "history.html",
            visitor,
            lines=lines[:_PAGE],
            filters=filters,
            chosen=urlencode(chosen),
            older=older and urlencode(older),
            statuses=[status for status in Status if status.final or status is Status.WAITING],
            periods=PERIODS,
        )

    return await visitor.line.run(draw, large=True)
