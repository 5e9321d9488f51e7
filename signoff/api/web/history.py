"""Searching the decisions that someone may see."""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Annotated, Literal
from urllib.parse import urlencode

from fastapi import APIRouter, Response
from fastapi import Query as Parameters
from pydantic import BaseModel, ConfigDict, Field

from signoff.api.web.pages import HOME, page
from signoff.api.web.seen import PERIODS, Days, Seen, since
from signoff.api.web.visitors import Visiting
from signoff.audit.search import LONGEST_TEXT, Query
from signoff.channels import words
from signoff.channels.summary import Pair, line_of
from signoff.machine.edges import id_prefix
from signoff.schemas.decision import Decision, Status

router = APIRouter(prefix=HOME)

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
    before: Annotated[str, Field(pattern="^(d[0-9a-f]{13,19})?$")] = ""


@dataclass(frozen=True)
class _Line:
    id: str
    status: Status
    action: str
    arguments: tuple[Pair, ...]
    agent: str
    policy: str
    by: str
    granted: bool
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
            granted=decision.grant is not None,
            withdrawn=words.withdrawal(decision),
            at=decision.created_at,
        )


@router.get("/history")
async def history(visitor: Visiting, filters: Annotated[_Filters, Parameters()]) -> Response:
    def draw() -> Response:
        query = Query(
            text=filters.q or None,
            status=filters.status or None,
            since=since(visitor.store, filters.days),
            policy=filters.policy or None,
            agent=filters.agent or None,
            action=filters.action or None,
            approver=filters.approver or None,
        )
        found = Seen(visitor, query, before=filters.before, page=_PAGE + 1)
        lines = list(map(_Line.of, islice(found, _PAGE + 1)))
        chosen = filters.model_dump(mode="json", exclude_defaults=True, exclude={"before"})
        rest = id_prefix(found.stopped_at) if found.stopped_at else None
        rest = lines[_PAGE - 1].id if len(lines) > _PAGE else rest
        return page(
            "history.html",
            visitor,
            lines=lines[:_PAGE],
            filters=filters,
            chosen=urlencode(chosen),
            older=rest and urlencode(chosen | {"before": rest}),
            stopped_at=found.stopped_at,
            statuses=[status for status in Status if status.final or status is Status.WAITING],
            periods=PERIODS,
        )

    return await visitor.line.run(draw, large=True)
